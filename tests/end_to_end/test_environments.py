"""Interpreters, resolutions and venvs."""

import re
import shutil
from pathlib import Path

from support import JAX, PYTHON
from support.index import serving
from support.running import JAXCI, TEST, without_network
from support.wheels import make_wheel


def test_a_missing_python_fails_and_says_how_to_get_it(project):
    project.configure('[tool.jaxci]\npythons = ["3.77"]')
    run = project.run("test-3.77-cpu", CI="").failed("Python 3.77 is not", "uv python install 3.77")
    assert run.record["outcome"] == "error"


def test_any_changed_input_refreshes_the_venv_and_nothing_else_does(project, index):
    make_wheel(index.folder, "addon", "1.0")
    project.configure('[dependency-groups]\ntest = ["addon"]')
    project.env["UV_INDEX"] = index.url
    project.run(TEST).passed()

    make_wheel(index.folder, "addon", "2.0")
    index.asked.clear()
    offline = {"command": [*without_network(), *JAXCI]}
    again = project.run(TEST, **offline).passed()
    assert (again.worked, again.record["packages"]["addon"]) == (["pytest"], "1.0")

    # The same length, and within the same second, which would fool Python's bytecode cache.
    project.write({"demo/__init__.py": "ANSWER = 43\n"})
    edited = project.run(TEST, **offline).failed("assert 43 == 42")
    assert edited.worked == ["build demo", "environment", "pytest"]
    assert not index.asked

    project.write({"demo/__init__.py": "ANSWER = 42\n"})
    assert project.run(TEST, "--fresh").passed().record["packages"]["addon"] == "2.0"

    pyproject = project.path / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace('["addon"]', "[]"))
    assert "addon" not in project.run(TEST).passed().record["packages"]


def test_a_venv_that_was_tampered_with_is_made_again(project):
    installed = project.run(TEST, nox=["--install-only"]).passed()
    assert installed.record is None
    site = Path(
        re.search("the venv is (.*)", installed.stdout)[1], f"lib/python{PYTHON}/site-packages"
    )
    (site / "demo/__init__.py").write_text("ANSWER = 'edited by hand'")
    assert "environment" in project.run(TEST).passed().worked
    shutil.rmtree(next(site.glob("numpy-*.dist-info")))
    project.run(TEST, nox=["--install-only"]).passed()
    assert list(site.glob("numpy-*.dist-info"))


def test_pips_index_is_used_and_its_password_is_never_shown(project, tmp_path, shared_cache):
    with serving(tmp_path / "index", login="me:hunter2-hunter2") as index:
        make_wheel(index.folder, "addon", "3.0")
        project.configure('[dependency-groups]\ntest = ["addon==3.0"]')
        run = project.run(TEST, PIP_EXTRA_INDEX_URL=index.url, nox=["--verbose"]).passed()
    assert run.record["packages"]["addon"] == "3.0"
    kept = [path.read_text() for path in shared_cache.glob("jaxci-1/resolutions/*/*")]
    assert "hunter2" not in "".join([run.output, run.log, str(run.record), *kept])


def test_requirements_that_conflict_with_jax_are_explained(project):
    project.configure('dependencies = ["jax<0.5"]')
    project.run(TEST).failed("cannot be met together with JAX", f"jax=={JAX}", "jax<0.5")


def test_the_projects_own_limit_chooses_the_jax_release(project):
    project.configure(f'dependencies = ["jax<={JAX}"]')
    assert project.run(TEST, JAXCI_JAX_VERSION="").passed().record["packages"]["jaxlib"] == JAX


def test_virtualenv_and_pip_do_the_same_job(project):
    run = project.run(TEST, JAXCI_INSTALLER="virtualenv").passed()
    assert run.record["interpreter"]["installer"] == "virtualenv"
    assert "uv pip" not in run.log
    assert (run.counts, len(run.wheel("jaxlib")["sha256"])) == ({"passed": 1}, 64)
