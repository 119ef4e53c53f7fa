"""The `matrix` session."""

import argparse
import functools
import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import msgspec
import nox

from jaxci.commands.matrix import (
    chain,
    combinations,
    default_groups,
    pytorch,
    rows,
    source_pins,
    table_reader,
)
from jaxci.commands.matrix.schema import CHAIN, STAGES, Loader, Matrix, Row, Rule
from jaxci.config import Project, Settings, declared, loader
from jaxci.config.backends import registry
from jaxci.config.projects import discovery
from jaxci.config.settings import kinds, values
from jaxci.system import ProjectError, SettingsError, console, files, github
from . import flags

_SHORTHANDS = ("python", "backend", "arch")


def matrix(session: nox.Session, folder: Path, description: str) -> bool:
    backends = list(
        dict.fromkeys([*registry.BUNDLED, *discovery.load(loader.project_dir(folder)).backends])
    )
    options = _parser(session.name, description, backends).parse_args(session.posargs)
    project, settings = loader.load(folder, options.env)
    switches = {name: getattr(options, f"with_{name}") for name in backends}
    enabled = [name for name, switch in switches.items() if switch == "enable"]
    disabled = [name for name, switch in switches.items() if switch == "disable"]

    asked = default_groups.Requested(
        enabled, *map(kinds.LIST.parse, (options.backend, options.arch))
    )
    declaration = default_groups.completed(table_reader.load(project), project, asked)
    channel, only = _filters(options, declaration, project)
    declaration = source_pins.pinned(declaration, project, settings, dated=channel == CHAIN)
    chosen = combinations.select(declaration, project, channel, only, [{"backend": disabled}])
    for name in (name for name in enabled if all(leg.cell.backend != name for leg in chosen)):
        console.warn(f"--with-{name} enable adds nothing: no group in this selection has {name}")
    load = _loader(project, settings, folder)
    if workloads := kinds.LIST.parse(options.workloads):
        chosen = chain.with_workloads(chosen, workloads, load)

    if options.format == "pytorch":
        entries = pytorch.entries(chosen, project, load, declaration.registries)
        _emit(_document(entries or _refuse_empty(channel)), {}, options)
        return True
    found = [row for row in rows.of(chosen, project, load) if options.job in ("", row.job)]
    rows.fill_images(found or _refuse_empty(channel), declaration.registries)
    stages = {name: [row for row in found if STAGES[row.job] == name] for name in STAGES.values()}
    # GitHub fails on a matrix without rows, and a workflow can skip a job for an empty output.
    outputs = {name: _document(part) if part else "" for name, part in stages.items()}
    show = {"table": _table, "shell": _commands}.get(options.format)
    _emit(_document(found), outputs, options, show(found) if show else "")
    return True


def _loader(project: Project, settings: Settings, folder: Path) -> Loader:
    @functools.cache
    def load(env_files: str, suite: str = "") -> Settings:
        # The command line's files are among the project's by now.
        names, of_suite = settings[declared.ENV_FILES], project.with_suite(suite)
        name = declared.ENV_FILES.name
        if suite and (more := project.suites[suite][1].get(name)):
            names = [*names, *kinds.LIST.parse(more.value)]
        environ = {**os.environ, name: ",".join(names)}
        return values.load(
            home=project.home,
            start=Path.cwd(),
            environ=environ,
            configured=of_suite.settings,
            env_flags=kinds.LIST.parse(env_files),
            also_search=loader.project_dir(folder),
        )

    return load


def _parser(name: str, description: str, backends: Sequence[str]) -> flags.Parser:
    parser = flags.Parser(name, description, more="An empty value is the same as no flag.")
    add = functools.partial(parser.add_argument, default="")
    add(
        "--channel",
        help="presubmit, nightly (the default), release, chain, or one of the project's",
    )
    for axis in _SHORTHANDS:
        add(f"--{axis}", metavar="A,B", help=f"the same as --only {axis}=A,B")
    about = "keep the rows with one of these values of an axis, a setting, `job` or `group`"
    parser.repeatable("--only", "KEY=A,B", f"{about}, and the builds that they need")
    for backend in backends:
        add(f"--with-{backend}", choices=("enable", "disable", ""), metavar="enable|disable")
    add("--workloads", metavar="A,B", help="of the `perf` rows, keep these; `none` keeps none")
    add("--job", choices=(*STAGES, ""), metavar="JOB", help="print the rows of this job alone")
    add("--format", choices=("github", "pytorch", "table", "shell"), default="github")
    add("--output", metavar="FILE", help="also write the JSON there, for `report --expect`")
    return parser


def _filters(
    options: argparse.Namespace, declaration: Matrix, project: Project
) -> tuple[str, list[Rule]]:
    reader = table_reader.TableReader(project, declaration.named, declaration.groups)
    [channel] = reader.values("channel", options.channel or "nightly", "--channel", strict=True)
    given = [(f"--{axis}", f"{axis}={getattr(options, axis)}") for axis in _SHORTHANDS]
    rules = []
    for flag, text in [*given, *(("--only", text) for text in options.only if text)]:
        key, equals, listed = text.partition("=")
        if not equals:
            raise SettingsError(f"--only cannot be {text}", hint="Write, for one, python=3.12.")
        if wanted := kinds.LIST.parse(listed):
            rules.append(reader.rule({key: wanted}, flag, strict=True))
    return channel, rules


def _refuse_empty(channel: str) -> NoReturn:
    raise ProjectError(
        f"the {channel} matrix has no rows, so nothing would be tested",
        hint="Check the filters, and each `channel` and `exclude` under [tool.jaxci.matrix].",
    )


def _document(entries: Sequence[object]) -> str:
    return json.dumps({"include": msgspec.to_builtins(entries)})


def _table(found: Sequence[Row]) -> str:
    cells = [
        [row.name, row.runner if isinstance(row.runner, str) else ",".join(row.runner)]
        for row in found
    ]
    name, runner = (max(len(line[column]) for line in cells) for column in (0, 1))
    return "\n".join(
        f"{line[0]:<{name}}  {line[1]:<{runner}}  {' '.join(row.needs)}".rstrip()
        for line, row in zip(cells, found, strict=True)
    )


def _commands(found: Sequence[Row]) -> str:
    """Builds come first. Rows can share a session, so each has a folder of its own."""
    lines = []
    for row in found:
        folder = f"{declared.ARTIFACTS_DIR.default}/{row.name}"
        settings = {**row.settings, declared.ARTIFACTS_DIR.name: folder}
        if row.job == "perf" and row.needs:
            link = row.settings[declared.IMAGE_LINKS.name].rpartition(",")[2]
            settings[declared.PERF_IMAGE.name] = (
                f"localhost/jaxci/{link}:final-{row.backend}-{row.arch}"
            )
        words = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
        lines.append(" ".join([*words, console.as_typed(f"nox -s {row.session}")]))
    return "\n".join(lines)


def _emit(
    document: str, outputs: dict[str, str], options: argparse.Namespace, shown: str = ""
) -> None:
    if options.output:
        files.write(Path(options.output), f"{document}\n")
    github.set_outputs({"matrix": document, **outputs})
    console.say(shown or document)
