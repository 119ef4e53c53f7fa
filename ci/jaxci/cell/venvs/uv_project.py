"""A project as uv sees it: its workspace, and the settings that jaxci hands back to uv."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxci.config.projects.discovery import read_pyproject
from jaxci.system import Command, InstallError, Journal, ProjectError, Runner, tables
from jaxci.system.tables import Table

# uv reads these from the project itself, and refuses them in a uv.toml.
_OF_THE_PROJECT = (
    *("workspace", "sources", "conflicts", "environments", "required-environments", "managed"),
    *("package", "dev-dependencies", "default-groups", "dependency-groups", "build-backend"),
)
# These are about the developers' own uv, and `uv pip`.
_NOT_FOR_JAXCI = ("required-version", "pip")
_CAN_BE_PATHS = {"index", "index-url", "extra-index-url", "find-links", "cache-dir"}


@dataclass(frozen=True)
class UvProject:
    folder: Path
    root: Path
    """That of its workspace, or else its own folder."""
    members: Mapping[str, Path]
    settings: Table
    """As a uv.toml in any folder would have them."""

    def sources(self, chosen: Collection[str] = ()) -> dict[str, list[Table]]:
        """`[tool.uv.sources]` as a project elsewhere would say it, for these extras and groups."""
        found: dict[str, list[Table]] = {}
        for folder in (self.root, self.folder):
            indexes = {index.get("name"): index for index in _own_settings(folder).get("index", ())}
            for name, stated in tables.at(_tool_uv(folder), "sources").items():
                name = str(canonicalize_name(name))
                listed = stated if isinstance(stated, list) else [stated]
                found[name] = [
                    self._anchored(source, name, folder, indexes)
                    for source in listed
                    if _applies(source, chosen)
                ]
        return found

    def _anchored(self, stated: Table, name: str, folder: Path, indexes: Table) -> Table:
        source = {key: stated[key] for key in stated if key not in ("extra", "group", "workspace")}
        if stated.get("workspace"):
            source["path"] = self.members.get(name, self.folder)
        if "path" in source:
            source["path"] = str(folder / source["path"])
        if source.get("index") in indexes:
            source["declared"] = indexes[source["index"]]
        return source

    @property
    def state(self) -> object:
        """All that uv reads of the workspace."""
        folders = dict.fromkeys([self.root, self.folder, *self.members.values()])
        return self.settings, self.members, [*map(declarations, folders)]


def find(folder: Path, environ: Mapping[str, str]) -> UvProject:
    def ask(*argv: str) -> list[str]:
        command = Command([find_uv(environ), "workspace", *argv, "--no-config"], folder)
        finished = Runner(Journal(), environ).query(command)
        return finished.check(ProjectError, "reading the workspace").stdout.splitlines()

    root, members = folder, {}
    pyproject = read_pyproject(folder)
    can_be_member = "project" in pyproject or "workspace" in _tool_uv(folder)
    if can_be_member and any("workspace" in _tool_uv(each) for each in (folder, *folder.parents)):
        root = Path(ask("dir")[0])
        members = dict(zip(ask("list"), map(Path, ask("list", "--paths")), strict=True))
    settings = next(filter(None, map(_own_settings, (root, *root.parents))), {})
    return UvProject(folder, root, members, settings)


def find_uv(environ: Mapping[str, str]) -> Path:
    """The uv that was installed with jaxci, whose version is known to do, or else the user's."""
    try:
        from uv import find_uv_bin

        return Path(find_uv_bin())
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv", path=environ.get("PATH")):
            return Path(found)
        raise InstallError("jaxci needs uv, and finds none", hint="Install jaxci again.") from None


def declarations(folder: Path) -> object:
    """What a folder says of its dependencies, short of running its build backend."""
    pyproject = read_pyproject(folder)
    tools = [tables.at(pyproject, "tool", name) for name in ("uv", "poetry")]
    # Sources can be paths from there.
    place = folder if "sources" in tools[0] else None
    return pyproject.get("project"), pyproject.get("dependency-groups"), tools, place


def is_package(folder: Path) -> bool:
    """Of any other project, uv installs only the dependencies."""
    return _tool_uv(folder).get("package") is not False


def _applies(source: Table, chosen: Collection[str]) -> bool:
    condition = source.get("extra") or source.get("group")
    return not condition or canonicalize_name(condition) in chosen


def _tool_uv(folder: Path) -> Table:
    return tables.at(read_pyproject(folder), "tool", "uv")


def _own_settings(folder: Path) -> Table:
    table = _tool_uv(folder)
    if (folder / "uv.toml").is_file():
        # `uv sync` takes these from pyproject.toml all the same.
        lists = {key: table[key] for key in table if key.endswith("-dependencies")}
        table = {"index": table.get("index", []), **tables.read(folder / "uv.toml"), **lists}
    settings = {key: table[key] for key in table if key not in (*_OF_THE_PROJECT, *_NOT_FOR_JAXCI)}

    def anchored(value: object) -> object:
        if isinstance(value, list):
            return [anchored(each) for each in value]
        if isinstance(value, dict):
            return value | {"url": anchored(value.get("url", ""))}
        return value if "://" in str(value) else str(folder / str(value))

    for key in settings.keys() & _CAN_BE_PATHS:
        settings[key] = anchored(settings[key])
    return settings
