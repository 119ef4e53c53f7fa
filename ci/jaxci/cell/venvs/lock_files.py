"""The packages in a project's lock file. uv reads `uv.lock`, and `packaging` checks a pylock."""

import tomllib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import tomli_w
from packaging.markers import Marker, default_environment

from jaxci.system import Command, InstallError, ProjectError, files, tables
from jaxci.system.tables import Table
from . import poetry_lock, pylock
from .indexes import UV_INDEX_VARIABLES
from .request import Pin, Request, name_in
from .resolver import Resolver
from .uv_project import UvProject

_LARGEST = 256 << 20
_PYPI_HOSTS = ("pypi.org", "files.pythonhosted.org")
_EVERYTHING = ("--all-packages", "--all-extras", "--all-groups")
_LOCKED = "locked.json"
_HINT = "Lock again, or remove the file."


class Locked(msgspec.Struct):
    """What a lock file has for one Python and platform."""

    pins: dict[str, Pin] = {}
    private: set[str] = set()
    """The packages that come neither from PyPI, nor from anywhere that uv has been told of."""
    problem: str = ""
    """Why the lock as a whole does not suit this cell."""


def find(project: UvProject, chosen: Collection[str] = ()) -> Path | None:
    """A `pylock.NAME.toml` counts if it is named for a `chosen` group or extra, or is alone."""
    named = sorted(project.folder.glob("pylock.?*.toml"))
    candidates = [project.root / "uv.lock"]
    candidates += [path for path in named if path.name.split(".")[1] in chosen]
    candidates += [project.folder / "pylock.toml", project.folder / "poetry.lock"]
    if len(named) == 1:
        candidates += named
    return next(filter(Path.is_file, candidates), None)


class LockReader:
    def __init__(self, path: Path, resolver: Resolver) -> None:
        self.path, self._resolver = path, resolver
        self._installer, self._runner = resolver.installer, resolver.runner
        self._facts: Any = {**default_environment(), **self._installer.interpreter.markers()}

    def read(self, extras: Collection[str], groups: Collection[str]) -> Locked:
        """All that it locks. Where it has several versions, that for these extras and groups."""
        installer = self._installer
        key = [self.path, files.sha256(self.path), installer.project.state, installer.interpreter]
        key += [installer.indexes.fingerprint, sorted(extras), sorted(groups)]
        entry = self._resolver.cache.entry("lock-files", key)
        if not self._resolver.cache.is_stale(entry.path) and entry.is_whole():
            return msgspec.json.decode((entry.path / _LOCKED).read_bytes(), type=Locked)
        readers = {"uv.lock": self._of_uv, "poetry.lock": self._of_poetry}
        try:
            locked = readers.get(self.path.name, self._of_pylock)(extras, groups)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            message = f"{self.path} is not a valid lock file ({type(error).__name__}: {error})"
            raise ProjectError(message, hint=_HINT) from None
        text = msgspec.json.encode(locked).decode()
        entry.ensure(lambda folder: self._runner.write(folder / _LOCKED, text), stale=True)
        return locked

    def _export(self, flags: Sequence[str]) -> list[Table]:
        """The entries of `uv.lock` that `uv sync` would install with these flags."""
        argv = ["export", "--frozen", "--no-config", "--format=pylock.toml", *flags]
        finished = self._runner.query(self._uv(argv))
        finished.check(ProjectError, f"reading {self.path}", _HINT)
        return self._applying(tomllib.loads(finished.stdout).get("packages", []))

    def names_with(self, flag: str) -> set[str]:
        """The packages that `uv.lock` gives with one extra or group, if it has that."""
        argv = ["export", "--frozen", "--no-config", "--no-default-groups", "--no-hashes", flag]
        lines = self._runner.query(self._uv(argv)).stdout.splitlines()
        return set(map(name_in, lines))

    def is_fresh(self, *, may_download: bool) -> bool:
        """Whether `uv.lock` still agrees with the project."""
        with self._resolver.cache.scratch("check") as scratch:
            settings = tomli_w.dumps(self._installer.project.settings)
            config = self._runner.write(scratch / "uv.toml", settings)
            # First without this machine's indexes, since uv would lock again for a mirror.
            argv = ["lock", "--check", "--offline", f"--config-file={config}"]
            isolated = self._uv(argv, without=UV_INDEX_VARIABLES)
            network = [] if may_download else ["--offline"]
            usual = self._uv(["lock", "--check", *network])
            return any(self._runner.run(command).status == 0 for command in (isolated, usual))

    def _uv(self, argv: Sequence[str], without: Iterable[str] = ()) -> Command:
        installer = self._installer
        env = {k: v for k, v in installer.indexes.uv_env.items() if not k.startswith("UV_")}
        unset = installer.unsetting(*without, "UV_FROZEN", "UV_LOCKED")
        argv = [str(installer.uv), *argv, f"--python={installer.interpreter.executable}"]
        return Command(argv, installer.project.folder, {**env, **unset})

    def _of_uv(self, extras: Collection[str], groups: Collection[str]) -> Locked:
        chosen = [*(f"--extra={name}" for name in extras), *(f"--group={name}" for name in groups)]
        try:
            packages = self._export(_EVERYTHING)
        except ProjectError:
            # Its extras or groups conflict.
            packages = self._export(["--no-default-groups"])
        # A lock that is out of date can lack one of them.
        with suppress(ProjectError):
            packages += self._export(["--no-default-groups", *chosen])
        locked = self._locked(packages)
        # uv itself follows whatever the project or its members declare.
        declared = self._installer.project.sources([*extras, *groups]).keys()
        from_indexes = {package["name"] for package in packages if "index" in package}
        locked.private &= from_indexes - declared
        return locked

    def _of_pylock(self, extras: Collection[str], groups: Collection[str]) -> Locked:
        from packaging.pylock import Pylock, PylockSelectError, PylockValidationError

        table = tables.read(self.path, _LARGEST)
        try:
            lock = Pylock.from_dict(table)
        except PylockValidationError as error:
            raise ValueError(error) from None
        all_extras = {*(lock.extras or ())}
        default_groups = {*(lock.default_groups or ())}
        all_groups = {*(lock.dependency_groups or ()), *default_groups}
        extras = all_extras.intersection(extras)
        groups = all_groups.intersection(groups) | default_groups
        packages = self._applying(table["packages"], all_extras, all_groups)
        locked = self._locked(packages + self._applying(table["packages"], extras, groups))
        tags = self._installer.interpreter.tags()
        selecting = lock.select(
            environment=self._facts, tags=tags, extras=extras, dependency_groups=groups
        )
        try:
            list(selecting)
        except PylockSelectError as error:
            locked.problem = str(error)
        return locked

    def _of_poetry(self, extras: Collection[str], groups: Collection[str]) -> Locked:
        table = tables.read(self.path, _LARGEST)
        everything = poetry_lock.entries(table, self._facts, {*table.get("extras", ()), *extras})
        return self._locked([*everything, *poetry_lock.entries(table, self._facts, extras)])

    def _applying(
        self, packages: Iterable[Table], extras: Iterable[str] = (), groups: Iterable[str] = ()
    ) -> list[Table]:
        facts = self._facts | {"extras": {*extras}, "dependency_groups": {*groups}}
        return [
            package
            for package in packages
            if "marker" not in package or Marker(package["marker"]).evaluate(facts, "lock_file")
        ]

    def _locked(self, packages: Sequence[Table]) -> Locked:
        """A later entry replaces an earlier one of the same name."""
        installer = self._installer
        by_name = {package["name"]: package for package in packages}
        known = {_place(url) for url in installer.indexes.searched}
        locked = Locked()
        for pin in pylock.pins(by_name.values(), installer.project.folder, installer.interpreter):
            origin = pin.index or pin.url
            is_public = urlsplit(origin).hostname in _PYPI_HOSTS or _place(origin) in known
            if pin.direct or not is_public:
                locked.private.add(pin.name)
            locked.pins[pin.name] = pin
            if self.path.name == "poetry.lock" and pin.index and not is_public:
                locked.pins[pin.name] = self._located(pin)
        return locked

    def _located(self, pin: Pin) -> Pin:
        """Poetry names a package's files, and only its index knows their URLs."""
        request = Request([str(pin)], dependencies=False, index=pin.index)
        try:
            found = self._resolver.resolve(request).get(pin.name, pin)
        except InstallError as error:
            error.message = f"{self.path.name} takes {pin} from {pin.index}, and {error.message}"
            raise
        return found.checked_by(pin)


def _place(url: str) -> str:
    """An index's URL without its login."""
    return url.partition("://")[2].rpartition("@")[2].rstrip("/")
