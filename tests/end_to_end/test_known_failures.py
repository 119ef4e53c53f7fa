"""`[[tool.jaxci.known-failure]]`, with real pytests."""

import json

import pytest

from support.running import TEST

BROKEN = """\
    import os, time, pytest

    @pytest.fixture
    def lacking():
        raise OSError("no driver")

    def test_wrong(): assert 0, "the cause"
    def test_set_up(lacking): pass
    def test_aborts(): os.abort()
    def test_hangs(): time.sleep(600)
    def test_parts(subtests):
        with subtests.test(): assert 0
    def test_works(): pass
    """
GATE = """\
    def pytest_sessionfinish(session):
        session.exitstatus = 1
    """


def entry(tests, until="2999-01-01", more=""):
    head = f"[[tool.jaxci.known-failure]]\ntests = {json.dumps(tests)}"
    return f'{head}\nreason = "a driver fault"\nuntil = {until}\n{more}'


@pytest.mark.parametrize("workers", [1, 2])
def test_every_kind_of_failure_is_excused_and_stops_nothing(project, workers):
    project.write({"tests/test_broken.py": BROKEN, "tests/test_absent.py": "import absent"})
    project.configure(entry(["tests/test_broken.py::*", "tests/test_absent.py"]))
    env = {"JAXCI_TEST_TIMEOUT": 3, "JAXCI_MAX_CRASHES": 0, "JAXCI_TEST_RETRIES": 1}
    run = project.run(TEST, "-x", f"-n{workers * (workers > 1)}", **env).passed()
    assert run.counts == {"passed": 2, "known_to_fail": 6}
    assert (run.record["failures"], run.record["flaky"]) == ([], [])
    assert "tests/test_broken.py::*: 5 failed, 1 passed (a driver fault" in run.stdout
    skipped = {c.get("name"): c.find("skipped") for c in run.junit.iter("testcase")}
    assert skipped["test_wrong"].get("type") == "known_to_fail"
    assert "the cause" in skipped["test_wrong"].text


@pytest.mark.parametrize(
    ("test", "workers"), [("test_wrong", 0), ("test_aborts", 0), ("test_aborts", 2)]
)
def test_a_plugin_still_fails_a_run_with_known_failures(project, test, workers):
    project.write({"tests/test_broken.py": BROKEN, "tests/conftest.py": GATE})
    project.configure(entry("tests/test_broken.py"))
    run = project.run(TEST, "-k", f"{test} or test_answer", f"-n{workers}")
    assert run.failed("no test accounts for it").counts == {"passed": 1, "known_to_fail": 1}


def test_a_crash_hides_no_import_from_the_checkout(project):
    tests = """\
        import importlib.util as util, os, sys
        def test_loads():
            spec = util.spec_from_file_location("demo", "demo/__init__.py")
            sys.modules["demo"] = util.module_from_spec(spec)
        def test_aborts(): os.abort()
        """
    project.write({"tests/test_a.py": tests})
    project.configure(entry("*::test_aborts"))
    project.run(TEST).failed("not from the installed wheel")


def test_a_crash_loses_no_coverage(project):
    tests = """\
        import demo, os
        def test_one(): demo.one()
        def test_aborts(): os.abort()
        def test_two(): demo.two()
        """
    package = "def one():\n    pass\ndef two():\n    pass\n"
    project.write({"tests/test_demo.py": tests, "demo/__init__.py": package})
    project.configure(entry("*::test_aborts"))
    run = project.run(TEST, "--with=pytest-cov", "--cov=demo", "--cov-fail-under=100")
    assert run.passed().counts == {"passed": 2, "known_to_fail": 1}


@pytest.mark.parametrize("ending", ["assert 0", "os.abort()"])
def test_the_end_of_a_shared_fixture_is_not_excused(project, ending):
    fixture = f"""\
        import os, pytest
        @pytest.fixture(scope="session", autouse=True)
        def leak_check():
            yield
            {ending}
        """
    project.write({"tests/conftest.py": fixture, "tests/test_z.py": "def test_z(): assert 0"})
    project.configure(entry("tests/test_z.py"))
    project.run(TEST).failed("nothing excuses a failure at teardown")


def test_a_skipped_entry_neither_runs_nor_imports(project):
    project.write({"tests/test_broken.py": BROKEN, "tests/test_fatal.py": "open('ran', 'w')"})
    project.configure(
        entry(["tests/test_fatal.py", "tests/test_broken.py::test_*s"], more="skip = true")
    )
    run = project.run(TEST).failed("2 failed")
    assert run.counts == {"passed": 1, "failed": 2, "known_to_fail": 5}
    assert not (project.path / "ran").exists()

    (project.path / "test-artifacts").rename(project.path / "before")
    project.write({"tests/gpu/conftest.py": "import absent", "tests/gpu/test_it.py": ""})
    project.configure(entry(["tests/gpu", "tests/test_broken.py"], more="skip = true"))
    project.run(TEST).passed()
    assert "no longer" not in project.run("report", "--against", "before").passed().stdout
    named = project.run(TEST, "tests/test_demo.py", "tests/test_broken.py::test_wrong")
    assert named.passed().counts == {"passed": 1, "known_to_fail": 1}


def test_only_known_failures_are_no_pass(project):
    project.write({"tests/test_demo.py": "import demo\ndef test_it(): assert 0"})
    project.configure(entry("tests"))
    project.run(TEST).failed("no test passed (1 known to fail)")


def test_changed_never_carries_a_known_failure_over(project):
    project.write({"tests/test_broken.py": "def test_wrong(): assert 0"})
    project.configure(entry("tests/test_broken.py"))
    project.run(TEST, "--changed").passed()
    again = project.run(TEST, "--changed").passed()
    assert again.record["phases"][0]["files"] == {"ran": 1, "carried_over": 1}


def test_several_processes_excuse_a_failure_in_one(project):
    test = "import os\ndef test_wrong(): assert os.environ['JAX_PROCESS_ID'] == '0'"
    project.write({"tests/test_broken.py": test})
    project.configure(entry("tests/test_broken.py"))
    assert project.run(TEST, JAXCI_PROCESSES=2).passed().counts == {"passed": 1, "known_to_fail": 1}


def test_a_vendor_lists_the_failures_with_one_command_and_works_the_list_down(project):
    tests = """\
        import pytest
        @pytest.mark.parametrize("name", ['a"b', "c\\\\d", "é[?]", "*", "fine"])
        def test_wrong(name): assert name == "fine", 'no "kernel"'
        def test_other(): raise OSError
        """
    project.write({"tests/test_broken.py": tests})
    project.run(TEST).failed("5 failed")
    project.configure(project.run("report", "--known-failures").passed().stdout)
    assert project.run(TEST).passed().counts == {"passed": 2, "known_to_fail": 5}
    assert not any(each.get("passed") for each in project.run(TEST).record["known_failures"])
    (project.path / "test-artifacts").rename(project.path / "before")

    project.write({"tests/test_broken.py": tests.replace("raise OSError", "pass")})
    project.configure(entry("tests/test_gone.py") + entry("tests/test_demo.py", "2020-01-01"))
    said = project.run(TEST).passed().stdout
    assert "mended:  tests/test_broken.py::test_other: 1 test passed" in said
    assert "unused:  tests/test_gone.py" in said
    assert "unused" not in project.run(TEST, "-k", "answer", JAXCI_ARTIFACTS_DIR="part").stdout
    report = project.run("report", "--against", "before").passed()
    status = "42.8% of 7 tests pass on cpu, and 28.5% did before; 1 no longer failing"
    assert status in report.stdout
    assert status in (project.path / "test-artifacts/report/report.html").read_text()
