"""A report in Markdown, small enough for a step summary. No text of a record is ever markup."""

from collections.abc import Iterable, Iterator, Sequence

from jaxci.results.github_summary import mark
from jaxci.system import console, github
from . import findings, text
from .comparison import Comparison
from .content import Report
from .legs import Leg
from .missing_rules import MissingRules

_WITH_OUTPUT = 10
_OUTPUT_OF_EACH = 2500
_ROWS = 40
_LEGS = 300


def render(report: Report) -> str:
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    verdict = report.verdict
    outcome = "Passed" if verdict.passed else "Failed"
    yield f"## {mark(verdict.passed)} {outcome}: {_text(verdict.headline)}"
    yield _text(f"{report.counts[0].upper()}{report.counts[1:]}.")
    for error in verdict.errors:
        yield f"> **Error:** {_text(error.message)}. {_text(error.hint)}"
    yield from (f"> **Warning:** {_text(warning)}" for warning in verdict.warnings[:_ROWS])
    yield _legs([*verdict.bad, *verdict.tolerated])
    if passed := [leg for leg in verdict.legs if leg.passed]:
        title = f"<summary>{console.plural(len(passed), 'leg')} passed</summary>"
        yield f"<details>{title}\n\n{_legs(passed)}\n\n</details>" if verdict.bad else _legs(passed)
    yield from _failures(report)
    if report.flaky:
        yield "### Flaky tests"
        rows = ([finding.id, finding.where, finding.cause] for finding in report.flaky)
        yield _table(["Test", "Where", "First try"], rows)
    for backend in report.backends:
        yield f"### Known failures on {_text(backend.name)}"
        yield f"{_text(backend.in_words)}."
        rows = ([entry.state, entry.tests, entry.in_words] for entry in backend.entries)
        yield _table(["State", "Tests", "Detail"], rows)
    if rules := report.missing_rules:
        yield "### Portability"
        yield _text(rules.clear)
        yield _table(["No rule on", "Primitive", "Where", "Tests"], _missing(rules), _LEGS)
    if verdict.metrics:
        yield "### Performance"
        yield _table(["Leg", "Metric", "Value", "Baseline", "Gate"], _metrics(verdict.legs), _LEGS)
    if report.comparison:
        yield from _against(report, report.comparison)


def _legs(legs: Sequence[Leg]) -> str:
    rows = []
    for leg in legs:
        attempt = f" on attempt {len(leg.earlier) + 1}" if leg.earlier else ""
        state = leg.state + attempt + ("" if leg.is_blocking else ", not blocking")
        rows.append([f"{mark(leg.passed)} {leg.name}", state, leg.detail, leg.duration])
    return _table(["Leg", "Result", "Detail", "Time"], rows, _LEGS)


def _failures(report: Report) -> Iterator[str]:
    if report.failures:
        yield f"### {console.plural(len(report.failures), 'failure')}"
    shared = findings.causes(report.failures)
    yield _table(["Tests", "Message"], ([f"{count:,}", cause] for cause, count in shared))
    shown = findings.representative(report.failures, _WITH_OUTPUT)
    for finding in shown:
        leg, case = finding.example
        title = f"{finding.title} in {finding.where}"
        output = text.abridged(case.output or case.message, _OUTPUT_OF_EACH)
        commands = "\n".join(filter(None, (findings.repeat(leg), findings.bisect(leg))))
        parts = filter(None, (output, text.visible(case.diagnosis), commands))
        yield github.folded(text.first_line(title), "\n\n".join(parts))
    rows = ([f.title, f.where, f.cause] for f in report.failures if f not in shown)
    yield _table(["Test", "Where", "Message"], rows)


def _missing(rules: MissingRules) -> Iterator[list[str]]:
    for site in rules.findings:
        name = f"new: {site.primitive}" if rules.is_new(site) else site.primitive
        yield [", ".join(site.platforms), name, site.place, f"{len(site.tests):,}"]


def _metrics(legs: Sequence[Leg]) -> Iterator[list[str]]:
    for leg in legs:
        for metric in leg.metrics:
            name = f"{mark(metric.passed)} {metric.name}"
            value = f"{text.number(metric.value)} {metric.unit}"
            yield [leg.name, name, value, text.number(metric.baseline), metric.rule]


def _against(report: Report, comparison: Comparison) -> Iterator[str]:
    yield "### Against the earlier run"
    yield f"{report.since}."
    rows = (
        [c.name, c.before or "none", c.after or "none", text.some([leg.name for leg in c.legs])]
        for c in comparison.changes
    )
    yield _table(["Changed", "From", "To", "Where"], rows) or "No package or commit has changed."
    for change in comparison.changes:
        if change.commits:
            title = f"{console.plural(len(change.commits), 'commit')} of {change.name}"
            yield github.folded(title, text.abridged("\n".join(change.commits[:_ROWS]), 8000))


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]], limit: int = _ROWS) -> str:
    every = list(rows)
    lines = [heads, ["---"] * len(heads), *([*map(_text, row)] for row in every[:limit])]
    rest = f"\n\n… and {len(every) - limit:,} more." if len(every) > limit else ""
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + rest if every else ""


def _text(words: str) -> str:
    return github.text(text.first_line(words))
