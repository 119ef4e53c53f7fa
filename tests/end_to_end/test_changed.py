"""`--changed`: which files run again, and what is said of those that do not.

The rule's cases are in tests/unit/cell/test_changed_rule.py.
"""

import json
import re
import shutil
import signal

import pytest

from support import JAX, PYTHON, machines
from support.running import JAXCI, SETUPTOOLS, TEST, Workspace, commit_all, git, wait_for
from support.terminal import terminal

# Notes go by the project's name, which all these tests share.
pytestmark = pytest.mark.xdist_group("changed")

LIBRARY = '''\
"""A library."""
import functools, os
LIMIT = 3
UNUSED = 1

def one():
    """Gives 1."""
    return 1

def two(start=1):
    return start + 1

def never():
    return 0
'''
FILES = {
    "demo/__init__.py": LIBRARY,
    "tests/test_demo.py": "import demo\ndef test_one(): assert demo.one() == 1\n",
    "tests/test_two.py": "import demo\ndef test_two(): assert demo.two() < demo.LIMIT\n",
}


@pytest.fixture
def project(project):
    project.write(FILES)
    project.forget_passes()
    return project


def changed(project, *args, session=TEST, **options):
    run = project.run(session, "--changed", *args, **options)
    run.reasons = dict(re.findall(r"(?m)^# run (?:\w+/)*test_(\w+)\.py: (.*)", run.log))
    return run


def unforked(run):
    return re.findall(r"(?m)^  \S+/bin/pytest .*", run.log)


def edit(project, old, new, name="demo/__init__.py"):
    text = (project.path / name).read_text()
    assert old in text
    project.write({name: text.replace(old, new)})


@pytest.mark.main_path
def test_an_edit_runs_only_the_files_that_it_reaches(project):
    assert changed(project).passed().reasons.keys() == {"demo", "two"}
    edit(project, "return 1", "return 2 - 1")
    edit(project, "LIMIT = 3", "# A comment\n\nLIMIT = (3)")
    edit(project, "return 0", "return 5")
    project.write({"demo/unused.py": "", "docs/index.rst": "", ".github/CODEOWNERS": ""})
    project.write({"README.md": "", "tests/test_new.py": "def test_new(): pass"})
    run = changed(project).passed()
    assert run.reasons == {"demo": "one changed, in demo/__init__.py", "new": "it has not run yet"}
    assert run.counts == {"passed": 3}


@pytest.mark.main_path
def test_a_body_that_no_longer_compiles_fails_every_file(project):
    changed(project).passed()
    edit(project, "return 0", "break")
    assert changed(project).failed("SyntaxError").counts == {"failed": 2}


def test_a_plugin_that_imports_the_package_before_jaxcis_own(project):
    project.configure('[tool.pytest.ini_options]\naddopts = "-p demo.plugin"')
    project.write(
        {
            "demo/plugin.py": "import demo, os\nWIDE = os.environ.get('WIDE')",
            # With this, no file is forked from a process that has been tracked from its start.
            "tests/conftest.py": "import os\nos.environ['NARROW'] = '1'\nimport numpy",
            "tests/test_demo.py": "import demo\ndef test_it(): assert demo.LIMIT == 3",
            "tests/test_two.py": "import demo\ndef test_it(): assert not demo.plugin.WIDE",
        }
    )
    assert len(unforked(changed(project).passed())) >= 2
    assert changed(project, WIDE="1").failed("test_two.py").counts == {"passed": 1, "failed": 1}
    edit(project, "LIMIT = 3", "LIMIT = 4")
    assert changed(project, WIDE="1").failed("test_demo.py").counts == {"failed": 2}


# By test file: what it does, and why it has to run after the edits.
USES = {
    "opens": ("assert open('docs/a.txt').read() == 'a'", "docs/a.txt changed"),
    "lists": ("assert len(os.listdir('listed')) == 1", "the files in listed changed"),
    "probes": ("assert not os.path.exists('flag.md')", "flag.md changed"),
    "variable": ("assert os.environ.get('FLAVOUR') is None", "$FLAVOUR changed"),
    "source": ("assert 'Comment' not in inspect.getsource(demo.never)", "demo/__init__.py changed"),
    "resource": (
        "assert b'Comment' not in pkgutil.get_data('demo', '__init__.py')",
        "demo/__init__.py changed",
    ),
    "code": ("assert demo.never.__code__.co_nlocals < 1", "never changed, in demo/__init__.py"),
    "optional": (
        "assert importlib.util.find_spec('demo.extra') is None",
        "the files in demo changed",
    ),
    "broken": (
        "pytest.raises(SyntaxError, importlib.import_module, 'broken')",
        "tests/broken.py changed",
    ),
}


def test_all_else_that_a_file_can_use(project):
    start = "import demo, importlib.util, inspect, os, pkgutil, pytest\ndef test_it(): "
    project.write({f"tests/test_{name}.py": start + code for name, (code, _) in USES.items()})
    project.write({"docs/a.txt": "a", "listed/a.md": "", "tests/broken.py": "("})
    changed(project).passed()
    assert not changed(project, OTHER="1").passed().reasons

    project.write({"docs/a.txt": "b", "listed/b.md": "", "flag.md": "", "demo/extra.py": ""})
    project.write({"tests/broken.py": "()"})
    edit(project, "return 0", "local = 77  # Comment")
    run = changed(project, FLAVOUR="x").failed()
    assert run.counts == {"passed": 2, "failed": len(USES)}
    assert run.reasons == {name: reason for name, (_, reason) in USES.items()}


def test_a_helper_behind_jit_and_a_test_that_is_added_to_a_star_imported_file(project):
    fixture = "import demo, pytest\nfrom shared import *\n@pytest.fixture\ndef size(): return {}"
    shared = "def test_positive(size): assert size > 0\n"
    project.write(
        {
            "demo/fast.py": "import jax\ndef helper(x): return x * 2\n"
            "@jax.jit\ndef double(x): return helper(x)",
            "tests/test_a.py": "from demo.fast import double\ndef test_a(): assert double(0) == 0",
            "tests/test_b.py": "from demo.fast import double\ndef test_b(): assert double(1) == 2",
            "tests/shared.py": shared,
            "tests/test_demo.py": fixture.format(1),
            "tests/test_two.py": fixture.format(9),
        }
    )
    changed(project).passed()
    edit(project, "x * 2", "x * 3", "demo/fast.py")
    project.write({"tests/shared.py": f"{shared}def test_small(size): assert size < 5"})
    run = changed(project).failed("test_b", "test_two.py")
    assert run.counts == {"passed": 4, "failed": 2}
    assert run.reasons["a"] == run.reasons["b"] == "helper changed, in demo/fast.py"


def test_in_doubt_it_runs_but_not_for_files_that_it_makes_for_itself(project):
    start = "import multiprocessing, subprocess\ndef test_it(tmp_path): "
    tests = {
        "process": "subprocess.run(['true'])",
        "spawn": "p = multiprocessing.get_context('spawn').Process(); p.start(); p.join()",
        "counter": "open('counter.md', 'a+').write('.')",
        "own": "(p := tmp_path / 'a').write_text('a'); assert p.read_text()",
    }
    project.write({f"tests/test_{name}.py": start + code for name, code in tests.items()})
    changed(project).passed()
    assert changed(project).passed().reasons == {
        "process": "it starts a process",
        "spawn": "it starts processes",
        "counter": "counter.md changed while it ran",
    }


def test_what_runs_everything(project):
    def reasons(*args, **env):
        found = changed(project, *args, **env).passed().reasons
        assert found.keys() == {"demo", "two"}
        return set(found.values())

    changed(project).passed()
    assert not changed(project, "-q", "-x", "-n2").passed().reasons
    assert reasons("-W", "error") == {"it has not run yet"}
    project.write({"tests/conftest.py": ""})
    assert reasons() == {"tests/conftest.py changed"}
    assert reasons(OMP_NUM_THREADS=1) == {"the variables changed"}
    # The test of coverage needs this venv too.
    project.write({"requirements-test.txt": "pytest-cov"})
    assert reasons(OMP_NUM_THREADS=1) == {"the packages changed"}


def test_failures_are_never_carried_over_and_run_first(project):
    project.write({"tests/test_z.py": "def test_ok(): pass\ndef test_bad(): assert False"})
    project.write(
        {"tests/test_crash.py": "import os\ndef test_a(): os.abort()\ndef test_b(): pass"}
    )
    assert changed(project).failed("SIGABRT").counts == {"passed": 4, "failed": 1, "crashed": 1}
    edit(project, "return 1", "return 2 - 1")
    run = changed(project).failed()
    assert list(run.reasons)[2:] == ["demo"]
    assert run.reasons["z"] == run.reasons["crash"] == "it failed last time"

    run = changed(project, "--lf").failed()
    assert (run.reasons.keys(), run.counts) == ({"z", "crash"}, {"failed": 1, "crashed": 1})
    assert changed(project, "-x").failed().record["phases"][0]["files"]["ran"] == 1


def test_k_opens_only_the_files_that_can_match(project):
    code = "import demo, pytest\n@pytest.mark.parametrize('n', [demo.UNUSED])\ndef test_n(n): pass"
    project.write({"tests/test_named.py": code})
    run = changed(project, "-k", "one or n[2]").passed()
    assert (list(run.reasons), run.counts) == (["demo"], {"passed": 1})
    edit(project, "UNUSED = 1", "UNUSED = 2")
    assert changed(project, "-k", "one or n[2]").passed().counts == {"passed": 2}
    edit(project, "test_two", "test_none", "tests/test_two.py")
    run = changed(project, "-k", "none").passed()
    assert (list(run.reasons), run.log.count("test session starts")) == (["two"], 1)
    changed(project, "-k", "absent").failed("no tests were selected")
    changed(project, "-k", "one and").failed("Wrong expression")


TAKING = {
    "imported": "import importlib; taken = vars(importlib.import_module('test_' + 'imported'))",
    "run": "import runpy; taken = runpy.run_path('tests/test_run.py')",
    "cyclic": "import helper; taken = vars(helper.base)",
}


def test_k_finds_a_test_that_one_file_takes_from_another(project):
    base = "def test_old(): assert VALUE\nVALUE = 1\n"
    tests = "{name: test for name, test in taken.items() if name.startswith('test')}"
    for name, taking in TAKING.items():
        project.write({f"tests/test_{name}.py": base})
        project.write({f"tests/test_takes_{name}.py": f"{taking}\nglobals().update({tests})\n"})
    project.write({"tests/test_cyclic.py": f"import helper\n{base}"})
    project.write({"tests/helper.py": "import test_cyclic as base"})
    assert changed(project, "-k", "test_old").passed().counts == {"passed": 6}
    for name in TAKING:
        edit(project, "test_old", f"test_new_{name}", f"tests/test_{name}.py")
        run = changed(project, "-k", f"new_{name}").passed()
        assert run.reasons.keys() == {name, f"takes_{name}"}


def test_plugins_see_each_file_as_the_selection(project):
    hook = "def pytest_collection_finish(session): print('ARGS', session.config.args)"
    project.write({"conftest.py": hook})
    log = changed(project, "tests/test_demo.py::test_one", "tests/test_two.py").passed().log
    assert "ARGS ['tests/test_demo.py::test_one']" in log
    assert "ARGS ['tests/test_two.py']" in log
    assert list(changed(project, "tests").passed().reasons) == ["demo"]


def test_a_dry_run_gives_the_reasons_and_every_output_tells_what_was_carried_over(project):
    first = changed(project).passed().record
    started = first["started"]
    edit(project, "return 1", "return 2 - 1")
    preview = changed(project, "--dry-run").passed()
    assert re.findall(r"(tests/\S+) +(.*)", preview.stdout) == [
        ("tests/test_demo.py", "one changed, in demo/__init__.py")
    ]
    assert preview.record == first
    run = changed(project).passed()
    assert (run.counts, run.record["carried_over"]) == ({"passed": 2}, {started: 1})
    assert "1 file ran, 1 test carried over" in run.output
    assert f"carried: 1 test from the run of {started}" in run.output
    marked = [case.get("name") for case in run.junit.iterfind(".//testcase[properties]")]
    assert marked == ["test_two"]
    assert "nothing had to run" in changed(project).passed().output

    assert "carried over: 2 tests" in project.run("report").passed().output
    project.run("publish", "--dry-run").failed("carried tests over")
    release = changed(project, "--env", "release").passed()
    assert not release.record["carried_over"]
    assert "a release runs every test" in release.output


def test_another_checkout_of_a_later_commit_starts_from_these_notes(project, tmp_path):
    pyproject = SETUPTOOLS.replace('"setuptools"]', '"setuptools", "setuptools-scm"]')
    scm = 'dynamic = ["version"]\n[tool.setuptools_scm]\nversion_file = "demo/_version.py"'
    project.write({"pyproject.toml": pyproject.replace('version = "1.0"', scm)})
    edit(project, "LIMIT = 3", "from ._version import __version__\nLIMIT = 3")
    commit_all(project.path)
    changed(project).passed()

    other = Workspace(tmp_path / "pull request", tmp_path / "cache")
    git(tmp_path, "clone", "-q", project.path, other.path)
    shutil.copytree(project.notes(), other.notes())
    edit(other, "return 1", "return 2 - 1")
    commit_all(other.path)
    assert list(changed(other).passed().reasons) == ["demo"]


@pytest.mark.parametrize("count", [2, 3])
def test_shards_make_a_whole_report(project, count):
    code = "import demo, pytest\n@pytest.mark.parametrize('n', range(3))\ndef test_n(n): pass"
    project.write({"tests/test_two.py": code})
    for _ in range(2):
        for n in range(1, count + 1):
            changed(
                project, f"--shard={n}/{count}", JAXCI_ARTIFACTS_DIR=f"test-artifacts/{n}"
            ).passed()
    report = project.run("report").passed().output
    assert "4 passed" in report
    assert report.count("carried over") == count


@pytest.mark.main_path
def test_a_file_is_forked_unless_its_conftest_sets_variables_before_jax(project):
    project.write(
        {
            "tests/wide/conftest.py": "import numpy, os\nos.environ['JAX_ENABLE_X64'] = '1'",
            "tests/wide/test_wide.py": "import jax\ndef test_it(): assert jax.config.x64_enabled",
            "tests/test_lazy.py": "import sys\ndef test_it(): assert 'jax' not in sys.modules",
            "tests/test_gc.py": "import gc, jax\n"
            "def test_it(): assert any(each is jax.jit for each in gc.get_objects())",
            "tests/test_demo.py": "import jax\ndef test_it(): assert not jax.config.x64_enabled",
            "tests/test_two.py": "import demo, jax, sys\n"
            "def test_it(): assert '_jaxci.fork_server' in sys.orig_argv",
        }
    )
    run = changed(project).passed()
    assert run.counts == {"passed": 5}
    assert len(unforked(run)) == 1
    assert "Warning" not in run.log


def test_each_file_has_its_own_coverage_data(project):
    project.configure('[tool.jaxci]\ntest-requires = ["pytest-cov"]')
    run = changed(project, "--cov=demo", JAXCI_WORKERS=2).passed()
    measured = json.loads((run.folder / "coverage.json").read_text())["files"]["demo/__init__.py"]
    assert measured["missing_lines"] == [len(LIBRARY.splitlines())]
    assert not list(project.path.glob(".coverage*"))

    changed(project, "--cov=demo", "--cov-fail-under=100").failed("coverage's threshold counts")
    project.configure("[tool.coverage.report]\nfail_under = 100")
    for _ in range(2):
        changed(project, "--cov=demo").failed("coverage's threshold counts")


def test_a_test_that_hangs_is_named(project):
    project.write({"tests/test_hang.py": "import time\ndef test_it(): time.sleep(600)"})
    run = changed(project, JAXCI_TEST_TIMEOUT=3).failed("test_hang.py", "in test_it")
    assert run.counts == {"passed": 2, "timed_out": 1}


def test_an_interrupt_keeps_the_passes_so_far(project, tmp_path):
    slow = f"import time\ndef test_it(): open('{tmp_path}/on', 'w').close(); time.sleep(600)"
    project.write(
        {"tests/test_z.py": slow, "tests/test_two.py": FILES["tests/test_two.py"] + "#" * 999}
    )
    process = project.start(TEST, "--changed")
    wait_for((tmp_path / "on").exists)
    process.send_signal(signal.SIGTERM)
    assert project.finish(process, TEST).record["outcome"] == "interrupted"
    (project.path / "tests/test_z.py").unlink()
    assert "two" not in changed(project).passed().reasons


def test_each_file_gets_one_accelerator_and_the_second_phase_all(project, machine, index):
    machines.amd_tree(machine, 2)
    machines.plugin_pair(index.folder, "jax-rocm7", "rocm", f"{JAX}.post1+rocm7.2.0")
    tests = "import demo, jax, pytest\ndef test_one(): assert jax.device_count() == 1\n"
    tests += "@pytest.mark.multiaccelerator\ndef test_all(): assert jax.device_count() == 2\n"
    project.write({"tests/test_demo.py": tests})
    options = {"session": f"test-{PYTHON}-rocm", "FAKE_DEVICES": 2, "JAXCI_WORKERS": 2}
    assert changed(project, **options).passed().counts == {"passed": 3}
    run = changed(project, **options).passed()
    assert (run.counts, run.reasons) == ({"passed": 3}, {})


def test_watch(project, tmp_path):
    with terminal([*JAXCI, "-s", "watch"], project.path, project.env) as screen:

        def after(files, text):
            screen.screen = ""
            project.write(files)
            screen.expect(text)

        screen.expect("Waiting for a save")
        after({"demo/__init__.py": LIBRARY.replace("return 1", "return 7")}, "Waiting for a save")
        first, _, cell = screen.screen.partition("build demo")
        assert "with no build" in first
        assert "tests/test_demo.py::test_one (assert 7 == 1)" in first
        assert "1 passed, 1 failed; 1 file ran, 1 test carried over" in cell

        slow = "import time\ndef test_bad(): assert 0\ndef test_slow(): time.sleep(600)"
        after({"demo/__init__.py": LIBRARY, "tests/test_slow.py": slow}, "test_slow.py::test_bad")
        after({"tests/test_slow.py": "def test_slow(): open('out.txt', 'w').close()"}, "3 passed")
        assert "starting over" in screen.screen
        assert "nothing had to run" not in screen.screen
        screen.expect("Waiting for a save")
        screen.type("\x03")
        assert screen.status() == 0


def test_watch_goes_on_to_the_other_files_and_speaks_up_if_one_fails(project, tmp_path):
    # Nothing tells jaxci of a file that native code looks for, outside the project.
    unseen = f"assert ctypes.CDLL(None).access(b'{tmp_path}/flag', 0) or os.nice(0) < 19"
    project.write({"tests/test_two.py": f"import ctypes, os\ndef test_two(): {unseen}"})
    argv = [*JAXCI, "-s", "watch", "-P", "3.11"]
    env = project.env | {"JAXCI_JAX_VERSION": ""}
    with terminal(argv, project.path, env) as screen:
        screen.expect("Waiting for a save")
        assert "test-3.11-cpu" in screen.screen
        # On 3.11 no calls are seen, so an edit to any body runs the file that imports it.
        for number, verdict in ((1, "passed"), (2, "failed")):
            screen.screen = ""
            project.write({"demo/__init__.py": LIBRARY.replace("return 0", f"return {number}")})
            screen.expect("Waiting for a save")
            _, _, rest = screen.screen.partition("so far. Running the 1 other file")
            assert verdict in rest
            assert ("test_two" in rest) == (verdict == "failed")
            (tmp_path / "flag").touch()


def test_watch_sees_an_edit_to_a_package_that_jax_itself_imports(project):
    test = "import jax, sys\ndef test_it(): assert sys.modules['zstandard'].IS_RIGHT"
    project.write(
        {
            "pyproject.toml": SETUPTOOLS.replace('["demo"]', '["demo", "zstandard"]'),
            "zstandard/__init__.py": "IS_RIGHT = True",
            "tests/test_import.py": test,
        }
    )
    with terminal([*JAXCI, "-s", "watch"], project.path, project.env) as screen:
        screen.expect("Waiting for a save")
        assert "3 passed" in screen.screen
        screen.screen = ""
        project.write({"zstandard/__init__.py": "IS_RIGHT = False"})
        screen.expect("Waiting for a save")
        assert "2 passed, 1 failed" in screen.screen
        screen.type("\x03")
        assert screen.status() == 0


def test_no_secret_is_among_the_notes_and_each_test_still_counts(project):
    secrets = {"A_TOKEN": "made-up-0123456789", "B_TOKEN": "made-up-9876543210"}
    test = """\
        import demo, os, pytest
        @pytest.mark.parametrize("token", [os.environ["A_TOKEN"], os.environ["B_TOKEN"]])
        def test_login(token): assert demo
        """
    project.write({"tests/test_hub.py": test, ".gitignore": "local.py\n"})
    project.write({"tests/test_local.py": "import demo, local\ndef test_it(): assert local.WORD"})
    project.write({"tests/local.py": "WORD = 'unknown_to_jaxci'"})
    commit_all(project.path)
    assert changed(project, **secrets).passed().counts == {"passed": 5}
    edit(project, "WORD", "OTHER = WORD", "tests/local.py")
    run = changed(project, **secrets).passed()
    assert run.counts == {"passed": 5}
    assert run.reasons == {
        "hub": "its results hold a secret, so they were not kept",
        "local": "tests/local.py changed",
    }
    kept = [*project.notes().iterdir(), *project.history(TEST).iterdir()]
    texts = b"made-up|unknown_to|Gives 1"
    assert not [path for path in kept if re.search(texts, path.read_bytes())]


def test_a_limit_on_warnings_holds_for_all_the_files_together(project):
    project.configure('[dependency-groups]\ntest = ["pytest>=9.1"]')
    test = "import demo, warnings\ndef test_warns(): warnings.warn(__name__)"
    project.write({"tests/test_demo.py": test, "tests/test_two.py": test})
    assert "nothing is carried over" not in changed(project).passed().output
    changed(project, "--max-warnings=1").failed("maximum allowed warnings exceeded")
    project.configure('[tool.pytest]\nmax_warnings = "1"')
    for _ in range(2):
        changed(project).failed("maximum allowed warnings exceeded", "nothing is carried over")


def test_fresh_runs_everything(project):
    """It comes last, since it drops the bytecode that the others share."""
    changed(project).passed()
    assert changed(project, "--fresh").passed().reasons.keys() == {"demo", "two"}
