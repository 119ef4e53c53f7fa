"""The commands for JAX's and AMD's build scripts, as values, and when they are used."""

import os
from pathlib import Path

import pytest

from jaxci.cell.bazel import options, recipes
from jaxci.cell.context import Context
from jaxci.cell.dependencies import origins
from jaxci.cell.sources import pinned_jax, xla
from jaxci.cell.sources.git import Checkout
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.system import Cache, Journal, Runner
from jaxci.system.errors import JaxciError
from support.running import commit_all, git, snapshot, write

COMMIT = "ab" * 20
CHECKOUT = Checkout(Path(), Path(), Path(), COMMIT, 0, 86400)
RBE = {"JAXCI_BUILD_ARTIFACT_WITH_RBE": "1"}


class Everything:
    def __contains__(self, _):
        return True


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "jax", dict.fromkeys(("jax/version.py", "build/build.py", "jaxlib/a.cc"), ""))
    return tmp_path / "jax"


@pytest.fixture
def runner():
    return Runner(Journal(), os.environ)


def settings_of(root, **environ):
    return values.load(home=root, start=root, environ=environ)


@pytest.mark.parametrize(
    ("backend", "machine", "environ", "wanted"),
    [
        (None, "linux_x86_64", {}, "ci_linux_x86_64 public_cache rbe_cpu_pool"),
        (
            None,
            "darwin_arm64",
            {"JAXCI_WRITE_TO_BAZEL_REMOTE_CACHE": "1"},
            "ci_darwin_arm64 public_cache_push rbe_cpu_pool",
        ),
        (None, "linux_x86_64", RBE, "rbe_linux_x86_64 rbe_cpu_pool"),
        (None, "linux_aarch64", RBE, "rbe_cross_compile_linux_aarch64 rbe_cpu_pool"),
        (
            None,
            "linux_x86_64",
            RBE | {"JAXCI_RBE_ENDPOINT": "grpcs://a.invalid"},
            "ci_linux_x86_64 rbe_cpu_pool",
        ),
        (
            "cuda",
            "linux_aarch64",
            {"JAXCI_CUDA_VERSION": "13"},
            "ci_linux_aarch64_cuda13 public_cache rbe_cpu_pool",
        ),
        ("cuda", "linux_x86_64", RBE, "rbe_linux_x86_64_cuda12 rbe_cpu_pool"),
        ("rocm", "linux_x86_64", {}, "rocm_release_wheel"),
        ("rocm", "linux_x86_64", RBE, "rocm_rbe rocm_release_wheel"),
    ],
)
def test_configs(root, backend, machine, environ, wanted):
    project, settings = discovery.load(root), settings_of(root, **environ)
    table = project.bazel(project.backend(backend, settings, "build").bazel if backend else {})
    found = options.configs(
        table, settings, options.blanks("3.12", machine), Everything(), table.wheel_options
    )
    assert found == [f"--config={name}" for name in wanted.split()]


@pytest.mark.parametrize(
    ("environ", "stamp"),
    [
        ({}, {"TYPE": "custom", "BUILD_DATE": "1970-01-02", "GIT_HASH": COMMIT}),
        ({"JAXCI_ARTIFACT_TYPE": "nightly"}, {"TYPE": "nightly", "BUILD_DATE": "20300101"}),
        ({"JAXCI_ARTIFACT_TYPE": "release"}, {"TYPE": "release"}),
        (
            {"JAXCI_ARTIFACT_TYPE": "release", "JAXCI_WHEEL_RC_VERSION": "rc2"},
            {"TYPE": "release", "VERSION_SUFFIX": "rc2"},
        ),
    ],
)
def test_stamping(root, environ, stamp):
    environ = environ | {"JAXCI_BUILD_DATE": "2030-01-01"}
    version = options.blanks("3.14t", "")["python_version"]
    order = recipes.WheelRequest(
        "jax-cuda13-pjrt", version, root, root, root, [], [], Path("/xla"), CHECKOUT
    )
    argv = recipes.jax(order, settings_of(root, **environ)).argv
    assert {"--wheels=jax-cuda-pjrt", "--python_version=3.14-ft", "--local_xla_path=/xla"} <= {
        *argv
    }
    assert (
        dict(arg.partition("ML_WHEEL_")[2].split("=") for arg in argv if "ML_WHEEL_" in arg)
        == stamp
    )


def test_amds_repository(tmp_path):
    write(tmp_path, {"jax_rocm_plugin/build/build.py": ""})
    project = discovery.load(tmp_path)
    settings = settings_of(
        tmp_path, JAXCI_ROCM_VERSION="10.0", JAXCI_WHEEL_VERSION_SUFFIX=".post2", **RBE
    )
    table = project.bazel(project.backend("rocm", settings, "build").bazel)
    order = recipes.WheelRequest(
        "jax-rocm10-plugin",
        "3.12",
        tmp_path,
        tmp_path,
        tmp_path,
        [],
        table.script_flags,
        None,
        None,
    )
    command = recipes.amd(order, settings)
    assert (project.backends, project.settings["JAXCI_PLUGIN_FROM"].value) == (("rocm",), "source")
    assert {"--wheels=jax-rocm-plugin", "--rocm_version=10"} <= {*command.argv}
    assert table.startup_options == ["--bazelrc=rbe.bazelrc"]
    assert options.configs(table, settings, {}, Everything()) == ["--config=rocm_rbe"]
    assert command.env["WHEEL_POST_RELEASE"] == "2"


@pytest.mark.parametrize(
    "pin",
    [
        '# JAX_COMMIT = "old"\nJAX_COMMIT = "abc"\nremote = "https://a.invalid/jax",',
        'COMMIT = "abc"\nurls = ["https://a.invalid/jax/archive/{commit}.tar.gz"]',
    ],
)
def test_amds_pin_of_jax(tmp_path, pin):
    write(
        tmp_path / "jax_rocm_plugin", {"build/build.py": "", "third_party/jax/workspace.bzl": pin}
    )
    project = discovery.load(tmp_path)

    def wanted(**environ):
        return str(pinned_jax.sources_of(project, settings_of(tmp_path, **environ)).wanted("jax"))

    assert wanted() == "https://a.invalid/jax#abc"
    assert wanted(JAX_SRC_REF="#next") == "https://a.invalid/jax#next"
    for jax, jaxlib in (("auto", "release"), ("prebuilt", "release"), ("installed", "installed")):
        settings = settings_of(tmp_path, JAXCI_JAX_FROM=jax, **RBE)
        assert origins.from_settings(project, settings, is_pinned=True).jaxlib == jaxlib


def origin(folder, runner, **environ):
    return origins.decide(discovery.load(folder), settings_of(folder, **environ), runner)[0].jaxlib


def change(folder, name):
    write(folder, {name: "changed"})
    commit_all(folder)


@pytest.fixture
def clone(root, tmp_path):
    """Upstream has changed jaxlib since its release."""
    commit_all(root)
    git(root, "branch", "-M", "main")
    git(root, "tag", "jax-v1.0")
    change(root, "jaxlib/upstreams.cc")
    git(tmp_path, "clone", "-q", str(root), "clone")
    git(tmp_path / "clone", "remote", "set-url", "origin", "https://example.invalid/jax-ml/jax.git")
    return tmp_path / "clone"


def test_auto_takes_the_release_until_the_checkout_changes_native_sources(clone, runner):
    change(clone, "jax/python.py")
    assert origin(clone, runner) == "release"
    assert (
        origin(clone, runner, **RBE) == origin(clone, runner, JAXCI_CLONE_MAIN_XLA="1") == "source"
    )
    assert origin(clone, runner, JAXCI_CLONE_MAIN_XLA="1", JAXCI_XLA_TRACK="pinned") == "release"
    write(clone, {"jaxlib/new.cc": ""})
    assert origin(clone, runner) == "source"
    commit_all(clone)
    assert origin(clone, runner) == "source"
    assert runner.journal.notes[-1] == "jaxlib is built, since this checkout changes jaxlib/new.cc"


def test_a_forks_main_branch_is_its_own(clone, runner):
    git(clone, "remote", "set-url", "origin", "git@example.invalid:vendor/jax.git")
    assert origin(clone, runner) == "source"


def test_a_clean_clone_of_a_fork_has_no_changes_of_its_own(clone, runner, monkeypatch):
    git(clone, "remote", "set-url", "origin", "git@example.invalid:someone/jax.git")
    with monkeypatch.context() as upstream:
        upstream.setenv("GIT_COMMITTER_EMAIL", "google-ml-automation@google.com")
        change(clone, "jaxlib/later.cc")
    change(clone, "jax/python.py")
    assert origin(clone, runner) == "release"
    change(clone, "jaxlib/mine.cc")
    assert origin(clone, runner) == "source"


def test_stray_files_build_nothing(clone, runner):
    names = ("jaxlib/a.cc.orig", "jaxlib/new/README", "third_party/notes.md", "jaxlib/.a.cc.swp")
    write(clone, dict.fromkeys(names, ""))
    assert origin(clone, runner) == "release"
    commit_all(clone)
    assert origin(clone, runner) == "release"
    write(clone, {"jaxlib/new/BUILD": ""})
    assert origin(clone, runner) == "source"


def test_a_version_that_has_no_effect_is_named(clone, runner, capsys):
    origin(clone, runner, JAXCI_JAX_VERSION="0.9.0", JAXCI_JAX_FROM="release")
    assert not capsys.readouterr().err
    origin(clone, runner, JAXCI_JAX_VERSION="0.9.0")
    assert "JAXCI_JAX_VERSION=0.9.0 (environment) has no effect" in capsys.readouterr().err


def test_a_shallow_pull_request_must_be_told(clone, runner, tmp_path):
    git(clone, "switch", "-qc", "pull")
    change(clone, "jaxlib/mine.cc")
    git(tmp_path, "clone", "-q", "--depth=1", clone.as_uri(), "shallow")
    git(tmp_path / "shallow", "remote", "set-url", "origin", "https://example.invalid/jax-ml/jax")
    git(tmp_path / "shallow", "remote", "set-head", "origin", "--delete")
    with pytest.raises(JaxciError, match="too short to tell"):
        origin(tmp_path / "shallow", runner)


def test_xla_at_head_at_a_commit_and_in_a_folder(tmp_path, runner):
    source = tmp_path / "xla"
    write(source, {"file": "first"})
    commit_all(source)
    first = git(source, "rev-parse", "HEAD").strip()
    change(source, "file")
    write(source, {"file": "uncommitted"})
    before = snapshot(source)

    def content(**environ):
        with Cache(tmp_path / "cache", runner.journal) as cache:
            settings = settings_of(tmp_path, JAXCI_XLA_URL=source.as_uri(), **environ)
            found = xla.obtain(Context(settings, cache, runner))
        return found and (found.folder / "file").read_text()

    assert content() is None
    assert content(JAXCI_CLONE_MAIN_XLA="1") == "changed"
    assert content(JAXCI_XLA_GIT_DIR="xla", JAXCI_XLA_COMMIT=first[:8]) == "first"
    assert content(JAXCI_XLA_COMMIT=first) == "first"
    assert content(JAXCI_XLA_GIT_DIR="xla") == "uncommitted"
    assert snapshot(source) == before
    with pytest.raises(JaxciError, match="looking for nonsense"):
        content(JAXCI_XLA_COMMIT="nonsense")
