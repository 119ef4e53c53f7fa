"""Whether a cell follows the project's lock file, and what it says where it could not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.version import Version

from jaxci.cell.sources import git
from jaxci.cell.venvs import preferred_pins
from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.preferred_pins import PreferredPins
from jaxci.config import Project, Settings, declared
from jaxci.config.projects import lock_files
from jaxci.config.projects.lock_files import LockFile
from jaxci.system import InstallError, Journal, Runner, SettingsError
from .jax_set import JaxPackage
from .jax_solver import Solution

_NAMED = 6


@dataclass(frozen=True)
class Locking:
    lock: LockFile
    is_strict: bool

    def pins(self, members: Sequence[JaxPackage], settings: Settings) -> PreferredPins:
        """The lock's pins, but for the parts of JAX that the user has chosen."""
        chosen = {m.name for m in members if m.origin != "release" or m.index}
        if settings[declared.JAX_VERSION] or chosen & {"jax", "jaxlib"}:
            chosen |= {"jax", *(m.name for m in members if m.follows_jaxlib)}
        return preferred_pins.of_lock(self.lock).without(chosen)

    def check(
        self, solution: Solution, own: Collection[str], needed: Collection[str], journal: Journal
    ) -> None:
        """Says how `solution` differs from the lock. The `own` wheels depend on `needed`."""
        lock, name = self.lock, self.lock.path.name
        versions = {pin.name: pin.version for pin in solution.pins.values()}
        versions |= {wheel.name: wheel.version for wheel in solution.wheels if wheel.sha256}
        moved = [
            f"{package} {version} in place of {' or '.join(lock.versions[package])}"
            for package, version in versions.items()
            if package in lock.versions and package not in own and version
            if Version(version) not in map(Version, lock.versions[package])
        ]
        moved += [
            f"{pin.name} at another commit"
            for pin in solution.pins.values()
            if pin.name in lock.git_urls
            and lock.git_urls[pin.name].rpartition("@")[2] not in pin.direct
        ]
        moved.sort(key=lambda text: not text.startswith("jax"))
        lacking = sorted({*needed} - lock.names - {*own})
        if self.is_strict and moved:
            raise InstallError(
                f"the versions of {name} cannot be installed: this cell needs {_some(moved)}",
                hint="Lock again, or unset what chooses another JAX. JAXCI_RESOLUTION=auto keeps "
                "the other versions.",
            )
        if self.is_strict and lacking:
            raise InstallError(
                f"{name} lacks {_some(lacking)}, which the project depends on",
                hint="It is out of date, or not for this Python. Lock again.",
            )
        if moved:
            journal.note(f"despite {name}, this cell needs {_some(moved)}")
        if lacking:
            journal.note(f"{name} lacks {_some(lacking)}, which the project depends on")


def of_cell(
    project: Project, settings: Settings, interpreter: Interpreter, runner: Runner
) -> Locking | None:
    mode = settings[declared.RESOLUTION]
    if mode not in ("auto", "locked") or settings[declared.PINS_FROM]:
        return None
    path = lock_files.find(project.root)
    if path is None and mode == "locked":
        raise SettingsError(
            f"{settings.describe(declared.RESOLUTION)}, and the project has no lock file",
            hint=f"jaxci reads {', '.join(lock_files.NAMES)}.",
        )
    if path is None:
        return None
    # CI would not have it, and so would test other versions.
    if mode == "auto" and git.ask(runner, path.parent, "check-ignore", path.name):
        runner.journal.note(f"git ignores {path.name}, so only `--env locked` follows it")
        return None
    lock = lock_files.read(path, interpreter.markers())
    other = "; JAXCI_RESOLUTION=highest takes the newest instead" if mode == "auto" else ""
    runner.journal.note(f"the versions are those of {path.name}{other}")
    return Locking(lock, mode == "locked")


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - _NAMED} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + more
