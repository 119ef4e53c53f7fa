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
    for what in ("tests", "shard", "workers") if narrowed else ():
        del then[what]
    for what in (what for what in then if then[what] and now[what] and then[what] != now[what]):
        yield f"{what}: {then[what]} then, {now[what]} now"
    yield from _changed("", *map(_variables, (run, replay)))
    old_sources = {source.name: source for source in run.sources}
    for source in replay.sources:
        old = old_sources.get(source.name, source)
        if old.commit and source.commit and old.commit != source.commit:
            yield f"{source.name}: commit {old.commit[:12]} then, {source.commit[:12]} now"
        elif old.digest != source.digest:
            yield f"the files of {source.name} are not the same"
    if run.packages and replay.packages:
        yield from _changed("", run.packages, replay.packages)
        yield from _changed("the source of ", run.direct_urls, replay.direct_urls)
        for name in sorted(run.installed.keys() & replay.installed.keys()):
            is_same_version = run.packages.get(name) == replay.packages.get(name)
            if is_same_version and run.installed[name] != replay.installed[name]:
                yield f"the installed files of {name} are not the same"
    both = run.build_packages.keys() & replay.build_packages.keys()
    tools = ({name: r.build_packages[name] for name in both} for r in (run, replay))
    yield from _changed("the build's ", *tools)
    old_wheels = {wheel.name: wheel for wheel in run.wheels}
    for wheel in replay.wheels:
        before = old_wheels.get(wheel.name, wheel)
        is_other = before.sha256 and wheel.sha256 and before.sha256 != wheel.sha256
        if is_other and run.packages.get(wheel.name) == replay.packages.get(wheel.name):
            yield f"the wheel of {wheel.name} has another hash"


def unsaved(checkout: CheckoutRecord) -> list[str]:
    """The run's changes that no replay has. A folder of data can be thousands of files."""
    left_out = sorted(checkout.left_out.items())
    lines = [f"the change to {name} was not saved: {why}" for name, why in left_out[:_MOST_NAMED]]
    if more := len(left_out) - len(lines):
        count = console.plural(more, "more file")
        lines.append(f"nor were those to {count}: the record names them under checkout.left_out")
    return lines


def verdict(run: Record, replay: Record) -> str:
    then, now = ({c.id: (c.outcome, gist(c.message)) for c in r.failures} for r in (run, replay))
    if then and now:
        if then == now:
            return f"reproduced: the same {console.plural(len(then), 'test')} did not pass"
        same, again = len(then.items() & now.items()), len(then.keys() & now.keys())
        parts = [f"{same} of {console.plural(len(then), 'failure')} came again"]
        parts += [f"{again - same} failed with another message"] if again > same else []
        parts += [f"{len(now) - again} failed that had not"] if len(now) > again else []
        return f"{'partly' if same else 'not'} reproduced: {', '.join(parts)}"
    if run.outcome != replay.outcome:
        return f"not reproduced: the outcome was {run.outcome}, and is {replay.outcome}"
    if run.outcome == "passed":
        return "reproduced: it passed again"
    if then or now or _cause(run) != _cause(replay):
        return "not reproduced: it failed, and said something else"
    return "reproduced: the same error"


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


def _changed(prefix: str, then: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for name in sorted({name for name, _ in then.items() ^ now.items()}):
        yield f"{prefix}{name}: {then.get(name, 'none')} then, {now.get(name, 'none')} now"
