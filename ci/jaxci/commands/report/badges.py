"""JAX-Toolbox's sitrep, and badges in the form of a shields.io endpoint."""

import re
from collections.abc import Iterator
from dataclasses import replace

from jaxci.system import console
from . import text
from .content import Report
from .legs import Leg
from .verdict import Verdict

Badge = dict[str, int | str]
FILE = re.compile(r"badges/\w[\w.-]*\.json")
_GREEN = "brightgreen"


def overall(label: str, verdict: Verdict) -> Badge:
    """The badge of a whole verdict. Yellow is a failure in which something has passed."""
    passed = sum(leg.passed for leg in verdict.legs)
    colour = "red"
    if verdict.passed:
        colour = _GREEN
    elif passed and verdict.has_tested and not verdict.errors:
        colour = "yellow"
    return _badge(label, [f"{passed}/{len(verdict.legs)} jobs", *_scores(verdict)], colour)


def in_detail(verdict: Verdict) -> dict[str, Badge]:
    """A badge for each leg and for each backend that is tested, by file name."""
    found = {leg.name: _of_leg(leg) for leg in verdict.legs if leg.record.session}
    tested = (leg.backend for leg in verdict.legs if leg.runs_tests or leg.job == "perf")
    for backend in dict.fromkeys(filter(None, tested)):
        # A bad leg whose backend is not known might be this one's.
        own = [leg for leg in verdict.legs if leg.backend == backend or not _is_elsewhere(leg)]
        # A backend's own badge is red for its failures, also where they do not block.
        deciding = [replace(leg, is_blocking=True) for leg in own]
        found[backend] = overall(backend, Verdict(deciding, verdict.problems))
    named: dict[str, Badge] = {}
    # Of two names that give one file's, the green one does not win.
    for name, badge in sorted(found.items(), key=lambda pair: pair[1]["color"] != _GREEN):
        stem = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip(".-")[:200]
        named[f"badges/{stem or 'leg'}.json"] = badge
    return named


def sitrep(report: Report, markdown: str) -> dict[str, object]:
    verdict = report.verdict
    badge = overall(report.project, verdict)
    return {
        "outcome": "passed" if verdict.passed else "failed",
        "summary": text.first_line(f"{report.project}: {verdict.headline}; {report.counts}"),
        "total_tests": _ran(verdict),
        "passed_tests": verdict.tests["passed"],
        "failed_tests": _ran(verdict) - verdict.tests["passed"],
        "badge_label": badge["label"],
        "badge_color": badge["color"],
        "badge_message": badge["message"],
        "legs": [
            {
                "name": leg.name,
                "session": leg.record.session,
                "state": leg.state,
                "blocking": leg.is_blocking,
                "detail": text.visible(leg.detail),
                "record": console.short_path(leg.path.absolute()) if leg.path else None,
            }
            for leg in verdict.legs
        ],
        "badges": sorted(in_detail(verdict)),
        "full_result_markdown": markdown,
    }


def _is_elsewhere(leg: Leg) -> bool:
    return bool(leg.backend) or leg.passed


def _of_leg(leg: Leg) -> Badge:
    parts = ["pass" if leg.passed else "fail"]
    alone = Verdict([leg])
    if leg.state in ("passed", "failed") and (_ran(alone) or leg.metrics):
        parts = list(_scores(alone))
    return _badge(leg.name, parts, _GREEN if leg.passed else "red")


def _scores(verdict: Verdict) -> Iterator[str]:
    if _ran(verdict):
        yield f"{verdict.tests['passed']}/{_ran(verdict)} tests"
    elif not verdict.metrics:
        yield "no tests"
    if verdict.metrics:
        yield f"{verdict.metrics_passed}/{len(verdict.metrics)} metrics"


def _ran(verdict: Verdict) -> int:
    return sum(verdict.tests.values()) - verdict.tests["skipped"]


def _badge(label: str, parts: list[str], colour: str) -> Badge:
    return {"schemaVersion": 1, "label": label, "message": " | ".join(parts), "color": colour}
