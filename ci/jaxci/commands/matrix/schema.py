"""What `[tool.jaxci.matrix]` declares, and the rows that come of it. See docs/configuration.md."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, structs

from jaxci.config import CellName, Settings, declared
from jaxci.config.settings.envfile import Assignment
from jaxci.system.tables import Declaration

# GitHub's limit for one matrix.
MAX_ROWS = 256
STAGES = {"build": "build", "test": "test", "check": "test", "bazel": "test"}
STAGES |= {"run": "test", "images": "images", "perf": "perf"}
"""For each job, the output that has its rows. A row needs only rows of earlier stages."""
TOOLS = ("images", "perf")
"""The jobs that are one session each, to which a row gives its Python and backend as settings."""
CHAIN = "chain"
DEFAULT_ARCH = "amd64"
DEFAULT_OS, MACOS = "linux", "macos"

Label = Annotated[str, Meta(min_length=1)]
Per = Literal["python", "backend", "arch"]
Rule = Mapping[str, Sequence[str]]
"""Matches a leg that has, for each key, one of its values."""
Loader = Callable[[str, str], Settings]
"""Gives the project's settings, with these comma-separated env files and that suite."""


class Host(Declaration, frozen=True):
    """Where a job runs. What a table leaves unset comes from the one below it."""

    runner: Label | Annotated[list[Label], Meta(min_length=1)] | UnsetType = UNSET
    container: str | UnsetType = UNSET
    container_options: str | UnsetType = UNSET
    setup: str | UnsetType = UNSET
    timeout_minutes: Annotated[int, Meta(ge=1)] | UnsetType = UNSET
    full_history: bool | UnsetType = UNSET
    submodules: bool | UnsetType = UNSET

    def under(self, top: "Host") -> "Host":
        given = {key: value for key, value in structs.asdict(top).items() if value is not UNSET}
        return structs.replace(self, **given)


@dataclass(frozen=True)
class JobConfig:
    """The single values that a table gives to a job."""

    host: Host = field(default_factory=Host)
    settings: Mapping[str, str] = field(default_factory=dict)

    def under(self, top: "JobConfig") -> "JobConfig":
        settings = {**self.settings, **top.settings}
        name = declared.ENV_FILES.name
        if name in self.settings and name in top.settings:
            settings[name] = f"{self.settings[name]},{top.settings[name]}"
        return JobConfig(self.host.under(top.host), settings)


@dataclass(frozen=True)
class Layer:
    """One table: the matrix's own, a group, or a value of an axis."""

    job: JobConfig = field(default_factory=JobConfig)
    build: JobConfig = field(default_factory=JobConfig)
    builds_apart: bool | None = None
    per: Sequence[Per] | None = None
    shards: int | None = None
    blocking: bool | None = None
    axes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    exclude: Sequence[Rule] = ()

    def under(self, top: "Layer") -> "Layer":
        fixed = {declared.SETTINGS[name].key for name in top.job.settings}
        return Layer(
            self.job.under(top.job),
            self.build.under(top.build),
            self.builds_apart if top.builds_apart is None else top.builds_apart,
            self.per if top.per is None else top.per,
            top.shards or self.shards,
            self.blocking if top.blocking is None else top.blocking,
            {**{key: found for key, found in self.axes.items() if key not in fixed}, **top.axes},
            [*self.exclude, *top.exclude],
        )


@dataclass(frozen=True)
class Matrix:
    top: Layer
    groups: Mapping[str, Layer]
    named: Mapping[str, Mapping[str, Layer]]
    """The axes whose values are tables: `channel`, `arch` and the project's own."""
    registries: Mapping[str, str]
    runners: Mapping[str, Label | list[Label]] = field(default_factory=dict)
    """By a pattern for a runner's label, the runner to use instead. `[]` drops its rows."""
    rbe: bool = True


@dataclass(frozen=True)
class Combination:
    """One combination of a group's axes, before it is cut into shards."""

    group: str
    choices: Mapping[str, str]
    layer: Layer
    """Every table that applies to it, put together."""
    builder: Host
    """Where wheels are built unless a group or an axis of its own says otherwise."""
    words: Sequence[str] = ()
    """What its row's name has after the session and the architecture."""

    @property
    def cell(self) -> CellName:
        return CellName(self.choices["job"], self.choices["python"], self.choices["backend"])

    @property
    def os(self) -> str:
        return self.choices.get("os", DEFAULT_OS)

    @property
    def arch(self) -> str:
        return self.choices["arch"]

    @property
    def settings(self) -> Mapping[str, str]:
        return self.layer.job.settings

    @property
    def shards(self) -> int:
        """Only a `test` job can be cut, whatever the table says."""
        return (self.layer.shards or 1) if self.cell.job == "test" else 1


class Row(Struct, kw_only=True):
    name: str
    job: str
    session: str
    python: str
    backend: str
    arch: str
    os: str = DEFAULT_OS
    runner: str | list[str]
    container: str
    container_options: str
    setup: str = ""
    """A shell command that prepares the runner."""
    timeout_minutes: int
    full_history: bool = False
    submodules: bool = False
    blocking: bool = True
    """Whether it decides the verdict."""
    needs: list[str] = []
    """The build rows whose wheels it takes. For `perf`, the row that pushes its image, if any."""
    settings: dict[str, str] = {}


def settings_of(leg: Combination, load: Loader) -> Settings:
    """The settings as the leg's job will have them."""
    given = leg.settings
    settings = load(given.get(declared.ENV_FILES.name, ""), given.get(declared.SUITE.name, ""))
    found = {name: Assignment(value, "the matrix") for name, value in given.items()}
    return replace(settings, values={**settings.values, **found})
