"""Makes empty stand-ins for a vendor's libraries, so that its plugin loads and compiles anywhere.

They are made from what the wheels' own symbol tables ask for. Only a `check` gets them.
"""

import json
import platform
import shlex
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxci.cell.context import Context
from jaxci.cell.installation import Installation
from jaxci.cell.wheels import audit_policy
from jaxci.config import Backend
from jaxci.guest.protocol import PluginReport
from jaxci.system import Command, DeviceError, files

# HIP's and CUDA's "no device". Any other library takes it for some error.
_STATUS = 100

Stubs = dict[str, dict[str, str]]
"""For each library, the version of each of its symbols. Empty where it has none."""


@dataclass(frozen=True)
class Needs:
    """What one shared object asks of others."""

    libraries: Sequence[str]
    """Those that are the vendor's."""
    versioned: Mapping[str, tuple[str, str]]
    """For each symbol, its library and its version."""
    unversioned: Sequence[str]


def plan(objects: Iterable[Needs], backend: Backend, present: Collection[str]) -> Stubs:
    """A symbol that is not the vendor's stays undefined, so that a badly linked plugin fails."""
    stubs: Stubs = {}
    for needs in objects:
        absent = [name for name in needs.libraries if name not in present and "/" not in name]
        for library in absent:
            stubs.setdefault(library, {})
        for symbol, (library, version) in needs.versioned.items():
            if library in absent:
                stubs[library][symbol] = version
        # The loader looks for these in all of an object's libraries, so any one can have them.
        for symbol in needs.unversioned if absent else ():
            if files.matches(symbol, *backend.check.vendor_symbols):
                stubs[absent[0]].setdefault(symbol, "")
    return stubs


def of_wheels(installation: Installation, backend: Backend, report: PluginReport) -> Stubs:
    """For every shared object of the cell's wheels, since a plugin's kernels are apart from it."""
    venv = installation.venv
    names = (name for wheel in installation.provenance.wheels for name in venv.files_of(wheel.name))
    paths = [venv.site / name for name in names if files.matches(name, "*.so", "*.so.*")]
    present = {*report.found, *(path.name for path in paths)}
    return plan(filter(None, (read(path, backend) for path in paths)), backend, present)


def read(path: Path, backend: Backend) -> Needs | None:
    """None for a file that needs none of the vendor's libraries."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        try:
            sections: dict[str, Any] = {
                each["sh_type"]: each for each in ELFFile(file).iter_sections()
            }
            needed = [tag.needed for tag in sections["SHT_DYNAMIC"].iter_tags("DT_NEEDED")]
        except (ELFError, KeyError):
            return None
        libraries = [n for n in needed if audit_policy.is_listed(n, backend.vendor_libraries)]
        if not libraries:
            return None
        versions = dict(_needed_versions(sections.get("SHT_GNU_verneed")))
        versioned, unversioned = {}, []
        for number, symbol in enumerate(sections["SHT_DYNSYM"].iter_symbols()):
            if symbol["st_shndx"] != "SHN_UNDEF" or symbol["st_info"]["bind"] != "STB_GLOBAL":
                continue
            index = sections["SHT_GNU_versym"].get_symbol(number)["ndx"] if versions else None
            if index in versions:
                versioned[symbol.name] = versions[index]
            else:
                unversioned.append(symbol.name)
    return Needs(libraries, versioned, unversioned)


def _needed_versions(section: Any) -> Iterator[tuple[int, tuple[str, str]]]:
    for library, versions in section.iter_versions() if section else ():
        for version in versions:
            yield version["vna_other"], (library.name, version.name)


def make(stubs: Stubs, context: Context) -> Path:
    """Returns their folder."""
    compiler = shlex.split(context.settings.environ.get("CC") or "cc")

    def compile_all(folder: Path) -> None:
        if not shutil.which(compiler[0], path=context.settings.environ.get("PATH")):
            raise DeviceError(
                f"the vendor's libraries are absent, and there is no {compiler[0]} to make stubs",
                hint="Install a C compiler, or name one in CC.",
            )
        for library, symbols in stubs.items():
            source = context.runner.write(folder / f"{library}.c", _source(symbols))
            argv: list[str | Path] = [*compiler, "-shared", "-fPIC", "-nostdlib", source]
            argv += ["-o", folder / library, "-Xlinker", f"-soname={library}"]
            if script := _version_script(symbols):
                path = context.runner.write(folder / f"{library}.map", script)
                argv += ["-Xlinker", f"--version-script={path}"]
            context.runner.run(Command(argv, folder)).check(DeviceError, f"making {library}")

    entry = context.cache.entry("stubs", [stubs, platform.machine(), _STATUS])
    entry.ensure(compile_all)
    return entry.path


def _source(symbols: Iterable[str]) -> str:
    lines = []
    for number, symbol in enumerate(symbols):
        lines.append(f"long stub{number}(void) __asm__({json.dumps(symbol)});")
        lines.append(f"long stub{number}(void) {{ return {_STATUS}; }}")
    return "\n".join(["typedef int not_empty;", *lines, ""])


def _version_script(symbols: Mapping[str, str]) -> str:
    lines = []
    for version in sorted(filter(None, set(symbols.values()))):
        names = [f"{json.dumps(name)};" for name in symbols if symbols[name] == version]
        lines.append(f"{version} {{ global: {' '.join(names)} }};\n")
    return "".join(lines)
