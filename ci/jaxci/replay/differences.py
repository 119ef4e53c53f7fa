"""How a replay differed from its run, by their two records."""

from collections.abc import Iterator, Mapping

from jaxci.results.record import Record
from jaxci.system import console
from jaxci.testing import proof


def between(run: Record, replay: Record) -> Iterator[str]:
    then, now = _facts(run), _facts(replay)
    for what in (what for what in then if then[what] and now[what] and then[what] != now[what]):
        yield f"{what}: {then[what]} then, {now[what]} now"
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
    both = run.build_packages.keys() & replay.build_packages.keys()
    tools = ({name: r.build_packages[name] for name in both} for r in (run, replay))
    yield from _changed("the build's ", *tools)
    old_wheels = {wheel.name: wheel for wheel in run.wheels}
    for wheel in replay.wheels:
        before = old_wheels.get(wheel.name, wheel)
        is_other = before.sha256 and wheel.sha256 and before.sha256 != wheel.sha256
        if is_other and run.packages.get(wheel.name) == replay.packages.get(wheel.name):
            yield f"the wheel of {wheel.name} has another hash"


def verdict(run: Record, replay: Record) -> str:
    then, now = ({case.id: case.outcome for case in r.failures} for r in (run, replay))
    if then and now:
        same = len(then.items() & now.items())
        if then == now:
            return f"reproduced: the same {console.plural(same, 'test')} did not pass"
        others = f", and {console.plural(len(now) - same, 'other')}" * (len(now) > same)
        return f"{'partly' if same else 'not'} reproduced: {same} of {len(then)} failures{others}"
    messages = [(record.error or {}).get("message") for record in (run, replay)]
    if run.outcome == replay.outcome and not (then or now) and messages[0] == messages[1]:
        return f"reproduced: {'it passed again' if run.outcome == 'passed' else 'the same error'}"
    return f"not reproduced: the outcome was {run.outcome}, and is {replay.outcome}" + (
        ", for another reason" * (run.outcome == replay.outcome)
    )


def _facts(record: Record) -> dict[str, str]:
    container = record.container or {}
    return {
        "backend": record.backend,
        "Python": record.interpreter.get("version", ""),
        "platform": record.interpreter.get("platform", ""),
        "machine": " ".join(record.host.get(key, "") for key in ("system", "machine")),
        "jaxci": record.host.get("jaxci", ""),
        "image": container.get("id", "none"),
        "devices": proof.in_words(record.devices),
        "workers": ", ".join(str(phase.workers or 1) for phase in record.phases),
    }


def _changed(prefix: str, then: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for name in sorted({name for name, _ in then.items() ^ now.items()}):
        yield f"{prefix}{name}: {then.get(name, 'none')} then, {now.get(name, 'none')} now"
