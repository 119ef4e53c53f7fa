"""jaxci as its users get it: from a clone, a wheel or a git URL."""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest
from uv import find_uv_bin

from jaxci.cell.venvs import interpreters
from jaxci.system import Journal, Runner
from support import REPOSITORY
from support.running import TEST, Workspace, clean_environment, commit_all, git
from support.wheels import published, unpack


def uv(*argv):
    subprocess.run([find_uv_bin(), "-q", *map(str, argv)], env=clean_environment(), check=True)


def install_oldest(folder, requirement):
    """On the oldest Python, with the oldest release of Nox and of each other dependency."""
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    oldest = declared["requires-python"].removeprefix(">=")
    found = interpreters.find(oldest, Runner(Journal(), clean_environment()))
    uv("venv", "--python", found.executable, folder)
    lowest = ("--resolution=lowest-direct", *declared["dependencies"])
    uv("pip", "install", "--python", folder, *lowest, requirement)
    return folder / "bin"


def install(folder, requirement):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, "-c", REPOSITORY / "ci/requirements.txt", requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as it is, as a repository of its own."""
    folder = tmp_path_factory.mktemp("clone")
    shipped = (
        "ci",
        "build",
        "envs",
        "noxfile.py",
        "pyproject.toml",
        "README.md",
        "LICENSE",
        ".gitignore",
    )
    subprocess.run(["cp", "-r", *shipped, folder], cwd=REPOSITORY, check=True)
    commit_all(folder)
    return folder


@pytest.fixture(scope="module")
def from_wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # By way of the sdist, so that both are shown to be complete.
    uv("build", "--out-dir", folder, clone)
    return install_oldest(folder / "venv", next(folder.glob("*.whl")))


def test_a_git_url_installs_the_same_as_the_wheel(from_wheel, clone, tmp_path):
    def package_beside(programs):
        [top] = programs.parent.glob("lib/*/site-packages/jaxci")
        files = (path for path in top.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(top): path.read_bytes() for path in files}

    from_git = install(tmp_path / "venv", f"jaxci @ git+{clone.as_uri()}")
    assert package_beside(from_git) == package_beside(from_wheel)
    assert subprocess.check_output([from_git / "jaxci", "--version"]).startswith(b"jaxci ")


def test_in_an_empty_folder_and_in_optax(from_wheel, empty, shared_cache):
    command = [from_wheel / "jaxci"]
    del empty.env["PYTHONPATH"]
    run = empty.run(TEST, "--env", "presubmit", "tests/test_ffi.py", command=command).passed()
    assert {w["name"]: w["origin"] for w in run.record["wheels"]} == {
        "jax": "source",
        "jaxci-example": "source",
        "jaxlib": "release",
    }
    assert [path.name for path in empty.path.iterdir()] == ["test-artifacts"]

    shutil.rmtree(empty.path / "test-artifacts")
    unpack(published(shared_cache, "optax", "0.2.9", sdist=True), empty.path)
    run = empty.run(TEST, "optax/_src/base_test.py", command=command).passed()
    assert run.wheel("optax")["origin"] == "source"
    assert "scikit-learn" in run.record["packages"]
    for session in ("report", "matrix", "sources"):
        empty.run(session, *["--help"] * (session == "sources"), command=command).passed()


def test_a_fresh_clone_with_python_alone_or_with_nox_alone(clone, shared_cache, tmp_path):
    workspace = Workspace(clone, shared_cache)
    workspace.env = clean_environment() | {"JAXCI_CACHE_DIR": str(shared_cache)}
    run = workspace.run(TEST, command=["./ci/nox"]).passed()
    assert run.counts.keys() == {"passed"}
    assert run.counts["passed"] > 100
    assert "manylinux" in run.wheel("jaxci-example")["filename"]

    nox = [install(tmp_path / "venv", "nox") / "nox"]
    shown = json.loads(workspace.run("settings", "--json", command=nox).passed().stdout)
    assert shown["JAXCI_PROJECT_DIR"]["value"] == str(clone)
    assert workspace.run(TEST, "-k", "fft", command=nox).passed().worked == ["pytest"]
    assert git(clone, "status", "--short") == ""

    elsewhere = subprocess.check_output(
        [*nox, "-f", clone / "noxfile.py", "-s", "settings", "--", "--json"],
        cwd=tmp_path,
        env=workspace.env,
    )
    assert json.loads(elsewhere)["JAXCI_PROJECT_DIR"]["value"] == str(tmp_path)
