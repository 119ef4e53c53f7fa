"""What makes a second run fast, and that none of it changes a result. Nothing here is timed."""

import pytest

from jaxci.cell.testing import history
from support.differential import outcomes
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


def test_the_pythons_share_the_programs_of_a_released_jaxlib(project):
    project.env["JAXCI_JAX_VERSION"] = "0.10.0"
    assert programs(project.run("test-3.11-cpu")) == {"hits": 0, "misses": 2}
    assert programs(project.run(TEST)) == {"hits": 2, "misses": 0}


def test_only_a_test_that_has_passed_as_it_stands_gets_cached_programs(project):
    tests = """\
        import demo, jax, os, test_other, test_utils
        def compiles(): return jax.jit(lambda x: x * demo.ANSWER)(1)
        def test_a(): compiles()
        def test_b(): assert compiles() is not None and not os.path.exists("broken")
        """
    other = "def test_nothing(): pass\n"
    project.write({"tests/test_demo.py": tests, "tests/test_other.py": other})
    project.write({"tests/test_utils.py": "", "tests/test_apart.py": other})

    def hits(edits):
        project.write(edits)
        return project.run(TEST).record["compilation_cache"]["hits"]

    each = hits({"broken": ""}) or hits({})
    assert each, "test_a has passed"
    (project.path / "broken").unlink()
    both = hits({}), hits({"tests/test_apart.py": f"{other}# edited"})
    assert both == (each, each + 1), "test_b gets its program once it has passed"
    project.write({"broken": ""})
    project.run(TEST, JAXCI_COMPILE_CACHE=0).failed()
    (project.path / "broken").unlink()
    assert hits({}) == each
    for name in ("test_demo", "test_other", "test_utils", "conftest"):
        path = project.path / f"tests/{name}.py"
        text = path.read_text() if path.exists() else ""
        assert hits({path: f"{text}\n# {name}"}) == 0, name


def test_what_a_test_could_observe_is_compiled_every_time(project):
    tests = """\
        import demo, jax, numpy, pytest
        def compiles(n): return jax.jit(lambda x: x * demo.ANSWER + n)(numpy.ones(2))
        @pytest.fixture(scope="module")
        def shared(): return compiles(1)
        def test_shared_fixture(shared): pass
        def test_capfd(capfd): compiles(2)
        def test_capfd_later(request): request.getfixturevalue("capfdbinary"), compiles(3)
        def test_twice(): compiles(4), compiles(4)
        """
    project.write({"tests/test_demo.py": tests})
    assert programs(project.run(TEST)) == {"hits": 0, "misses": 2}
    assert programs(project.run(TEST)) == {"hits": 1, "misses": 1}


MINDS_THE_CACHE = """\
    import demo, jax, os
    from jax._src import compilation_cache

    def test_earlier(): demo.READY = True
    def test_minds_the_cache():
        {first}
        assert compilation_cache._cache is None
    def test_later(): assert demo.ANSWER
    def test_broken(): assert not os.getenv("BROKEN")
    """


@pytest.mark.parametrize(("first", "workers"), [("pass", 1), ("assert demo.READY", 2)])
def test_the_cache_never_causes_a_red_and_hides_nothing(project, first, workers):
    project.write({"tests/test_demo.py": MINDS_THE_CACHE.format(first=first)})
    run = project.run(TEST, "-x", "--junitxml=own.xml", BROKEN=1, JAXCI_WORKERS=workers)
    assert run.failed("passed without the compilation cache").counts == {"passed": 3, "failed": 1}
    [flaky], [failure] = run.record["flaky"], run.record["failures"]
    assert flaky["earlier"][0]["with_cache"]
    assert failure["id"] == "tests/test_demo.py::test_broken"
    assert outcomes(project.path / "own.xml") == outcomes(run.folder / "junit.xml")
    assert project.run(TEST).passed().record["flaky"] == []


def test_a_tests_own_failure_is_tried_without_the_cache_and_spoils_no_report(project):
    tests = "import demo, jax\ndef test_fine(): assert demo\ndef test_broken(): assert not demo\n"
    project.write({"tests/test_demo.py": tests})
    run = project.run(TEST, "--junitxml=own.xml").failed("also when run again without the comp")
    assert len(run.record["failures"][0]["earlier"]) == 1
    assert sorted(outcomes(project.path / "own.xml").values()) == ["failed", "passed"]


def test_a_flaky_test_is_not_taken_for_the_caches_doing(project):
    tests = """\
        import demo, jax, os
        def test_fails_once():
            assert jax.jit(lambda x: x * demo.ANSWER)(1)
            is_first = not os.path.exists("tried")
            open("tried", "w").close()
            assert not is_first
        """
    project.write({"tests/test_demo.py": tests})
    run = project.run(TEST).failed("it passes by itself")
    assert (run.counts, run.record["flaky"]) == ({"failed": 1}, [])


def test_nor_is_a_test_that_writes_each_file_that_it_lacks(project):
    tests = """\
        import demo, jax, os
        def was_there(name): return os.path.exists(name) or open(name, "w").close()
        def test_regressions():
            assert was_there("a.yml")
            assert was_there("b.yml")
        """
    project.write({"tests/test_demo.py": tests})
    assert project.run(TEST).failed("a.yml").counts == {"failed": 1}


def test_a_failure_that_only_an_empty_cache_causes_is_overturned(project):
    tests = """\
        import demo, jax
        from jax._src import compilation_cache

        def test_minds_a_miss():
            store = compilation_cache._cache
            assert jax.jit(lambda x: x * demo.ANSWER - 5)(1)
            assert not (store and store.misses)
        """
    project.write({"tests/test_demo.py": tests})
    assert project.run(TEST).passed().record["flaky"][0]["earlier"][0]["with_cache"]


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
    assert runs[0].record["shard"] == runs[1].record["shard"] | {"index": 1}
    assert runs[0].counts["passed"] == (1 if shared_durations else 4)


def test_shards_that_collect_different_tests_make_the_report_red(project):
    tests = """\
        import demo, os, pytest
        @pytest.mark.parametrize("n", range(int(os.environ["SIZES"])))
        def test_size(n): assert demo.ANSWER
        """
    project.write({"tests/test_demo.py": tests})

    def report(*sizes):
        for index, size in enumerate(sizes, 1):
            env = {"SIZES": size, "JAXCI_ARTIFACTS_DIR": f"test-artifacts/{index}"}
            project.run(TEST, "--shard", f"{index}/2", **env).passed()
        return project.run("report", "test-artifacts")

    report(3, 3).passed()
    report(2, 3).failed("the shards differ in the tests that they collected")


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


def history_of(project):
    return project.history(TEST) / "tests.json"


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
