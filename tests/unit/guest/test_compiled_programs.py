from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxci.guest.events import EventWriter
from jaxci.guest.program_store import PassedPrograms, Store

NAME = "0123abc"
KEY = f"jit_any/name-{NAME}"


@pytest.fixture
def view(tmp_path):
    """Makes one test's view of a shared folder."""
    (tmp_path / "programs").mkdir()
    events = EventWriter(tmp_path)
    return lambda *allowed: Store(tmp_path / "programs", events, allowed)


def compile_into(store, program):
    assert store.get(KEY) is None
    store.put(KEY, program)


def test_a_program_is_given_once_and_only_where_it_is_allowed(view):
    compile_into(first := view(), b"program")
    assert first.compiled == [NAME]
    assert (first.get(KEY), view().get(KEY)) == (None, None)
    allowed = view(NAME)
    assert [allowed.get(KEY), allowed.get(KEY)] == [b"program", None]


def test_a_truncated_program_is_a_miss(view, tmp_path):
    compile_into(view(), b"program")
    [path] = (tmp_path / "programs").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    store = view(NAME)
    assert (store.get(KEY), store.hits, store.misses) == (None, 0, 1)


def test_a_reader_among_writers_always_gets_a_whole_program(view):
    programs = [bytes([n]) * 300_000 for n in range(4)]
    compile_into(view(), programs[0])

    def write_and_read(number):
        compile_into(view(), programs[number % 4])
        return view(NAME).get(KEY)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(200))) <= set(programs)


def test_a_pass_counts_for_one_version_of_one_test_in_one_scope(tmp_path):
    passed = PassedPrograms(tmp_path, "scope", "test_a")
    passed.write("v1", ["old"], ["new"], used=1)
    assert (passed.read("v1"), passed.read("v2")) == (["new", "old"], [])
    for other in (("other", "test_a"), ("scope", "test_b")):
        assert PassedPrograms(tmp_path, *other).read("v1") == []
    passed.forget()
    assert passed.read("v1") == []
