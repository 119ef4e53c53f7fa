"""Writes a report's files."""

import json
from pathlib import Path

from jaxci.results.recorder import JUNIT, RECORD
from jaxci.system import SettingsError, files, github
from . import badges, coverage_table, markdown, merged_junit, page
from .content import Report

PAGE, MARKDOWN, SITREP, BADGE = "report.html", "summary.md", "sitrep.json", "badge.json"
COVERAGE = "coverage.xml"
NAMES = (PAGE, MARKDOWN, JUNIT, SITREP, BADGE)
FOLDER = "report"


def require_free(folder: Path) -> None:
    if (folder / RECORD).exists():
        raise SettingsError(
            f"{folder} is the folder of a run, whose {JUNIT} the report would replace",
            hint="Give --output another folder.",
        )


def clear(folder: Path) -> None:
    """Removes an earlier report, so that one that is cut short leaves no green badge behind."""
    listed = files.read_json_object(folder / SITREP).get("badges")
    if isinstance(listed, list):
        for name in (*filter(badges.FILE.fullmatch, map(str, listed)), *NAMES, COVERAGE):
            (folder / name).unlink(missing_ok=True)


def write(report: Report, folder: Path) -> None:
    files.make_ignored_folder(folder)
    summary = markdown.render(report)
    # First, since it lists what `clear` removes.
    _write_json(folder / SITREP, badges.sitrep(report, summary))
    _write_json(folder / BADGE, badges.overall(report.project, report.verdict))
    for name, badge in badges.in_detail(report.verdict).items():
        _write_json(folder / name, badge)
    files.write(folder / MARKDOWN, summary)
    github.add_summary(summary)
    merged_junit.write(report.verdict, folder / JUNIT)
    if report.coverage:
        coverage_table.write_xml(report.coverage, folder / COVERAGE)
    files.write(folder / PAGE, page.render(report))


def _write_json(path: Path, value: object) -> None:
    files.write(path, json.dumps(value, indent=1) + "\n")
