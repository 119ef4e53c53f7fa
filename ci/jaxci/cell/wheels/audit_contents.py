"""Finds files in a wheel that users could not use, and that auditwheel lets pass."""

import re
from pathlib import Path
from typing import Any

from jaxci.cell.venvs import metadata
from jaxci.system import AuditError

_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(.*\n)*oid sha256:")
# By Git LFS's specification.
_LARGEST_POINTER = 1024
_EXECUTABLE = 1


def check_lfs_pointers(wheel: Path) -> None:
    with metadata.opened(wheel) as archive:
        for member in archive.infolist():
            if member.file_size < _LARGEST_POINTER and _POINTER.match(archive.read(member)):
                raise AuditError(
                    f"{member.filename} in {wheel.name} is a Git LFS pointer, and not the data",
                    hint="Install Git LFS, and run `git lfs pull` before the build.",
                )


def check_binaries(wheel: Path, scratch: Path) -> set[str]:
    """Returns the libraries that they link to. From 2.41 on, glibc does not load a library that
    asks for an executable stack."""
    from auditwheel.elfutils import elf_file_filter, elf_read_dt_needed

    with metadata.opened(wheel) as archive:
        archive.extractall(scratch)
    linked = set()
    for path, binary in elf_file_filter(filter(Path.is_file, sorted(scratch.rglob("*")))):
        if _has_executable_stack(binary):
            raise AuditError(
                f"{path.relative_to(scratch)} in {wheel.name} asks for an executable stack, "
                "which glibc 2.41 and later refuse to a library",
                hint="Link it with -Wl,-z,noexecstack. The usual cause is an assembly file "
                "without a .note.GNU-stack section.",
            )
        # A static program has no such section, which auditwheel's reader takes for an error.
        if binary.get_section_by_name(".dynamic"):
            linked.update(elf_read_dt_needed(path))
    return linked


def _has_executable_stack(binary: Any) -> bool:
    for segment in binary.iter_segments("PT_GNU_STACK"):
        return bool(segment["p_flags"] & _EXECUTABLE)
    # On x86, that is what a library gets by saying nothing. A GPU's code says nothing either.
    return binary["e_type"] == "ET_DYN" and binary["e_machine"] in ("EM_X86_64", "EM_386")
