"""`JAXCI_OUTPUT_DIR`: where one job leaves wheels, and another picks them up."""

import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from jaxci.cell.venvs import metadata
from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.request import Wheel
from jaxci.system import BuildError, Journal, console, files

# The wheels that jaxci has put there, by hash. It removes no others.
_WRITTEN = ".jaxci-wheels"


def names_in(folder: Path) -> set[str]:
    return {name for name, _ in _wheels(folder)}


def pick(folder: Path, name: str, interpreter: Interpreter) -> Wheel:
    """The one wheel of `name` that suits the interpreter."""
    namesakes = [path for found, path in _wheels(folder) if found == name]
    accepted = set(interpreter.tags())
    suitable = [path for path in namesakes if metadata.tags(path) & accepted]
    # Artifacts of several jobs can hold the very same pure wheel.
    distinct = {files.sha256(path): path for path in suitable}
    if not distinct:
        others = f", only {_listed(namesakes, folder)}" if namesakes else ""
        raise BuildError(
            f"{folder} has no {name} wheel for Python {interpreter.name} on this platform{others}",
            hint="Run the `build` session first, or set JAXCI_OUTPUT_DIR to where the wheels are.",
        )
    if len(distinct) > 1:
        raise BuildError(
            f"{folder} has {len(distinct)} {name} wheels that would do: "
            + _listed(distinct.values(), folder),
            hint="Remove all but the one to test.",
        )
    [(sha256, path)] = distinct.items()
    return metadata.read(path, "prebuilt", sha256)


def export(wheels: Sequence[Wheel], folder: Path, journal: Journal) -> None:
    if not wheels:
        raise BuildError("this cell has no wheel to build", hint="Check `wheels` and JAXCI_*_FROM.")
    with journal.step("write wheels") as step:
        step.detail = f"{console.plural(len(wheels), 'wheel')} in {console.short_path(folder)}"
        journal.action(f"put {step.detail}")
        if not journal.dry_run:
            for rival in _copy_in(wheels, folder):
                journal.note(f"{rival.name} is there too, and is not from this run")


def _copy_in(wheels: Sequence[Wheel], folder: Path) -> list[Path]:
    """Copies the wheels in, in place of those that earlier runs left for the same package and
    Python. Returns the rivals that stay, since someone else put them there."""
    files.make_ignored_folder(folder)
    files.make_ignored_folder(folder / _WRITTEN)
    rivals = []
    for wheel in wheels:
        target = folder / wheel.path.name
        (folder / _WRITTEN / wheel.sha256).touch()
        if target != wheel.path:
            with files.replacing(target) as partial:
                shutil.copyfile(wheel.path, partial)
        for name, path in _wheels(folder, "*.whl"):
            if name == wheel.name and path != target and _audience(path) & _audience(target):
                mark = folder / _WRITTEN / files.sha256(path)
                if mark.exists():
                    path.unlink(missing_ok=True)
                else:
                    rivals.append(path)
        if wheel.sdist:
            _export_sdist(wheel.sdist, folder)
    return rivals


def _export_sdist(sdist: Path, folder: Path) -> None:
    (folder / _WRITTEN / files.sha256(sdist)).touch()
    with files.replacing(folder / sdist.name) as partial:
        shutil.copyfile(sdist, partial)
    for path in folder.glob(f"{sdist.name.rpartition('-')[0]}-[0-9]*.tar.gz"):
        if path.name != sdist.name and (folder / _WRITTEN / files.sha256(path)).exists():
            path.unlink(missing_ok=True)


def _audience(path: Path) -> set[tuple[str, str, str]]:
    """Its tags, without the C library's version, which a rebuild can change."""
    return {
        (tag.interpreter, tag.abi, re.sub(r"^(manylinux(_\d+_)?\d+|linux)_", "", tag.platform))
        for tag in metadata.tags(path)
    }


def _wheels(folder: Path, pattern: str = "**/*.whl") -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.glob(pattern)):
        try:
            yield parse_wheel_filename(path.name)[0], path
        except InvalidWheelFilename:
            continue


def _listed(paths: Collection[Path], folder: Path) -> str:
    return ", ".join(str(path.relative_to(folder)) for path in paths)
