"""Makes a backend's phases definite: which tests, which arguments, how many workers."""

import glob
from collections.abc import Mapping, Sequence

from jaxci.backends.model import Backend, Phase
from jaxci.projects.model import Project
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.system import resources
from jaxci.system.errors import ProjectError, SettingsError
from jaxci.testing import arguments, workers
from jaxci.testing.launcher import Launch


def launches(
    project: Project,
    backend: Backend,
    settings: Settings,
    args: Sequence[str],
    env: Mapping[str, str | None],
    numbers: Sequence[str],
    memory: int,
) -> list[Launch]:
    """`numbers` select the devices, and `memory` is that of the smallest one."""

    def launch(name: str, phase: Phase) -> Launch:
        all_args = [*project.config.pytest_args, *backend.pytest_args, *phase.pytest_args, *args]
        spread, asked = phase.devices == "each", arguments.workers_asked(all_args)
        count = _worker_count(backend, settings, all_args, len(numbers), memory) if spread else 0
        return Launch(
            name="pytest" if len(backend.phases) == 1 else f"pytest {name}",
            root=project.root,
            tests=default_tests(phase.tests, project),
            args=arguments.without_workers(all_args),
            workers=count if count > 1 else 0,
            env={**env, **phase.env},
            marker=phase.marker,
            without_marker=phase.without_marker,
            flexible=not (asked or settings[declared.WORKERS]),
            slots=workers.slots(backend, numbers) if spread else (),
        )

    return [launch(name, phase) for name, phase in backend.phases.items()]


def _worker_count(
    backend: Backend, settings: Settings, args: Sequence[str], devices: int, memory: int
) -> int:
    policy, asked = backend.workers, arguments.workers_asked(args)
    if asked is None:
        per_device = settings[declared.TESTS_PER_ACCELERATOR]
        available = resources.measure(settings[declared.DEVICE_ROOT])
        fitting = workers.count(policy, available, devices, memory, per_device, settings.environ)
        asked = settings[declared.WORKERS] or policy.count or fitting
    if devices and 0 < policy.per_device_most * devices < asked:
        raise SettingsError(
            f"{asked} workers do not fit: {backend.hardware} takes {policy.per_device_most}, "
            f"and there are {devices}",
            hint="Lower -n or JAXCI_WORKERS.",
        )
    return asked


def default_tests(of_phase: Sequence[str], project: Project) -> list[str]:
    """Pytest passes over a default path that is missing, and with none left it runs everything."""
    tests = of_phase or project.config.tests
    missing = [name for name in tests if not glob.glob(name, root_dir=project.root, recursive=True)]  # noqa: PTH207
    # JAX's profile serves checkouts of many ages, which do not all have every file.
    if missing and (project.kind != "jax" or len(missing) == len(tests)):
        raise ProjectError(
            f"the tests are said to be in {missing[0]}, which is not in {project.root}",
            hint="Check `tests` under [tool.jaxci].",
        )
    return [name for name in tests if name not in missing]
