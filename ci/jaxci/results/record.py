"""The record of a run. Users keep these, so a field is never removed or given a new meaning.

docs/records.md describes the format.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from jaxci.system import RecordError, console, files, tables
from jaxci.system.journal import Outcome
from jaxci.system.redaction import redact, without_logins
from . import cases
from .cases import Case, Count, Seconds, StepNumber
from .known_failures import EntryResult
from .portability import Portability
from .usage import Usage


class MetricRecord(Struct):
    name: str
    passed: bool
    value: float | None
    """None where it was missing or not finite."""
    baseline: float | None
    rule: str
    """What it had to meet, in words: `at least 0.95 × the baseline`."""
    unit: str = ""


class Curve(Struct):
    name: str
    """`loss` or `speed`."""
    unit: str = ""
    steps: list[StepNumber] = []
    values: list[float | None] = []
    baseline_steps: list[StepNumber] = []
    baseline_values: list[float | None] = []


class PerfRecord(Struct):
    workload: str
    case: str
    metrics: list[MetricRecord] = []
    curves: list[Curve] = []


class ImageRecord(Struct):
    name: str
    """Its link in the chain, such as `jax`."""
    target: str
    """`mealkit` or `final`."""
    backend: str
    architecture: str
    """As Docker names it: `amd64` or `arm64`."""
    reference: str
    """Its tag on the machine that built it."""
    id: str
    pushed: str = ""
    """`REGISTRY/REPOSITORY@sha256:…`, where it was pushed for other jobs to take."""
    labels: dict[str, str] = {}


SCHEMA = 1
LARGEST = 256 << 20
# What jaxci has worked out itself, and a replay or a report goes by. A variable that is named like
# a secret can hold any of it. `Settings.shown` has masked the settings' values.
_UNMASKED = re.compile(
    r"(session|job|backend|started|shard|settings|(build_)?packages|installed|wheels|host)(/.*)?"
    r"|checkout/(commit|folder|changes)|sources/(name|kind|digest|commit|version)"
    r"|project/.*|interpreter/.*|container/(id|digest)|(.*/)?outcome|known_failures/until"
)
_WITH_COMMIT = re.compile(r"(.*)(@[0-9a-f]{40,64}(?:#subdirectory=.*)?)")


class StepRecord(Struct):
    name: str
    outcome: Outcome
    seconds: Seconds
    cached: bool
    offset: Seconds = 0.0
    detail: str = ""

    @property
    def timing(self) -> str:
        return "cached" if self.cached else console.duration(self.seconds)


class WheelRecord(Struct):
    name: str
    version: str
    origin: str
    sha256: str
    filename: str = ""


class SourceRecord(Struct):
    name: str
    kind: str
    digest: str
    commit: str = ""
    dirty: bool = False
    version: str = ""
    url: str = ""


class CheckoutRecord(Struct):
    """The repository that the project was in."""

    commit: str
    url: str = ""
    folder: str = "."
    """The project's, within it."""
    changes: str = ""
    """The SHA-256 of the uncommitted changes, which lie beside the record."""
    left_out: dict[str, str] = {}
    """The changed files that are not among those, each with the reason."""
    line_ends: dict[str, str] = {}
    """`lf` or `crlf`, for the files that git might give others."""


class DeviceRecord(Struct):
    platform: str
    kind: str
    platform_version: str = ""
    memory: Count = 0


class PhaseRecord(Struct):
    name: str
    workers: Count
    tests: dict[str, Count]
    not_run: Count = 0
    command: list[str] = []
    files: dict[str, Count] = {}
    """Under `--changed`, how many test files `ran`, and how many were `carried_over`."""


class CommandRecord(Struct):
    """What a `run` cell has run."""

    argv: list[str]
    status: int | None = None
    """Negative for a signal. None if it did not run to its end."""
    output: str = ""
    """Its last lines, if it failed."""


class BazelRecord(Struct):
    """Where the actions of one Bazel command ran."""

    name: str
    remote: Count = 0
    remote_cached: Count = 0
    disk_cached: Count = 0
    local: Count = 0


class Claims(NamedTuple):
    """What a stage has shown, and what it has left open, in words."""

    proved: list[str]
    unproved: list[str]


class Record(Struct, kw_only=True):
    """All that is known of one run. `outcome` is its verdict."""

    schema: int = SCHEMA
    session: str
    outcome: Outcome = "interrupted"
    """As it stays when the run is killed before it can say more."""
    error: dict[str, str] | None = None
    job: str = ""
    backend: str = ""
    started: str = ""
    seconds: Seconds = 0.0
    tests: dict[str, Count] = field(default_factory=lambda: cases.count([]))
    carried_over: dict[str, Count] = {}
    """How many of `tests` did not run, by the earlier run that their results are from."""
    failures: list[Case] = []
    flaky: list[Case] = []
    known_failures: list[EntryResult] = []
    proved: list[str] = []
    unproved: list[str] = []
    notes: list[str] = []
    steps: list[StepRecord] = []
    phases: list[PhaseRecord] = []
    command: CommandRecord | None = None
    shard: dict[str, int | str] | None = None
    compilation_cache: dict[str, Count] | None = None
    portability: Portability | None = None
    usage: Usage | None = None
    wheels: list[WheelRecord] = []
    packages: dict[str, str] = {}
    direct_urls: dict[str, str] = {}
    installed: dict[str, str] = {}
    build_packages: dict[str, str] = {}
    sources: list[SourceRecord] = []
    checkout: CheckoutRecord | None = None
    project: dict[str, str] = {}
    interpreter: dict[str, str] = {}
    container: dict[str, str] | None = None
    bazel: list[BazelRecord] = []
    images: list[ImageRecord] = []
    perf: list[PerfRecord] = []
    devices: list[DeviceRecord] = []
    host: dict[str, str] = {}
    pytest_args: list[str] = []
    caller_env: dict[str, str] = {}
    test_env: dict[str, str] = {}
    settings: dict[str, dict[str, str]] = {}

    def add_claims(self, claims: Claims) -> None:
        self.proved += claims.proved
        self.unproved += claims.unproved


def read(path: Path) -> Record:
    hint = "A run leaves its record in test-artifacts/SESSION/record.json."
    text = files.read_text(path, RecordError, LARGEST)
    try:
        content = msgspec.json.decode(text)
        tables.require_schema(content, SCHEMA, path, RecordError)
        return msgspec.convert(content, Record)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RecordError(f"{path} is not a record: {error}", hint=hint) from None


def write(record: Record, path: Path) -> None:
    content = msgspec.json.encode(_redacted(msgspec.to_builtins(record)))
    files.write(path, msgspec.json.format(content, indent=1) + b"\n")


def _redacted(value: Any, place: str = "") -> Any:
    if isinstance(value, str):
        if place.startswith("direct_urls/") and (url := _WITH_COMMIT.fullmatch(value)):
            value = redact(url[1]) + url[2]
        else:
            value = without_logins(value) if _UNMASKED.fullmatch(place) else redact(value)
        # A file name or an argument that is not UTF-8 reaches here as lone surrogates.
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {k: _redacted(item, f"{place}/{k}".lstrip("/")) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item, place) for item in value]
    return value
