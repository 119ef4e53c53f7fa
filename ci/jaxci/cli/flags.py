"""The flags that come after `--`."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import nox

from jaxci.config import declared
from jaxci.config.settings import kinds
from jaxci.config.settings.envfile import Assignment
from jaxci.system import SettingsError
from jaxci.system.console import as_typed


class HelpShown(Exception):
    """Raised once `--help` has been printed."""


class Parser(argparse.ArgumentParser):
    def __init__(self, session: str, description: str, *, more: str = "") -> None:
        prog = as_typed(f"nox -s {session} --")
        super().__init__(prog, description=description, epilog=more, allow_abbrev=False)
        self._settings: dict[str, tuple[declared.Setting[Any], str]] = {}
        self.repeatable("--env", "NAME_OR_PATH", "load an env file, which wins over earlier ones")

    def switch(self, flag: str, help: str) -> None:
        self.add_argument(flag, action="store_true", help=help)

    def repeatable(self, flag: str, metavar: str, help: str, **more: Any) -> None:
        more |= {"metavar": metavar, "help": f"{help}; repeatable"}
        self.add_argument(flag, action="append", default=[], **more)

    def setting(self, flag: str, setting: declared.Setting[Any], help: str, **more: Any) -> None:
        """Adds a flag, or a positional argument, that gives a setting its value."""
        if setting.kind is kinds.SWITCH:
            more["action"] = "store_true"
        origin = flag if flag.startswith("-") else "the command line"
        self._settings[self.add_argument(flag, help=help, **more).dest] = setting, origin

    def given(self, options: argparse.Namespace) -> dict[str, Assignment]:
        """The settings that the parsed flags have set."""
        found = {}
        for key, (setting, origin) in self._settings.items():
            value = getattr(options, key)
            # An empty shard or suite is a workflow's unset variable, and must not mean every test.
            if value == "" and key.startswith(("shard", "suite")):
                value = "''"
            if value:
                found[setting.name] = Assignment(_as_text(value, setting), origin)
        return found

    def error(self, message: str) -> NoReturn:
        raise SettingsError(message, hint=f"`{self.prog} --help` lists the flags.")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise HelpShown


def _as_text(value: str | list[str] | bool, setting: declared.Setting[Any]) -> str:
    if isinstance(value, bool):
        return "1"
    join = shlex.join if setting.kind is kinds.WORDS else ",".join
    text = join(value) if isinstance(value, list) else value
    return str(Path.cwd() / Path(text).expanduser()) if setting.kind.is_path else text


def for_cell(name: str, description: str) -> Parser:
    """A cell's own flags. What it does not know is for pytest or Bazel."""
    job = name.partition("-")[0]
    runs_tests = job not in ("build", "run")
    more = ""
    if job == "bazel":
        more = "Everything else goes to Bazel. A target there replaces the default ones."
    elif runs_tests:
        more = "Everything else goes to pytest. A path there replaces the default selection."
    parser = Parser(name, description, more=more)
    parser.switch("--dry-run", "print the steps and their commands, and change nothing")
    parser.switch("--fresh", "resolve, build and install again, whatever is cached")
    add = parser.setting
    add("--suite", declared.SUITE, "take [tool.jaxci.suite.NAME]", metavar="NAME")
    add("--slurm", declared.SLURM, "run it as a Slurm job")
    if job not in ("build", "bazel"):
        add_requirements(parser)
    if runs_tests:
        add("--shards", declared.SLURM_SHARDS, "on Slurm, run N shards as a job array", metavar="N")
        add("--shard", declared.SHARD, "run part I of N of the tests", metavar="I/N")
        about = "add this run's durations to the file that shards are cut by"
        add("--save-durations", declared.SAVE_DURATIONS, about)
    if job in ("test", "watch"):
        about = "run only the test files that a change since their last pass can reach"
        add("--changed", declared.CHANGED, about)
    if job == "run":
        about = "it starts at the first word that is no flag, and all after that is its own"
        parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help=about)
    return parser


def add_requirements(parser: Parser) -> None:
    for flag, setting, metavar, what in (
        ("--with", declared.WITH, "PACKAGE", "that requirement"),
        ("--extra", declared.EXTRAS, "NAME", "that extra of the project"),
        ("--group", declared.GROUPS, "NAME", "that dependency group"),
    ):
        about = f"also install {what}; repeatable"
        parser.setting(flag, setting, about, metavar=metavar, action="append", default=[])


def parse_for_cell(parser: Parser, words: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Its own options, and the other words. A `--group` with a number is pytest-split's."""
    options, rest = parser.parse_known_args(words)
    for number in [name for name in getattr(options, "group", ()) if name.isdecimal()]:
        options.group.remove(number)
        rest = [f"--group={number}", *rest]
    return options, rest


def environment(session: nox.Session) -> dict[str, str]:
    """The variables that stand for Nox's own flags: `--download-python never` holds for uv too."""
    never = session._runner.global_config.download_python == "never"
    return {"UV_PYTHON_DOWNLOADS": "never"} if never else {}


def python(session: nox.Session) -> str:
    """Under `nox -P`, this is not the version in the session's name."""
    # Here, since listing the sessions imports this module.
    from jaxci.cell.venvs import interpreters

    return interpreters.canonical(str(session.python or "").removeprefix("python"))
