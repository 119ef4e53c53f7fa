"""Resolves with uv, and makes and fills venvs with uv or with virtualenv and pip."""

import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from jaxci.system import Command, InstallError, NoSolutionError, Runner
from jaxci.system.tables import Table
from . import pylock
from .indexes import PYPI, UV_INDEX_VARIABLES, Indexes
from .interpreters import Interpreter
from .request import Pin, Request, as_lines, name_in, with_extras, write_stub
from .uv_project import UvProject

INDEX_HINT = (
    "Check the network, and the index and certificate settings of uv or pip "
    "(`nox -s doctor` shows them)."
)
# uv's exit status when its answer is "no". It exits with 2 when it could not get one.
_NO_SOLUTION = 1
# These choose among the project's own dependencies, and not among tools.
_STEERING_SETTINGS = ("constraint-dependencies", "override-dependencies", "exclude-dependencies")
_STEERING_VARIABLES = ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE")


@dataclass
class Installer:
    uv: Path
    interpreter: Interpreter
    indexes: Indexes
    runner: Runner
    as_of: str = ""
    """If not empty, the time after which the user's indexes are taken to have got nothing."""
    name: str = "uv"

    @property
    def project(self) -> UvProject:
        return self.indexes.project

    def resolve(self, request: Request, scratch: Path, *, refresh: bool) -> list[Pin]:
        """Raises NoSolutionError when the index has no answer, and InstallError when it fails."""
        lock = self.runner.write(scratch / "pylock.toml", pylock.of_preferences(request.preferred))
        argv = ["compile", *self._inputs(request, scratch), "--format=pylock.toml", "-o", lock]
        argv += ["--python", self.interpreter.executable, f"--resolution={request.resolution}"]
        argv += [f"--only-binary={name}" for name in request.only_binary]
        argv += [f"--no-binary={request.sdist_of}"] if request.sdist_of else []
        argv += [] if request.dependencies else ["--no-deps"]
        argv += ["--prerelease=allow"] if request.prerelease else []
        argv += ["--refresh"] if refresh or request.valid_for else []
        # uv would otherwise trust what their build backends said before an edit.
        if not self.runner.environ.get("UV_OFFLINE"):
            argv += [f"--refresh-package={name}" for name in (*request.folders, *request.built)]
        # uv prints its answer too, which `capture` keeps out of the log.
        finished = self.runner.run(self._pip(argv, scratch, request), capture=True)
        if finished.status == _NO_SOLUTION:
            raise NoSolutionError("uv could not meet the requirements", output=finished.tail)
        finished.check(InstallError, "resolving the requirements", INDEX_HINT)
        if self.runner.dry_run:
            return []
        packages = tomllib.loads(lock.read_text(encoding="utf-8")).get("packages", [])
        return pylock.pins(packages, scratch, self.interpreter)

    def create(self, venv: Path) -> Command:
        argv = ["venv", "--quiet", "--no-config", "--no-project", "--python"]
        return Command(
            [self.uv, *argv, self.interpreter.executable, venv], Path("/"), {"UV_VENV_SEED": "0"}
        )

    def install_pins(self, venv: Path, requirements: Path, refresh: bool = False) -> Command:
        """Installs exactly these, without their dependencies. Their file is in a scratch folder."""
        argv: list[str | Path] = ["install", "--python", venv / "bin/python", "--no-deps"]
        argv += ["--refresh"] if refresh else []
        return self._pip([*argv, "-r", requirements], requirements.parent, Request(()))

    def install_wheels(self, venv: Path, wheels: Sequence[Path]) -> Command:
        """Installs private copies of these files over any namesakes, with no network."""
        flags = ["--no-deps", "--no-index", "--offline", "--no-config", "--no-cache", "--reinstall"]
        argv = ["pip", "install", "--python", venv / "bin/python", *flags, "--link-mode=copy"]
        env = self._without(*UV_INDEX_VARIABLES, *_STEERING_VARIABLES)
        return Command([self.uv, *map(str, argv), *wheels], self.project.folder, env)

    def _inputs(self, request: Request, scratch: Path) -> list[str | Path]:
        def listing(name: str, lines: Sequence[str]) -> str:
            # By URL, since uv splits some options at spaces.
            return self.runner.write(scratch / name, as_lines(lines)).as_uri()

        constraints, overrides = [*request.constraints], [*request.overrides]
        for wheel, extras in request.wheels:
            path = wheel.path
            if wheel.name in request.folders and len(self.project.members) > 1:
                # Unlike an override, this keeps the extras that other members ask of it.
                constraints.append(f"{wheel.name} @ {request.folders[wheel.name].as_uri()}")
                continue
            if wheel.name in request.folders and not self.runner.dry_run:
                path = write_stub(scratch, wheel.name, wheel.version, extras=wheel.extras)
            # An override holds even against a range that excludes the wheel's .dev version.
            overrides.append(f"{with_extras(wheel.name, extras)} @ {path.as_uri()}")
        # uv follows sources only for the requirements of a project.
        with_source = [line for line in request.requirements if request.sources.get(name_in(line))]
        others = [line for line in request.requirements if line not in with_source]
        argv: list[str | Path] = [self.runner.write(scratch / "requirements.in", as_lines(others))]
        if with_source:
            text = tomli_w.dumps(_project_with(with_source, request))
            argv.append(self.runner.write(scratch / "request/pyproject.toml", text))
        argv += [folder / "pyproject.toml" for folder in request.folders.values()]
        argv += [f"--extra={extra}" for extra in request.extras]
        argv += [f"--group={group}" for group in request.groups]
        argv += [f"--constraints={listing('constraints.txt', constraints)}"] if constraints else []
        argv += [f"--overrides={listing('overrides.txt', overrides)}"] if overrides else []
        if request.for_project:
            argv += [f"--constraints={url}" for url in self.indexes.constraints]
            argv += [f"--overrides={url}" for url in self.indexes.overrides]
        elif request.for_build:
            argv += [f"--constraints={url}" for url in self.indexes.build_constraints]
        return argv

    def _pip(self, argv: Sequence[str | Path], scratch: Path, request: Request) -> Command:
        """uv takes the settings that are in `scratch` for the project's, and adds the machine's."""
        settings = dict(self.project.settings)
        env: dict[str, str | None] = dict(self.indexes.uv_env)
        if not request.for_project:
            settings = {key: settings[key] for key in settings if key not in _STEERING_SETTINGS}
            env |= self._without(*_STEERING_VARIABLES)
        self.runner.write(scratch / "uv.toml", tomli_w.dumps(settings))
        flags = [f"--project={scratch}"]
        flags += ["--no-index"] if self.indexes.no_index else []
        flags += [f"--exclude-newer={self.as_of}"] if self.as_of else []
        if request.default_index_first:
            default = env.get("UV_DEFAULT_INDEX", PYPI)
            env["UV_EXTRA_INDEX_URL"] = f"{default} {env['UV_EXTRA_INDEX_URL']}"
        if request.index:
            env = {k: v for k, v in env.items() if k not in UV_INDEX_VARIABLES}
            env |= self._without(*UV_INDEX_VARIABLES)
            env["UV_FIND_LINKS" if request.is_flat else "UV_DEFAULT_INDEX"] = request.index
            flags = ["--no-config", *(["--no-index"] if request.is_flat else [])]
        return Command([self.uv, "pip", *argv, *flags], self.project.folder, env)

    def _without(self, *names: str) -> dict[str, str | None]:
        return {name: None for name in names if name in self.runner.environ}


class PipInstaller(Installer):
    def create(self, venv: Path) -> Command:
        argv = ["--quiet", "--no-periodic-update", "--python", str(self.interpreter.executable)]
        return Command([sys.executable, "-P", "-m", "virtualenv", *argv, venv], self.project.folder)

    def install_pins(self, venv: Path, requirements: Path, refresh: bool = False) -> Command:
        return self._install(venv, [*(["--no-cache-dir"] if refresh else []), "-r", requirements])

    def install_wheels(self, venv: Path, wheels: Sequence[Path]) -> Command:
        return self._install(venv, ["--no-index", "--force-reinstall", *wheels])

    def _install(self, venv: Path, argv: Sequence[str | Path]) -> Command:
        # PIP_USER and the like would send the packages somewhere other than the venv.
        env = self._without("PIP_TARGET", "PIP_PREFIX")
        env |= {
            "PIP_USER": "0",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_CONSTRAINT": "/dev/null",
        }
        # pip takes the login for a file from the index on the same host.
        logins = " ".join(url for url in self.indexes.urls if "@" in url)
        pip = ["-I", "-m", "pip", "install", "--no-deps", "--no-compile", *argv]
        hidden = {"PIP_EXTRA_INDEX_URL": logins} if logins else {}
        return Command([venv / "bin/python", *pip], self.project.folder, env, unshown_env=hidden)


def _project_with(lines: Sequence[str], request: Request) -> Table:
    sources, indexes = {}, {}
    for name in map(name_in, lines):
        sources[name] = [dict(source) for source in request.sources[name]]
        for source in sources[name]:
            if declared := source.pop("declared", None):
                indexes[declared["name"]] = declared
    project = {"name": "jaxci-request", "version": "0", "dependencies": lines}
    return {"project": project, "tool": {"uv": {"sources": sources, "index": [*indexes.values()]}}}
