"""Writes the folders that runs leave, for the tests of what reads many of them."""

import json

from jaxci.results import cases, junit, record
from jaxci.results.cases import Case
from jaxci.results.record import (
    Curve,
    ImageRecord,
    MetricRecord,
    PerfRecord,
    Record,
    StepRecord,
    WheelRecord,
)
from jaxci.system import files
from support.running import TEST

# What a test could print, or have in its name, to be taken for markup or for a command.
MARKUP = (
    '</pre></details></style><script>document.title="ran"</script>'
    '<img src="/asked.png" onerror="document.title=`ran`"> [link](/asked) | **bold** {{ 7*7 }} ]]>'
    "\n\n# heading\n```\n::error::spoofed\r::warning::spoofed ##[error]spoofed \x1b[31m\x07"
)


def passing(*names):
    return [Case(f"tests/test_a.py::{name}", "passed", 0.1) for name in names]


def failing(name, message="assert 1 == 2", outcome="failed"):
    return Case(f"tests/test_a.py::{name}", outcome, 0.1, message, f"the output of {name}")


def leave(folder, session=TEST, results=None, *, settings=None, shard=None, **fields):
    """Into `folder`/SESSION. Settings are named without JAXCI_. Returns the record's path."""
    job = fields.pop("job", session.partition("-")[0])
    if results is None:
        results = passing(f"test_{shard[0] if shard else 0}") if job in ("test", "check") else []
    bad = [case for case in results if case.is_bad]
    given = (settings or {}) | ({"SHARD": "{}/{}".format(*shard)} if shard else {})
    made = Record(
        session=session,
        job=job,
        outcome="failed" if bad else "passed",
        started="2026-03-02T01:00:00+00:00",
        seconds=1.0,
        tests=cases.count(results),
        failures=bad,
        flaky=[case for case in results if case.is_flaky],
        steps=[StepRecord("pytest", "failed" if bad else "passed", 1.0, False)],
        shard={"index": shard[0], "count": shard[1], "durations": "same"} if shard else None,
        settings={f"JAXCI_{k}": {"value": v, "origin": "environment"} for k, v in given.items()},
    )
    for name, value in fields.items():
        setattr(made, name, value)
    (folder / session).mkdir(parents=True, exist_ok=True)
    (folder / session / "log.txt").write_text("the log\n")
    junit.write(folder / session / "junit.xml", session, results)
    record.write(made, folder / session / "record.json")
    return folder / session / "record.json"


def gate(speed, curves=()):
    metric = MetricRecord("speed", speed >= 9.5, speed, 10.0, "at least 0.95 × the baseline", "1/s")
    default = [Curve("speed", "1/s", [1, 2], [speed, speed], [1, 2], [10.0, 10.0])]
    return [PerfRecord("transformer", "cpu", [metric], list(curves) or default)]


def matrix(path, *rows):
    """Each row is a session, or a session and its settings."""
    pairs = [(row, {}) if isinstance(row, str) else row for row in rows]
    include = [
        {"session": session, "settings": {f"JAXCI_{k}": v for k, v in settings.items()}}
        for session, settings in pairs
    ]
    path.write_text(json.dumps({"include": include}))
    return path


def described(wheel, origin="source"):
    name, version = wheel.name.split("-")[:2]
    return WheelRecord(name.replace("_", "-"), version, origin, files.sha256(wheel), wheel.name)


def pushed(reference, architecture="amd64", target="final", backend="cpu"):
    return ImageRecord("jax", target, backend, architecture, "local", "id", reference)
