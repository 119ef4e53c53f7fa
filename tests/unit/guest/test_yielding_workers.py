"""Workers that nobody has asked for give way to the project's own configuration."""

from types import SimpleNamespace

import pytest

from jaxci.cell.testing import arguments
from jaxci.guest.options import yield_workers

OURS = ["-n2", "--max-worker-restart=5"]


@pytest.mark.parametrize(
    ("addopts", "are_optional", "workers"),
    [
        ("-x", True, 2),
        ("-n3", True, 3),
        ("-s", True, None),
        ("--pdb", True, None),
        ("--sw", True, None),
        ("-n3", False, 2),
    ],
)
def test_addopts(addopts, are_optional, workers):
    parser = arguments._parser()
    args = [addopts, *OURS]
    config = SimpleNamespace(known_args_namespace=parser.parse_known_args(args))
    plan = SimpleNamespace(workers=2, are_workers_optional=are_optional, slots=(), xdist_args=OURS)
    assert yield_workers(plan, config, parser, args) == (workers != 2)
    assert config.known_args_namespace.numprocesses == workers
    assert parser.parse_known_args(args).numprocesses == workers
