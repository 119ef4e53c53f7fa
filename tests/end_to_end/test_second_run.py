"""What makes a second run fast, and that none of it changes a result. Nothing here is timed."""

import pytest

from jaxci.cell.testing import history
from support.differential import outcomes
from support.running import TEST

COMPILES = """\
    import demo, jax, numpy, pytest

    def compiles(n): return jax.jit(lambda x: x * demo.ANSWER + n)(numpy.ones(2))
    def test_jit(): assert compiles(7).tolist() == [42 + 7] * 2
    """
# Only the first of the two in `test_twice` may come from the cache.
OBSERVERS = """
    @pytest.mark.jaxci_uncached
    def test_marked(): compiles(1)
    def test_ahead_of_time():
        assert "multiply" in jax.jit(lambda x: x * 7).lower(1).compile().as_text()
    @pytest.fixture(scope="module")
    def shared(): return compiles(2)
    def test_shared_fixture(shared): pass
    def test_capfd(capfd): compiles(3)
    def test_capfd_later(request): request.getfixturevalue("capfdbinary"), compiles(4)
    def test_twice(): compiles(5), compiles(5)
    """


@pytest.fixture
def project(project, tmp_path):
    """With a helper of its own, none of its tests has passed as it now stands."""
    project.write({"tests/unique.py": f"# {tmp_path}"})
    return project


def programs(run):
    return run.passed().record["compilation_cache"]


def history_of(project):
    return project.history(TEST) / "tests.json"


@pytest.mark.main_path
def test_programs_are_kept_over_an_edit_but_for_those_that_a_test_could_observe(project):
    project.write({"tests/test_demo.py": COMPILES + OBSERVERS})
    run = project.run(TEST)
    assert programs(run) == {"hits": 0, "misses": 3}

    took = {case.get("name"): float(case.get("time")) for case in run.junit.iter("testcase")}
    remembered = history.load(history_of(project)).durations
    saved = {name: took[name] - remembered[f"tests/test_demo.py::{name}"] for name in took}
    lessened = {name for name, seconds in saved.items() if seconds > 0.001}
    assert lessened == {"test_jit", "test_twice"}, "compiling is no part of a remembered duration"

    project.write({"demo/__init__.py": "# edited\nANSWER = 42\n"})
    assert programs(project.run(TEST)) == {"hits": 2, "misses": 1}


def test_the_pythons_share_the_programs_of_a_released_jaxlib(project):
    project.write({"tests/test_demo.py": COMPILES})
    project.env["JAXCI_JAX_VERSION"] = "0.10.0"
    assert programs(project.run("test-3.11-cpu")) == {"hits": 0, "misses": 1}
    assert programs(project.run(TEST)) == {"hits": 1, "misses": 0}


def test_only_a_test_that_has_passed_as_it_stands_gets_cached_programs(project, tmp_path):
    helper = f"""\
        import demo, jax, numpy, os, pathlib
        from jax._src import compilation_cache
        def check(name):
            jax.jit(lambda x: x * demo.ANSWER)(numpy.ones(2))
            if getattr(compilation_cache._cache, "hits", 0):
                pathlib.Path({str(tmp_path)!r}, name).touch()
            assert name != os.getenv("BROKEN")
        """
    names = {"steady", "fixed", "broken", "edited", "importer"}
    project.write({"tests/test_utils.py": helper})
    for name in names:
        text = f"import test_utils\ndef test(): test_utils.check({name!r})\n"
        text += "import test_edited\n" * (name == "importer")
        project.write({f"tests/test_{name}.py": text})

    def hit_after(edited):
        with (project.path / edited).open("a") as file:
            file.write("# edited\n")
        project.run(TEST).passed()
        hit = {path.name for path in tmp_path.iterdir()}
        for name in hit:
            (tmp_path / name).unlink()
        return hit

    project.run(TEST, BROKEN="fixed").failed()
    assert hit_after("tests/test_edited.py") == {"steady", "broken"}
    run = project.run(TEST, BROKEN="broken", JAXCI_COMPILE_CACHE=0).failed()
    assert run.record["compilation_cache"] is None
    assert hit_after("README.md") == names - {"broken"}
    assert hit_after("tests/test_utils.py") == set()


def test_the_cache_never_causes_a_red_and_hides_nothing(project):
    tests = """\
        import demo, jax, os
        from jax._src import compilation_cache

        def test_earlier(): demo.READY = True
        def test_minds_the_cache():
            assert demo.READY
            assert compilation_cache._cache is None
        def test_later(): assert demo.ANSWER
        def test_broken(): assert not os.getenv("BROKEN")
        """
    project.write({"tests/test_demo.py": tests})
    run = project.run(TEST, "-x", "--junitxml=own.xml", BROKEN=1, JAXCI_WORKERS=2)
    assert run.failed("passed without the compilation cache").counts == {"passed": 3, "failed": 1}
    [flaky], [failure] = run.record["flaky"], run.record["failures"]
    assert flaky["earlier"][0]["with_cache"]
    assert failure["id"] == "tests/test_demo.py::test_broken"
    assert outcomes(project.path / "own.xml") == outcomes(run.folder / "junit.xml")
    assert project.run(TEST).passed().record["flaky"] == []


def test_a_failure_that_the_cache_or_only_an_empty_one_causes_is_overturned(project):
    tests = """\
        import demo, jax, numpy
        from jax._src import compilation_cache

        def test_minds_the_cache(): assert compilation_cache._cache is None
        def test_minds_a_miss():
            store = compilation_cache._cache
            assert jax.jit(lambda x: x * demo.ANSWER - 5)(numpy.ones(()))
            assert not (store and store.misses)
        """
    project.write({"tests/test_demo.py": tests})
    flaky = project.run(TEST).passed().record["flaky"]
    assert [case["earlier"][0]["with_cache"] for case in flaky] == [True, True]


def test_other_failures_are_not_taken_for_the_caches_doing_and_spoil_no_report(project):
    tests = """\
        import demo, jax, numpy, os
        def was_there(name): return os.path.exists(name) or open(name, "w").close()

        def test_writes_each_file_that_it_lacks():
            assert was_there("a.yml")
            assert was_there("b.yml")
        def test_fails_once():
            assert jax.jit(lambda x: x * demo.ANSWER)(numpy.ones(()))
            assert was_there("tried")
        def test_fine(): assert demo
        def test_broken(): assert not demo
        """
    project.write({"tests/test_demo.py": tests})
    run = project.run(TEST, "--junitxml=own.xml")
    run.failed("a.yml", "it passes by itself", "also when run again without the compilation cache")
    assert (run.counts, run.record["flaky"]) == ({"passed": 1, "failed": 3}, [])
    _, once, broken = run.record["failures"]
    assert (once["passes_alone"], len(broken["earlier"])) == (True, 1)
    assert sorted(outcomes(project.path / "own.xml").values()) == [*["failed"] * 3, "passed"]


def test_the_order_and_the_command_are_the_same_after_a_failure(project):
    tests = "import demo\ndef test_fine(): assert demo\ndef test_last(): assert not demo\n"
    project.write({"tests/test_demo.py": tests})
    first, second = (project.run(TEST, JAXCI_WORKERS=2).failed() for _ in range(2))
    assert first.record["phases"] == second.record["phases"]

    def order(run):
        return [case.get("name") for case in run.junit.iter("testcase")]

    assert order(second) == order(project.run(TEST)) == ["test_fine", "test_last"]
    assert order(project.run(TEST, "--ff")) == ["test_last", "test_fine"]
    assert order(project.run(TEST, "--lf")) == ["test_last"]


SHARDED = {
    "tests/test_demo.py": """\
        import demo, os, pytest
        @pytest.mark.parametrize("n", range(int(os.getenv("SIZE", 7))))
        def test_part(n): assert demo.ANSWER
        """,
    "tests/test_gone.py": "import pytest\npytest.importorskip('gone')",
    "conftest.py": """\
        import pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport(item):
            (yield).get_result().duration = 9 if item.name == "test_part[5]" else 0.1
        """,
}


def shard(project, index, **env):
    env["JAXCI_ARTIFACTS_DIR"] = f"test-artifacts/{index}"
    process = project.start(TEST, "--shard", f"{index}/2", **env)
    return project.finish(process, f"{index}/{TEST}").passed()


def first_of_two_shards_that_agree(project):
    """The second starts with the history that the first has left."""
    first, second = shard(project, 1), shard(project, 2, JAXCI_WORKERS=2)
    names = [case.get("name") for run in (first, second) for case in run.junit.iter("testcase")]
    assert sorted(names) == [*(f"test_part[{n}]" for n in range(7)), "tests/test_gone.py"]
    assert first.record["shard"] == second.record["shard"] | {"index": 1}
    return first


@pytest.mark.main_path
def test_shards_are_cut_by_the_shared_durations(project):
    project.write(SHARDED)
    project.run(TEST, "--save-durations").passed()
    assert first_of_two_shards_that_agree(project).counts["passed"] == 1


def test_shards_without_them_make_a_report_unless_they_collect_different_tests(project):
    project.write(SHARDED)
    assert first_of_two_shards_that_agree(project).counts["passed"] == 4
    project.run("report", "test-artifacts").passed()
    shard(project, 1, SIZE=2)
    project.run("report", "test-artifacts").failed("the shards differ in the tests that they coll")


def test_a_check_runs_its_shard(project):
    tests = "import pytest\n@pytest.mark.jaxci_compile\n@pytest.mark.parametrize('n', range(4))\n"
    project.write(
        {"tests/test_demo.py": f"{tests}def test_n(n, jaxci_target): assert jaxci_target"}
    )
    record = project.run(TEST.replace("test", "check"), "--shard", "2/2").passed().record
    assert (record["phases"][1]["tests"]["passed"], record["shard"]["index"]) == (2, 2)


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", ""])
def test_a_wrong_shard(project, shard):
    project.run(TEST, "--shard", shard).failed("--shard: JAXCI_SHARD cannot be", "I/N")


def test_durations_choose_a_files_worker_which_keeps_pytests_order(project):
    text = """\
        import demo, os, pytest
        @pytest.mark.parametrize("n", range(4))
        def test_part(n):
            open(os.environ["PYTEST_XDIST_WORKER"] + ".ran", "a").write(f"{__name__[-1]}{n} ")
            assert demo.ANSWER
        """

    def starts():
        for path in project.path.glob("*.ran"):
            path.unlink()
        assert project.run(TEST, "-n", "2").passed().counts == {"passed": 16}
        ran = [path.read_text().split() for path in project.path.glob("*.ran")]
        for tests in ran:
            assert tests == [
                f"{file}{n}" for file in sorted({t[0] for t in tests}) for n in range(4)
            ]
        return sorted(tests[0][0] for tests in ran)

    (project.path / "tests/test_demo.py").unlink()
    project.write({f"tests/test_{name}.py": text for name in "abcd"})
    assert starts() == ["a", "b"]
    known = history.load(history_of(project))
    known.durations = {name: 0.3 if "_d.py" in name else 0.1 for name in known.durations}
    history.save(known, history_of(project))
    assert starts() == ["a", "d"]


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
