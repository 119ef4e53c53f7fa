"""A verdict on the terminal."""

from jaxci.results import summary
from jaxci.results.known_failures import EntryResult
from jaxci.results.portability import Site
from jaxci.system import console, github
from . import findings, text
from .comparison import Change
from .content import Report
from .findings import Finding
from .verdict import Verdict

_COMMITS = 5
_WIDEST_NAME = 44


def show_legs(verdict: Verdict) -> None:
    width = min(max((len(leg.name) for leg in verdict.legs), default=0), _WIDEST_NAME)
    for leg in verdict.legs:
        mark = console.paint("✓", "green") if leg.passed else console.paint("✗", "red")
        detail = leg.detail if leg.state in ("passed", "failed") else f"{leg.state}: {leg.detail}"
        attempt = f" (attempt {len(leg.earlier) + 1})" if leg.earlier else ""
        attempt += "" if leg.is_blocking else " (not blocking)"
        name = text.first_line(leg.name)
        console.say(
            f"  {mark} {name:<{width}} {leg.duration:>8}  {text.first_line(detail)}{attempt}"
        )
    for warning in verdict.warnings:
        console.warn(text.first_line(warning))


def show(report: Report) -> None:
    show_legs(report.verdict)
    summary.say_first(report.failures, _failure)
    summary.say_first(report.flaky, lambda finding: _finding(finding, "flaky", "yellow"))
    for backend in report.backends:
        console.say(f"known:   {_one_line(backend.in_words)}")
        stale = [entry for entry in backend.entries if entry.state != "known"]
        summary.say_first(stale, _entry)
    if rules := report.missing_rules:
        summary.say_first(rules.findings, lambda site: _missing_rule(site, rules.is_new(site)))
    if report.comparison:
        console.say(f"against: {report.since}")
        summary.say_first(report.comparison.changes, _change)
    for command in list(filter(None, map(findings.repeat, report.verdict.bad)))[:3]:
        console.say(f"repeat:  {_one_line(command)}")
    for command in list(filter(None, map(findings.bisect, report.verdict.bad)))[:1]:
        console.say(f"bisect:  {_one_line(command)}")
    for error in report.verdict.errors:
        console.show_error(error)


def show_outcome(report: Report) -> None:
    word, colour = ("passed", "green") if report.verdict.passed else ("FAILED", "red")
    console.say(f"{summary.label(word, colour)} {report.verdict.headline}; {report.counts}")
    if github.is_on() and not report.verdict.passed:
        # A job that never started has no annotation of its own.
        names = text.some([leg.name for leg in report.verdict.bad], 5)
        message = ": ".join(filter(None, (report.verdict.headline, names)))
        console.tell_github(github.command("error", _one_line(message), title="report"))


def _failure(finding: Finding) -> str:
    return _finding(finding, finding.age or finding.example[1].outcome_in_words, "red")


def _finding(finding: Finding, label: str, colour: str) -> str:
    line = f"{finding.id} ({finding.cause[:160]}) in {finding.where}"
    return f"{summary.label(label, colour)} {_one_line(line)}"


def _entry(entry: EntryResult) -> str:
    return f"{summary.label(entry.state, 'yellow')} {_one_line(f'{entry.tests}: {entry.in_words}')}"


def _missing_rule(site: Site, is_new: bool) -> str:
    line = f"{'new: ' if is_new else ''}{', '.join(site.platforms)}: {site.in_words}"
    return f"portable: {_one_line(line)}"


def _change(change: Change) -> str:
    heading = f"{change.name} from {change.before or 'none'} to {change.after or 'none'}"
    commits = [text.first_line(commit) for commit in change.commits[:_COMMITS]]
    if len(change.commits) > _COMMITS:
        commits.append(f"and {len(change.commits) - _COMMITS:,} more")
    return "\n           ".join([f"changed: {_one_line(heading)}", *commits])


def _one_line(words: str) -> str:
    return text.visible(words).replace("\n", "\\n")
