"""JAX's profile, on a checkout made from the published sdist."""

import re

import pytest

from support import JAX, PYTHON, machines
from support.jax_sources import unpack_jax
from support.running import BUILD, TEST, commit_all, git
from support.vendors import require_on_index
from support.wheels import published

SUITE = """\
import os, sys
import jax, portpicker

def test_the_wheel_in_jaxs_environment():
    assert jax.__file__.startswith(sys.prefix)
    assert os.environ["JAX_SKIP_SLOW_TESTS"] == "true"
    assert not jax.config.jax_platforms
    assert jax.numpy.ones(1).dtype == "float64"
"""
# As JAX's logging_test.py does.
LOGGING = """\
import os, subprocess, sys
import jax

def test_starting_jax_logs_something():
    argv = [sys.executable, "-P", "-c", "import jax; jax.devices()"]
    env = os.environ | {"JAX_LOGGING_LEVEL": "INFO"}
    assert "INFO" in subprocess.run(argv, env=env, capture_output=True, text=True).stderr
"""


@pytest.fixture
def checkout(empty, shared_cache):
    unpack_jax(shared_cache, empty.path)
    empty.write({"tests/a_test.py": SUITE})
    commit_all(empty.path)
    return empty


def test_the_checkouts_wheel_is_tested_on_the_released_jaxlib(checkout):
    run = checkout.run(TEST, JAXCI_ENABLE_X64="on").passed()
    commit = git(checkout.path, "rev-parse", "--short", "HEAD").strip()
    assert re.fullmatch(rf"{JAX}\.dev\d{{8}}\+0*{commit.lstrip('0')}", run.wheel("jax")["version"])
    assert (run.wheel("jaxlib")["version"], run.wheel("jaxlib")["origin"]) == (JAX, "release")
    assert git(checkout.path, "status", "--short", "--ignored") == "!! test-artifacts/\n"

    checkout.write({"tests/a_test.py": SUITE + "# edited\n"})
    assert checkout.run(TEST, JAXCI_ENABLE_X64="on").passed().worked == ["pytest"]

    checkout.write({"jax/__init__.py": "raise ImportError('broken')"})
    checkout.run(TEST, JAXCI_ENABLE_X64="on").failed("ImportError: broken")


def test_on_a_gpu_jax_chooses_its_backend_and_is_still_held_to_the_device(checkout, machine, index):
    machines.nvidia_tree(machine, 1)
    machines.plugin_pair(index.folder, "jax-cuda12", "cuda")
    checkout.write({"tests/a_test.py": LOGGING})
    checkout.env |= {"JAXCI_CUDA_LIBRARIES": "system", "FAKE_DEVICES": "1"}
    session = f"test-{PYTHON}-cuda"
    assert checkout.run(session).passed().counts == {"passed": 1}
    checkout.run(session, FAKE_MODE="broken").failed("expected cuda", "libvendor.so.1: cannot open")


def test_a_rocm_cell_does_not_take_googles_image_unless_told(checkout):
    googles = "registry.invalid/ml-public-container/ml-build:latest"
    checkout.write({"ci/envs/docker.env": f"export JAXCI_DOCKER_IMAGE={googles}\n"})
    checkout.env["DOCKER_HOST"] = "unix:///nonexistent"

    def planned(backend, **env):
        run = checkout.run(f"test-{PYTHON}-{backend}", "--env=docker", "--dry-run", **env)
        return run.passed().stdout

    assert googles in planned("cuda")
    assert "rocm/dev-ubuntu" in planned("rocm")
    assert "intel/oneapi" in planned("xpu")
    assert googles in planned("rocm", JAXCI_DOCKER_IMAGE=googles)


def test_release_stamping(checkout):
    run = checkout.run(BUILD, "--env", "release", JAXCI_WHEEL_RC_VERSION="rc1", JAX_NIGHTLY="0")
    assert run.passed().wheel("jax")["version"] == f"{JAX}rc1"
    assert (checkout.path / f"dist/jax-{JAX}rc1.tar.gz").is_file()
    checkout.run(BUILD, JAXCI_WHEEL_RC_VERSION="rc1").failed("applies to a release only")


def test_the_published_oneapi_wheels_pass_the_audit(checkout, shared_cache):
    (checkout.path / "dist").mkdir()
    for name, version in (("jax-oneapi-plugin", "0.12.1"), ("jax-oneapi-pjrt", "0.11.2")):
        require_on_index(name, checkout.env)
        wheel = published(shared_cache, name, version)
        # The index has no pjrt wheel of the later release, and the audit reads no version.
        (checkout.path / "dist" / wheel.name.replace(version, "0.12.1")).hardlink_to(wheel)
    origins = {"JAXCI_JAX_FROM": "release", "JAXCI_PLUGIN_FROM": "prebuilt"}
    run = checkout.run(f"build-{PYTHON}-xpu", **origins).passed()
    assert "manylinux_2_31" in run.wheel("jax-oneapi-plugin")["filename"]
