"""Whose code a run's failure went through, as its tracebacks show."""

import re
from collections.abc import Iterable, Sequence

from packaging.utils import canonicalize_name

from .cases import Case
from .record import Record

PROJECT = ""
# As Python writes a place, and as pytest does.
_PLACE = re.compile(r'(?m)^(?:E? *File "([^"\n]+)", line \d|([^\n:]+\.py):\d+:)')
_INSTALLED = re.compile(r"(?:site|dist)-packages/(\w+)")
_STANDARD = re.compile(r"/lib/python3\.\d+t?/|^<")
_RUNNERS = ("_pytest", "pytest", "pluggy", "xdist", "execnet", "_jaxci")
# Where a module's name is not its package's, with or without one of `_AFFIXES`.
_PACKAGES = {
    "cv2": ("opencv-python", "opencv-python-headless"),
    "orbax": ("orbax-checkpoint",),
    "pil": ("pillow",),
    "skimage": ("scikit-image",),
    "sklearn": ("scikit-learn",),
    "tensorflow-probability": ("tfp-nightly",),
}
_AFFIXES = ("{}", "py{}", "python-{}", "dm-{}", "{}-py", "{}-cpu", "{}-nightly")


def packages_named_like(module: str) -> set[str]:
    name = canonicalize_name(module)
    return {*_PACKAGES.get(name, ()), *(affix.format(name) for affix in _AFFIXES)}


def owners(record: Record, failures: Sequence[Case]) -> list[str]:
    """Each frame's package, innermost first, or `PROJECT`. With no `failures`, the error's."""
    error = record.error or {}
    texts = [error.get("output", ""), record.command.output if record.command else ""]
    text = failures[0].output if failures else "\n".join(texts)
    paths = [in_quotes or bare for in_quotes, bare in _PLACE.findall(text)]
    return [*_owners_of(reversed(paths), record)]


def import_fails_in_a_dependency(record: Record) -> bool:
    files = [case for case in record.failures if "::" not in case.id]
    if not files and "could not be imported" not in (record.error or {}).get("message", ""):
        return False
    return any(owners(record, files))


def _owners_of(paths: Iterable[str], record: Record) -> Iterable[str]:
    built = {wheel.name for wheel in record.wheels if wheel.origin in ("source", "prebuilt")}
    for path in paths:
        if not (installed := _INSTALLED.search(path)):
            if not _STANDARD.search(path):
                yield PROJECT
        elif installed[1] not in _RUNNERS:
            for name in sorted(packages_named_like(installed[1]) & record.packages.keys())[:1]:
                yield PROJECT if name in built else name
