"""Loads a plugin without its device: `python -m _jaxci.plugin_check TARGET_JSON`.

Prints a `PluginReport`.
"""

import ctypes
import importlib
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import traceback
from pathlib import Path

from . import REPORT, devices
from .proof import in_words
from .protocol import PluginReport, TargetSpec


class _ApiHead(ctypes.Structure):
    """The start of a PJRT_Api, which every version of it shares."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        ("extensions", ctypes.c_void_p),
        ("version_size", ctypes.c_size_t),
        ("version_extensions", ctypes.c_void_p),
        ("major", ctypes.c_int),
        ("minor", ctypes.c_int),
    )


def load(target: TargetSpec) -> PluginReport:
    report = PluginReport()
    doing = "jax cannot be imported"
    try:
        import jax  # noqa: F401

        if target["library"]:
            doing = "the plugin is not in the wheels"
            library = devices.find_library(target["library"])
            doing = f"{library.name} does not load"
            report.may_be_runtime = True
            report.missing, report.found = _libraries(library)
            if report.missing:
                report.problem = f"{doing}: this machine lacks {', '.join(report.missing)}"
                return report
            report.loaded = f"{library.name} (PJRT {_api_version(library)})"
            doing = "the plugin's package cannot be imported"
            _import_package(library)
        if target["name"]:
            doing = f"the plugin cannot describe {target['name']}"
            found = devices.of_target(target)
            report.devices = f"{len(found)} × {found[0].device_kind}"
    except Exception as error:
        traceback.print_exc()
        report.problem = f"{doing}: {in_words(error)}"
    return report


def _import_package(library: Path) -> None:
    """JAX only logs it if this fails, and then has no such backend."""
    if library.with_name("__init__.py").exists():
        package = library.parent.relative_to(sysconfig.get_path("platlib"))
        importlib.import_module(".".join(package.parts))


def _libraries(library: Path) -> tuple[list[str], list[str]]:
    """Those that are missing, of which the loader names only the first, and the others."""
    if not shutil.which("ldd"):
        return [], []
    listing = subprocess.run(["ldd", library], capture_output=True, text=True).stdout
    missing = re.findall(r"(\S+) => not found", listing)
    return sorted(set(missing)), re.findall(r"(\S+) => /", listing)


def _api_version(library: Path) -> str:
    entry = ctypes.CDLL(str(library)).GetPjrtApi
    entry.restype = ctypes.POINTER(_ApiHead)
    api = entry().contents
    return f"{api.major}.{api.minor}"


if __name__ == "__main__":
    print(f"\n{REPORT}{json.dumps(vars(load(json.loads(sys.argv[1]))))}")
