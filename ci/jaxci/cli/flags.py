"""The flags that come after `--`."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

import nox

from jaxci.config import declared
from jaxci.config.settings.envfile import Assignment
from jaxci.system.console import as_typed
from jaxci.system.errors import SettingsError


class HelpShown(Exception):
    """Raised once `--help` has been printed."""


class Parser(argparse.ArgumentParser):
    def __init__(self, session: str, description: str, *, more: str = "") -> None:
        super().__init__(
            prog=as_typed(f"nox -s {session} --"),
            description=description,
            epilog=more,
            allow_abbrev=False,
        )
        self.add_argument(
            "--env",
            action="append",
            default=[],
            metavar="NAME_OR_PATH",
            help="load an env file; repeat it for more, of which the later ones win",
        )

    def switch(self, flag: str, help: str) -> None:
        self.add_argument(flag, action="store_true", help=help)

    def error(self, message: str) -> NoReturn:
        raise SettingsError(message, hint=f"`{self.prog} --help` lists the flags.")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise HelpShown


def for_cell(
    name: str, description: str, args: Sequence[str], *, runs_tests: bool
) -> tuple[argparse.Namespace, list[str]]:
    """jaxci's own flags, and the arguments for pytest."""
    more = "Everything else goes to pytest. A path there replaces the default selection."
    if name.startswith("bazel"):
        more = "Everything else goes to Bazel. A target there replaces the default ones."
    parser = Parser(name, description, more=more if runs_tests else "")
    parser.switch("--dry-run", "print the steps and their commands, and change nothing")
    parser.switch("--fresh", "resolve, build and install again, whatever is cached")
    parser.switch("--slurm", "run it as a Slurm job")
    if runs_tests:
        parser.add_argument("--shards", metavar="N", help="on Slurm, run N shards as a job array")
        parser.add_argument("--shard", metavar="I/N", help="run part I of N of the tests")
        parser.switch(
            "--save-durations", "add this run's durations to the file that shards are cut by"
        )
    return parser.parse_known_args(args) if runs_tests else (parser.parse_args(args), [])


def as_settings(options: argparse.Namespace) -> dict[str, Assignment]:
    given = {}
    if (shard := getattr(options, "shard", None)) is not None:
        # An empty one is a workflow's variable that was not set, and must not mean every test.
        given[declared.SHARD.name] = Assignment(shard or "''", "--shard")
    if getattr(options, "slurm", False):
        given[declared.SLURM.name] = Assignment("1", "--slurm")
    if (shards := getattr(options, "shards", None)) is not None:
        given[declared.SLURM_SHARDS.name] = Assignment(shards or "''", "--shards")
    if getattr(options, "save_durations", False):
        given[declared.SAVE_DURATIONS.name] = Assignment("1", "--save-durations")
    return given


def environment(session: nox.Session) -> dict[str, str]:
    """The variables that stand for Nox's own flags: `--download-python never` holds for uv too."""
    never = session._runner.global_config.download_python == "never"
    return {"UV_PYTHON_DOWNLOADS": "never"} if never else {}
