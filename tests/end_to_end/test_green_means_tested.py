"""The source tree never stands in for the wheel, and nothing passes untested."""

import pytest

from support.running import PYPROJECT, SETUPTOOLS, TEST

FROM_THE_VENV = """\
    import subprocess, sys
    import pytest
    import demo

    @pytest.mark.parametrize("n", range(4))
    def test_here(n):
        assert demo.__file__.startswith(sys.prefix)

    def test_in_a_subprocess():
        found = subprocess.check_output([sys.executable, "-c", "import demo; print(demo.__file__)"])
        assert found.decode().startswith(sys.prefix)
    """


@pytest.mark.main_path
def test_every_worker_imports_the_wheel_though_the_sources_are_on_the_path(project):
    project.configure('[tool.pytest.ini_options]\npythonpath = ["."]')
    project.write(
        {"conftest.py": "import demo", "tests/__init__.py": "", "tests/test_demo.py": FROM_THE_VENV}
    )
    run = project.run(TEST, "--import-mode=prepend", JAXCI_WORKERS=2).passed()
    assert run.counts == {"passed": 5}
    assert run.record["phases"][0]["workers"] == 2


@pytest.mark.main_path
def test_one_worker_that_takes_the_source_fails_the_run(project):
    project.write(
        {
            "conftest.py": """\
            import importlib.util, os, sys
            if os.environ.get("PYTEST_XDIST_WORKER") == "gw1":
                spec = importlib.util.spec_from_file_location("demo", "demo/__init__.py")
                sys.modules["demo"] = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(sys.modules["demo"])
            """
        }
    )
    run = project.run(TEST, JAXCI_WORKERS=2).failed(
        "demo was imported from", "not from the installed wheel"
    )
    assert (run.counts, run.record["outcome"]) == ({"passed": 1}, "failed")
    assert run.junit.find(".//failure") is not None


def test_the_source_under_another_name_fails_the_run(empty):
    test = "from src import demo\n\ndef test_it():\n    assert demo.ANSWER\n"
    files = {"src/demo/__init__.py": "ANSWER = 1", "conftest.py": "", "tests/test_it.py": test}
    empty.write({"pyproject.toml": PYPROJECT, **files})
    empty.run(TEST).failed("src.demo was imported from")


@pytest.mark.parametrize("module", ["demo/sub/__init__.py", "helper.py"])
def test_a_module_that_was_left_out_of_the_wheel_is_missed(project, module):
    name = module.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    project.write({"pyproject.toml": SETUPTOOLS, "conftest.py": "", module: ""})
    project.write({"demo/__init__.py": f"import {name}\nANSWER = 42\n"})
    project.run(TEST).failed(f"No module named '{name}'")


@pytest.mark.parametrize(
    "mode", [pytest.param("prepend", marks=pytest.mark.main_path), "importlib"]
)
def test_tests_inside_the_package_run_against_the_wheel(empty, mode):
    check = "def test_it(number):\n    assert core.__file__.startswith(sys.prefix) and number\n"
    empty.write(
        {
            "pyproject.toml": SETUPTOOLS,
            "demo/__init__.py": "",
            "demo/core.py": 'def f():\n    """\n    >>> "/venv/" in __file__\n    True\n    """',
            "demo/conftest.py": "import pytest\n\n@pytest.fixture\ndef number():\n    return 1\n",
            "demo/core_test.py": f"import sys\nfrom . import core\n{check}",
            # Not in the wheel.
            "demo/tests/__init__.py": "",
            "demo/tests/helper.py": "from .. import core",
            "demo/tests/test_core.py": f"import sys\nfrom .helper import core\n{check}",
        }
    )
    run = empty.run(TEST, f"--import-mode={mode}", "--doctest-modules").passed()
    assert run.counts == {"passed": 3}


def test_the_doctests_of_a_file_that_is_not_in_the_wheel_run_and_prove_nothing(project):
    project.write({"pyproject.toml": SETUPTOOLS, "demo/more/left.py": '"""\n>>> 1\n1\n"""'})
    flags = ("--doctest-modules", "--import-mode=importlib")
    assert project.run(TEST, *flags).passed().counts == {"passed": 2}
    project.write({"tests/test_left.py": "from demo.more import left"})
    run = project.run(TEST, *flags).failed("No module named 'demo.more'")
    assert run.record["unproved"][0].startswith("demo/more/left.py is not in the wheel")


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ("import demo", "no tests were selected"),
        pytest.param("def test_a(): pass", "without importing demo", marks=pytest.mark.main_path),
        (
            "import demo, pytest\ndef test_a(): assert demo\ndef test_b(): pytest.exit('', 0)",
            "1 test did not run",
        ),
    ],
)
def test_nothing_tested_is_not_green(project, test, said):
    project.write({"tests/test_demo.py": test})
    assert project.run(TEST).failed(said).record["outcome"] == "failed"


@pytest.mark.main_path
def test_arguments_reach_pytest_and_a_path_replaces_the_selection(project):
    project.configure('[tool.jaxci]\ntests = ["tests"]')
    other = "import demo\ndef test_one(): assert demo\ndef test_two(): assert not demo\n"
    project.write({"other/test_other.py": other})
    assert project.run(TEST, "-k", "not other").passed().counts == {"passed": 1}
    run = project.run(TEST, "other", "-k", "one").passed()
    assert [case.get("name") for case in run.junit.iter("testcase")] == ["test_one"]
    assert run.record["pytest_args"] == ["other", "-k", "one"]
    project.run(TEST, "--no-such-flag").failed("unrecognized arguments: --no-such-flag")


def test_an_empty_wheel_is_not_green(project):
    project.write({"pyproject.toml": SETUPTOOLS.replace('["demo"]', "[]"), "conftest.py": ""})
    project.run(TEST).failed("holds no package")


def test_a_wheel_that_fails_to_import_does_not_count_as_imported(project):
    project.configure("[tool.pytest.ini_options]\naddopts = \"-m 'not slow'\"")
    skipping = "import pytest\ndemo = pytest.importorskip('demo')"
    files = {"tests/test_demo.py": skipping, "tests/test_other.py": "def test_a(): assert 2 > 1"}
    project.write({"demo/__init__.py": "import no_such_module", **files})
    project.run(TEST).failed("without importing demo")


def test_a_left_out_module_is_missed_though_a_test_loaded_it_first(project):
    files = {"conftest.py": "import helper", "helper.py": "X = 42"}
    project.write({"demo/__init__.py": "from helper import X as ANSWER\n", **files})
    project.run(TEST).failed("demo imports helper")


def test_a_test_that_was_only_set_up_has_not_passed(project):
    assert project.run(TEST, "--setup-plan").failed("nothing was tested").counts == {}


@pytest.mark.parametrize(("code", "status"), [("ANSWER = 42", 0), ("import no_such_module", 1)])
def test_an_import_in_a_forked_child_counts_if_it_succeeds(project, code, status):
    test = """\
        import multiprocessing
        def test_apart():
            child = multiprocessing.get_context("fork").Process(target=__import__, args=["demo"])
            child.start()
            child.join()
            assert child.exitcode is not None
        """
    project.write({"demo/__init__.py": code, "tests/test_demo.py": test})
    run = project.run(TEST)
    assert (run.status, run.counts) == (status, {"passed": 1}), run
