"""Resolves and installs with virtualenv and pip, for systems that uv does not run on."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from jaxci.system import Command, InstallError, Runner
from .indexes import Indexes
from .installer import INDEX_HINT, no_solution
from .interpreters import Interpreter
from .request import Download, Pin, Request, as_lines

_NO_SOLUTION = ("ResolutionImpossible", "No matching distribution")
# pip reports an index that it cannot reach as one that has no versions, after these warnings.
_UNREACHED = ("Retrying (", "Could not fetch URL")
_INDEX_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX")


@dataclass
class PipInstaller:
    interpreter: Interpreter
    indexes: Indexes
    project: Path
    runner: Runner
    as_of: str = ""
    name: str = "virtualenv"

    def resolve(self, request: Request, scratch: Path, *, refresh: bool) -> list[Pin]:
        if request.lowest:
            raise InstallError("pip cannot find the oldest versions", hint="That takes uv.")
        venv, report = scratch / "venv", scratch / "report.json"
        self.runner.run(self.create(venv)).check(InstallError, "making a venv")
        requirements = self.runner.write(scratch / "in.txt", as_lines(request.requirements))
        # pip has no overrides. A constraint also selects the file, but cannot have extras.
        selected = [f"{wheel.name} @ {wheel.path.as_uri()}" for wheel, _ in request.wheels]
        limits = self.runner.write(scratch / "c.txt", as_lines([*request.constraints, *selected]))
        argv: list[str | Path] = ["--dry-run", "--ignore-installed", "--report", report]
        argv += ["--quiet", "-r", requirements, "-c", limits]
        argv += [f"--only-binary={name}" for name in request.only_binary]
        argv += [f"--no-binary={request.sdist_of}"] if request.sdist_of else []
        argv += [] if request.dependencies else ["--no-deps"]
        argv += ["--pre"] if request.prerelease else []
        finished = self.runner.run(self._install(venv, argv, request.index, request.is_flat))
        refused = _says(finished.recent, _NO_SOLUTION) and not _says(finished.recent, _UNREACHED)
        if finished.status and refused:
            raise no_solution(finished)
        finished.check(InstallError, "resolving the requirements", INDEX_HINT)
        if self.runner.dry_run:
            return []
        return [_pin(item) for item in json.loads(report.read_bytes())["install"]]

    def create(self, venv: Path) -> Command:
        argv = ["--quiet", "--no-periodic-update", "--python", str(self.interpreter.executable)]
        return Command([sys.executable, "-P", "-m", "virtualenv", *argv, venv], self.project)

    def install_pins(self, venv: Path, requirements: Path, refresh: bool = False) -> Command:
        uncached = ["--no-cache-dir"] if refresh else []
        return self._install(venv, ["--no-deps", "--no-compile", *uncached, "-r", requirements])

    def install_wheels(self, venv: Path, wheels: Sequence[Path]) -> Command:
        flags = ["--no-deps", "--no-compile", "--no-index", "--force-reinstall"]
        return self._install(venv, [*flags, *wheels])

    def _install(
        self, venv: Path, argv: Sequence[str | Path], index: str = "", is_flat: bool = False
    ) -> Command:
        # PIP_USER and the like would send the packages somewhere other than the venv.
        env: dict[str, str | None] = {"PIP_USER": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        env |= {name: None for name in ("PIP_TARGET", "PIP_PREFIX") if name in self.runner.environ}
        if index:
            env |= dict.fromkeys(_INDEX_VARIABLES) | {"PIP_CONFIG_FILE": "/dev/null"}
            page = {"PIP_FIND_LINKS": index, "PIP_NO_INDEX": "1"}
            env |= page if is_flat else {"PIP_INDEX_URL": index}
        elif self.as_of and "--no-index" not in argv:
            argv = [*argv, f"--uploaded-prior-to={self.as_of}"]
        python = venv / "bin/python"
        return Command([python, "-I", "-m", "pip", "install", *argv], self.project, env)


def _says(output: str, phrases: Sequence[str]) -> bool:
    return any(phrase in output for phrase in phrases)


def _pin(item: dict[str, Any]) -> Pin:
    name, version = canonicalize_name(item["metadata"]["name"]), item["metadata"]["version"]
    info = item["download_info"]
    if item["is_direct"]:
        vcs = info.get("vcs_info")
        url = f"{vcs['vcs']}+{info['url']}@{vcs['commit_id']}" if vcs else info["url"]
        inside = f"#subdirectory={info['subdirectory']}" if "subdirectory" in info else ""
        return Pin(name, version, url + inside, revision=(vcs or {}).get("requested_revision", ""))
    download = Download(info["url"], info["archive_info"].get("hashes", {}).get("sha256", ""))
    is_wheel = download.url.endswith(".whl")
    return Pin(name, version, "", download if is_wheel else None, None if is_wheel else download)
