"""Interpreters, resolutions and venvs."""

import shutil

import pytest

from support import JAX, PYTHON
from support.index import serving
from support.resolving import (
    evaluate,
    install,
    install_by_command,
    resolve,
    use_empty_jax,
    venv_of,
    versions,
)
from support.running import JAXCI, TEST, without_network
from support.wheels import make_wheel


def test_a_missing_python_fails_and_says_how_to_get_it(project):
    project.configure('[tool.jaxci]\npythons = ["3.77"]')
    run = project.run("test-3.77-cpu", CI="").failed("Python 3.77 is not", "uv python install 3.77")
    assert run.record["outcome"] == "error"


@pytest.mark.main_path
def test_a_second_run_needs_no_index_and_only_tests(project):
    project.run(TEST).passed()
    assert project.run(TEST, command=[*without_network(), *JAXCI]).passed().worked == ["pytest"]


def test_any_changed_input_refreshes_the_venv_and_nothing_else_does(project, index, tmp_path):
    use_empty_jax(project, tmp_path / "jax")
    make_wheel(index.folder, "addon", "1.0")
    project.configure('[dependency-groups]\ntest = ["addon"]')
    project.env["UV_INDEX"] = index.url
    assert evaluate(install_by_command(project).passed(), "demo", "ANSWER") == "42"

    def worked(run):
        return [step for step in run.worked if not step.startswith("pick")]

    make_wheel(index.folder, "addon", "2.0")
    index.asked.clear()
    offline = {"command": [*without_network(), *JAXCI]}
    again = install_by_command(project, **offline).passed()
    assert (worked(again), versions(again, "addon")) == ([], ["1.0"])

    # The same length, and within the same second, which would fool Python's bytecode cache.
    project.write({"demo/__init__.py": "ANSWER = 43\n"})
    edited = install_by_command(project, **offline).passed()
    assert worked(edited) == ["build demo", "environment"]
    assert evaluate(edited, "demo", "ANSWER") == "43"
    assert not index.asked

    assert versions(resolve(project, fresh=True).passed(), "addon") == ["2.0"]

    pyproject = project.path / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace('["addon"]', "[]"))
    assert "addon" not in install(project).passed().record["packages"]


def test_a_venv_that_was_tampered_with_is_made_again(project, tmp_path):
    use_empty_jax(project, tmp_path)
    installed = project.run(TEST, nox=["--install-only"]).passed()
    assert installed.record is None
    site = venv_of(installed) / f"lib/python{PYTHON}/site-packages"
    (site / "demo/__init__.py").write_text("ANSWER = 'edited by hand'")
    again = install(project).passed()
    assert ("environment" in again.worked, venv_of(again)) == (True, venv_of(installed))
    assert evaluate(again, "demo", "ANSWER") == "42"
    shutil.rmtree(next(site.glob("pluggy-*.dist-info")))
    install(project).passed()
    assert list(site.glob("pluggy-*.dist-info"))


def test_pips_index_is_used_and_its_password_is_never_shown(project, tmp_path, shared_cache):
    use_empty_jax(project, tmp_path / "jax")
    with serving(tmp_path / "index", login="me:hunter2-hunter2") as index:
        make_wheel(index.folder, "addon", "3.0")
        project.configure('[dependency-groups]\ntest = ["addon==3.0"]')
        flags = ["--verbose", "--install-only"]
        process = project.start(TEST, PIP_EXTRA_INDEX_URL=index.url, nox=flags)
        run = project.finish(process, f"install-{PYTHON}-cpu").passed()
    assert run.record["packages"]["addon"] == "3.0"
    kept = [path.read_text() for path in shared_cache.glob("jaxci-1/resolutions/*/*")]
    assert "hunter2" not in "".join([run.output, run.log, str(run.record), *kept])


def test_requirements_that_conflict_with_jax_are_explained(project):
    project.configure('dependencies = ["jax<0.5"]')
    resolve(project).failed("cannot be met together with JAX", f"jax=={JAX}", "jax<0.5")


def test_the_projects_own_limit_chooses_the_jax_release(project):
    project.configure(f'dependencies = ["jax<={JAX}"]')
    assert versions(resolve(project, JAXCI_JAX_VERSION="").passed(), "jaxlib") == [JAX]


def test_virtualenv_and_pip_do_the_same_job(project):
    run = project.run(TEST, JAXCI_INSTALLER="virtualenv").passed()
    assert run.record["interpreter"]["installer"] == "virtualenv"
    assert "uv pip install" not in run.log
    assert (run.counts, len(run.wheel("jaxlib")["sha256"])) == ({"passed": 1}, 64)
