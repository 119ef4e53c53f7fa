import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxci.system import Cache, Command, Journal, Runner, eviction, processes
from jaxci.system.redaction import Redactor
from support import REPOSITORY
from support.running import is_alive, wait_for

DAEMON = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True).pid)"
# Runs its other arguments with the method that the first names.
RUNS = """
import os, pathlib, sys
from jaxci.system import Command, Journal, Runner
getattr(Runner(Journal(), os.environ), sys.argv[1])(Command(sys.argv[2:], pathlib.Path.cwd()))
"""


@pytest.fixture
def runner():
    return Runner(Journal(io.StringIO()), os.environ)


def test_output_is_captured_apart_from_errors(runner, tmp_path):
    finished = runner.run(
        Command(["sh", "-c", "echo a; printf b >&2; exit 3"], tmp_path), capture=True
    )
    assert (finished.status, finished.stdout, finished.tail) == (3, "a\n", "b")


def test_a_timeout_ends_the_whole_group(runner, tmp_path):
    finished = runner.run(Command(["sh", "-c", "sleep 600 & echo $!; wait"], tmp_path), timeout=1)
    assert finished.timed_out
    assert finished.status != 0
    wait_for(lambda: not is_alive(int(finished.tail)), 10)


def test_reaping_finds_a_child_in_its_own_session(runner, tmp_path):
    finished = runner.run(Command([sys.executable, "-c", DAEMON], tmp_path), reap=True)
    assert finished.status == 0
    wait_for(lambda: not is_alive(int(finished.tail)), 10)


def start_runner(folder, *argv):
    env = {**os.environ, "PYTHONPATH": str(REPOSITORY / "ci")}
    return subprocess.Popen([sys.executable, "-c", *argv], cwd=folder, env=env)


@pytest.mark.parametrize("method", ["run", "query", "interact"])
def test_no_descendant_outlives_a_runner_that_is_killed(tmp_path, method):
    script = f'"$0" -c "{DAEMON}" > new; echo $$ >> new; mv new pids; exec sleep 600'
    with start_runner(tmp_path, RUNS, method, "sh", "-c", script, sys.executable) as process:
        wait_for((tmp_path / "pids").exists)
        process.kill()
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 2
    wait_for(lambda: not any(map(is_alive, pids)), 30)


def test_nor_does_an_inner_runners_child_that_has_no_variables(tmp_path):
    script = "env -i sleep 600 & echo $! > new; mv new pid; wait"
    inner = ["env", f"PYTHONPATH={REPOSITORY / 'ci'}", sys.executable, "-c", RUNS, "run"]
    with start_runner(tmp_path, RUNS, "run", *inner, "sh", "-c", script) as process:
        wait_for((tmp_path / "pid").exists)
        process.kill()
    wait_for(lambda: not is_alive(int((tmp_path / "pid").read_text())), 30)


def test_the_server_that_a_finished_command_has_left_stays(tmp_path):
    first = f'"$0" -c "{DAEMON}" > server'
    code = f"{RUNS}\nRunner(Journal(), os.environ).run(Command(['sh', 'second'], pathlib.Path()))"
    (tmp_path / "second").write_text("echo $$ > new; mv new pid; exec sleep 600")
    with start_runner(tmp_path, code, "run", "sh", "-c", first, sys.executable) as process:
        wait_for((tmp_path / "pid").exists)
        process.kill()
    wait_for(lambda: not is_alive(int((tmp_path / "pid").read_text())), 30)
    server = int((tmp_path / "server").read_text())
    assert is_alive(server)
    os.kill(server, signal.SIGKILL)


def test_the_shown_command_runs_as_it_is(tmp_path):
    inherited = {"PATH": os.environ["PATH"], "GONE": "x"}
    env = {"A": "it's", "GONE": None, "PATH": f"/a b:{inherited['PATH']}"}
    command = Command(["sh", "-c", 'echo "$A|${GONE-}|${PATH%%:*}|$PWD"'], tmp_path, env)
    printed = subprocess.check_output(["sh", "-c", command.as_shell(inherited)], env=inherited)
    assert printed.decode() == f"it's||/a b|{tmp_path}\n"


def test_redaction():
    redact = Redactor()
    redact.add_environment({"GH_TOKEN": "abcdefgh123", "A": "https://me:long-password@host/x"})
    redact.add("-----BEGIN-----\nc2VjcmV0IGxpbmU=\n")
    text = "abcdefgh123 long-password c2VjcmV0IGxpbmU= ssh://u:p@a@host/p@th me@example.invalid"
    assert redact(text) == "*** *** *** ssh://***@host/p@th me@example.invalid"


def ensure(root, made, **options):
    def make(folder):
        made.append(1)
        (folder / "file").write_text("content")

    with Cache(root, Journal(), **options) as cache:
        entry = cache.entry("things", ["key"])
        entry.ensure(make)
        assert (entry.path / "file").read_text() == "content"
        return entry.path


def test_an_entry_is_made_once_however_many_ask(tmp_path):
    made = []
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: ensure(tmp_path, made), range(8)))) == 1
    assert len(made) == 1
    ensure(tmp_path, made, fresh=True)
    assert len(made) == 2


@pytest.mark.parametrize("name", ["file", "stamp.json"])
@pytest.mark.parametrize("damage", ["", "CONTENT", None])
def test_a_damaged_entry_is_made_again(tmp_path, name, damage):
    made = []
    path = ensure(tmp_path, made) / name
    path.unlink()
    if damage is not None:
        path.write_text(damage)
        os.utime(path, (1, 1))
    ensure(tmp_path, made)
    assert len(made) == 2


def test_an_entry_survives_a_change_of_times(tmp_path):
    made = []
    os.utime(ensure(tmp_path, made) / "file", (1, 1))
    ensure(tmp_path, made)
    assert len(made) == 1


def test_an_entry_in_use_is_not_removed(tmp_path):
    path = ensure(tmp_path, [])
    with Cache(tmp_path, Journal()) as cache:
        cache.entry("things", ["key"])
        assert not Cache(tmp_path, Journal()).remove(path)
    assert Cache(tmp_path, Journal()).remove(path)
    assert not path.exists()


def test_the_least_recently_used_entries_go_first(tmp_path):
    def use(name, cache):
        entry = cache.entry("things", name)
        entry.ensure(lambda folder: (folder / "file").write_bytes(bytes(10_000)))
        return entry.path

    with Cache(tmp_path, Journal()) as cache:
        paths = {name: use(name, cache) for name in "abcd"}
    for age, path in enumerate(paths.values()):
        os.utime(next(tmp_path.glob(f"*/locks/*{path.name}.use")), (age, age))
    with Cache(tmp_path, Journal()) as cache:
        use("a", cache)
    with Cache(tmp_path, Journal()) as cache:
        eviction.enforce(cache, 25_000)
        assert [name for name, path in paths.items() if path.exists()] == ["a", "d"]
        use("d", cache)
        eviction.enforce(cache, 1)
        assert [name for name, path in paths.items() if path.exists()] == ["d"]


def test_a_file_with_several_hard_links_counts_once(tmp_path):
    (tmp_path / "package").write_bytes(bytes(10_000))
    venvs = []
    for number in range(5):
        with Cache(tmp_path, Journal()) as cache:
            venvs.append(cache.folder("venvs", number))
            (venvs[-1] / "package").hardlink_to(tmp_path / "package")
        eviction.enforce(Cache(tmp_path, Journal()), 15_000)
    assert all(path.exists() for path in venvs)

    # The file still counts when the entry that it was counted in has gone.
    assert cache.remove(venvs.pop())
    eviction.enforce(cache, 5_000)
    assert not any(path.exists() for path in venvs)


def test_a_kept_entry_goes_only_when_asked_and_crowds_out_no_other(tmp_path):
    other = ensure(tmp_path, [])
    with Cache(tmp_path, Journal()) as cache:
        kept = cache.folder("replays", "key")
        (kept / "work").write_bytes(bytes(10_000))
        cache.keep(kept)
    eviction.enforce(cache, 5_000)
    assert other.exists()
    assert not cache.remove(kept)
    assert (kept / "work").exists()
    assert cache.remove(kept, even_kept=True)
    assert not kept.exists()


def test_processes_are_found_without_proc(tmp_path, monkeypatch):
    """As on macOS."""
    monkeypatch.setattr(processes, "_PROC", tmp_path)
    mark = os.urandom(8).hex()
    with subprocess.Popen(["sleep", "600"], env={**os.environ, "MARK": mark}) as child:
        try:
            assert processes.is_running(child.pid)
            assert not processes.kill_marked("MARK", mark[:-1])
            assert processes.kill_marked("MARK", mark)
            wait_for(lambda: not processes.is_running(child.pid))
        finally:
            child.kill()
