"""Imports each of the project's wheels where only its own dependencies are installed."""

from collections.abc import Collection
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxci.config import Settings, declared
from jaxci.results.record import Claims
from jaxci.system import BuildError, Command
from .context import Context
from .installation import LocalWheels
from .provision import Provision
from .testing import guest_files

_IMPORT = "import importlib, sys; [*map(importlib.import_module, sys.argv[1:])]"
_NO_DEVICE = {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
_SECONDS = 600


def is_wanted(settings: Settings) -> bool:
    return settings[declared.PACKAGING] or settings[declared.ARTIFACT_TYPE] == "release"


def check(stages: Provision, found: LocalWheels, context: Context) -> Claims:
    """A plugin is left out: JAX loads it, and nobody imports it."""
    plugins = stages.solver.names - {"jax"}
    proved = []
    for wheel in (each for each in found.own_wheels if each.name not in plugins):
        with (
            context.journal.step(f"import {wheel.name}") as step,
            stages.alone(found, wheel) as (venv, env),
            context.cache.scratch("import") as empty,
        ):
            roots = [] if context.runner.dry_run else guest_files.import_roots(venv, [wheel.name])
            names = _to_import(wheel.name, roots, venv.site)
            command = Command([venv.python, "-c", _IMPORT, *names], empty, {**env, **_NO_DEVICE})
            context.runner.run(command, timeout=_SECONDS, reap=True).check(
                BuildError,
                f"importing {wheel.name} with its own dependencies alone",
                "Add what it lacks to its `dependencies`, or to the files of its sdist and wheel.",
            )
            step.detail = f"{', '.join(names) or 'nothing to import'}, with no test requirements"
        if wheel.sdist:
            proved.append(f"{wheel.name} builds from its sdist")
        if names:
            proved.append(f"{wheel.name} imports with its own dependencies alone")
    return Claims(proved, [])


def _to_import(wheel: str, roots: Collection[str], site: Path) -> list[str]:
    """The package that is named like the wheel. Wheels also ship folders that nobody imports."""
    namesakes = [root for root in roots if canonicalize_name(root) == wheel]
    # A loose file in a namespace package is as likely a script as a module.
    packages = [r for r in roots if "." not in r or site.joinpath(*r.split(".")).is_dir()]
    return namesakes or packages or list(roots)
