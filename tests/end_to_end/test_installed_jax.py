"""JAXCI_JAX_FROM=installed, on a real venv that has JAX."""

import subprocess

import pytest
from uv import find_uv_bin

from jaxci.cell.venvs import interpreters
from jaxci.system import Journal, Runner
from support import JAX, PYTHON, machines
from support.resolving import evaluate, install, resolve
from support.running import JAXCI, TEST, clean_environment, snapshot, without_network
from support.wheels import make_wheel


def uv(*argv):
    subprocess.run([find_uv_bin(), "--quiet", *argv], env=clean_environment(), check=True)


@pytest.fixture
def theirs(empty, tmp_path):
    """A Python with JAX, which the cell is told to use."""
    base = interpreters.find(PYTHON, Runner(Journal(), clean_environment())).executable
    uv("venv", "--python", base, tmp_path / "theirs")
    uv("pip", "install", "--python", tmp_path / "theirs", f"jax=={JAX}", "six")
    del empty.env["JAXCI_JAX_VERSION"]
    empty.env |= {"JAXCI_JAX_FROM": "installed", "JAXCI_PYTHON": f"{tmp_path}/theirs/bin/python"}
    return tmp_path / "theirs"


def test_it_is_used_as_it_is_and_a_change_renews_the_caches(project, theirs, tmp_path):
    test = """\
        import demo, importlib.util, jax, os
        def test_it():
            assert "/theirs/" in os.path.realpath(jax.__file__)
            assert not importlib.util.find_spec("six")
            assert jax.jit(lambda x: x * demo.ANSWER)(1) == 42
        """
    project.write({"tests/test_demo.py": test})
    before = snapshot(theirs)
    first = project.run(TEST).passed()
    assert (first.wheel("jaxlib")["origin"], first.record["packages"]["jax"]) == ("installed", JAX)
    assert {"jax", "jaxlib", "numpy", "scipy"} <= first.record["installed"].keys()
    assert first.record["direct_urls"] == {}
    second = project.run(TEST).passed()
    assert (second.worked, second.record["compilation_cache"]["misses"]) == (["pytest"], 0)
    assert snapshot(theirs) == before

    library = min(theirs.glob("lib/*/site-packages/jaxlib/*.so"))
    content = library.read_bytes()
    library.unlink()
    library.write_bytes(content + b"\0")
    third = project.run(TEST).passed()
    assert third.worked == ["environment", "devices", "pytest"]
    assert third.record["compilation_cache"]["hits"] == 0


def test_a_plugin_of_any_major_version_and_a_wheel_in_its_folder(
    project, theirs, machine, tmp_path
):
    machines.nvidia_tree(machine, 1)
    resolve(project, backend="cuda").failed("has no jax-cuda*-plugin installed")
    wheels = tmp_path / "wheels"
    machines.plugin_wheel(wheels, "jax-cuda13-pjrt", "cuda")
    make_wheel(wheels, "jax-cuda13-plugin", JAX, {"space/vendor.py": "", "space/demo.py": "OLD"})
    uv("pip", "install", "--python", theirs, *wheels.iterdir())
    project.configure('[tool.flit.module]\nname = "space.demo"')
    project.write({"space/demo.py": "ANSWER = 1"})
    before = snapshot(theirs)
    run = install(project, backend="cuda").passed()
    assert evaluate(run, "space.demo", "ANSWER") == evaluate(run, "space.vendor", "1") == "1"
    plugin = "entry_points(group='jax_plugins')['cuda'].load().__name__"
    assert evaluate(run, "importlib.metadata", plugin) == "fake_cuda"
    assert run.wheel("jax-cuda13-pjrt")["origin"] == "installed"
    assert snapshot(theirs) == before


def test_a_project_that_needs_another_jax_is_refused(project, theirs):
    project.configure(f'dependencies = ["jax>{JAX}"]')
    resolve(project).failed("cannot be met", f"stay as they are: jax {JAX}")


def test_the_bundled_suite_needs_no_network(empty, theirs, tmp_path):
    if not without_network():
        pytest.skip("this machine permits no network namespace")
    uv("pip", "install", "--python", theirs, "pip")
    download = [theirs / "bin/python", "-m", "pip", "download", "-q", "-d", tmp_path / "links"]
    subprocess.run([*download, "build", "hatchling", "pytest-xdist"], check=True)
    run = empty.run(
        TEST,
        command=[*without_network(), *JAXCI],
        PIP_NO_INDEX=1,
        PIP_FIND_LINKS=tmp_path / "links",
        UV_CACHE_DIR=tmp_path / "uv",
        JAXCI_CACHE_DIR=tmp_path / "cache",
    )
    assert run.passed().counts["passed"] > 100
    assert run.wheel("jaxci-example")["origin"] == "source"
