from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxci.guest.compilation_cache import Store
from jaxci.guest.events import EventWriter

KEY = "jit_any/name-0123abc"


@pytest.fixture
def store(tmp_path):
    (tmp_path / "programs").mkdir()
    return Store(tmp_path / "programs", EventWriter(tmp_path), reads=True)


def test_a_truncated_program_is_a_miss(store, tmp_path):
    store.put(KEY, b"program")
    assert store.get(KEY) == b"program"
    [path] = (tmp_path / "programs").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert (store.get(KEY), store.hits, store.misses) == (None, 1, 1)


def test_a_reader_among_writers_always_gets_a_whole_program(store):
    programs = [bytes([n]) * 300_000 for n in range(4)]
    store.put(KEY, programs[0])

    def write_and_read(number):
        store.put(KEY, programs[number % 4])
        return store.get(KEY)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(200))) <= set(programs)
