"""What this machine can run, and what it lacks for the rest."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxci.cell.venvs import indexes, interpreters
from jaxci.cell.venvs.uv_project import find_uv
from jaxci.config import Project, Settings, declared
from jaxci.config.backends import hardware
from jaxci.executors.container import engines
from jaxci.system import Command, JaxciError, Runner, console, resources


@dataclass(frozen=True)
class Check:
    topic: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Check]
    sessions: list[str]
    """The cells for which nothing is missing."""


def examine(project: Project, settings: Settings, runner: Runner) -> Diagnosis:
    findings = [Check("project", True, f"{project.profile.description}, in {project.root}")]
    pythons = []
    for name in project.pythons:
        if found := interpreters.find(name, runner, settings[declared.PYTHON]):
            pythons.append(name)
            detail = f"{found.version} at {found.executable}"
        else:
            detail = f"not found; `uv python install {name}` gets it"
        findings.append(Check(f"python {name}", bool(found), detail))
    findings += _tools(runner)
    findings.append(_engine(settings, runner))
    findings += _machine(project, settings)
    of_backends = [_backend(name, project, settings) for name in project.backends]
    usable = [check.topic for check in of_backends if check.ok]
    sessions = []
    for job, backends in (
        ("test", usable),
        ("check", project.backends),
        ("build", project.backends),
    ):
        sessions += [f"{job}-{python}-{name}" for python in pythons for name in backends]
    return Diagnosis([*findings, *of_backends], sessions)


def _backend(name: str, project: Project, settings: Settings) -> Check:
    session = f"test-PY-{name}"
    try:
        found = hardware.require(session, project.backend(name, settings, "test"), settings)
    except JaxciError as error:
        return Check(name, False, error.message.removeprefix(f"{session} "))
    kinds = sorted({device.kind for device in found.devices} - {""})
    count = console.plural(len(found.numbers), "device") if found.numbers else "present"
    return Check(name, True, ", ".join([count, *kinds]))


def _tools(runner: Runner) -> Iterator[Check]:
    compiler = (runner.environ.get("CXX", "").split() or ["c++"])[-1]
    for topic, program, without in (
        ("uv", find_uv(runner.environ), "nothing can be resolved"),
        ("git", "git", "builds see ignored files too, and take no version from the history"),
        ("bash", "bash", "env files cannot be read"),
        ("C++ compiler", compiler, "the bundled plugin and other native wheels cannot be built"),
    ):
        finished = runner.query(Command([program, "--version"], Path.cwd()))
        if finished.status == 0:
            yield Check(topic, True, finished.stdout.partition("\n")[0])
        else:
            yield Check(topic, False, f"missing: {without}")


def _engine(settings: Settings, runner: Runner) -> Check:
    if engines.is_inside(settings):
        return Check("containers", True, "this is one already, so cells run directly")
    try:
        engine = engines.find(settings, runner)
    except JaxciError as error:
        return Check("containers", False, error.message)
    detail = f"{engine.name} {engine.version}" + (", rootless" if engine.rootless else "")
    return Check("containers", True, detail)


def _machine(project: Project, settings: Settings) -> Iterator[Check]:
    configured = indexes.configured(settings.environ, project.home)
    yield Check("indexes", True, ", ".join(configured.urls) or "the default index")
    certificates = {**settings.environ, **configured.uv_env}.get("SSL_CERT_FILE", "")
    readable = not certificates or Path(certificates).is_file()
    yield Check("certificates", readable, certificates or "the defaults")
    available = resources.measure()
    cores = console.plural(available.cores, "core")
    yield Check("resources", True, f"{cores}, {console.size(available.memory)} of memory")
    cache = settings[declared.CACHE_DIR]
    free = shutil.disk_usage(next(path for path in (cache, *cache.parents) if path.exists())).free
    # A venv for the CPU takes about this much.
    yield Check("cache", free > 2**30, f"{cache}, with {console.size(free)} free")
