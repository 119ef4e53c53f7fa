"""JAX's profile, on a checkout made from the published sdist."""

import re

import pytest

from support import JAX, PYTHON, machines
from support.running import BUILD, TEST, commit_all, git
from support.wheels import published, unpack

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
    unpack(published(shared_cache, "jax", JAX, sdist=True), empty.path)
    version = empty.path / "jax/version.py"
    # An sdist has its version written in, where a checkout works it out.
    unstamped = "_release_version: str | None = None"
    version.write_text(re.sub(r"(?m)^_release_version: str = .*", unstamped, version.read_text()))
    version.write_text(
        re.sub(r"(?m)^(\s+old_version_string = ).*", rf'\1"{unstamped}"', version.read_text())
    )
    (empty.path / "PKG-INFO").unlink()
    empty.write(
        {
            "build/build.py": "",
            "build/test-requirements.txt": "portpicker\n",
            "tests/a_test.py": SUITE,
        }
    )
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


def test_release_stamping(checkout):
    run = checkout.run(BUILD, "--env", "release", JAXCI_WHEEL_RC_VERSION="rc1", JAX_NIGHTLY="0")
    assert run.passed().wheel("jax")["version"] == f"{JAX}rc1"
    checkout.run(BUILD, JAXCI_WHEEL_RC_VERSION="rc1").failed("applies to a release only")
