"""Lends this jaxci to an image that has none: its files, and its dependencies' versions."""

import json
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxci.cell.venvs.uv_project import find_uv
from jaxci.system import bundled, tables
from . import bootstrap
from .mounts import CACHE, OWN, RUN, Mount

NO_PYTHON = 86
_SOURCE = OWN / "source"
_PACKAGE = _SOURCE / "ci/jaxci"
_UV = OWN / "uv"
_IS_CHECKOUT = not bundled.ENVS.is_relative_to(bundled.PACKAGE)

START = f"""\
for python in python3 python python3.11 python3.12 python3.13 python3.14 python3.15 \\
    /opt/python/cp31[1-9]-*/bin/python /opt/conda/bin/python; do
  if "$python" -I -c 'import sys, venv; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    exec "$python" -I {_PACKAGE}/executors/container/bootstrap.py {RUN}
  fi
done
exit {NO_PYTHON}
"""


def mounts(environ: Mapping[str, str]) -> list[Mount]:
    found = [Mount(bundled.PACKAGE, _PACKAGE)]
    if _IS_CHECKOUT:
        found += [Mount(folder, _SOURCE / folder.name) for folder in (bundled.ENVS, bundled.BUILD)]
    return [*found, Mount(find_uv(environ).resolve(), _UV)]


def files() -> dict[str, str]:
    """What `bootstrap` reads, by name."""
    requirements = _requirements()
    plan = {
        "requirements": requirements,
        "pins": _installed(requirements),
        "source": str(_PACKAGE.parent),
        "tools": str(CACHE / "tools"),
        "uv": str(_UV),
    }
    return {"start.sh": START, bootstrap.PLAN: json.dumps(plan)}


def _requirements() -> list[str]:
    pyproject = Path(bundled.ENVS.parent, "pyproject.toml")
    if _IS_CHECKOUT:
        return list(tables.read(pyproject)["project"]["dependencies"])
    return metadata.requires("jaxci") or []


def _installed(requirements: list[str]) -> list[str]:
    """The versions here of `requirements`, and of what they need in turn."""
    versions: dict[str, str] = {}
    pending = list(requirements)
    while pending:
        wanted = Requirement(pending.pop())
        name = canonicalize_name(wanted.name)
        if name not in versions and (not wanted.marker or wanted.marker.evaluate({"extra": ""})):
            with suppress(metadata.PackageNotFoundError):
                found = metadata.distribution(name)
                versions[name] = found.version
                pending += found.requires or []
    return sorted(f"{name}=={version}" for name, version in versions.items())
