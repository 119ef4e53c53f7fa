"""A report as one HTML file that needs nothing else, and asks for nothing else."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from jaxci.results import cases
from jaxci.results.recorder import LOG
from jaxci.system import console, files
from . import charts, coverage_table, findings, layout, text
from .content import Report
from .legs import Leg

_TEMPLATES = Path(__file__).with_name("templates")
# A browser slows down long before a broken nightly runs out of failures.
_LIMITS = {"listed": 1000, "output": 12_000, "rows": 100}
_WITH_OUTPUT = 200
_LOG_LINES = 40


def render(report: Report) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "abridged": text.abridged,
        "count": "{:,}".format,
        "duration": console.duration,
        "first_line": text.first_line,
        "in_words": cases.in_words,
        "label_in_cell": layout.label_in_cell,
        "log_end": _log_end,
        "missing": coverage_table.missing,
        "percent": coverage_table.percent,
        "number": text.number,
        "plot": charts.plot,
        "plural": console.plural,
        "repeat": findings.repeat,
        "bisect": findings.bisect,
    }
    script, style = ((_TEMPLATES / name).read_text("utf-8") for name in ("page.js", "page.css"))
    legs = report.verdict.legs
    anchors = {leg: f"leg-{number}" for number, leg in enumerate(legs, 1)}
    environment.globals |= {"anchors": anchors, "limits": _LIMITS, "frame": charts}
    return environment.get_template("page.html").render(
        report=report,
        verdict=report.verdict,
        grid=layout.grid(legs),
        timeline=layout.timeline(legs),
        causes=findings.causes(report.failures),
        listed=findings.representative(report.failures, _LIMITS["listed"]),
        with_output=set(findings.representative(report.failures, _WITH_OUTPUT)),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _visible(value: Any) -> Any:
    # What a macro returns is a subclass, and has been through here already.
    return text.visible(value) if type(value) is str else value


def _log_end(leg: Leg) -> str:
    """For a leg that no test explains."""
    if not leg.run or leg.passed or leg.record.failures:
        return ""
    log = leg.run.path.with_name(LOG)
    # In another job's artifact, a link could name any file of this machine.
    lines = [] if log.is_symlink() else files.read_end(log, 8000).rstrip().split("\n")
    return "\n".join(lines[-_LOG_LINES:])
