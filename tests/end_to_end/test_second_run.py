"""What makes a second run fast, and that none of it changes a result. Nothing here is timed."""

import subprocess

import pytest

from jaxci.testing import history
from support.running import TEST

COMPILES = """\
    import demo, jax, pytest

    def test_jit():
        assert jax.jit(lambda x: x * demo.ANSWER + 7)(1) == 42 + 7

    @pytest.mark.jaxci_uncached
    def test_marked():
        assert jax.jit(lambda x: x - 7)(7) == 0

    def test_ahead_of_time():
        assert "multiply" in jax.jit(lambda x: x * 7).lower(1).compile().as_text()
    """
NOTES_ITS_IMPORT = """\
import demo, os
open("imported", "a").write(os.path.basename(__file__)[5] + " ")
"""


@pytest.fixture
def project(project, tmp_path):
    """A flag of its own gives it an empty compilation cache."""
    project.env["LIBTPU_INIT_ARGS"] = str(tmp_path)
    project.write({"tests/test_demo.py": COMPILES})
    return project


def programs(run):
    return run.passed().record["compilation_cache"]


def test_programs_are_kept_over_an_edit_and_never_for_other_flags(project):
    assert programs(project.run(TEST)) == {"hits": 0, "misses": 2}
    project.write({"demo/__init__.py": "# edited\nANSWER = 42\n"})
    run = project.run(TEST)
    assert programs(run) == {"hits": 2, "misses": 0}

    assert programs(project.run(TEST, XLA_FLAGS="--xla_cpu_enable_fast_math=false"))["hits"] == 0
    assert programs(project.run(TEST, "--env", "release")) is None
    assert programs(project.run(TEST, JAXCI_COMPILE_CACHE=0)) is None


def test_the_cache_never_causes_a_red_and_hides_nothing(project):
    tests = """\
        import demo, jax
        from jax._src import compilation_cache

        def test_minds_the_cache():
            assert compilation_cache._cache is None
        def test_later(): assert demo.ANSWER
        def test_broken(): assert not demo.ANSWER
        """
    project.write({"tests/test_demo.py": tests})
    run = project.run(TEST, "-x").failed(
        "passed without the compilation cache", "again without the comp"
    )
    assert run.counts == {"passed": 2, "failed": 1}
    [flaky], [failure] = run.record["flaky"], run.record["failures"]
    assert flaky["earlier"][0]["with_cache"]
    assert (failure["id"], len(failure["earlier"])) == ("tests/test_demo.py::test_broken", 1)
    assert project.run(TEST, "-k", "not broken").passed().record["flaky"] == []


def test_a_keyword_imports_only_the_files_that_can_match(project):
    def imported(*args, **env):
        (project.path / "imported").unlink(missing_ok=True)
        run = project.run(TEST, *args, **env).passed()
        return "".join(sorted((project.path / "imported").read_text().split())), run.counts[
            "passed"
        ]

    def add(name, text):
        project.write({f"tests/test_{name}.py": NOTES_ITS_IMPORT + text})

    (project.path / "tests/test_demo.py").unlink()
    project.write({".gitignore": "imported\n"})
    subprocess.run(["git", "init", "-q"], cwd=project.path, check=True)
    add("a", "def test_apple(): assert demo\n")
    add("b", "def test_bean(): assert demo\n")
    add("c", "def test_cherry(): assert demo\n")
    assert imported("-k", "apple") == ("abc", 1)
    assert imported("-k", "apple") == ("a", 1)
    assert imported("-k", "BEAN or apple") == ("ab", 2)

    add("b", "def test_baked_apple(): assert demo\n")
    assert imported("-k", "apple") == ("ab", 2)
    assert imported("-k", "apple", SOMETHING="new") == ("abc", 2)

    add("c", "from test_b import *\n")
    imported("-k", "plum or apple")
    add("b", "def test_plum(): assert demo\n")
    assert imported("-k", "plum") == ("abc", 2)

    marking = "def pytest_collection_modifyitems(items): items[0].extra_keyword_matches.add('plum')"
    project.write({"conftest.py": marking})
    assert imported("-k", "plum") == ("abc", 3)
    assert imported("-k", "plum") == ("abc", 3)


def test_failures_go_first_and_a_small_selection_gets_no_workers(project):
    tests = "import demo\ndef test_fine(): assert demo\ndef test_last_failure(): assert not demo\n"
    project.write({"tests/test_demo.py": tests})
    project.run(TEST, JAXCI_WORKERS="").failed()
    run = project.run(TEST, JAXCI_WORKERS="").failed()
    assert run.record["phases"][0]["workers"] == 0
    assert [case.get("name") for case in run.junit.iter("testcase")] == [
        "test_last_failure",
        "test_fine",
    ]


@pytest.mark.parametrize("shared_durations", [False, True])
def test_shards_agree_though_their_histories_differ(project, shared_durations):
    tests = """\
        import demo, pytest, time
        @pytest.mark.parametrize("n", range(7))
        def test_part(n):
            time.sleep(0.6 * (n == 5))
            assert demo.ANSWER
        """
    project.write(
        {
            "tests/test_demo.py": tests,
            "tests/test_gone.py": "import pytest\npytest.importorskip('gone')",
        }
    )
    if shared_durations:
        project.run(TEST, "--save-durations").passed()
    # The second starts with the history that the first has left.
    runs = [project.run(TEST, "--shard", f"{n}/2", JAXCI_WORKERS=n).passed() for n in (1, 2)]
    parts = [[case.get("name") for case in run.junit.iter("testcase")] for run in runs]
    assert sorted(parts[0] + parts[1]) == [
        *(f"test_part[{n}]" for n in range(7)),
        "tests/test_gone.py",
    ]
    assert runs[0].record["shard"]["durations"] == runs[1].record["shard"]["durations"]
    assert runs[0].counts["passed"] == (1 if shared_durations else 4)


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", ""])
def test_a_wrong_shard(project, shard):
    project.run(TEST, "--shard", shard).failed("--shard: JAXCI_SHARD cannot be", "I/N")


def test_the_order_never_causes_a_red(project):
    tests = """\
        import demo, os
        def test_needs_it(): assert demo.ANSWER
        def test_spoils_it():
            demo.ANSWER = 0
            assert not os.getenv("FAIL")
        """
    project.write({"tests/test_demo.py": tests})
    assert project.run(TEST, FAIL=1).failed().counts == {"passed": 1, "failed": 1}
    run = project.run(TEST).passed()
    assert "test_needs_it (passed in a new process" in run.output
    assert run.record["flaky"][0]["earlier"][0]["out_of_order"]


def history_of(project):
    return project.history(TEST) / "tests.json"


def test_workers_start_on_whole_files_of_equal_time(project):
    text = """\
        import demo, os, pytest
        @pytest.mark.parametrize("n", range(4))
        def test_part(n):
            open(os.environ["PYTEST_XDIST_WORKER"] + ".ran", "a").write(__name__[-1])
            assert demo.ANSWER
        """

    def starts():
        for path in project.path.glob("*.ran"):
            path.unlink()
        assert project.run(TEST, "-n", "2").passed().counts == {"passed": 16}
        return sorted(path.read_text()[0] for path in project.path.glob("*.ran"))

    (project.path / "tests/test_demo.py").unlink()
    project.write({f"tests/test_{name}.py": text for name in "abcd"})
    assert starts() == ["a", "b"]
    known = history.load(history_of(project))
    known.durations = {name: 0.3 if "_d.py" in name else 0.1 for name in known.durations}
    history.save(known, history_of(project))
    assert starts() == ["a", "d"]


def test_compiling_is_no_part_of_a_remembered_duration(project):
    tests = """\
        import demo, time
        from jax._src import compilation_cache

        def test_compiles():
            assert compilation_cache._cache.get("program-1") is None
            time.sleep(3)
            compilation_cache._cache.put("program-1", b"compiled")
        def test_sleeps(): time.sleep(1)
        def test_nothing(): assert demo.ANSWER
        """
    project.write({"tests/test_demo.py": tests})
    project.run(TEST).passed()
    durations = history.load(history_of(project)).durations
    assert max(durations, key=durations.get) == "tests/test_demo.py::test_sleeps"


def test_calls_at_no_depth_of_the_stack_cost_a_page_fault_each(project):
    tests = """\
        import demo, resource

        def faults_at(depth):
            if depth:
                return faults_at(depth - 1)
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            for _ in range(1000):
                leaf()
            return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

        def leaf(a=0, b=0, c=0, d=0, e=0, f=0, g=0, h=0): return demo.ANSWER

        def test_depths():
            assert max(map(faults_at, range(600))) < 500
        """
    project.write({"tests/test_demo.py": tests})
    assert project.run(TEST).passed().record["flaky"] == []
