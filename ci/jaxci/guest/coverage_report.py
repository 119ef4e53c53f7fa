"""Hands what coverage.py has measured to jaxci, as its JSON report.

After a command of the user's: `python -m _jaxci.coverage_report REPORT SINCE`.
"""

import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

NAME = "coverage.json"


def write(measured: Any, path: Path) -> None:
    from coverage import CoverageException

    # The user's own report has already said what there is to say.
    with warnings.catch_warnings(), suppress(CoverageException):
        warnings.simplefilter("ignore")
        measured.json_report(outfile=str(path), ignore_errors=True)


class CoverageReport:
    """Takes it from pytest-cov, which has by then combined that of the workers."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def pytest_sessionfinish(self, session: Any) -> None:
        plugin = session.config.pluginmanager.getplugin("_cov")
        measured = getattr(getattr(plugin, "cov_controller", None), "cov", None)
        if measured and not hasattr(session.config, "workerinput"):
            write(measured, self._folder / NAME)


def _of_data_files(path: Path, since: float) -> None:
    """Of those written after `since`. They stay as they are."""
    from coverage import Coverage

    data = Path(str(Coverage().get_option("run:data_file")))
    found = [data, *data.parent.glob(f"{data.name}.*")]
    if fresh := [str(each) for each in found if each.is_file() and each.stat().st_mtime >= since]:
        measured = Coverage(data_file=str(path.with_suffix(".data")))
        measured.combine(fresh, keep=True)
        write(measured, path)


if __name__ == "__main__":
    _of_data_files(Path(sys.argv[1]), float(sys.argv[2]))
