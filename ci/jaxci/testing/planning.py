"""Makes a backend's phases definite: which tests, which arguments, how many workers."""

from collections.abc import Mapping, Sequence

from jaxci.backends.model import Backend, Phase
from jaxci.projects.model import Project
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.system.errors import ProjectError
from jaxci.system.resources import Resources
from jaxci.testing import arguments
from jaxci.testing.launcher import Launch


def launches(
    project: Project,
    backend: Backend,
    settings: Settings,
    args: Sequence[str],
    env: Mapping[str, str | None],
    resources: Resources,
) -> list[Launch]:
    asked = arguments.workers_asked(args)
    if asked is None:
        asked = settings[declared.WORKERS] or worker_count(backend, resources, settings.environ)

    def launch(name: str, phase: Phase) -> Launch:
        configured = [*project.config.pytest_args, *backend.pytest_args, *phase.pytest_args]
        return Launch(
            name="pytest" if len(backend.phases) == 1 else f"pytest {name}",
            tests=_existing(phase.tests or project.config.tests, project),
            args=arguments.without_workers([*configured, *args]),
            workers=asked if phase.devices == "each" and asked > 1 else 0,
            env={**env, **phase.env},
            marker=phase.marker,
            without_marker=phase.without_marker,
        )

    return [launch(name, phase) for name, phase in backend.phases.items()]


def worker_count(backend: Backend, resources: Resources, environ: Mapping[str, str]) -> int:
    policy = backend.workers
    limits = [resources.cores]
    limits += [policy.most] if policy.most else []
    limits += [int(resources.memory / 2**30 / policy.host_gib)] if policy.host_gib else []
    # The name that JAX's scripts read.
    limits += [int(cap)] if (cap := environ.get("MAX_PROCESSES", "")).isdecimal() else []
    return max(min(limits), 1)


def _existing(tests: Sequence[str], project: Project) -> list[str]:
    """Pytest passes over a default path that is missing, and with none left it runs everything."""
    missing = [
        name
        for name in tests
        if not (project.root / name).exists() and not any(project.root.glob(name.lstrip("/")))
    ]
    # JAX's profile serves checkouts of many ages, which do not all have every file.
    if missing and (project.kind != "jax" or len(missing) == len(tests)):
        raise ProjectError(
            f"the tests are said to be in {missing[0]}, which is not in {project.root}",
            hint="Check `tests` under [tool.jaxci].",
        )
    return [name for name in tests if name not in missing]
