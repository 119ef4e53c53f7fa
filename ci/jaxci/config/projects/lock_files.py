"""Reads the versions in a project's `uv.lock`, `pylock.toml` or `poetry.lock`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxci.system import ProjectError, tables
from jaxci.system.tables import Table
from . import discovery

NAMES = ("uv.lock", "pylock.toml", "poetry.lock")


@dataclass(frozen=True)
class LockFile:
    """What it holds for one Python and platform."""

    path: Path
    versions: Mapping[str, Sequence[str]]
    """Lowest first. A package has several where the project's extras or groups conflict."""
    git_urls: Mapping[str, str]
    """Each is `git+URL@COMMIT`."""
    names: frozenset[str]
    """Every package, also those in folders of the project."""


class _Entry(NamedTuple):
    name: str
    version: str
    markers: Sequence[str]
    """It applies if there is none, or if any holds."""
    git_url: str
    is_local: bool


def find(root: Path) -> Path | None:
    """The project's own, or that of the uv workspace which it is a member of."""
    if own := next((root / name for name in NAMES if (root / name).is_file()), None):
        return own
    for folder in (folder for folder in root.parents if (folder / NAMES[0]).is_file()):
        workspace = tables.at(discovery.read_pyproject(folder), "tool", "uv", "workspace")
        members, excluded = (
            {path for glob in workspace.get(key, ()) for path in folder.glob(glob)}
            for key in ("members", "exclude")
        )
        return folder / NAMES[0] if root in members - excluded else None
    return None


def read(path: Path, markers: Mapping[str, str]) -> LockFile:
    """`markers` describe the Python, where it differs from the running one."""
    reader = {"uv.lock": _of_uv, "pylock.toml": _of_pylock, "poetry.lock": _of_poetry}[path.name]
    versions: dict[str, set[Version]] = defaultdict(set)
    git_urls, names = {}, set()
    try:
        for entry in reader(tables.read(path)):
            if entry.markers and not any(_holds(marker, markers) for marker in entry.markers):
                continue
            names.add(name := str(canonicalize_name(entry.name)))
            if entry.git_url:
                git_urls[name] = entry.git_url
            elif entry.version and not entry.is_local:
                versions[name].add(Version(entry.version))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ProjectError(
            f"{path} is not a lock file that jaxci can read ({type(error).__name__}: {error})",
            hint="Lock again, or pass it over with JAXCI_RESOLUTION=highest.",
        ) from None
    ordered = {name: [*map(str, sorted(found))] for name, found in versions.items()}
    return LockFile(path, ordered, git_urls, frozenset(names))


def _holds(marker: str, facts: Mapping[str, str]) -> bool:
    # Which extras and groups are wanted is not the lock's to say.
    is_by_choice = "extra" in marker or "dependency_groups" in marker
    return is_by_choice or Marker(marker).evaluate(dict(facts))


def _of_uv(table: Table) -> Iterator[_Entry]:
    for package in table["package"]:
        source = package["source"]
        url, _, commit = source.get("git", "").partition("#")
        yield _Entry(
            package["name"],
            package.get("version", ""),
            package.get("resolution-markers", ()),
            url and f"git+{url.partition('?')[0]}@{commit}",
            not source.keys() & {"registry", "url"},
        )


def _of_pylock(table: Table) -> Iterator[_Entry]:
    for package in table["packages"]:
        vcs = package.get("vcs", {})
        yield _Entry(
            package["name"],
            package.get("version", ""),
            [package["marker"]] if "marker" in package else (),
            f"git+{vcs['url']}@{vcs['commit-id']}" if "url" in vcs else "",
            "directory" in package,
        )


def _of_poetry(table: Table) -> Iterator[_Entry]:
    for package in table["package"]:
        source, markers = package.get("source", {}), package.get("markers", {})
        if isinstance(markers, str):
            markers = {"main": markers}
        elif markers.keys() != {*package.get("groups", ())}:
            # One of its groups has it everywhere.
            markers = {}
        is_git = source.get("type") == "git"
        yield _Entry(
            package["name"],
            package["version"],
            [*markers.values()],
            f"git+{source['url']}@{source['resolved_reference']}" if is_git else "",
            source.get("type") in ("directory", "file"),
        )
