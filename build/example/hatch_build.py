"""Compiles the native library into the wheel."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = "native/rms_norm.cc"
LIBRARY = "librms_norm.so"


# The base class is Any wherever hatchling is not installed, and generic wherever it is.
class NativeLibraryHook(BuildHookInterface):  # type: ignore[misc, type-arg, unused-ignore]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise SystemExit(
                "jaxci-example has no editable install: its library exists only in the wheel. "
                "Install it without -e."
            )
        self._scratch = tempfile.TemporaryDirectory(prefix="jaxci-example-")
        library = Path(self._scratch.name, LIBRARY)
        compile_library(Path(self.root), library)

        # The library never touches Python's C API, so one wheel serves every interpreter.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False
        build_data["force_include"][str(library)] = f"jaxci_example/{LIBRARY}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def compile_library(root: Path, library: Path) -> None:
    headers = find_headers()
    command = [
        *find_compiler(),
        "-std=c++17",
        "-O2",
        "-shared",
        "-fPIC",
        # Other extensions in the process may hold the same inline functions from other headers.
        "-fvisibility=hidden",
        "-fvisibility-inlines-hidden",
        # __FILE__ and debug information would otherwise make the wheel depend on these folders.
        f"-ffile-prefix-map={root.resolve()}=.",
        f"-ffile-prefix-map={headers}=jaxlib/include",
        "-isystem",
        str(headers),
        *words_of("CPPFLAGS"),
        *words_of("CXXFLAGS"),
        SOURCE,
        "-o",
        str(library),
        *words_of("LDFLAGS"),
    ]
    # Compilers record $PWD as the working folder, and it may be a link that the map would miss.
    environment = {**os.environ, "PWD": str(root.resolve())}
    status = subprocess.run(command, cwd=root, env=environment, check=False).returncode
    if status != 0:
        raise SystemExit(f"Compiling {SOURCE} failed with status {status}: {shlex.join(command)}")


def find_compiler() -> list[str]:
    compiler = words_of("CXX") or ["c++"]
    if shutil.which(compiler[0]) is None:
        raise SystemExit(
            f"jaxci-example needs a C++17 compiler, and {compiler[0]!r} was not found. "
            "Install g++ or clang++, or set CXX to one."
        )
    return compiler


def find_headers() -> Path:
    # Only the headers are needed, and jaxlib's binaries may not load on the build machine.
    spec = importlib.util.find_spec("jaxlib")
    if spec is None or not spec.submodule_search_locations:
        raise SystemExit(
            "jaxci-example takes the XLA FFI headers from jaxlib, which is not installed. "
            "Install it, or build with isolation."
        )
    headers = Path(spec.submodule_search_locations[0], "include").resolve()
    if not (headers / "xla/ffi/api/ffi.h").is_file():
        raise SystemExit(f"{headers} has no xla/ffi/api/ffi.h. Build with a newer jaxlib.")
    return headers


def words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise SystemExit(f"{variable} cannot be split into arguments: {error}") from None
