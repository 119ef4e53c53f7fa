import pytest

from support.differential import Differential


@pytest.fixture
def both(empty, tmp_path_factory):
    """jaxci and plain pytest, on a project that has not asked for workers."""
    del empty.env["JAXCI_WORKERS"]
    # So that a new release of a plugin that breaks plain pytest fails no test here.
    empty.env["UV_EXCLUDE_NEWER"] = "2026-12-26T00:00:00Z"
    return Differential(empty, tmp_path_factory.getbasetemp() / "plain")
