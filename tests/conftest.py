import os
import shutil

import hypothesis
import pytest

from jaxci.config.backends import registry
from support import PYTHON, index as index_server
from support.running import LIBRARY, Workspace

pytest_plugins = ["support.bazel", "support.matrix"]

# Every property test draws the same examples each time, however slow the machine is.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every test, not only the quick ones")


def pytest_collection_modifyitems(config, items):
    """Without `--all` or a path, only the unit tests and the real runs marked `main_path`."""
    if config.getoption("--all") or config.args_source == pytest.Config.ArgsSource.ARGS:
        return
    config.hook.pytest_deselected(items=[item for item in items if not _is_quick(item)])
    items[:] = filter(_is_quick, items)


def _is_quick(item):
    return item.nodeid.startswith("tests/unit/") or item.get_closest_marker("main_path")


def pytest_configure():
    """On GitHub, the code under test would otherwise write to the job's own summary and outputs."""
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "_JAXCI_"))]:
        del os.environ[name]


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One cache for the whole run, so that its workers also try the locks."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"


@pytest.fixture
def empty(tmp_path_factory, shared_cache):
    """An empty folder, at the same path for each test of a worker, so that they share venvs."""
    path = tmp_path_factory.getbasetemp() / "my projèct"
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    workspace = Workspace(path, shared_cache)
    # Another test's durations and failures would otherwise be taken for this one's.
    for backend in registry.BUNDLED:
        for folder in (workspace.history, workspace.pytest_state):
            shutil.rmtree(folder(f"test-{PYTHON}-{backend}"), ignore_errors=True)
    return workspace


@pytest.fixture
def project(empty):
    empty.write(LIBRARY)
    return empty


@pytest.fixture
def index(tmp_path):
    with index_server.serving(tmp_path / "index") as server:
        yield server


@pytest.fixture
def machine(empty, index, tmp_path):
    """The root of a made-up device tree, for a project whose plugins come from `index` alone."""
    empty.env |= {
        "JAXCI_DEVICE_ROOT": str(tmp_path / "root"),
        "JAXCI_DEVICE_LOCK_DIR": str(tmp_path / "locks"),
        "JAXCI_PLUGIN_INDEX": index.url,
    }
    return tmp_path / "root"
