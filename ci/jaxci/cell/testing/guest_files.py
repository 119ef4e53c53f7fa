"""Puts `jaxci.guest` into a venv, and tells its import guard what the wheels hold."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from jaxci import guest
from jaxci.cell.venvs.environments import Venv
from jaxci.guest.protocol import ImportMap

PACKAGE = "_jaxci"
_MODULE = re.compile(r"(.+?)(\.py|\.(cpython-[\w-]+|abi3)\.so)")
# Wheels ship these by accident, and the tests mean the source tree's.
_NOT_THE_PRODUCT = {"tests", "test", "conftest", "docs", "examples", "benchmarks"}
_NOT_SOURCES = {"build", "dist", "docs", "examples", "tests", "test", "site-packages"}


def for_site_packages() -> dict[str, str]:
    folder = Path(guest.__file__).parent
    texts = {
        f"{PACKAGE}/{path.relative_to(folder)}": path.read_text(encoding="utf-8")
        for path in sorted(folder.rglob("*.py"))
    }
    start = f"import {PACKAGE}.imports; {PACKAGE}.imports.install()\n"
    tracking = f"__import__('{PACKAGE}.usage').usage.start()"
    start += f"import os; {guest.PLACES_VARIABLE!r} in os.environ and {tracking}\n"
    return texts | {f"{PACKAGE}.pth": start}


def import_roots(venv: Venv, wheels: Iterable[str]) -> dict[str, str]:
    """Each outermost module or regular package, with its wheel. A namespace package is shared."""
    roots = {}
    for wheel in wheels:
        modules = {found[1] for name in venv.files_of(wheel) if (found := _MODULE.fullmatch(name))}
        for parts in sorted({_root_of(module, modules) for module in modules}):
            if parts[0] not in _NOT_THE_PRODUCT and all(map(str.isidentifier, parts)):
                roots[".".join(parts)] = wheel
    return roots


def _root_of(module: str, modules: Collection[str]) -> tuple[str, ...]:
    """The outermost regular package that has the module, or else the module itself."""
    parts = tuple(module.split("/"))
    for depth in range(1, len(parts)):
        if "/".join([*parts[:depth], "__init__"]) in modules:
            return parts[:depth]
    return parts


def holds_nothing(venv: Venv, wheel: str) -> bool:
    """Whether there is nothing in it to test: no module, no library and no data."""
    tops = {name.partition("/")[0].removesuffix(".py") for name in venv.files_of(wheel)}
    return all(top.endswith(".dist-info") or top in ("..", *_NOT_THE_PRODUCT) for top in tops)


def describe_imports(venv: Venv, roots: dict[str, str], project: Path, seen: Path) -> ImportMap:
    sources: dict[str, Path] = {}
    beside: set[tuple[str, Path]] = set()
    for place in _source_folders(project):
        for root in roots.keys() - sources.keys():
            if source := _module_in(place, root):
                sources[root] = source
                namespace, dot, _ = root.rpartition(".")
                beside |= {("", project), ("", place), (namespace + dot, source.parent)}
        if len(sources) == len(roots):
            break
    shipped = {root.rsplit(".", n)[0] for root in roots for n in range(root.count(".") + 1)}
    unshipped = {
        prefix + name
        for prefix, folder in beside
        for path in folder.iterdir()
        if (name := path.name.removesuffix(".py")).isidentifier()
    }
    return {
        "site": str(venv.site),
        "project": str(project),
        "wheels": roots,
        "sources": {root: str(sources[root]) for root in roots if root in sources},
        "unshipped": sorted(unshipped - shipped),
        "seen": str(seen),
    }


def _module_in(folder: Path, name: str) -> Path | None:
    package = folder / name.replace(".", "/")
    if (package / "__init__.py").is_file():
        return package
    module = package.with_suffix(".py")
    return module if module.is_file() else None


def _source_folders(folder: Path, depth: int = 3) -> Iterator[Path]:
    """The folders that could be on `sys.path`, outermost first."""
    level = [folder]
    for _ in range(depth):
        yield from level
        children = (child for parent in level for child in sorted(parent.glob("[!.]*/")))
        level = list(filter(_could_be_on_path, children))
    yield from level


def _could_be_on_path(folder: Path) -> bool:
    if folder.name in _NOT_SOURCES or folder.is_symlink():
        return False
    return not any((folder / mark).exists() for mark in ("__init__.py", "pyvenv.cfg"))
