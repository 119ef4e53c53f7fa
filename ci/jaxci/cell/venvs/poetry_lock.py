"""Turns the packages of a `poetry.lock` into the entries that a pylock would have."""

from collections.abc import Collection, Iterator, Mapping

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from jaxci.system.tables import Table
from .indexes import PYPI


def entries(lock: Table, facts: Mapping[str, str], extras: Collection[str]) -> Iterator[Table]:
    """Those whose markers hold for these `facts`, with any of the `extras`."""
    choices = [{**facts, "extra": extra} for extra in extras or [""]]
    for package in lock["package"]:
        if any(not text or any(map(Marker(text).evaluate, choices)) for text in _markers(package)):
            name = str(canonicalize_name(package["name"]))
            yield {"name": name, "version": package["version"], **_origin(package)}


def _markers(package: Table) -> list[str]:
    """Poetry gives one for all of a package's groups, or one for each."""
    stated = package.get("markers", {})
    if isinstance(stated, str):
        return [stated]
    return [stated.get(group, "") for group in package.get("groups", ["main"])]


def _origin(package: Table) -> Table:
    source = package.get("source", {})
    kind, url = source.get("type", ""), source.get("url", "")
    inside = {key: source[key] for key in source.keys() & {"subdirectory"}}
    if kind == "git":
        revision = source.get("reference", "").removesuffix("HEAD")
        commit = {"commit-id": source["resolved_reference"], "requested-revision": revision}
        return {"vcs": {"type": "git", "url": url, **commit, **inside}}
    if kind == "directory":
        return {"directory": {"path": url}}
    listed = [
        {"url": file["file"], "hashes": dict([file["hash"].split(":")])}
        for file in package.get("files", ())
    ]
    if kind in ("url", "file"):
        hashes = listed[0]["hashes"] if listed else {}
        return {"archive": {"url" if kind == "url" else "path": url, "hashes": hashes, **inside}}
    wheels = [file for file in listed if file["url"].endswith(".whl")]
    sdist = next((file for file in listed if file not in wheels), None)
    return {"index": url or PYPI, "wheels": wheels, "sdist": sdist}
