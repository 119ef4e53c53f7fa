"""The `report` session."""

import argparse
from datetime import UTC, datetime
from pathlib import Path

import nox

from jaxci.cell.sources import git
from jaxci.commands.report import comparison, known_failures, report_files, terminal, verdict
from jaxci.commands.report.comparison import Comparison
from jaxci.commands.report.content import Report
from jaxci.commands.report.verdict import Verdict
from jaxci.config import declared, loader
from jaxci.system import Journal, Runner, console
from . import flags


def report(session: nox.Session, folder: Path, description: str) -> bool:
    parser = parser_for_records(session.name, description)
    about = "an earlier run's records: tell new failures from old, and list what has changed"
    parser.add_argument("--against", metavar="DIR", help=about)
    parser.add_argument(
        "--output", metavar="DIR", type=_path, help="default: report in JAXCI_ARTIFACTS_DIR"
    )
    parser.switch("--dry-run", "give the verdict, and write nothing")
    about = "only print the entries for pyproject.toml that would excuse the failures"
    parser.switch("--known-failures", about)
    options = parser.parse_args(session.posargs)
    project, settings = loader.load(folder, options.env)
    top = options.folder or settings[declared.ARTIFACTS_DIR]
    output = (options.output or settings[declared.ARTIFACTS_DIR] / report_files.FOLDER).absolute()
    earlier = Path(options.against) if options.against else None
    if options.known_failures:
        return _propose(verdict.of_records(top))

    report_files.require_free(output)
    if not options.dry_run:
        report_files.clear(output)
    now = verdict.of_records(top, options.expect, [earlier] if earlier else [])
    runner = Runner(Journal(), settings.environ)
    made = Report.of(now, _compare(now, top, earlier, project.home, runner) if earlier else None)
    terminal.show(made)
    if not options.dry_run:
        report_files.write(made, output)
        console.say(f"report:  {console.short_path(output / report_files.PAGE)}")
    terminal.show_outcome(made)
    return now.passed


def parser_for_records(name: str, description: str) -> flags.Parser:
    parser = flags.Parser(name, description)
    about = "holds the records, at any depth; default: JAXCI_ARTIFACTS_DIR"
    parser.add_argument("folder", nargs="?", metavar="DIR", type=_path, help=about)
    about = "a matrix, each row of which must have a passing record"
    parser.repeatable("--expect", "FILE", about, type=_path)
    return parser


def _path(text: str) -> Path:
    # A workflow's variable that was not set must not mean the current folder.
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return Path(text)


def _propose(now: Verdict) -> bool:
    for problem in now.problems:
        raise problem
    for entry in known_failures.proposed(now.legs, datetime.now(UTC).date()):
        console.say(entry.rstrip())
    for leg in now.legs:
        if not_run := sum(phase.not_run for phase in leg.record.phases):
            tests = console.plural(not_run, "test")
            console.warn(f"{tests} of {leg.name} did not run. Run it with `-- --maxfail=0`.")
        elif not leg.passed and not leg.record.failures:
            console.warn(f"no entry can excuse {leg.name}: {leg.reason}")
    return True


def _compare(
    now: Verdict, top: Path, earlier: Path, home: Path, runner: Runner
) -> Comparison | None:
    def log(old: str, new: str) -> list[str]:
        argv = ["log", "--no-show-signature", "--format=%h %s", f"{old}..{new}", "--"]
        return (git.ask(runner, home, *argv) or "").split("\n")[:-1]

    before = verdict.of_records(earlier, leave_out=[top]).legs
    if not any(leg.path for leg in before):
        # The first nightly has none before it.
        console.warn(f"{earlier} holds no record, so there is nothing to compare with")
        return None
    return comparison.compare(now.legs, before, log)
