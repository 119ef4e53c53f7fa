"""A workload's venv, made as a cell's is, and the checkouts that it imports from."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from jaxci.backends.model import Backend
from jaxci.perf.catalogue import Chosen
from jaxci.projects.model import Project
from jaxci.results.record import Record
from jaxci.settings import declared, urlref
from jaxci.settings.values import Settings
from jaxci.sources import packages, pinned
from jaxci.system import bundled
from jaxci.system.cache import Cache
from jaxci.system.errors import NoSolutionError, ProjectError, SettingsError
from jaxci.system.runner import Runner
from jaxci.venvs import toolchain
from jaxci.wheels.supply import Supply

_OF_JAX = ("jax", "xla")


@contextmanager
def installed(
    chosen: Chosen,
    python: str,
    project: Project,
    backend: Backend,
    settings: Settings,
    cache: Cache,
    runner: Runner,
    record: Record,
) -> Iterator[dict[str, str | None]]:
    """The variables that make a command use the venv."""
    workload = chosen.workload
    installer = toolchain.choose(python, project.home, settings, runner)
    record.interpreter = installer.interpreter.described() | {"installer": installer.name}
    paths = list(_checkouts(chosen, project, settings, cache, runner, record))
    # What builds JAX does not know the workload's packages, and would take them for misspelt.
    of_jax = [f"{k}={v}" for k, v in settings[declared.SOURCE_OVERRIDES].items() if k in _OF_JAX]
    settings = _with(settings, {declared.SOURCE_OVERRIDES.name: ",".join(of_jax)})
    if workload.jax_version:
        project, settings = _on_its_own_release(chosen, project, settings, record)
    project, jax = pinned.for_cell(project, settings, cache, runner)
    record.sources += [jax.record] if jax else []
    if project.kind == "bundled":
        # The bundled suite's plugin, and its jax from the sdist, are of no use to a workload.
        project = replace(project, config=msgspec.structs.replace(project.config, wheels=()))
        if not jax and settings[declared.JAX_FROM] == "auto":
            settings = _with(settings, {declared.JAX_FROM.name: "release"})
    # Neither the tests' requirements nor their extras.
    config = msgspec.structs.replace(project.config, test_requires=workload.requires)
    project, backend = replace(project, config=config), _without_its_files(backend, project)
    supply = Supply(project, backend, settings, installer, cache, runner, record, jax)
    gathered = supply.gather()
    try:
        with (
            supply.install(gathered, (), {}) as venv,
            supply.environments.running_in(venv, project.home) as env,
        ):
            yield env | ({"PYTHONPATH": os.pathsep.join(paths)} if paths else {})
    except NoSolutionError as error:
        raise NoSolutionError(
            f"{chosen.name} cannot be installed with JAX for {backend.name} on Python {python}",
            hint=f"Check python, jax-version and requires under [tool.jaxci.perf.{chosen.name}], "
            "or train in an --image.",
            output=error.output,
        ) from None


def _on_its_own_release(
    chosen: Chosen, project: Project, settings: Settings, record: Record
) -> tuple[Project, Settings]:
    version = chosen.workload.jax_version
    if asked := packages.overrides(settings).get("jax"):
        raise SettingsError(
            f"{asked.variable} names JAX's sources, and {chosen.name} runs on JAX {version}",
            hint=f'Train in an --image, or set jax-version = "" under '
            f"[tool.jaxci.perf.{chosen.name}].",
        )
    if project.kind != "bundled":
        record.unproved.append(f"this project's wheels: {chosen.name} ran on JAX {version} alone")
    origins = (declared.JAX_FROM, declared.JAXLIB_FROM, declared.PLUGIN_FROM)
    fixed = {setting.name: "release" for setting in origins}
    fixed |= {declared.JAX_VERSION.name: version, declared.WHEELS_FROM.name: "source"}
    project = replace(project, kind="bundled", root=bundled.BUILD / "example", pyproject={})
    return project, _with(settings, fixed)


def _with(settings: Settings, changes: dict[str, str]) -> Settings:
    changed = {k: replace(settings.values[k], value=value) for k, value in changes.items()}
    return replace(settings, values={**settings.values, **changed})


def _without_its_files(backend: Backend, project: Project) -> Backend:
    """A backend can require files of the project, which is not there when its wheels are not."""
    if project.root == project.home:
        return backend
    lines = [line for line in backend.requirements if not line.startswith(("-", "."))]
    return msgspec.structs.replace(backend, requirements=lines)


def _checkouts(
    chosen: Chosen,
    project: Project,
    settings: Settings,
    cache: Cache,
    runner: Runner,
    record: Record,
) -> Iterator[str]:
    """Their own requirements are not read: T5X's name the moving heads of six repositories."""
    sources = chosen.workload.sources
    defaults = {name: _parsed(chosen, name, project.home) for name in sources if sources[name]}
    known = packages.Packages(settings, defaults)
    for name in map(known.name, sources):
        if sources.get(name, True) or known.override(name) or known.is_listed(name):
            source = known.obtain(name, cache, runner)
            record.sources.append(source.record)
            has_src = (source.folder / "src" / name.replace("-", "_")).is_dir()
            yield str(source.folder / "src" if has_src else source.folder)


def _parsed(chosen: Chosen, name: str, home: Path) -> urlref.UrlRef:
    text = chosen.workload.sources[name]
    try:
        if (wanted := urlref.parse(text)).url:
            return wanted.anchored(home)
    except ValueError:
        pass
    raise ProjectError(
        f"tool.jaxci.perf.{chosen.name}.sources.{name} cannot be {text!r}", hint="It takes URL#REF."
    )
