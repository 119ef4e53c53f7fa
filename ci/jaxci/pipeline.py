"""One cell from start to finish: sources, wheels, venv, device proof, pytest."""

from collections.abc import Sequence

from jaxci.backends import catalogue
from jaxci.projects.model import Cell, Project
from jaxci.results.recording import Recording
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.system.cache import Cache
from jaxci.system.runner import Runner
from jaxci.testing import guest_files
from jaxci.testing.bench import Bench
from jaxci.venvs import toolchain
from jaxci.wheels.supply import Supply

_TEST_TOOLS = ("pytest>=7.4", "pytest-xdist>=3.2")


def run(
    cell: Cell,
    project: Project,
    settings: Settings,
    recording: Recording,
    runner: Runner,
    *,
    pytest_args: Sequence[str],
    fresh: bool,
    install_only: bool,
) -> None:
    record = recording.record
    backend = catalogue.load(cell.backend, project.config.backend.get(cell.backend, {}))
    installer = toolchain.choose(cell.python, project.home, settings, runner)
    record.interpreter = installer.interpreter.described() | {"installer": installer.name}

    with Cache(settings[declared.CACHE_DIR], runner.journal, fresh=fresh) as cache:
        cache.sweep()
        supply = Supply(project, backend, settings, installer, cache, runner, record)
        gathered = supply.gather()
        if cell.job == "build":
            supply.export(gathered)
            return
        with supply.install(gathered, _TEST_TOOLS, guest_files.for_site_packages()) as venv:
            if install_only:
                runner.journal.note(f"the venv is {venv.path}")
                return
            env = {**venv.activated(runner.environ), **supply.environments.bytecode_variables()}
            bench = Bench(project, backend, settings, venv, env, cache, runner)
            bench.prove_devices(recording)
            bench.test(pytest_args, [w.name for w in record.wheels], gathered.own, recording)
