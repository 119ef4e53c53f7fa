"""The end of a run on GitHub: an annotation at each failing test, and the step summary."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jaxci.system import JaxciError, console, files, from_os_error, github
from jaxci.system.journal import FOLDED_LINES
from . import cases, known_failures, portability, usage
from .cases import Case
from .portability import Portability
from .record import Record

# GitHub keeps no more annotations than this for a job.
_MAX_SHOWN = 50
_OUTPUT_OF_EACH = 8000


def show(record: Record, error: JaxciError | None, repeat: str) -> None:
    console.mask_on_github()
    for case in record.failures[:_MAX_SHOWN]:
        _annotate("error", record, case, _said(case))
    for case in record.flaky[:_MAX_SHOWN]:
        first = case.earlier[0]
        _annotate("warning", record, first, f"flaky: {first.message}")
    if record.portability:
        _annotate_missing_rules(record, record.portability)
    if error and not record.failures:
        message = f"{error.message}\n{error.hint}".strip()
        console.tell_github(github.command("error", message, title=record.session))
    try:
        github.add_summary("\n\n".join(_summary(record, error, repeat)))
    except OSError as failure:
        console.warn(f"no step summary was written: {from_os_error(failure).message}")


def fold_log(log: Path) -> None:
    """The steps in a container know nothing of GitHub, so their log is folded afterwards."""
    lines = files.read_end(log, 1 << 20).splitlines()[-FOLDED_LINES:]
    console.fold("  the end of the container's log", lines)


def _annotate(level: str, record: Record, case: Case, message: str) -> None:
    file, line = _place(case, Path(record.project.get("folder", ".")))
    console.tell_github(github.command(level, message, file=file, line=line, title=case.id))


def _annotate_missing_rules(record: Record, found: Portability) -> None:
    folder = Path(record.checkout.folder if record.checkout else ".")
    for site in found.findings:
        level = "error" if found.breaks_promise(site) else "warning"
        message = f"JAX has no rule for {site.primitive} on {', '.join(site.platforms)}"
        place = {"file": folder / site.file, "line": site.line}
        console.tell_github(github.command(level, message, **place, title="not portable"))


def _said(case: Case) -> str:
    said = case.message or "failed"
    if case.outcome != "failed":
        said = f"{case.outcome_in_words}: {case.message}"
    return f"{said}\n{case.diagnosis}" if case.diagnosis else said


def _place(case: Case, project: Path) -> tuple[str, int]:
    """The test's file as its repository names it, and its line. A bundled test has neither."""
    name, *names = case.id.partition("[")[0].split("::")
    above = [project, *project.parents]
    top = files.repository_of(project) or project
    # Pytest's root is above the project where its configuration is.
    for folder in above[: above.index(top) + 1]:
        with suppress(OSError, ValueError):
            source = files.decode((folder / name).read_bytes(), errors="replace")
            return str((folder / name).relative_to(top)), case.line or _line_of(names, source)
    return "", 0


def _line_of(names: list[str], source: str) -> int:
    """Pytest reports no line for a test that has crashed, or for a file that does not import."""
    at = 0
    for name in names:
        definition = re.compile(rf"^[ \t]*(class|(async )?def) {re.escape(name)}\b", re.MULTILINE)
        if found := definition.search(source, at):
            at = found.start()
    return source.count("\n", 0, at) + 1


def _summary(record: Record, error: JaxciError | None, repeat: str) -> Iterator[str]:
    name = record.settings.get("JAXCI_LEG", {}).get("value") or record.session
    yield f"### {mark(record.outcome == 'passed')} {github.text(name)}: {record.outcome}"
    if any(record.tests.values()):
        yield f"{cases.in_words(record.tests)}, in {console.duration(record.seconds)}."
    if error:
        yield github.text(error.message)
        if error.hint:
            yield github.text(error.hint)
        if error.output:
            yield github.folded("output", error.output[-_OUTPUT_OF_EACH:])
    if repeat:
        yield github.block(repeat)
    if record.steps:
        rows = ["| step | time | |", "| --- | ---: | --- |"]
        for step in record.steps:
            title = f"{mark(step.outcome == 'passed')} {github.text(step.name)}"
            rows.append(f"| {title} | {step.timing} | {github.text(step.detail)} |")
        yield "\n".join(rows)
    for case in record.failures[:_MAX_SHOWN]:
        output = case.output[-_OUTPUT_OF_EACH:] or case.message
        yield github.folded(f"{case.id}: {_said(case)}"[:300], output)
    if len(record.failures) > _MAX_SHOWN:
        yield f"{len(record.failures) - _MAX_SHOWN:,} more are in junit.xml."
    remarks = [f"flaky: {case.id}" for case in record.flaky[:_MAX_SHOWN]]
    entries = list(known_failures.to_show(record.known_failures, is_shard=bool(record.shard)))
    remarks += [f"{each.state}: {each.tests}: {each.in_words}" for each in entries[:_MAX_SHOWN]]
    if words := record.usage and usage.in_words(record.usage):
        remarks.append(f"memory: {words}")
    if found := record.portability:
        remarks += [f"portable: {line}" for line in portability.lines(found, _MAX_SHOWN)]
    remarks += [f"unproved: {claim}" for claim in record.unproved]
    if remarks:
        yield "\n".join(f"- {github.text(remark)}" for remark in remarks)


def mark(passed: bool) -> str:
    return "✅" if passed else "❌"
