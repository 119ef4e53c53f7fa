"""Users keep their records. The files in `records/` are never edited: a new schema adds one."""

import json
from pathlib import Path

import msgspec
import pytest

from jaxci.commands.report import verdict
from jaxci.results import record
from jaxci.system.errors import RecordError

STORED = Path(__file__).with_name("records")


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("schema", range(1, record.SCHEMA + 1))
def test_a_stored_record_opens_whole(schema):
    path = STORED / f"record-{schema}.json"
    assert holds(msgspec.to_builtins(record.read(path)), json.loads(path.read_text()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_is_reported_however_it_was_saved(tmp_path, encoding):
    text = (STORED / "record-1.json").read_text().replace("\n", "\r\n")
    (tmp_path / "record.json").write_bytes(text.encode(encoding))
    [leg] = verdict.of_records(tmp_path).legs
    assert (leg.name, leg.state, leg.record.tests["crashed"]) == ("cpu", "failed", 1)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "not a record"),
        ('{"schema": 1, "session": "te', "truncated"),
        ('{"schema": 1, "session": 3}', "Expected `str`"),
        ('{"schema": 2, "session": 3}', "reads up to 1"),
        ('{"schema": 1, "x": ' + "[" * 100_000, "not a record"),
    ],
    ids=range(5),
)
def test_what_is_no_record_says_why(tmp_path, text, said):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(RecordError, match=said):
        record.read(tmp_path / "record.json")
