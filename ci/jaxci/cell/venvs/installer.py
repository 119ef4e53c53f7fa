"""Decides the commands that resolve with uv, and that make and fill a venv with uv or with pip."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import tomli_w

from jaxci.system import Command, Finished, Runner, files
from . import pylock
from .indexes import PYPI, UV_INDEX_VARIABLES, Indexes
from .interpreters import Interpreter
from .request import Request, as_lines, name_in, stub_name, stub_wheel, with_extras
from .uv_project import UvProject

INDEX_HINT = (
    "Check the network, and the index and certificate settings of uv or pip "
    "(`nox -s doctor` shows them)."
)
ANSWER = "pylock.toml"
# These choose among the project's own dependencies, and not among tools.
_STEERING_SETTINGS = ("constraint-dependencies", "override-dependencies", "exclude-dependencies")
_STEERING_VARIABLES = ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE")

_Inputs = dict[Path, str | bytes]


@dataclass(frozen=True)
class Invocation:
    """A command, and the files to write for it."""

    command: Command
    inputs: _Inputs = field(default_factory=dict)

    def run(self, runner: Runner, *, capture: bool = False) -> Finished:
        if not runner.dry_run:
            for path, content in self.inputs.items():
                files.write(path, content)
        return runner.run(self.command, capture=capture)


@dataclass(frozen=True)
class Installer:
    name: ClassVar[str] = "uv"

    uv: Path
    interpreter: Interpreter
    indexes: Indexes
    environ: Mapping[str, str]
    as_of: str = ""
    """If not empty, the time after which the user's indexes are taken to have got nothing."""

    @property
    def project(self) -> UvProject:
        return self.indexes.project

    def compile(self, request: Request, scratch: Path, *, refresh: bool = False) -> Invocation:
        """Has uv write the pins for `request` to ANSWER in `scratch`."""
        given, inputs = self._given(request, scratch)
        inputs[scratch / ANSWER] = pylock.of_preferences(request.preferred)
        argv = ["compile", *given, "--format=pylock.toml", "-o", scratch / ANSWER]
        argv += ["--python", self.interpreter.executable, f"--resolution={request.resolution}"]
        argv += [f"--only-binary={name}" for name in request.only_binary]
        switches = {
            f"--no-binary={request.sdist_of}": request.sdist_of,
            "--no-deps": not request.dependencies,
            "--prerelease=allow": request.prerelease,
            "--refresh": refresh or request.valid_for,
        }
        argv += [flag for flag, is_on in switches.items() if is_on]
        # uv would otherwise trust what their build backends said before an edit.
        if not self.environ.get("UV_OFFLINE"):
            argv += [f"--refresh-package={name}" for name in (*request.folders, *request.built)]
        return self._uv_pip(argv, inputs, scratch, request)

    def create(self, venv: Path) -> Command:
        argv = ["venv", "--quiet", "--no-config", "--no-project", "--python"]
        return Command(
            [self.uv, *argv, self.interpreter.executable, venv], Path("/"), {"UV_VENV_SEED": "0"}
        )

    def install_pins(
        self, venv: Path, lines: Sequence[str], scratch: Path, *, refresh: bool
    ) -> Invocation:
        """Installs exactly these requirements, without their dependencies."""
        listing = scratch / "pins.txt"
        flags = ["--no-deps", "--refresh"] if refresh else ["--no-deps"]
        argv: list[str | Path] = ["install", "--python", venv / "bin/python", *flags, "-r", listing]
        return self._uv_pip(argv, {listing: as_lines(lines)}, scratch, Request(()))

    def install_wheels(self, venv: Path, wheels: Sequence[Path]) -> Command:
        """Installs private copies of these files over any namesakes, with no network."""
        flags = ["--no-deps", "--no-index", "--offline", "--no-config", "--no-cache", "--reinstall"]
        argv = ["pip", "install", "--python", venv / "bin/python", *flags, "--link-mode=copy"]
        env = self.unsetting(*UV_INDEX_VARIABLES, *_STEERING_VARIABLES)
        return Command([self.uv, *map(str, argv), *wheels], self.project.folder, env)

    def unsetting(self, *names: str) -> dict[str, str | None]:
        return {name: None for name in names if name in self.environ}

    def _given(self, request: Request, scratch: Path) -> tuple[list[str | Path], _Inputs]:
        """The arguments that say what is required, and the files that they name."""
        # uv follows sources only for the requirements of a project.
        with_source = [line for line in request.requirements if request.sources.get(name_in(line))]
        others = [line for line in request.requirements if line not in with_source]
        inputs: _Inputs = {scratch / "requirements.in": as_lines(others)}
        if with_source:
            inputs[scratch / "request/pyproject.toml"] = _pyproject_with(with_source, request)
        argv: list[str | Path] = [*inputs]
        argv += [folder / "pyproject.toml" for folder in request.folders.values()]
        argv += [f"--extra={extra}" for extra in request.extras]
        argv += [f"--group={group}" for group in request.groups]

        constraints, overrides = [*request.constraints], [*request.overrides]
        for wheel, extras in request.wheels:
            path = wheel.path
            if wheel.name in request.folders and len(self.project.members) > 1:
                # Unlike an override, this keeps the extras that other members ask of it.
                constraints.append(f"{wheel.name} @ {request.folders[wheel.name].as_uri()}")
                continue
            if wheel.name in request.folders:
                path = scratch / stub_name(wheel.name, wheel.version)
                inputs[path] = stub_wheel(wheel.name, wheel.version, wheel.extras)
            # An override holds even against a range that excludes the wheel's .dev version.
            overrides.append(f"{with_extras(wheel.name, extras)} @ {path.as_uri()}")
        for kind, lines in (("constraints", constraints), ("overrides", overrides)):
            if lines:
                path = scratch / f"{kind}.txt"
                inputs[path] = as_lines(lines)
                # By URL, since uv splits these options at spaces.
                argv.append(f"--{kind}={path.as_uri()}")

        if request.for_project:
            argv += [f"--constraints={url}" for url in self.indexes.constraints]
            argv += [f"--overrides={url}" for url in self.indexes.overrides]
        elif request.for_build:
            argv += [f"--constraints={url}" for url in self.indexes.build_constraints]
        return argv, inputs

    def _uv_pip(
        self, argv: Sequence[str | Path], inputs: _Inputs, scratch: Path, request: Request
    ) -> Invocation:
        """uv takes the settings that are in `scratch` for the project's, and adds the machine's."""
        settings = self.project.settings
        env: dict[str, str | None] = dict(self.indexes.uv_env)
        if not request.for_project:
            settings = {key: settings[key] for key in settings if key not in _STEERING_SETTINGS}
            env |= self.unsetting(*_STEERING_VARIABLES)
        flags = [f"--project={scratch}"]
        if self.indexes.no_index:
            flags.append("--no-index")
        if self.as_of:
            flags.append(f"--exclude-newer={self.as_of}")
        if request.default_index_first:
            default = env.get("UV_DEFAULT_INDEX", PYPI)
            env["UV_EXTRA_INDEX_URL"] = f"{default} {env['UV_EXTRA_INDEX_URL']}"
        if request.index:
            env = {name: env[name] for name in env if name not in UV_INDEX_VARIABLES}
            env |= self.unsetting(*UV_INDEX_VARIABLES)
            env["UV_FIND_LINKS" if request.is_flat else "UV_DEFAULT_INDEX"] = request.index
            flags = ["--no-config", "--no-index"] if request.is_flat else ["--no-config"]
        command = Command([self.uv, "pip", *argv, *flags], self.project.folder, env)
        return Invocation(command, {**inputs, scratch / "uv.toml": tomli_w.dumps(settings)})


class PipInstaller(Installer):
    name = "virtualenv"

    def create(self, venv: Path) -> Command:
        argv = ["--quiet", "--no-periodic-update", "--python", str(self.interpreter.executable)]
        return Command([sys.executable, "-P", "-m", "virtualenv", *argv, venv], self.project.folder)

    def install_pins(
        self, venv: Path, lines: Sequence[str], scratch: Path, *, refresh: bool
    ) -> Invocation:
        listing = scratch / "pins.txt"
        flags = ["--no-cache-dir"] if refresh else []
        return Invocation(self._install(venv, [*flags, "-r", listing]), {listing: as_lines(lines)})

    def install_wheels(self, venv: Path, wheels: Sequence[Path]) -> Command:
        return self._install(venv, ["--no-index", "--force-reinstall", *wheels])

    def _install(self, venv: Path, argv: Sequence[str | Path]) -> Command:
        # PIP_USER and the like would send the packages somewhere other than the venv.
        env = self.unsetting("PIP_TARGET", "PIP_PREFIX")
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


def _pyproject_with(lines: Sequence[str], request: Request) -> str:
    sources, indexes = {}, {}
    for name in map(name_in, lines):
        sources[name] = [dict(source) for source in request.sources[name]]
        for source in sources[name]:
            if declared := source.pop("declared", None):
                indexes[declared["name"]] = declared
    project = {"name": "jaxci-request", "version": "0", "dependencies": lines}
    of_uv = {"sources": sources, "index": [*indexes.values()]}
    return tomli_w.dumps({"project": project, "tool": {"uv": of_uv}})
