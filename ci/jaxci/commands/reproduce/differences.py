"""How a replay differed from its run, by their two records."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from jaxci.cell.testing import device_proof
from jaxci.config.settings.declared import SETTINGS
from jaxci.results.record import CheckoutRecord, Record
from jaxci.system import console
from .environment import moved

_INCIDENTAL = re.compile(r"/[^:\"'\n]*/|0x[0-9a-f]+|\btmp\w{8}|\b[\d.]+ ?m?s\b")
_MOST_NAMED = 20


def between(run: Record, replay: Record, *, narrowed: bool) -> Iterator[str]:
    """Each difference, in words. A `narrowed` replay was not meant to run all the tests."""
    then, now = _facts(run), _facts(replay)
    expected = ("tests", "shard", "workers") if narrowed else ()
    for what, old, new in _in_both(then, now):
        if old and new and old != new and what not in expected:
            yield f"{what}: {old} then, {new} now"
    yield from _changed("", _variables(run), _variables(replay))
    old_sources = {source.name: source for source in run.sources}
    for source in replay.sources:
        earlier = old_sources.get(source.name, source)
        if earlier.commit and source.commit and earlier.commit != source.commit:
            yield f"{source.name}: commit {earlier.commit[:12]} then, {source.commit[:12]} now"
        elif earlier.digest != source.digest:
            yield f"the files of {source.name} are not the same"

    def is_same_version(name: str) -> bool:
        return run.packages.get(name) == replay.packages.get(name)

    if run.packages and replay.packages:
        yield from _changed("", run.packages, replay.packages)
        yield from _changed("the source of ", run.direct_urls, replay.direct_urls)
        for name, old, new in sorted(_in_both(run.installed, replay.installed)):
            if old != new and is_same_version(name):
                yield f"the installed files of {name} are not the same"
    for name, old, new in sorted(_in_both(run.build_packages, replay.build_packages)):
        if old != new:
            yield f"the build's {name}: {old} then, {new} now"
    for name, old, new in _in_both(_hashes(run), _hashes(replay)):
        if old != new and is_same_version(name):
            yield f"the wheel of {name} has another hash"


def of_venv(run: Record, made: Record) -> Iterator[str]:
    """How a venv that was made after a record is unlike that run's. The project is editable."""
    own = {wheel.name for wheel in made.wheels if wheel.origin in ("source", "prebuilt")}
    then, now = ({k: v for k, v in each.packages.items() if k not in own} for each in (run, made))
    yield from _changed("", then, now)
    yield from _changed("the source of ", run.direct_urls, made.direct_urls)
    commits = [next((source.commit for source in each.sources), "") for each in (run, made)]
    if all(commits) and commits[0] != commits[1]:
        yield f"the run was of commit {commits[0][:12]}, and your checkout is at {commits[1][:12]}"


def unsaved(checkout: CheckoutRecord) -> list[str]:
    """The run's changes that no replay has. A folder of data can be thousands of files."""
    left_out = sorted(checkout.left_out.items())
    lines = [f"the change to {name} was not saved: {why}" for name, why in left_out[:_MOST_NAMED]]
    if more := len(left_out) - len(lines):
        count = console.plural(more, "more file")
        lines.append(f"nor were those to {count}: the record names them under checkout.left_out")
    return lines


def verdict(run: Record, replay: Record) -> str:
    then, now = _failures(run), _failures(replay)
    if then and now:
        if then == now:
            return f"reproduced: the same {console.plural(len(then), 'test')} did not pass"
        same = len(then.items() & now.items())
        again = len(then.keys() & now.keys())
        parts = [f"{same} of {console.plural(len(then), 'failure')} came again"]
        if again > same:
            parts.append(f"{again - same} failed with another message")
        if len(now) > again:
            parts.append(f"{len(now) - again} failed that had not")
        return f"{'partly' if same else 'not'} reproduced: {', '.join(parts)}"
    if run.outcome != replay.outcome:
        return f"not reproduced: the outcome was {run.outcome}, and is {replay.outcome}"
    if run.outcome == "passed":
        return "reproduced: it passed again"
    if then or now or _cause(run) != _cause(replay):
        return "not reproduced: it failed, and said something else"
    return "reproduced: the same error"


def _failures(record: Record) -> dict[str, tuple[str, str]]:
    return {case.id: (case.outcome, gist(case.message)) for case in record.failures}


def _cause(record: Record) -> list[str]:
    error = record.error or {}
    return [gist(error.get(key, "")) for key in ("message", "output")]


def gist(text: str) -> str:
    """Without what differs between any two runs: folders, addresses and times."""
    return _INCIDENTAL.sub("", text)


def _facts(record: Record) -> dict[str, str]:
    container = record.container or {}
    return {
        "backend": record.backend,
        "Python": record.interpreter.get("version", ""),
        "platform": record.interpreter.get("platform", ""),
        "machine": " ".join(record.host.get(key, "") for key in ("system", "machine")),
        "driver": record.host.get("driver", ""),
        "jaxci": record.host.get("jaxci", ""),
        "image": container.get("id", "none"),
        "devices": device_proof.in_words(record.devices),
        "tests": str(sum(record.tests.values()) or ""),
        "shard": "{index}/{count} by {durations}".format_map(defaultdict(str, record.shard or {})),
        "workers": ", ".join(str(phase.workers or 1) for phase in record.phases),
    }


def _variables(record: Record) -> dict[str, str]:
    own = {name: value for name, value in record.caller_env.items() if name not in SETTINGS}
    return {name: moved(value, record, ".") for name, value in own.items()}


def _hashes(record: Record) -> dict[str, str]:
    return {wheel.name: wheel.sha256 for wheel in record.wheels if wheel.sha256}


def _in_both(then: Mapping[str, str], now: Mapping[str, str]) -> list[tuple[str, str, str]]:
    return [(name, then[name], now[name]) for name in now if name in then]


def _changed(prefix: str, then: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for name in sorted({name for name, _ in then.items() ^ now.items()}):
        yield f"{prefix}{name}: {then.get(name, 'none')} then, {now.get(name, 'none')} now"
