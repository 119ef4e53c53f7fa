"""No number in a record can crash a report."""

import json

import pytest

from jaxci.commands.report import comparison, report_files, verdict
from jaxci.commands.report.content import Report
from jaxci.results.record import LARGEST, DeviceRecord
from jaxci.system import files
from support import REPOSITORY
from support.records import failing, gate, leave

EXTREMES = (0, -1, 5e-324, 1e-300, 1e9, 1e99, 1.7e308, -1.7e308, 2**63 - 1, -(2**63), 10**400)


def numbers(value, path=()):
    if type(value) in (int, float):
        yield path
    items = enumerate(value[:2]) if isinstance(value, list) else ()
    for key, item in value.items() if isinstance(value, dict) else items:
        yield from numbers(item, (*path, key))


@pytest.mark.parametrize("extreme", EXTREMES, ids=lambda number: str(number)[:9])
def test_each_number_at_an_extreme(tmp_path, extreme):
    earlier = leave(tmp_path / "earlier", perf=gate(10.0))
    stored = json.loads((REPOSITORY / "tests/unit/results/records/record-1.json").read_text())
    fields = {"perf": gate(9.0), "devices": [DeviceRecord("gpu", "H100", memory=1)]}
    path = leave(tmp_path / "runs", results=[failing("test_a")], shard=(1, 1), **fields)
    original = json.loads(path.read_text()) | {"phases": stored["phases"]}
    places = list(numbers(original))
    assert len(places) > 25
    before = verdict.of_records(earlier).legs
    for *parents, last in places:
        changed = holder = json.loads(json.dumps(original))
        for key in parents:
            holder = holder[key]
        holder[last] = extreme
        path.write_text(json.dumps(changed))
        reached = verdict.of_records(tmp_path / "runs")
        assert not reached.passed
        # No number of a record that is refused gets any further.
        if reached.legs[0].state != "unreadable":
            compared = comparison.compare(reached.legs, before, lambda *_: [])
            report_files.write(Report.of(reached, compared), tmp_path / "report")


def test_a_huge_record_is_refused_unread(tmp_path, monkeypatch):
    with leave(tmp_path).open("r+b") as file:
        file.truncate(20 * LARGEST)
    monkeypatch.setattr(files, "sha256", lambda path: pytest.fail(f"{path} was hashed"))
    assert "larger than 256 MiB" in verdict.of_records(tmp_path).legs[0].reason
