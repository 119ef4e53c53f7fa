"""Every message between jaxci and its code in a test venv. All of them travel as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

# From jaxci to the venv.


class Expected(TypedDict):
    """The backend that JAX must compute on."""

    platform: str
    vendor: str


class TargetSpec(TypedDict):
    """The absent device that a `check` compiles for. The backend's `check` table explains it."""

    platform: str
    library: str
    name: str
    config: str
    needs_device: str


class ImportMap(TypedDict):
    """What the import guard knows of the wheels."""

    site: str
    project: str
    wheels: dict[str, str]
    """For each outermost module or regular package, its wheel."""
    sources: dict[str, str]
    """For each of those, its place in the source tree."""
    unshipped: list[str]
    """Modules that are beside them in the source tree, and in no wheel."""
    seen: str
    """A folder that gets a file for each wheel that is imported."""


class ShardPlan(TypedDict):
    index: int
    count: int
    durations: dict[str, float]
    """From a file that all the shards' machines have."""


class CachePlan(TypedDict):
    """How to use the compilation cache."""

    folder: str
    reads: bool
    writes: bool
    uncached: list[str]
    """Patterns for the tests that do not get it."""
    failed_with_it: list[str]
    scope: str
    """A pass counts only for the same project, variables and options."""
    test_files: dict[str, str]
    """The hash of each file that defines tests, by its path."""
    helpers: str
    """A digest of pytest's configuration, and of all other Python that is not under test."""


class MemoryPlan(TypedDict):
    """The limits of a pytest. 0 is none."""

    limit: int
    """In bytes, for it and its workers together."""
    mappings: int
    may_restart: bool


class FilePlan(TypedDict):
    """For a pytest that `--changed` starts."""

    paths: list[str]
    """The test files to open. With none, it only lists them."""
    runs_tests: bool
    is_background: bool
    edited: dict[str, str]
    """For `watch`'s first look: by the path of an installed module, the source to take instead."""


@dataclass(frozen=True, kw_only=True)
class PluginOptions:
    """What jaxci's plugin is asked to do in one pytest."""

    workers: int | None = 0
    """0 runs the tests in pytest's own process. None leaves it to the project's configuration."""
    are_workers_optional: bool = False
    """Nobody has asked for workers, so they give way to a suite that cannot have them."""
    splits_small_files: bool = False
    """Where a worker would otherwise have nothing."""
    slots: Sequence[dict[str, str | None]] = ()
    """The variables that pin a worker to a device, for each device."""
    controller_env: dict[str, str] = field(default_factory=dict)
    """For the process that starts the workers, where they have slots."""
    durations: dict[str, float] = field(default_factory=dict)
    sequences: Sequence[list[str]] = ()
    """The tests that each worker starts with, to repeat an earlier order."""

    marker: str = ""
    without_marker: str = ""
    only_marked_files: bool = False
    """Imports only the files whose text names the marker."""
    shard: ShardPlan | None = None
    done: Sequence[str] = ()
    """The tests that an earlier pytest has run, before it crashed."""
    left_out: Sequence[str] = ()
    """The known failures that have ended an earlier pytest, which this one replaces."""
    only: Sequence[str] | None = None
    """For a second try, which writes no reports: the tests to run."""
    file: FilePlan | None = None
    known_failures: Sequence[str] = ()
    """Patterns for the tests whose failure is expected."""
    skipped_failures: Sequence[str] = ()
    """And for those that are known to fail, and do not run."""

    appends_coverage: bool = False
    """An earlier pytest has run other tests of this cell."""
    ignores_coverage_threshold: bool = False
    """A later pytest will run other tests of this cell."""
    compilation_cache: CachePlan | None = None
    memory: MemoryPlan | None = None
    checks_portability: bool = False


@dataclass(frozen=True, kw_only=True)
class PytestPlan(PluginOptions):
    """The options, with what jaxci adds to them as it starts the pytest."""

    events: str
    """The folder to write them to."""
    expected: Expected
    target: TargetSpec | None
    core_dumps: bool
    retries: int
    xdist_args: list[str]
    """Those that jaxci has added to the command. `-n` is the first."""


# What a pytest with a `FilePlan` leaves beside its events.

FILE_REPORT = "file.json"
EVERY_VARIABLE = "*"


class Usage(TypedDict):
    """What a process has used. The paths are absolute."""

    modules: dict[str, dict[str, list[str]]]
    """For each Python file that it imported: the functions that ran, with some of their tests."""
    wheels: list[str]
    """Those that it imported."""
    read: list[str]
    listed: list[str]
    probed: list[str]
    """It asked whether they exist."""
    searched: list[tuple[str, str]]
    """The folders that imports looked in, each with a name that they looked for."""
    variables: list[str]
    sees_calls: bool
    """Whether it is known which functions ran, and which paths it asked about."""
    always_runs: str
    """Why it may have used anything else."""


class _Listing(TypedDict):
    files: dict[str, str]
    """The paths of the files that were not opened, by node id."""
    arguments: list[str]
    """Those that pytest took for paths."""
    keywords: dict[str, list[str]]
    """By file, for each test, what `-k` looks in, with tabs between."""
    limit: str
    """What is set that counts over all the files together."""


class FileReport(_Listing, total=False):
    usage: Usage
    lone: list[str]
    """Of a collection: the test files from which no other file takes anything."""


# The one line that `proof` or `plugin_check` prints.


class DeviceReport(TypedDict):
    platform: str
    kind: str
    platform_version: str
    memory: int


@dataclass
class ProofReport:
    devices: list[DeviceReport] = field(default_factory=list)
    problem: str = ""
    reasons: list[str] = field(default_factory=list)
    """What JAX logged while its plugins started."""


@dataclass
class PluginReport:
    loaded: str = ""
    missing: list[str] = field(default_factory=list)
    found: list[str] = field(default_factory=list)
    """The libraries that it needs, and that this machine lacks or has."""
    devices: str = ""
    problem: str = ""
    may_be_runtime: bool = False
    """The problem could lie with the vendor's libraries, not with the wheels."""


# The events of a pytest process. Each is a line: a list of its class's name and its fields.


class CaseReport(TypedDict, total=False):
    """The fields of a `Case` that pytest knows."""

    id: str
    outcome: str
    seconds: float
    message: str
    output: str
    line: int
    earlier: list["CaseReport"]


class ProcessStarted(NamedTuple):
    is_worker: bool


class Selected(NamedTuple):
    total: int
    has_paths: bool
    digest: str


class Began(NamedTuple):
    """A test, or the import of a file, has started."""

    id: str


class Ended(NamedTuple):
    """It is over, with no result."""


class Result(NamedTuple):
    """A test is over, or a file has failed or been skipped as it was collected."""

    case: CaseReport
    is_test: bool
    place: str = ""
    """The file and line at which it failed."""


class CacheUse(NamedTuple):
    """The test that has begun has the compilation cache."""

    has_hit: bool = False
    compile_seconds: float = 0.0
    """What a program took that has now gone into the cache."""
    hits: int = 0
    misses: int = 0
    """These two are sent as the test ends."""


PLATFORMS = ("cuda", "rocm", "tpu")
"""Those whose lowering rules are looked up."""
# Why a missing rule is no finding.
OF_A_TEST, PINNED, GUARDED, ALLOWED = "test", "pinned", "guarded", "allowed"


class MissingRule(NamedTuple):
    primitive: str
    platforms: tuple[str, ...]
    file: str
    line: int
    function: str
    excuse: str
    test: str


class ProgramsChecked(NamedTuple):
    """For missing rules, since the last such event."""

    programs: int
    failure: str = ""


class MemoryUse(NamedTuple):
    time: float
    memory: int
    was_freed: bool


class FileEnded(NamedTuple):
    """The process moves on to the tests of another file."""

    file: str
    peak: int
    growth: int
    compilations: int
    compile_seconds: float


class CompiledOften(NamedTuple):
    test: str
    function: str
    times: int
    seconds: float


class Excusable(NamedTuple):
    """Whether a known failure or a retry may excuse the current test. Not at its teardown."""

    is_excusable: bool


class Diagnosis(NamedTuple):
    """What may have made the test fail that has begun."""

    text: str


class SessionFacts(NamedTuple):
    """Each is sent when it becomes known, and the others are then left empty."""

    workers: int = 0
    maxfail: int = 0
    yielded: bool = False
    """The project's own configuration has overruled jaxci's `-n`."""
    seeds: tuple[str, ...] = ()
    """The arguments that repeat the plugins' random choices."""
    collected: str = ""
    """A digest of the tests that the shards are cut from."""
    stopped: str = ""
    """Why a test or the user ended pytest early."""
    judges_the_whole: bool = False
    """Pytest or a plugin may fail the run apart from any test, so a test's retry cannot pass it."""
    ran_out_of_room: bool = False
    """A process is too near a limit, and leaves the remaining tests to a new pytest."""


class Problem(NamedTuple):
    """The run cannot be green, whatever the tests say."""

    text: str


class Unproved(NamedTuple):
    text: str


class WorkerExit(NamedTuple):
    pid: int
    status: int | None


class SessionEnded(NamedTuple):
    """Pytest has ended in order."""


Event = (
    ProcessStarted | Selected | Began | Ended | Result | CacheUse | Excusable
    | MissingRule | ProgramsChecked | MemoryUse | FileEnded | CompiledOften | Diagnosis
    | SessionFacts | Problem | Unproved | WorkerExit | SessionEnded
)  # fmt: skip
