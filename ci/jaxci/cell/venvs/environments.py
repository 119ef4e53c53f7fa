"""Venvs. One is named by its interpreter and pins; only the local wheels in it ever change."""

import csv
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxci.system import Cache, InstallError, Runner, files
from . import bytecode, installed
from .installed import InstalledPackage
from .installer import INDEX_HINT, Installer
from .request import Pin, Wheel, as_lines

_STAMP = "stamp.json"


@dataclass(frozen=True)
class Venv:
    path: Path
    site: Path
    reused: bool

    @property
    def python(self) -> Path:
        return self.path / "bin/python"

    def activated(self, environ: Mapping[str, str]) -> dict[str, str]:
        search = f"{self.path / 'bin'}{os.pathsep}{environ.get('PATH', os.defpath)}"
        return {"VIRTUAL_ENV": str(self.path), "PATH": search}

    def distributions(self) -> dict[str, Path]:
        """The `.dist-info` folder of each installed package."""
        folders = sorted(self.site.glob("*.dist-info"))
        return {canonicalize_name(path.stem.rpartition("-")[0]): path for path in folders}

    def packages(self) -> dict[str, str]:
        return {name: path.stem.rpartition("-")[2] for name, path in self.distributions().items()}

    def files_of(self, name: str) -> dict[str, str]:
        """The installed files of one package, relative to `site`, with their hashes."""
        pattern = f"{name.replace('-', '[-_.]')}-[0-9]*.dist-info"
        folder = next(self.site.glob(pattern), None) or self.distributions().get(name)
        text = (folder / "RECORD").read_text(encoding="utf-8") if folder else ""
        return {row[0]: row[1] for row in csv.reader(text.splitlines()) if row}


@dataclass
class VenvCache:
    installer: Installer
    cache: Cache
    runner: Runner
    installed: Mapping[str, InstalledPackage] = field(default_factory=dict)
    """A venv with the pin of one of these gets links to them all."""

    @contextmanager
    def use(
        self,
        owner: object,
        pins: Iterable[Pin],
        wheels: Sequence[Wheel],
        extra_files: Mapping[str, str] | None = None,
        index_options: Sequence[str] = (),
    ) -> Iterator[Venv]:
        """A venv with exactly `pins` and `wheels`, which no other run changes during the block.

        `extra_files` go into its site-packages. Runs with another `owner` get another venv, so
        that they need not wait for each other.
        """
        interpreter = self.installer.interpreter
        names = sorted(wheel.name for wheel in wheels)
        pinned = sorted((pin for pin in pins if pin.name not in names), key=str)
        stubs = {str(package.pin) for package in self.installed.values()}
        linked = self.installed if stubs & {*map(str, pinned)} else {}
        pinned = [pin for pin in pinned if pin.name not in linked]
        contents = {pin.name: pin.identity for pin in pinned}
        contents |= {name: str(package.stub) for name, package in linked.items()}
        key = [owner, interpreter, self.installer.name, contents, names, extra_files]
        folder = self.cache.entry("venvs", key).path
        path = folder / "venv"
        venv = Venv(path, path / f"lib/python{interpreter.name}/site-packages", reused=False)
        wanted = {wheel.name: wheel.sha256 for wheel in wheels}
        stale, reused = self.cache.is_stale(folder), True

        def update() -> None:
            present = None if stale else _stamped_wheels(venv)
            if present is None and (slow := [pin.name for pin in pinned if pin.needs_build]):
                self.runner.journal.note(
                    f"building from source, which can be slow: {', '.join(slow)}"
                )
            if present != wanted:
                lines = [*index_options, *(pin.for_install for pin in pinned)]
                self._update(venv, present, lines, wheels, extra_files or {}, linked, contents)

        if self.runner.dry_run:
            update()
            yield Venv(path, venv.site, not stale and _stamped_wheels(venv) == wanted)
            return

        def waiting() -> None:
            self.runner.journal.progress("waiting for another run that uses this venv")

        with self.cache.lock(folder, "make") as gate, self.cache.lock(folder, "read") as readers:
            # One run at a time decides, so nothing slips in between its update and its use.
            gate.acquire(waiting)
            if stale or _stamped_wheels(venv) != wanted:
                readers.acquire(waiting)
                update()
                reused = False
            readers.acquire(waiting, shared=True)
            gate.release()
            yield Venv(path, venv.site, reused)

    def download(self, pins: Iterable[Pin]) -> None:
        """Gets them into the installer's own cache, from which a venv is then made at once."""
        with self.cache.scratch("download") as scratch:
            listing = self.runner.write(scratch / "pins.txt", as_lines(p.for_install for p in pins))
            for command in (
                self.installer.create(scratch / "venv"),
                self.installer.install_pins(scratch / "venv", listing),
            ):
                self.runner.run(command).check(InstallError, "downloading")

    def bytecode_variables(self) -> dict[str, str | None]:
        return bytecode.variables(self._bytecode_folder(), self.runner.environ)

    def forget_bytecode(self, folder: Path) -> None:
        """For a folder whose files get other text under the same names and times."""
        if not self.runner.dry_run:
            files.remove_tree(self._bytecode_folder() / folder.relative_to(folder.anchor))

    @contextmanager
    def running_in(self, venv: Venv, checkout: Path) -> Iterator[dict[str, str | None]]:
        """The variables for commands that use `venv`, and import files of `checkout`."""
        env = {**venv.activated(self.runner.environ), **self.bytecode_variables()}
        if self.runner.dry_run:
            yield env
            return
        prefix = self._bytecode_folder()
        with bytecode.following_content(prefix, checkout, self.cache.root):
            places = [venv.site, checkout]
            bytecode.drop_if_warns(prefix, places, venv.python, self.cache, self.runner)
            yield env

    def _bytecode_folder(self) -> Path:
        return self.cache.folder("bytecode", self.installer.interpreter)

    def _update(
        self,
        venv: Venv,
        present: Mapping[str, object] | None,
        pins: Sequence[str],
        wheels: Sequence[Wheel],
        extra_files: Mapping[str, str],
        linked: Mapping[str, InstalledPackage],
        contents: Mapping[str, str],
    ) -> None:
        folder, run = venv.path.parent, self.runner.run
        if not self.runner.dry_run:
            (folder / _STAMP).unlink(missing_ok=True)
            if present is None:
                files.remove_tree(folder)
        if present is None:
            run(self.installer.create(venv.path)).check(InstallError, "making a venv")
            if pins or self.runner.dry_run:
                with self.cache.scratch("install") as scratch:
                    listing = self.runner.write(scratch / "pins.txt", as_lines(pins))
                    finished = run(
                        self.installer.install_pins(venv.path, listing, self.cache.fresh)
                    )
                finished.check(InstallError, "installing packages", INDEX_HINT)
            for name, text in extra_files.items():
                self.runner.write(venv.site / name, text)
        changed = [wheel for wheel in wheels if (present or {}).get(wheel.name) != wheel.sha256]
        if linked:
            self.runner.journal.action(f"link to the installed {', '.join(linked)}")
        if linked and not self.runner.dry_run:
            if present is None:
                installed.link(linked, venv.site)
            for wheel in changed:
                installed.make_room(wheel.path, venv.site)
        if changed:
            command = self.installer.install_wheels(venv.path, [wheel.path for wheel in changed])
            run(command).check(InstallError, "installing the wheels")
        if not self.runner.dry_run:
            for wheel in changed:
                bytecode.date_by_content(venv.site, venv.files_of(wheel.name))
            names = [wheel.name for wheel in wheels]
            for name in venv.packages() if present is None else ():
                content = files.digest([contents.get(name), self.installer.name])
                owner = name if name in names else f"{name}-{content}"
                bytecode.share(self._bytecode_folder(), venv.site, owner, venv.files_of(name))
            stamp = {"wheels": {w.name: w.sha256 for w in wheels}, "state": _state(venv, names)}
            files.write_json(folder / _STAMP, stamp)


def _stamped_wheels(venv: Venv) -> dict[str, object] | None:
    """The hashes of the wheels in the venv. None if it is unfinished, or has been tampered with."""
    stamp = files.read_json_object(venv.path.parent / _STAMP)
    wheels = stamp.get("wheels")
    try:
        intact = isinstance(wheels, dict) and stamp.get("state") == _state(venv, wheels)
    except (OSError, ValueError, IndexError):
        return None
    return wheels if intact and isinstance(wheels, dict) and venv.python.exists() else None


def _state(venv: Venv, wheels: Iterable[str]) -> str:
    """What is installed, and the size and time of each file of the wheels under test."""
    installed = sorted(path.name for path in venv.site.iterdir() if path.name != "__pycache__")
    listed = (f"{venv.site}/{name}" for wheel in sorted(wheels) for name in venv.files_of(wheel))
    stats = [(stat.st_size, int(stat.st_mtime)) for stat in map(os.stat, listed)]
    return files.digest([str(venv.path), installed, stats])
