"""Building and picking wheels."""

import hashlib
import os
import shutil
import zipfile

import pytest

from support import JAX
from support.resolving import build, build_with, install
from support.running import (
    BUILD,
    LIBRARY,
    PYPROJECT,
    SETUPTOOLS,
    TEST,
    Workspace,
    commit_all,
    git,
    snapshot,
)
from support.wheels import make_wheel, published

DEMO = {"demo/__init__.py": "ANSWER = 42\n"}


def built(workspace):
    [wheel] = (workspace.path / "dist").glob("*.whl")
    return wheel


@pytest.mark.main_path
def test_the_wheel_is_of_the_working_tree_which_stays_untouched(project):
    project.write({"pyproject.toml": SETUPTOOLS, "demo/deleted.py": ""})
    commit_all(project.path)
    (project.path / "demo/deleted.py").unlink()
    project.write(
        {"demo/__init__.py": "EDITED = 1", "demo/new.py": "", "build/lib/demo/old.py": ""}
    )
    status, before = git(project.path, "status", "--short"), snapshot(project.path)

    run = project.run(BUILD).passed()

    with zipfile.ZipFile(built(project)) as wheel:
        assert {n for n in wheel.namelist() if n.endswith(".py")} == {
            "demo/__init__.py",
            "demo/new.py",
        }
        assert wheel.read("demo/__init__.py") == b"EDITED = 1"
    assert run.wheel("demo")["sha256"] == hashlib.sha256(built(project).read_bytes()).hexdigest()
    after = snapshot(project.path)
    assert before.items() <= after.items()
    assert {p.relative_to(project.path).parts[0] for p in after.keys() - before} == {
        "dist",
        "test-artifacts",
    }
    assert git(project.path, "status", "--short") == status
    assert run.record["sources"][0]["commit"] == git(project.path, "rev-parse", "HEAD").strip()
    assert run.record["sources"][0]["dirty"]


def test_a_native_wheel_is_audited_and_the_same_from_any_folder(project, tmp_path):
    files = {
        **LIBRARY,
        "pyproject.toml": SETUPTOOLS,
        "setup.py": "from setuptools import *\nsetup(ext_modules=[Extension('demo.c', ['c.c'])])",
        "c.c": "const char *where(void) { return __FILE__; }",
    }
    other = Workspace(tmp_path / "elsewhere", tmp_path / "cache")
    project.write(files)
    first = build(project).passed()
    mask = os.umask(0o077)
    try:
        other.write(files)
        second = build(other).passed()
    finally:
        os.umask(mask)
    assert "audit demo" in first.worked
    assert "manylinux" in built(project).name
    assert first.wheel("demo") == second.wheel("demo")


def test_a_build_that_leaves_no_wheel_fails_at_that_step(project):
    backend = "def build_wheel(folder, *_, **__):\n    return 'demo-1.0-py3-none-any.whl'\n"
    system = '[build-system]\nrequires = []\nbuild-backend = "lazy"\nbackend-path = ["."]\n'
    project.write({"lazy.py": backend, "pyproject.toml": system + PYPROJECT.partition("\n\n")[2]})
    make_wheel(project.path / "dist", "demo", "1.0", DEMO)
    run = install(project).failed("left no wheels")
    assert [(s["name"], s["outcome"]) for s in run.record["steps"]] == [("build demo", "failed")]


def test_a_failed_build_shows_its_output_and_is_not_cached(project):
    build_with(project, "raise SystemExit('no compiler here')")
    for _ in range(2):
        run = build(project).failed("no compiler here", "building demo failed", "log.txt")
        assert run.record["outcome"] == "error"


@pytest.mark.main_path
def test_the_built_wheel_wins_over_the_index_and_over_an_old_one_in_dist(project, index):
    make_wheel(index.folder, "demo", "9.0", {"demo/__init__.py": "ANSWER = 'index'"})
    make_wheel(index.folder, "addon", "1.0", requires=["demo>=2"])
    make_wheel(project.path / "dist", "demo", "8.0", {"demo/__init__.py": "ANSWER = 'old'"})
    project.configure('[dependency-groups]\ntest = ["addon"]')
    run = project.run(TEST, UV_INDEX=index.url).passed()
    assert run.record["packages"].items() >= {"demo": "1.0", "addon": "1.0"}.items()
    assert run.wheel("demo")["origin"] == "source"


def test_a_prebuilt_jaxlib_is_tested_though_the_index_has_a_later_one(project, shared_cache):
    options = {"JAXCI_JAXLIB_FROM": "prebuilt", "JAXCI_JAX_VERSION": ""}
    install(project, **options).failed("has no jaxlib wheel")
    (project.path / "dist").mkdir()
    wheel = shutil.copy(published(shared_cache, "jaxlib", JAX), project.path / "dist")
    run = project.run(TEST, **options).passed()
    assert run.record["packages"].items() >= {"jaxlib": JAX, "jax": JAX}.items()
    assert run.wheel("jaxlib")["origin"] == "prebuilt"
    assert wheel.endswith(run.wheel("jaxlib")["filename"])


def test_a_prebuilt_wheel_is_tested_in_place_of_the_sources(project):
    install(project, JAXCI_WHEELS_FROM="prebuilt").failed("has no demo wheel")
    make_wheel(project.path / "dist/job-1", "demo", "2.0", DEMO, tag="cp312-none-any")
    run = project.run(TEST, JAXCI_WHEELS_FROM="prebuilt").passed()
    assert run.wheel("demo")["version"] == "2.0"


def test_a_wheel_that_jaxci_did_not_write_stays_in_dist(project):
    theirs = make_wheel(project.path / "dist", "demo", "0.9")
    assert f"{theirs.name} is there too" in build(project).passed().output
    assert theirs.exists()


def test_with_an_sdist_the_wheel_has_only_what_that_holds(project):
    project.configure('[tool.flit.sdist]\nexclude = ["demo/extra.py"]')
    project.write({"demo/extra.py": ""})

    def made(**env):
        run = build(project, **env).passed()
        with zipfile.ZipFile(project.path / "dist" / run.wheel("demo")["filename"]) as wheel:
            sdists = [path.name for path in project.path.glob("dist/*.tar.gz")]
            return "demo/extra.py" in wheel.namelist(), sdists

    assert made() == (True, [])
    assert made(JAXCI_SDIST=1) == (False, ["demo-1.0.tar.gz"])
    pyproject = project.path / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace('"1.0"', '"1.1"'))
    assert made(JAXCI_SDIST=1) == (False, ["demo-1.1.tar.gz"])
