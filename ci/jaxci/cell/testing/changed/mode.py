"""Whether a cell runs under `--changed`, and what later runs will call it."""

from collections.abc import Sequence

from jaxci.cell.testing import arguments
from jaxci.config import Settings, declared
from jaxci.results.record import Record


def obstacle(settings: Settings, args: Sequence[str]) -> str:
    """Why it runs as one pytest after all. Empty if nothing is in the way."""
    parsed = arguments.parse(args)
    if settings[declared.ARTIFACT_TYPE] == "release":
        return "a release runs every test"
    if settings[declared.PROCESSES] > 1:
        return "the tests run in several processes at once"
    if parsed.only_lists or "stepwise" in parsed.options:
        return "these arguments are for a pytest that has all the files"
    return ""


def name_of(record: Record) -> str:
    commit = next((source.commit[:10] for source in record.sources if source.commit), "")
    return f"{record.started} at {commit}" if commit else record.started
