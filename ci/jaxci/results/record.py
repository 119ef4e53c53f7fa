"""The record of a run. Users keep these, so a field is never removed or given a new meaning.

docs/records.md describes the format.
"""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from jaxci.results import cases
from jaxci.results.cases import Case
from jaxci.results.images import ImageRecord
from jaxci.results.perf import PerfRecord
from jaxci.system import files
from jaxci.system.errors import RecordError
from jaxci.system.journal import Outcome
from jaxci.system.redaction import redact

SCHEMA = 1
LARGEST = 256 << 20


class StepRecord(Struct):
    name: str
    outcome: Outcome
    seconds: float
    cached: bool
    offset: float = 0.0
    detail: str = ""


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


class DeviceRecord(Struct):
    platform: str
    kind: str
    platform_version: str = ""
    memory: int = 0


class PhaseRecord(Struct):
    name: str
    workers: int
    tests: dict[str, int]
    not_run: int = 0
    command: list[str] = []


class BazelRecord(Struct):
    """Where the actions of one Bazel command ran."""

    name: str
    remote: int = 0
    remote_cached: int = 0
    disk_cached: int = 0
    local: int = 0


class Record(Struct, kw_only=True):
    schema: int = SCHEMA
    session: str
    outcome: Outcome = "interrupted"
    """As it stays when the run is killed before it can say more."""
    error: dict[str, str] | None = None
    job: str = ""
    backend: str = ""
    started: str = ""
    seconds: float = 0.0
    tests: dict[str, int] = field(default_factory=lambda: cases.count([]))
    failures: list[Case] = []
    flaky: list[Case] = []
    proved: list[str] = []
    unproved: list[str] = []
    notes: list[str] = []
    steps: list[StepRecord] = []
    phases: list[PhaseRecord] = []
    shard: dict[str, int | str] | None = None
    compilation_cache: dict[str, int] | None = None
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


def read(path: Path) -> Record:
    hint = "A run leaves its record in test-artifacts/SESSION/record.json."
    text = files.read_text(path, RecordError, LARGEST)
    try:
        schema = msgspec.json.decode(text, type=_Head).schema
        if schema > SCHEMA:
            raise RecordError(
                f"{path} has schema {schema}, and this jaxci reads up to {SCHEMA}",
                hint="A later jaxci wrote it. Upgrade this one.",
            )
        return msgspec.json.decode(text, type=Record)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RecordError(f"{path} is not a record: {error}", hint=hint) from None


class _Head(Struct):
    schema: int


def write(record: Record, path: Path) -> None:
    content = msgspec.json.encode(_redacted(msgspec.to_builtins(record)))
    with files.replacing(path) as partial:
        partial.write_bytes(msgspec.json.format(content, indent=1) + b"\n")


def _redacted(value: Any) -> Any:
    if isinstance(value, str):
        # A file name or an argument that is not UTF-8 reaches here as lone surrogates.
        return redact(value).encode(errors="replace").decode()
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item) for item in value]
    return value
