"""Puts `jaxci.guest` into a venv, and tells its import guard what the wheels hold."""

import itertools
import re
from collections.abc import Iterable, Iterator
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
        modules = [found[1] for name in venv.files_of(wheel) if (found := _MODULE.fullmatch(name))]
        packages = {
            name.removesuffix("/__init__") for name in modules if name.endswith("/__init__")
        }
        # Most modules are in a top-level package, which is their root.
        outermost = {top if (top := m.partition("/")[0]) in packages else m for m in modules}
        for parts in (module.split("/") for module in sorted(outermost)):
            depths = range(1, len(parts))
            depth = next((n for n in depths if "/".join(parts[:n]) in packages), len(parts))
            if parts[0] not in _NOT_THE_PRODUCT and all(map(str.isidentifier, parts[:depth])):
                roots[".".join(parts[:depth])] = wheel
    return roots


def holds_nothing(venv: Venv, wheel: str) -> bool:
    """Whether there is nothing in it to test: no module, no library and no data."""
    tops = {name.partition("/")[0].removesuffix(".py") for name in venv.files_of(wheel)}
    return all(top.endswith(".dist-info") or top in ("..", *_NOT_THE_PRODUCT) for top in tops)


def describe_imports(venv: Venv, roots: dict[str, str], project: Path, seen: Path) -> ImportMap:
    places = _source_folders(project)
    sources: dict[str, Path] = {}
    beside: set[tuple[str, Path]] = set()
    for root in roots:
        relative = root.replace(".", "/")
        places, from_the_start = itertools.tee(places)
        for place in from_the_start:
            if (place / relative / "__init__.py").is_file():
                sources[root] = place / relative
            elif (place / f"{relative}.py").is_file():
                sources[root] = place / f"{relative}.py"
            else:
                continue
            beside |= {("", project), ("", place)}
            namespace, dot, _ = root.rpartition(".")
            beside.add((namespace + dot, sources[root].parent))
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
        "sources": {root: str(path) for root, path in sources.items()},
        "unshipped": sorted(unshipped - shipped),
        "seen": str(seen),
    }


def _source_folders(folder: Path, depth: int = 3) -> Iterator[Path]:
    """The folders that could be on `sys.path`, outermost first."""
    level = [folder]
    for _ in range(depth):
        yield from level
        level = [
            child
            for parent in level
            for child in sorted(parent.glob("[!.]*/"))
            if child.name not in _NOT_SOURCES
            and not any((child / mark).exists() for mark in ("__init__.py", "pyvenv.cfg"))
            and not child.is_symlink()
        ]
    yield from level
