"""The `perf` session."""

import argparse
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import nox

from jaxci.cell import defaults, last_green, runs
from jaxci.cell.context import Context
from jaxci.commands.perf import baselines, job, measurements, workloads
from jaxci.commands.perf.site import TrainingSpec
from jaxci.commands.perf.workloads import WorkloadCase
from jaxci.config import Project, Settings, declared, loader
from jaxci.config.projects import discovery
from jaxci.results.record import Record
from jaxci.system import JaxciError, Runner, console
from . import flags

_UNNAMED_CASE = "results"


def perf(session: nox.Session, folder: Path, description: str) -> bool:
    parser = _parser(session.name, description)
    options = parser.parse_args(session.posargs)
    results = [Path.cwd() / Path(path).expanduser() for path in options.result]
    config = session._runner.global_config
    # Only a gate may leave a passing record under a gate's name.
    kind = "install" if config.install_only else "baseline" if options.update else "perf"
    try:
        project, settings = loader.load(
            folder, options.env, parser.given(options), os.environ | flags.environment(session)
        )
        if options.list:
            return _list(project)
        chosen = _choose(project, settings, results)
    except runs.CANNOT_START as error:
        if options.dry_run or options.list or not (meant := _meant(options, folder)):
            raise
        runs.refused(runs.new_record(f"{kind}-{meant}", kind), folder, error)
        return False
    how = _How(kind, options.dry_run, options.fresh, bool(config.verbose))
    return _run(chosen, project, settings, results, how).outcome == "passed"


class _How(NamedTuple):
    kind: str = "perf"
    dry_run: bool = False
    fresh: bool = False
    verbose: bool = False


def gate(folder: Path, environ: Mapping[str, str]) -> Record:
    """Trains and gates the workload that the variables name."""
    project, settings = loader.load(folder, (), {}, environ)
    return _run(_choose(project, settings, []), project, settings, [], _How())


def _run(
    chosen: WorkloadCase, project: Project, settings: Settings, results: list[Path], how: _How
) -> Record:
    record = runs.new_record(f"{how.kind}-{chosen.name}-{chosen.case}", how.kind)
    runs.describe(record, project, settings)
    with (
        runs.recorded(record, settings, dry_run=how.dry_run) as run,
        Context.open(settings, run.journal, fresh=how.fresh, verbose=how.verbose) as context,
    ):
        spec = _spec(chosen, project, settings, context.runner, trains=not results)
        record.backend = spec.backend.name
        if not results:
            runs.save_inputs(project, context, run)
        if how.kind == "install":
            job.install(spec, project, context, record)
        else:
            job.run(spec, results, project, context, run, update=how.kind == "baseline")
    if not how.dry_run:
        last_green.after(record, project.home, settings)
    return record


def _parser(name: str, description: str) -> flags.Parser:
    parser = flags.Parser(name, description)
    add = parser.setting
    add("workload", declared.PERF_WORKLOAD, "default: transformer", nargs="?", metavar="WORKLOAD")
    add("--case", declared.PERF_CASE, "default: the workload's first")
    add("--backend", declared.PERF_BACKEND, "default: the case's, or else the detected one")
    add("--image", declared.PERF_IMAGE, "train in this image, instead of a venv", metavar="REF")
    add("--slurm", declared.SLURM, "train on Slurm's nodes")
    about = "a file, or a folder of them; default: perf-baselines"
    add("--baseline", declared.PERF_BASELINE, about, metavar="PATH")
    about = "train nothing, and take this JSON file, event file or folder as a run"
    parser.repeatable("--result", "PATH", about)
    add("--repeats", declared.PERF_REPEATS, "the runs to average or to vote", metavar="N")
    parser.switch("--update", "gate nothing, and write the mean of the runs as the baseline")
    parser.switch("--list", "print each workload with its cases")
    parser.switch("--dry-run", "print the steps and their commands, and change nothing")
    parser.switch("--fresh", "resolve, build and install again, whatever is cached")
    return parser


def _list(project: Project) -> bool:
    for name in workloads.declared(project):
        console.say(f"{name}: {' '.join(workloads.cases(project, name))}")
    return True


def _choose(project: Project, settings: Settings, results: list[Path]) -> WorkloadCase:
    name, case = settings[declared.PERF_WORKLOAD], settings[declared.PERF_CASE]
    if results and not case:
        named = settings[declared.PERF_BASELINE]
        paths = [named, *results] if baselines.is_file(named) else results
        case = _case_of(paths, list(workloads.cases(project, name)))
    return workloads.choose(project, name, case, any_case=bool(results))


def _case_of(paths: list[Path], known: list[str]) -> str:
    """The one that jaxci's files state, or that Toolbox's have in their names."""
    for path in paths:
        with suppress(JaxciError):
            file = path / measurements.RESULT if path.is_dir() else path
            if stated := measurements.read(file).case:
                return stated
    for path in paths:
        for case in sorted(known, key=len, reverse=True):
            if re.search(rf"(?<![^\W_]){re.escape(case)}(?![^\W_])", path.name):
                return case
    return known[0] if len(known) == 1 else _UNNAMED_CASE


def _meant(options: argparse.Namespace, folder: Path) -> str:
    """The workload and the case, as far as can be told without the settings."""
    setting = declared.PERF_WORKLOAD
    name = options.workload or os.environ.get(setting.name) or setting.default
    case = options.case or os.environ.get(declared.PERF_CASE.name)
    with suppress(JaxciError):
        known = workloads.cases(discovery.load(loader.project_dir(folder)), name)
        if not case or case in known:
            return f"{name}-{case or next(iter(known))}"
    return ""


def _spec(
    chosen: WorkloadCase, project: Project, settings: Settings, runner: Runner, *, trains: bool
) -> TrainingSpec:
    workload, note = chosen.workload, runner.journal.note
    name = settings[declared.PERF_BACKEND] or workload.backend
    if not name:
        name = defaults.backend(project, settings)
        if trains and settings[declared.SLURM]:
            note(f"{name} is what this machine has. --backend says what the nodes have")
    project.known_backend(name)
    python = ""
    if trains and not settings[declared.PERF_IMAGE]:
        python = workload.python or defaults.python(project, settings, runner)
        if settings[declared.RUN_DOCKER_CONTAINER]:
            note("JAXCI_RUN_DOCKER_CONTAINER is for cells. To train in a container, give --image")
    repeats = settings[declared.PERF_REPEATS] or workload.repeats
    return TrainingSpec(chosen, project.backend(name, settings, "perf"), python, repeats)
