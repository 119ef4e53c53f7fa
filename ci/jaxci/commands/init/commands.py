"""What one command of a workflow is: an installation, pytest, or something else to run."""

import argparse
import re
from dataclasses import dataclass, field
from typing import NoReturn

from jaxci.config import Project
from jaxci.config.projects import groups
from jaxci.system import tables
from .scripts import Unreadable

RUNS_TESTS = re.compile(
    r"(?<![a-z])(py|unit)?test|\b[tn]ox\b|\b(task|poe|just|make) (ci|check|all)\b"
)
_PYTHON = re.compile(r"python[\d.]*")
# jaxci brings these itself, or has no need of them.
_TOOLS = {"pip", "uv", "wheel", "setuptools", "poetry", "pytest", "pytest-xdist"}
_IDLE = re.compile(
    r"(uv )?pip3? (list|freeze|show|check)\b.*|uv (cache|tree)\b.*|\S+ (--version|-V)"
    r"|(echo|ls|deactivate)( .*)?|python\S* -m venv .*"
)
_OF_THE_SYSTEM = ("sudo", "apt", "apt-get", "brew")
# Each suite has a job of its own, so what these leave behind would reach no other command.
_PREPARING = {
    *("cat", "chmod", "conda", "cp", "curl", "docker", "gh", "git", "ln", "mamba", "micromamba"),
    *("mkdir", "mv", "npm", "npx", "pipx", "rm", "sed", "tar", "touch", "unzip", "wget"),
}
_WITH_OWN_VENVS = ("tox", "nox", "hatch", "pdm", "pixi", "poetry", "uv", "uvx")
_PUBLISHING = re.compile(r"twine|codecov|coveralls|coverage|.*\b(publish|upload|gh-deploy)\b.*")
_BUILT_FILE = re.compile(r"[^=:]*(\.whl|\.tar\.gz|\*)(\[.*\])?")
_RESOLUTIONS = {"highest": "highest", "lowest": "oldest", "lowest-direct": "oldest"}


@dataclass
class Meaning:
    requires: list[str] = field(default_factory=list)
    """As `test-requires` has them."""
    python: str = ""
    resolution: str = ""
    pytest: list[str] | None = None
    """Its arguments, if it is pytest."""
    command: list[str] = field(default_factory=list)
    is_setup: bool = False
    """The command prepares the runner's system."""


class NotInstalled(Unreadable):
    """Then whatever the job runs afterwards may lack a package."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, with_value: str, switches: str) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        for names in with_value.split():
            self.add_argument(*names.split("|"), action="append", default=[])
        for names in f"{switches} --quiet|-q --verbose|-v --no-cache|--no-cache-dir".split():
            self.add_argument(*names.split("|"), action="count")

    def error(self, message: str) -> NoReturn:
        raise NotInstalled(message.replace("unrecognized arguments:", "jaxci has nothing for"))


def meaning_of(argv: list[str], project: Project) -> Meaning:
    if _IDLE.fullmatch(" ".join(argv)):
        return Meaning()
    match argv:
        case [python, "-m", "pip" | "uv" | "pytest" | "tox" | "nox" | "coverage", *_] if (
            _PYTHON.fullmatch(python)
        ):
            return meaning_of(argv[2:], project)
        case ["pip" | "pip3", "install", *rest] | ["uv", "pip", "install", *rest]:
            return _of_pip(rest, project)
        case ["uv", "sync" | "run", *_]:
            return _of_uv(argv[1:], project)
        case ["uv", "python", "install" | "pin", python]:
            return Meaning(python=python)
        case ["uv", "venv", *rest]:
            pythons = _Parser("--python|-p", "").parse_known_args(rest)[0].python
            return Meaning(python="".join(pythons[-1:]))
        case ["poetry", "install" | "sync", *rest]:
            return _of_poetry(rest, project)
        case ["poetry", "run", *rest]:
            return meaning_of(rest, project)
        case ["pytest" | "py.test", *rest]:
            return Meaning(pytest=rest)
    return _of_other(argv)


def _of_other(argv: list[str]) -> Meaning:
    program = argv[0]
    if program in _OF_THE_SYSTEM:
        return Meaning(command=argv, is_setup=True)
    if program in _PREPARING:
        raise Unreadable(f"`{program}` prepares something for the job")
    if program in (*_WITH_OWN_VENVS, "pip", "pip3"):
        raise Unreadable(f"`{' '.join(argv[:2])}` has a venv or a configuration of its own")
    is_measured_run = argv[:2] == ["coverage", "run"]
    if not is_measured_run and any(map(_PUBLISHING.fullmatch, (program, " ".join(argv[:3])))):
        raise Unreadable(f"`{program}` reports or publishes")
    return Meaning(command=argv)


def _of_pip(words: list[str], project: Project) -> Meaning:
    switches = "--upgrade|-U --editable|-e --system --user --all-extras"
    parser = _Parser("--requirement|-r --constraint|-c --group --extra --resolution", switches)
    parser.add_argument("packages", nargs="*")
    options = parser.parse_intermixed_args(words)
    requires = [name for name in options.packages if name not in (".", *_TOOLS)]
    requires += [f"-r {name}" for name in options.requirement if name != "pyproject.toml"]
    requires += [f"-c {name}" for name in options.constraint]
    requires += _chosen(options.extra, options.all_extras, options.group, project)
    for name in filter(_BUILT_FILE.fullmatch, requires):
        raise NotInstalled(f"it installs {name}, a file of the job's")
    return Meaning(requires, resolution=_RESOLUTIONS.get("".join(options.resolution[-1:]), ""))


def _of_uv(words: list[str], project: Project) -> Meaning:
    parser = _Parser(
        "--python|-p --extra --group --only-group --with --resolution",
        "--all-extras --all-groups --dev --no-dev --no-default-groups --no-sync --locked --frozen "
        "--upgrade|-U --no-editable --inexact --exact --module|-m",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args(words[1:])
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if options.module:
        command = ["python", "-m", *command]
    elif command and command[0].endswith(".py"):
        command = ["python", *command]
    meaning = meaning_of(command, project) if command else Meaning()
    named = [*options.group, *options.only_group]
    if options.all_groups:
        named = groups.names(project)
    elif not (options.no_default_groups or options.no_sync or options.only_group):
        usual = groups.defaults(project) or ["dev"]
        usual = [name for name in usual if name in groups.names(project)]
        named += [name for name in usual if not (options.no_dev and name == "dev")]
    meaning.requires += _chosen(options.extra, options.all_extras, named, project)
    meaning.requires += [name for name in vars(options)["with"] if name not in _TOOLS]
    meaning.python = "".join(options.python[-1:])
    resolution = "".join(options.resolution[-1:]) or ("highest" if options.upgrade else "")
    meaning.resolution = "locked" if options.locked else _RESOLUTIONS.get(resolution, "")
    return meaning


def _of_poetry(words: list[str], project: Project) -> Meaning:
    parser = _Parser("--extras|-E --with", "--all-extras --no-interaction|-n --no-ansi --no-root")
    options = parser.parse_args(words)
    stated = tables.at(project.pyproject, "tool", "poetry", "group")
    named = [name for name in groups.names(project) if not tables.at(stated, name).get("optional")]
    named += ",".join(vars(options)["with"]).replace(",", " ").split()
    return Meaning(_chosen(" ".join(options.extras).split(), options.all_extras, named, project))


def _chosen(extras: list[str], all_extras: bool, named: list[str], project: Project) -> list[str]:
    if all_extras:
        extras = [*tables.at(project.pyproject, "project", "optional-dependencies")]
    return [*(f".[{name}]" for name in extras), *(f"--group {name}" for name in named)]
