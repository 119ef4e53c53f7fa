"""Venvs. One is named by its interpreter and pins; only the local wheels in it ever change."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from jaxci.system import Cache, InstallError, Runner, files
from . import bytecode, installed, metadata, venv_plan
from .installed import InstalledPackage
from .installer import INDEX_HINT, Installer
from .request import Wheel
from .venv_plan import VenvPlan

_STAMP = "stamp.json"
_BUILD_HINT = "That version has no wheel for this Python. Use a newer one, or an older Python."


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
        return metadata.distributions(self.site)

    def packages(self) -> dict[str, str]:
        return {name: path.stem.rpartition("-")[2] for name, path in self.distributions().items()}

    def files_of(self, name: str) -> dict[str, str]:
        """The installed files of one package, relative to `site`, with their hashes."""
        pattern = f"{name.replace('-', '[-_.]')}-[0-9]*.dist-info"
        folder = next(self.site.glob(pattern), None) or self.distributions().get(name)
        return metadata.parse_record((folder / "RECORD").read_bytes()) if folder else {}


class VenvCache:
    def __init__(
        self,
        installer: Installer,
        cache: Cache,
        runner: Runner,
        packages: Mapping[str, InstalledPackage],
    ) -> None:
        """`packages` are those of an existing Python, which a venv links to."""
        self.installer, self.cache, self.runner = installer, cache, runner
        self.plan = partial(venv_plan.of, packages)

    @contextmanager
    def use(self, plan: VenvPlan) -> Iterator[Venv]:
        """The venv, which no other run changes during the block."""
        interpreter = self.installer.interpreter
        folder = self.cache.entry("venvs", [plan.key, interpreter, self.installer.name]).path
        venv = self._at(folder / "venv")
        is_stale = self.cache.is_stale(folder)

        def waiting() -> None:
            self.runner.journal.progress("waiting for another run that uses this venv")

        if self.runner.dry_run:
            present = None if is_stale else _stamped_wheels(venv)
            if present is None:
                self._create(plan, venv)
            if present != plan.hashes:
                self._install(plan, venv, _changed(plan, present))
            yield replace(venv, reused=present == plan.hashes)
            return
        with self.cache.lock(folder, "make") as gate, self.cache.lock(folder, "read") as readers:
            # One run at a time decides, so nothing slips in between its update and its use.
            gate.acquire(waiting)
            is_reused = not is_stale and _stamped_wheels(venv) == plan.hashes
            if not is_reused:
                readers.acquire(waiting)
                self._update(plan, venv, None if is_stale else _stamped_wheels(venv))
            readers.acquire(waiting, shared=True)
            gate.release()
            yield replace(venv, reused=is_reused)

    def make_editable(self, plan: VenvPlan, path: Path, folders: Mapping[str, Path]) -> Venv:
        """A venv outside the cache. The wheels that `folders` names give way to those."""
        venv = self._at(path)
        self._create(plan, venv)
        wheels = [wheel for wheel in plan.wheels if wheel.name not in folders]
        if plan.linked and not self.runner.dry_run:
            installed.link(plan.linked, venv.site)
            for wheel in plan.wheels:
                installed.make_room(wheel.path, venv.site)
        self._install(plan, venv, wheels)
        if lines := [f"-e {folders[w.name].as_uri()}" for w in plan.wheels if w.name in folders]:
            with self.cache.scratch("install") as scratch:
                installing = self.installer.install_pins(path, lines, scratch, refresh=False)
                installing.run(self.runner).check(InstallError, "making the project editable")
        return venv

    def _at(self, path: Path) -> Venv:
        site = path / f"lib/python{self.installer.interpreter.name}/site-packages"
        return Venv(path, site, reused=False)

    def bytecode_variables(self) -> dict[str, str | None]:
        return bytecode.variables(self._bytecode_folder(), self.runner.environ)

    def forget_bytecode(self, folder: Path) -> None:
        """For a folder whose files get other text under the same names and times."""
        for spelt in {folder, folder.resolve()}:
            files.remove_tree(self._bytecode_folder() / spelt.relative_to(spelt.anchor))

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

    def _update(self, plan: VenvPlan, venv: Venv, present: Mapping[str, object] | None) -> None:
        """`present` has the hashes of its wheels. With None, it is made anew."""
        stamp = venv.path.parent / _STAMP
        changed = _changed(plan, present)
        stamp.unlink(missing_ok=True)
        if present is None:
            files.remove_tree(venv.path.parent)
            self._create(plan, venv)
            installed.link(plan.linked, venv.site)
        if plan.linked:
            for wheel in changed:
                installed.make_room(wheel.path, venv.site)
        self._install(plan, venv, changed)
        for wheel in changed:
            bytecode.date_by_content(venv.site, venv.files_of(wheel.name))
        if present is None:
            self._share_bytecode(plan, venv)
        files.write_json(stamp, {"wheels": plan.hashes, "state": _state(venv, plan.hashes)})

    def _create(self, plan: VenvPlan, venv: Venv) -> None:
        runner = self.runner
        if slow := [pin.name for pin in plan.pins if pin.needs_build]:
            runner.journal.note(f"building from source, which can be slow: {', '.join(slow)}")
        runner.run(self.installer.create(venv.path)).check(InstallError, "making a venv")
        with self.cache.scratch("install") as scratch:
            installing = self.installer.install_pins(
                venv.path, plan.requirements, scratch, refresh=self.cache.fresh
            )
            finished = installing.run(runner)
            hint = _BUILD_HINT if "build `" in finished.tail else INDEX_HINT
            finished.check(InstallError, "installing packages", hint)
        for name, text in plan.files.items():
            runner.write(venv.site / name, text)

    def _install(self, plan: VenvPlan, venv: Venv, wheels: Sequence[Wheel]) -> None:
        if plan.linked:
            self.runner.journal.action(f"link to the installed {', '.join(plan.linked)}")
        if wheels:
            command = self.installer.install_wheels(venv.path, [wheel.path for wheel in wheels])
            self.runner.run(command).check(InstallError, "installing the wheels")

    def _share_bytecode(self, plan: VenvPlan, venv: Venv) -> None:
        contents = plan.contents
        for name in venv.packages():
            content = files.digest([contents.get(name), self.installer.name])
            owner = name if name in plan.hashes else f"{name}-{content}"
            bytecode.share(self._bytecode_folder(), venv.site, owner, venv.files_of(name))


def _changed(plan: VenvPlan, present: Mapping[str, object] | None) -> list[Wheel]:
    return [wheel for wheel in plan.wheels if (present or {}).get(wheel.name) != wheel.sha256]


def _stamped_wheels(venv: Venv) -> dict[str, object] | None:
    """The hashes of the wheels in the venv. None if it is unfinished, or has been tampered with."""
    stamp = files.read_json_object(venv.path.parent / _STAMP)
    wheels = stamp.get("wheels")
    with suppress(OSError, ValueError, IndexError):
        if isinstance(wheels, dict) and stamp.get("state") == _state(venv, wheels):
            return wheels if venv.python.exists() else None
    return None


def _state(venv: Venv, wheels: Iterable[str]) -> str:
    """What is installed, and the size and time of each file of the wheels under test."""
    installed = sorted(path.name for path in venv.site.iterdir() if path.name != "__pycache__")
    listed = (f"{venv.site}/{name}" for wheel in sorted(wheels) for name in venv.files_of(wheel))
    stats = [(stat.st_size, int(stat.st_mtime)) for stat in map(os.stat, listed)]
    return files.digest([str(venv.path), installed, stats])
