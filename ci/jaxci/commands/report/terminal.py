"""A verdict on the terminal."""

from jaxci.system import console, github
from . import findings, text
from .comparison import Change
from .content import Report
from .verdict import Verdict

_NAMED = 30
_WIDEST_NAME = 44


def show_legs(verdict: Verdict) -> None:
    width = min(max((len(leg.name) for leg in verdict.legs), default=0), _WIDEST_NAME)
    for leg in verdict.legs:
        mark = console.paint("✓", "green") if leg.passed else console.paint("✗", "red")
        timing = console.duration(leg.record.seconds) if leg.run else ""
        detail = leg.detail if leg.state in ("passed", "failed") else f"{leg.state}: {leg.detail}"
        attempt = f" (attempt {len(leg.earlier) + 1})" if leg.earlier else ""
        name = text.first_line(leg.name)
        console.say(f"  {mark} {name:<{width}} {timing:>8}  {text.first_line(detail)}{attempt}")
    for warning in verdict.warnings:
        console.warn(text.first_line(warning))


def show(report: Report) -> None:
    show_legs(report.verdict)
    for listed, colour in ((report.failures, "red"), (report.flaky, "yellow")):
        for finding in listed[:_NAMED]:
            kind = finding.age or finding.example[1].outcome.replace("_", " ")
            label = f"{'flaky' if listed is report.flaky else kind}:"
            line = f"{finding.id} ({finding.cause[:160]}) in {finding.where}"
            console.say(f"{console.paint(f'{label:<8}', colour)} {_one_line(line)}")
        if len(listed) > _NAMED:
            console.say(f"         and {len(listed) - _NAMED:,} more")
    if report.comparison:
        console.say(f"against: {report.since}")
        changes = report.comparison.changes
        for change in changes[:_NAMED]:
            _show_change(change)
        if len(changes) > _NAMED:
            console.say(f"         and {len(changes) - _NAMED:,} more")
    for command in list(filter(None, map(findings.repeat, report.verdict.bad)))[:3]:
        console.say(f"repeat:  {_one_line(command)}")
    for command in list(filter(None, map(findings.bisect, report.verdict.bad)))[:1]:
        console.say(f"bisect:  {_one_line(command)}")
    for error in report.verdict.errors:
        console.show_error(error)


def show_outcome(report: Report) -> None:
    word, colour = ("passed: ", "green") if report.verdict.passed else ("FAILED: ", "red")
    console.say(f"{console.paint(word, colour)} {report.verdict.headline}; {report.counts}")
    if github.is_on() and not report.verdict.passed:
        # A job that never started has no annotation of its own.
        names = text.some([leg.name for leg in report.verdict.bad], 5)
        message = ": ".join(filter(None, (report.verdict.headline, names)))
        console.tell_github(github.command("error", _one_line(message), title="report"))


def _show_change(change: Change) -> None:
    ends = f"{change.before or 'none'} to {change.after or 'none'}"
    console.say(f"changed: {_one_line(f'{change.name} from {ends}')}")
    for commit in change.commits[:5]:
        console.say(f"           {text.first_line(commit)}")
    if len(change.commits) > 5:
        console.say(f"           and {len(change.commits) - 5:,} more")


def _one_line(words: str) -> str:
    return text.visible(words).replace("\n", "\\n")
