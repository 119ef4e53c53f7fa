"""The `perf` session."""

import argparse
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import nox

from jaxci.cell import runs
from jaxci.commands.perf import job, plan
from jaxci.config import declared, loader, workloads
from jaxci.config.projects import discovery
from jaxci.results.record import Record
from jaxci.system import JaxciError, console
from . import flags


def perf(session: nox.Session, folder: Path, description: str) -> bool:
    parser = _parser(session.name, description)
    options = parser.parse_args(session.posargs)
    results = [Path.cwd() / Path(path).expanduser() for path in options.result]
    config = session._runner.global_config
    # Only a gate may leave a passing record under a gate's name.
    kind = "baseline" if options.update else "perf"
    if config.install_only:
        kind = "install"
    try:
        project, settings = loader.load(
            folder, options.env, parser.given(options), os.environ | flags.environment(session)
        )
        if options.list:
            for name in workloads.declared(project):
                console.say(f"{name}: {' '.join(workloads.cases(project, name))}")
            return True
        chosen = plan.choose_case(project, settings, results)
    except runs.CANNOT_START as error:
        if options.dry_run or options.list or not (meant := _meant(options, folder)):
            raise
        runs.refused(runs.new_record(f"{kind}-{meant}", kind), folder, error)
        return False
    how = {"dry_run": options.dry_run, "fresh": options.fresh, "verbose": bool(config.verbose)}
    return job.run(chosen, project, settings, results, kind, **how).outcome == "passed"


def gate(folder: Path, environ: Mapping[str, str]) -> Record:
    """Trains and gates the workload that the variables name."""
    project, settings = loader.load(folder, (), {}, environ)
    return job.run(plan.choose_case(project, settings, []), project, settings)


def _parser(name: str, description: str) -> flags.Parser:
    parser = flags.Parser(name, description)
    add = parser.setting
    add("workload", declared.PERF_WORKLOAD, "default: transformer", nargs="?", metavar="WORKLOAD")
    add("--case", declared.PERF_CASE, "default: the workload's first")
    add("--backend", declared.PERF_BACKEND, "default: the case's, or else the detected one")
    add("--image", declared.PERF_IMAGE, "train in this image, instead of a venv", metavar="REF")
    about = "build this image, as `images` does, and train in it"
    add("--build-image", declared.PERF_BUILD_IMAGE, about, metavar="LINK")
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
