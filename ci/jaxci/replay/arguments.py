"""The arguments of a replay."""

import json
import re
from pathlib import Path

from jaxci import guest
from jaxci.results.record import Record
from jaxci.system.errors import RecordError
from jaxci.system.redaction import MASK
from jaxci.testing.reruns import FEW


def moved(text: str, record: Record, home: Path | str) -> str:
    """With `home` in place of the folder that the run's project was in."""
    origin = record.project.get("folder", "").rstrip("/")
    pattern = rf"(?<![\w.-]){re.escape(origin)}(?![\w.-])"
    return re.sub(pattern, lambda _: str(home), text) if origin else text


def only_failed(record: Record, path: Path) -> tuple[list[str], str]:
    """The arguments that narrow the run's selection to its failures, and the text for `path`."""
    if record.job not in ("test", "check") or not record.failures:
        raise RecordError(
            f"{record.session} has no failed pytest test for --failed to run",
            hint="Without that flag, the whole run is repeated.",
        )
    # Where a parameter was masked, all the cases of that test run.
    names = [case.id.partition("[")[0] if MASK in case.id else case.id for case in record.failures]
    return [f"{guest.ONLY_OPTION}={path}", *["-n0"] * (len(names) <= FEW)], json.dumps(names)
