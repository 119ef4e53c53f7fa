"""The arguments of a replay."""

import os
from pathlib import Path

from jaxci.results.record import Record
from jaxci.system.errors import RecordError

_TAKES_A_VALUE = (
    *("-k", "-m", "-p", "-o", "-c", "--config-file", "--rootdir", "--confcutdir", "--basetemp"),
    *("--ignore", "--ignore-glob", "--deselect", "--cov", "--cov-config", "--junitxml"),
)
# A command line has room for about this many.
_MOST_NAMED = 2000


def for_replay(record: Record, home: Path, root: Path, *, only_failed: bool) -> list[str]:
    """`root` is where pytest runs."""
    origin = record.project.get("folder", "").rstrip("/")
    args = [arg.replace(f"{origin}/", f"{home}/") if origin else arg for arg in record.pytest_args]
    if not only_failed:
        return args
    failed = [case.id for case in record.failures]
    if record.job not in ("test", "check") or not failed:
        raise RecordError(
            f"{record.session} has no failed pytest test for --failed to run",
            hint="Without that flag, the whole run is repeated.",
        )
    if option := next((name for name in failed if name.startswith(("-", "@"))), None):
        raise RecordError(f"the record names a test {option!r}, which is not one")
    if len(failed) > _MOST_NAMED:
        failed = list(dict.fromkeys(name.partition("::")[0] for name in failed))
    options = [
        arg
        for before, arg in zip(["", *args], args, strict=False)
        if before in _TAKES_A_VALUE or not (arg and os.path.lexists(root / arg.partition("::")[0]))
    ]
    return [*failed, *options]
