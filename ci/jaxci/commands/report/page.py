"""A report as one HTML file that needs nothing else, and asks for nothing else."""

import base64
import functools
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxci.results import cases, portability, usage
from jaxci.results.recorder import LOG
from jaxci.system import console, files
from . import charts, coverage_table, findings, layout, text
from .content import Report
from .legs import Leg

if TYPE_CHECKING:
    import jinja2

_TEMPLATES = Path(__file__).with_name("templates")
# A browser slows down long before a broken nightly runs out of failures.
_LIMITS = {"listed": 1000, "output": 12_000, "rows": 100, "files": 300, "repeats": 15}
_WITH_OUTPUT = 200
_LOG_LINES = 40


def render(report: Report) -> str:
    script, style = ((_TEMPLATES / name).read_text("utf-8") for name in ("page.js", "page.css"))
    legs = report.verdict.legs
    return _template().render(
        report=report,
        verdict=report.verdict,
        anchors={leg: f"leg-{number}" for number, leg in enumerate(legs, 1)},
        grid=layout.grid(legs),
        timeline=layout.timeline(legs),
        causes=findings.causes(report.failures),
        listed=findings.representative(report.failures, _LIMITS["listed"]),
        with_output=set(findings.representative(report.failures, _WITH_OUTPUT)),
        limits=_LIMITS,
        frame=charts,
        excuses=portability.EXCUSES,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


@functools.cache
def _template() -> "jinja2.Template":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: list[Any] = [cases.in_words, console.duration, console.plural, charts.plot, log_end]
    filters += [coverage_table.missing, coverage_table.percent, findings.bisect, findings.repeat]
    filters += [layout.elapsed, layout.label_in_cell, layout.step_kind]
    filters += [text.abridged, text.first_line, text.number, charts.memory_plot, console.size]
    environment.filters |= {function.__name__: function for function in filters}
    environment.filters["count"] = "{:,}".format
    environment.filters["relief"] = usage.in_words
    return environment.get_template("page.html")


def _visible(value: Any) -> Any:
    # What a macro returns is a subclass, and has been through here already.
    return text.visible(value) if type(value) is str else value


def log_end(leg: Leg) -> str:
    """For a leg that no test explains."""
    if not leg.path or leg.passed or leg.record.failures:
        return ""
    log = leg.path.with_name(LOG)
    # In another job's artifact, a link could name any file of this machine.
    lines = [] if log.is_symlink() else files.read_end(log, 8000).rstrip().split("\n")
    return "\n".join(lines[-_LOG_LINES:])
