"""Resolves and installs with uv."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.utils import parse_wheel_filename

from jaxci.system import Command, InstallError, Runner
from .indexes import UV_INDEX_VARIABLES, Indexes
from .installer import INDEX_HINT, no_solution
from .interpreters import Interpreter
from .request import Download, Pin, Request, as_lines

# uv's exit status when its answer is "no". It exits with 2 when it could not get one.
_NO_SOLUTION = 1
# But it takes an index that wants a login for an empty one. A 403 proves nothing, since an index
# in a bucket gives it for every package that it lacks.
_NOT_LET_IN = "(401 Unauthorized)"


@dataclass
class UvInstaller:
    uv: Path
    interpreter: Interpreter
    indexes: Indexes
    project: Path
    """uv runs here, and so reads the project's own `[tool.uv]`."""
    runner: Runner
    as_of: str = ""
    name: str = "uv"

    def resolve(self, request: Request, scratch: Path, *, refresh: bool) -> list[Pin]:
        def listing(name: str, lines: Sequence[str]) -> Path:
            return self.runner.write(scratch / name, as_lines(lines))

        lock = scratch / "pylock.toml"
        argv: list[str | Path] = ["compile", listing("requirements.in", request.requirements)]
        # By URL, since uv splits these two options at spaces.
        if request.constraints:
            argv += ["--constraints", listing("constraints.txt", request.constraints).as_uri()]
        if request.wheels:
            # An override holds even against a range that excludes the wheel's .dev version.
            argv += ["--overrides", listing("overrides.txt", request.wheel_lines()).as_uri()]
        # Either option hides its variable from uv.
        argv += [f"--constraints={url}" for url in self.indexes.constraints]
        argv += [f"--overrides={url}" for url in self.indexes.overrides]
        argv += ["--python", self.interpreter.executable, "--format", "pylock.toml", "-o", lock]
        argv += [f"--only-binary={name}" for name in request.only_binary]
        argv += [f"--no-binary={request.sdist_of}"] if request.sdist_of else []
        argv += [] if request.dependencies else ["--no-deps"]
        argv += ["--prerelease=allow"] if request.prerelease else []
        argv += ["--resolution=lowest-direct"] if request.lowest else []
        argv += ["--refresh"] if refresh or request.valid_for else []
        finished = self.runner.run(self._pip([*argv, "--quiet"], request.index, request.is_flat))
        # Older ones wrap their lines.
        said = " ".join(finished.recent.split())
        is_answer = "No solution found" in said and _NOT_LET_IN not in said
        if finished.status == _NO_SOLUTION and is_answer:
            raise no_solution(finished)
        finished.check(InstallError, "resolving the requirements", INDEX_HINT)
        if self.runner.dry_run:
            return []
        packages = tomllib.loads(lock.read_text(encoding="utf-8")).get("packages", [])
        return [self._pin(package, scratch) for package in packages]

    def create(self, venv: Path) -> Command:
        argv = ["venv", "--quiet", "--no-project", "--python", self.interpreter.executable, venv]
        return Command([self.uv, *map(str, argv)], self.project, {"UV_VENV_SEED": "0"})

    def install_pins(self, venv: Path, requirements: Path, refresh: bool = False) -> Command:
        flags = ["--no-deps", *(["--refresh"] if refresh else [])]
        return self._pip(["install", "--python", venv / "bin/python", *flags, "-r", requirements])

    def install_wheels(self, venv: Path, wheels: Sequence[Path]) -> Command:
        flags = ["--no-deps", "--no-index", "--offline", "--no-config", "--no-cache", "--reinstall"]
        argv = ["pip", "install", "--python", venv / "bin/python", *flags, "--link-mode=copy"]
        env = self._without(*UV_INDEX_VARIABLES, "UV_OVERRIDE", "UV_CONSTRAINT")
        return Command([self.uv, *map(str, argv), *wheels], self.project, env)

    def _pip(self, argv: Sequence[str | Path], index: str = "", is_flat: bool = False) -> Command:
        env: dict[str, str | None] = dict(self.indexes.uv_env)
        flags = ["--no-index"] if self.indexes.no_index else []
        flags += [f"--exclude-newer={self.as_of}"] if self.as_of else []
        if index:
            env = {k: v for k, v in env.items() if k not in UV_INDEX_VARIABLES}
            env |= self._without(*UV_INDEX_VARIABLES)
            env["UV_FIND_LINKS" if is_flat else "UV_DEFAULT_INDEX"] = index
            flags = ["--no-config", *(["--no-index"] if is_flat else [])]
        return Command([self.uv, "pip", *argv, *flags], self.project, env)

    def _without(self, *names: str) -> dict[str, str | None]:
        return {name: None for name in names if name in self.runner.environ}

    def _pin(self, package: dict[str, Any], lock_folder: Path) -> Pin:
        def url(entry: dict[str, Any]) -> str:
            return str(entry.get("url") or (lock_folder / entry["path"]).resolve().as_uri())

        def download(entry: dict[str, Any] | None) -> Download | None:
            return (
                Download(url(entry), entry.get("hashes", {}).get("sha256", "")) if entry else None
            )

        direct = revision = ""
        if source := package.get("vcs") or package.get("archive") or package.get("directory"):
            direct = url(source)
            if "commit-id" in source:
                direct = f"{source['type']}+{direct}@{source['commit-id']}"
                revision = source.get("requested-revision", "")
            if "subdirectory" in source:
                direct += f"#subdirectory={source['subdirectory']}"
        wheels = package.get("wheels", [])
        best = wheels[0] if wheels else None
        if len(wheels) > 1:
            rank = {tag: place for place, tag in enumerate(self.interpreter.tags())}

            def preference(entry: dict[str, Any]) -> int:
                tags = parse_wheel_filename(unquote(url(entry).rpartition("/")[2]))[3]
                return min(rank.get(tag, len(rank)) for tag in tags)

            best = min(wheels, key=preference)
        version = package.get("version", "")
        sdist = download(package.get("sdist"))
        return Pin(package["name"], version, direct, download(best), sdist, revision)
