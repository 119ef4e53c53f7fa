"""The `matrix` session."""

import argparse
import functools
import os
from collections.abc import Sequence
from pathlib import Path

import nox

from jaxci.commands.matrix import (
    chain,
    combinations,
    default_groups,
    formats,
    pytorch,
    rows,
    source_pins,
    table_reader,
)
from jaxci.commands.matrix.schema import CHAIN, STAGES, Loader, Matrix, Rule
from jaxci.config import Project, Settings, declared, loader
from jaxci.config.backends import registry
from jaxci.config.projects import discovery
from jaxci.config.settings import kinds, values
from jaxci.system import ProjectError, SettingsError, console, files, github
from . import flags

_SHORTHANDS = ("python", "backend", "arch")
_FOR_PEOPLE = {"table": formats.table, "shell": formats.shell}


def matrix(session: nox.Session, folder: Path, description: str) -> bool:
    own_backends = discovery.load(loader.project_dir(folder)).backends
    backends = list(dict.fromkeys([*registry.BUNDLED, *own_backends]))
    options = _parser(session.name, description, backends).parse_args(session.posargs)
    project, settings = loader.load(folder, options.env)
    enabled = [name for name in backends if getattr(options, f"with_{name}") == "enable"]
    disabled = [name for name in backends if getattr(options, f"with_{name}") == "disable"]

    declaration = default_groups.completed(
        table_reader.load(project),
        project,
        enabled=enabled,
        backends=kinds.LIST.parse(options.backend),
        archs=kinds.LIST.parse(options.arch),
    )
    channel, only = _filters(options, declaration, project)
    declaration = source_pins.pinned(declaration, project, settings, dated=channel == CHAIN)
    chosen = combinations.select(declaration, project, channel, only, [{"backend": disabled}])
    for name in (name for name in enabled if all(leg.cell.backend != name for leg in chosen)):
        console.warn(f"--with-{name} enable adds nothing: no group in this selection has {name}")
    load = _loader(project, settings, folder)
    if workloads := kinds.LIST.parse(options.workloads):
        chosen = chain.with_workloads(chosen, workloads, load)

    entries: Sequence[object]
    outputs, shown = {}, ""
    if options.format == "pytorch":
        entries = pytorch.entries(chosen, project, load, declaration.registries)
    else:
        found = [row for row in rows.of(chosen, project, load) if options.job in ("", row.job)]
        entries = found = rows.with_containers(found, declaration.registries)
        outputs = formats.by_stage(found)
        if found and options.format in _FOR_PEOPLE:
            shown = _FOR_PEOPLE[options.format](found)
    if not entries:
        raise ProjectError(
            f"the {channel} matrix has no rows, so nothing would be tested",
            hint="Check the filters, and each `channel` and `exclude` under [tool.jaxci.matrix].",
        )
    document = formats.document(entries)
    if options.output:
        files.write(Path(options.output), f"{document}\n")
    github.set_outputs({"matrix": document, **outputs})
    console.say(shown or document)
    return True


def _loader(project: Project, settings: Settings, folder: Path) -> Loader:
    @functools.cache
    def load(env_files: str, suite: str) -> Settings:
        # The command line's files are among the project's by now.
        names = settings[declared.ENV_FILES]
        configured = project.with_suite(suite).settings
        name = declared.ENV_FILES.name
        if suite and (more := project.suites[suite][1].get(name)):
            names = [*names, *kinds.LIST.parse(more.value)]
        environ = {**os.environ, name: ",".join(names)}
        return values.load(
            home=project.home,
            start=Path.cwd(),
            environ=environ,
            configured=configured,
            env_flags=kinds.LIST.parse(env_files),
            also_search=loader.project_dir(folder),
        )

    return load


def _parser(name: str, description: str, backends: Sequence[str]) -> flags.Parser:
    parser = flags.Parser(name, description, more="An empty value is the same as no flag.")
    add = functools.partial(parser.add_argument, default="")
    about = "presubmit, nightly (the default), release, chain, or one of the project's"
    add("--channel", help=about)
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
