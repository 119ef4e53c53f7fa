"""What is to be trained, on what, and with which variables, mounts and command."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from jaxci.cell import defaults
from jaxci.cell.testing import variables
from jaxci.config import Backend, Project, Settings, declared, workloads
from jaxci.config.backends import hardware
from jaxci.config.backends.hardware import Hardware
from jaxci.config.workloads import Workload, WorkloadCase
from jaxci.executors.container.mounts import Mount
from jaxci.system import Command, JaxciError, PerfError, Runner
from . import baselines, measurements

_UNNAMED_CASE = "results"
_PLACEHOLDER = re.compile(r"\{(output|workloads|processes)\}")
# A backend sets these so that many test workers fit on a device, which slows training down.
_FOR_TESTS_ONLY = ("XLA_PYTHON_CLIENT_", "XLA_FLAGS")


@dataclass(frozen=True)
class TrainingPlan:
    project: Project
    chosen: WorkloadCase
    backend: Backend
    python: str
    """Empty where there is no venv."""
    repeats: int
    rehearses: bool = False
    """A first run also compiles bytecode and downloads data, which would loosen a new baseline."""

    @property
    def workload(self) -> Workload:
        return self.chosen.workload

    @property
    def processes(self) -> int:
        """On all nodes together."""
        return self.workload.nodes * self.workload.processes

    def variables(self, settings: Settings, found: Hardware) -> dict[str, str | None]:
        own = {k: v for k, v in self.backend.env.items() if not k.startswith(_FOR_TESTS_ONLY)}
        backend = msgspec.structs.replace(self.backend, env=own)
        config = msgspec.structs.replace(self.project.config, env=self.workload.env)
        project = replace(self.project, config=config)
        env = variables.for_tests(project, backend, settings, backend.platform)
        # Unlike a test's, these are part of what is measured, so the caller's do not replace them.
        fixed = ("XLA_FLAGS", "JAX_PLATFORMS", *backend.forced_env)
        env |= {name: value for name, value in config.env.items() if name not in fixed}
        if found.restricted:
            env |= hardware.variables(backend, found.numbers)
        return env

    def mounts(self, written: Sequence[Path]) -> list[Mount]:
        """What an image sees, each under its own name."""
        named = [(self.project.home / path).resolve() for path in self.workload.mounts]
        for path in named:
            if not path.exists():
                raise PerfError(f"{self.chosen.name} mounts {path}, which does not exist")
        writable = {*named, *written}
        paths = {self.project.home, workloads.FOLDER, *writable} - {Path("/")}
        return [Mount(path, path, path in writable) for path in sorted(paths)]

    def command(self, output: Path, env: Mapping[str, str | None]) -> Command:
        """The training, with the placeholders filled in there and in its own part of `env`."""
        known = {"output": output, "workloads": workloads.FOLDER, "processes": self.processes}

        def filled(text: str) -> str:
            return _PLACEHOLDER.sub(lambda found: str(known[found[1]]), text)

        argv = [filled(word) for word in (*self.workload.command, *self.workload.args)]
        own = {name: filled(value) for name in self.workload.env if (value := env.get(name))}
        return Command(argv, self.project.home, own)


def decide(
    chosen: WorkloadCase, project: Project, settings: Settings, runner: Runner, *, trains: bool
) -> TrainingPlan:
    workload, note = chosen.workload, runner.journal.note
    name = settings[declared.PERF_BACKEND] or workload.backend
    if not name:
        name = defaults.backend(project, settings)
        if trains and settings[declared.SLURM]:
            note(f"{name} is what this machine has. --backend says what the nodes have")
    project.known_backend(name)
    python = ""
    if trains and not (settings[declared.PERF_IMAGE] or settings[declared.PERF_BUILD_IMAGE]):
        python = workload.python or defaults.python(project, settings, runner)
        if settings[declared.RUN_DOCKER_CONTAINER]:
            note("JAXCI_RUN_DOCKER_CONTAINER is for cells. To train in a container, give --image")
    repeats = settings[declared.PERF_REPEATS] or workload.repeats
    return TrainingPlan(project, chosen, project.backend(name, settings, "perf"), python, repeats)


def choose_case(project: Project, settings: Settings, results: Sequence[Path]) -> WorkloadCase:
    name, case = settings[declared.PERF_WORKLOAD], settings[declared.PERF_CASE]
    if results and not case:
        named = settings[declared.PERF_BASELINE]
        paths = [named, *results] if baselines.is_file(named) else results
        case = _case_of(paths, list(workloads.cases(project, name)))
    return workloads.choose(project, name, case, any_case=bool(results))


def _case_of(paths: Sequence[Path], known: list[str]) -> str:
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
