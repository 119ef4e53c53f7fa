"""Whether a cell follows the project's lock file, and what it says where it could not."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from jaxci.cell.sources import git
from jaxci.cell.venvs import lock_files
from jaxci.cell.venvs.lock_files import Locked, LockReader
from jaxci.cell.venvs.request import Pin
from jaxci.cell.venvs.resolver import Pins, Resolver
from jaxci.config import Project, Settings, declared
from jaxci.config.projects.requirements import TestRequirements
from jaxci.system import InstallError, Journal, SettingsError
from .jax_solver import Solution

_NAMED = 6


@dataclass(frozen=True)
class Locking:
    reader: LockReader
    locked: Locked
    is_followed: bool
    is_strict: bool
    journal: Journal

    @property
    def is_uvs(self) -> bool:
        return self.reader.path.name == "uv.lock"

    def private(self, but: Collection[str]) -> list[str]:
        """Constraints that keep each private package from becoming a public one of its name."""
        pins = [self.locked.pins[name] for name in sorted(self.locked.private - {*but})]
        if lacking := [pin.name for pin in pins if not (pin.direct or pin.file)]:
            raise InstallError(
                f"{self.reader.path.name} has no file of {_some(lacking)} for this Python",
                hint="It is not from your index, so jaxci takes no other. Lock for this Python.",
            )
        return [pin.for_install for pin in pins]

    def verified(self, solution: Solution, own: Collection[str], needed: Collection[str]) -> Pins:
        """The solution's pins with the lock's hashes. The `own` wheels and tests need `needed`."""
        if not self.is_followed:
            return solution.pins
        name, locked = self.reader.path.name, self.locked.pins
        is_fresh = not self.is_uvs or self.reader.is_fresh(may_download=self.is_strict)
        if not is_fresh:
            self._complain(f"{name} is out of date", "; the pins that still fit are kept")
        if self.locked.problem:
            self._complain(f"{name} does not suit this cell: {self.locked.problem}")
        if not self.is_uvs and (lacking := sorted({*needed} - locked.keys() - {*own})):
            self._complain(f"{name} lacks {_some(lacking)}, which the project depends on")
        local = {w.name: Pin(w.name, w.version) for w in solution.wheels if w.sha256}
        found = {name: pin for name, pin in (solution.pins | local).items() if name not in own}
        moved = _moved(found, locked)
        if moved:
            self._complain(f"despite {name}, this cell needs {_some([*moved.values()])}")
        pins = dict(solution.pins)
        for each in found.keys() & locked.keys() - moved.keys() - local.keys():
            # The project may since have given it another source.
            if is_fresh or pins[each].url == locked[each].url:
                pins[each] = pins[each].checked_by(locked[each])
        return pins

    def _complain(self, problem: str, outcome: str = "") -> None:
        if self.is_strict:
            raise InstallError(
                problem,
                hint="Lock again, or unset what chooses another JAX. JAXCI_RESOLUTION=auto keeps "
                "the versions that still fit.",
            )
        self.journal.note(problem + outcome)


def of_cell(
    project: Project, resolver: Resolver, settings: Settings, needs: TestRequirements
) -> Locking | None:
    if project.root != resolver.installer.project.folder:
        return None
    extras, groups = needs.all_extras, needs.groups
    mode, runner = settings[declared.RESOLUTION], resolver.runner
    is_strict = mode == "locked" and not settings[declared.PINS_FROM]
    path = lock_files.find(resolver.installer.project, [*extras, *groups])
    if path is None and is_strict:
        raise SettingsError(
            f"{settings.describe(declared.RESOLUTION)}, and the project has no lock file",
            hint="jaxci reads uv.lock, pylock.toml, pylock.NAME.toml and poetry.lock.",
        )
    if path is None:
        return None
    is_followed = mode in ("auto", "locked") and not settings[declared.PINS_FROM]
    # CI would not have it, and so would test other versions.
    if is_followed and not is_strict and git.ask(runner, path.parent, "check-ignore", path.name):
        runner.journal.note(f"git ignores {path.name}, so only `--env locked` follows it")
        return None
    if is_followed:
        other = "" if is_strict else "; JAXCI_RESOLUTION=highest takes the newest instead"
        runner.journal.note(f"the versions are those of {path.name}{other}")
    elif path.name == "uv.lock":
        return None
    reader = LockReader(path, resolver)
    return Locking(reader, reader.read(extras, groups), is_followed, is_strict, runner.journal)


def _moved(found: Mapping[str, Pin], locked: Mapping[str, Pin]) -> dict[str, str]:
    moved = {}
    for name in sorted(found.keys() & locked.keys(), key=lambda n: (not n.startswith("jax"), n)):
        ours, theirs = found[name], locked[name]
        if ours.version and theirs.version and Version(ours.version) != Version(theirs.version):
            moved[name] = f"{name} {ours.version} in place of {theirs.version}"
        elif ours.commit != theirs.commit:
            moved[name] = f"{name} at another commit"
    return moved


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - _NAMED} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + more
