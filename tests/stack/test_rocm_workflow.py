"""`rocm.yml` under real `act`, on a stand-in for AMD's plugin repository."""

import json
import shutil

import pytest

from support import JAX, PYTHON, machines
from support.actions import act, repository_with_workflows
from support.bazel import WORKSPACE
from support.jax_sources import unpack_jax
from support.running import commit_all, git, write

pytestmark = pytest.mark.xdist_group("workflows")

BUILD, TEST = f"build-{PYTHON}-rocm", f"test-{PYTHON}-rocm"
SCRIPT = """\
    import argparse, subprocess, sys

    parser = argparse.ArgumentParser()
    for name in "wheels python_version bazel_path output_path rocm_version rocm_path".split():
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--bazel_options", action="append", default=[])
    given = parser.parse_args(sys.argv[2:])
    sys.exit(subprocess.call([given.bazel_path, "build", *given.bazel_options, given.wheels]))
    """
TARGETS = f"""\
    load(":rules.bzl", "library", "wheel")
    library(name = "native", src = "answer.c")
    wheel(name = "jax-rocm-plugin", stem = "jax_rocm7_plugin-{JAX}", srcs = ["pack.py", ":native"])
    wheel(
        name = "jax-rocm-pjrt",
        stem = "jax_rocm7_pjrt-{JAX}",
        srcs = ["pack.py", ":native", "fake_rocm.py", "entry_points.txt"],
    )
    """
SUITE = """\
import os, jax, jax_rocm7_plugin

def test_on_the_plugin():
    assert (jax.devices()[0].device_kind, jax_rocm7_plugin.ANSWER) == ("Made-up MI300X", 42)
    assert os.environ["HSA_NO_SCRATCH_RECLAIM"] == "1"

def test_patched():
    assert False
"""


@pytest.fixture
def pinned(tmp_path, shared_cache):
    """The files that pin JAX and patch it. Only that commit, with the patch, passes."""
    jax = tmp_path / "jax"
    unpack_jax(shared_cache, jax)
    write(jax, {"tests/a_test.py": SUITE})
    commit_all(jax)
    commit = git(jax, "rev-parse", "HEAD").strip()
    write(jax, {"tests/a_test.py": SUITE.replace("False", "True")})
    patch = git(jax, "diff").encode()
    write(jax, {"tests/later_test.py": "assert False"})
    commit_all(jax)
    pin = f'JAX_COMMIT = "{commit}"\ngit_repository(remote = "{jax.as_uri()}")\n'
    files = {"jax_rocm_plugin/third_party/jax/workspace.bzl": pin, "ci/patches/jax/1.patch": patch}
    return commit, files


def test_from_rbe_to_a_report(tmp_path, shared_cache, bazel, executor, pinned):
    own, nox = repository_with_workflows(tmp_path, shared_cache)
    commit, files = pinned
    remote = {
        "remote_executor": executor.env["JAXCI_RBE_ENDPOINT"],
        "remote_instance_name": executor.env["JAXCI_RBE_INSTANCE"],
        "tls_certificate": executor.env["JAXCI_RBE_CA"],
        "tls_client_key": "ci-cert.key",
    }
    plugin = {
        **WORKSPACE,
        "pyproject.toml": "",
        "BUILD.bazel": TARGETS,
        "build/build.py": SCRIPT,
        "rbe.bazelrc": "".join(f"build:rocm_rbe --{k}={v}\n" for k, v in remote.items()),
        "fake_rocm.py": machines.plugin_code("rocm"),
        "entry_points.txt": "[jax_plugins]\nrocm = fake_rocm\n",
    }
    write(own.path / "jax_rocm_plugin", plugin)
    own.write(files)
    own.configure(f"""
        [tool.jaxci]
        pythons = ["{PYTHON}"]
        [tool.jaxci.matrix]
        registry.amd = ""
        runners."*" = "ubuntu-24.04"
        group.rocm-bazel.channel = []
        group.rocm-asan.channel = []
        group.rocm-images.channel = []
        group.rocm.setup = 'echo "FAKE_DEVICES=1" >> "$GITHUB_ENV"'
        """)
    commit_all(own.path)
    machines.amd_tree(tmp_path / "root", 1)
    own.env |= {
        "JAXCI_DEVICE_ROOT": str(tmp_path / "root"),
        "JAXCI_DEVICE_LOCK_DIR": str(tmp_path / "locks"),
        "JAXCI_JAX_VERSION": "",
    }
    # This also downloads all that the jobs need.
    local = own.run(TEST, "tests/a_test.py", command=nox, FAKE_DEVICES=1).passed()
    assert not any(build["remote"] for build in local.record["bazel"])
    shutil.rmtree(own.path / "test-artifacts")

    secrets = [
        f"--secret=RBE_CI_{name}={(executor.folder / file).read_text()}"
        for name, file in (("CERT", "client.crt"), ("KEY", "client.key"))
    ]
    flags = ["--var=CI_JAXCI_REPOSITORY=team/jaxci", *secrets]
    run = act(tmp_path, "rocm.yml", own.env, *flags, server=executor.front_command)
    assert (run.status, run.results["report"]) == (0, "success"), run

    def record(session):
        [path] = run.artifacts.glob(f"rocm.{session}-*/{session}/record.json")
        return json.loads(path.read_text())

    built, tested = record(BUILD), record(TEST)
    assert [bool(each["remote"]) and not each["local"] for each in built["bazel"]] == [True, True]
    assert "audit jax-rocm7-pjrt" in [step["name"] for step in built["steps"]]
    assert [wheel["name"] for wheel in built["wheels"]] == [
        *("jax-rocm7-plugin", "jax-rocm7-pjrt", "jax")
    ]
    assert all(wheel | {"origin": "prebuilt"} in tested["wheels"] for wheel in built["wheels"])
    assert (tested["tests"]["passed"], tested["devices"][0]["kind"]) == (2, "Made-up MI300X")
    assert [(s["name"], s["commit"] == commit) for s in tested["sources"]] == [
        *(("rocm-jax", False), ("jax", True))
    ]
    assert TEST in (run.artifacts / "rocm.report/report/report.html").read_text()
