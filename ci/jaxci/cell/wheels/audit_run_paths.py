"""A script: `audit_run_paths.py BUILT REPAIRED LIBRARY…` gives back the run paths that repair took.

auditwheel drops every run path that leads out of the wheel, also one to a library that it was told
to exclude. Each LIBRARY is the original of a bundled one, whose run path is to come back too.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class RunPath(NamedTuple):
    folders: list[str]
    is_rpath: bool
    """Unlike DT_RUNPATH, DT_RPATH wins over LD_LIBRARY_PATH."""


def main(built: Path, repaired: Path, libraries: list[Path]) -> None:
    from auditwheel.wheeltools import InWheel, InWheelCtx

    with InWheel(built) as top:
        before = _run_paths(top)
    with InWheelCtx(repaired) as unpacked:
        after = _run_paths(unpacked.path)
        for name, now in after.items():
            then = before.get(name) or _of_moved(name, before) or _of_bundled(name, libraries)
            if then and not set(then.folders) <= set(now.folders):
                _write(unpacked.path / name, [*now.folders, *then.folders], then.is_rpath)
                unpacked.out_wheel = repaired


def _of_moved(name: Path, before: dict[Path, RunPath]) -> RunPath | None:
    """auditwheel moves a program from NAME.data/scripts to NAME.scripts."""
    if name.parent.suffix == ".scripts":
        for old, run_path in before.items():
            if old.match("*.data/scripts/*") and old.name == name.name:
                return run_path
    return None


def _of_bundled(name: Path, libraries: list[Path]) -> RunPath | None:
    """auditwheel puts a hash into the copy's name."""
    for library in libraries:
        if _unhashed(name.name) == _unhashed(library.name):
            found = _read(library)
            home = str(library.parent)
            folders = [f.replace("${ORIGIN}", home).replace("$ORIGIN", home) for f in found.folders]
            return RunPath(folders, found.is_rpath)
    return None


def _unhashed(name: str) -> str:
    return re.sub(r"(-[0-9a-f]{8})+(?=\.)", "", name)


def _run_paths(top: Path) -> dict[Path, RunPath]:
    from auditwheel.elfutils import elf_file_filter

    binaries = elf_file_filter(path for path in top.rglob("*") if path.is_file())
    return {path.relative_to(top): _read(path) for path, _ in binaries}


def _read(path: Path) -> RunPath:
    from auditwheel.elfutils import elf_file_filter

    rpath = runpath = ""
    for _, binary in elf_file_filter([path]):
        for segment in binary.iter_segments("PT_DYNAMIC"):
            for tag in segment.iter_tags():
                rpath = getattr(tag, "rpath", rpath)
                runpath = getattr(tag, "runpath", runpath)
    folders = (runpath or rpath).split(":")
    return RunPath(list(filter(None, folders)), is_rpath=not runpath)


def _write(path: Path, folders: list[str], is_rpath: bool) -> None:
    kind = ["--force-rpath"] if is_rpath else []
    joined = ":".join(dict.fromkeys(folders))
    subprocess.run(["patchelf", *kind, "--set-rpath", joined, path], check=True)


if __name__ == "__main__":
    built, repaired, *libraries = map(Path, sys.argv[1:])
    main(built.absolute(), repaired.absolute(), [path.resolve() for path in libraries])
