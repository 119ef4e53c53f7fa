"""`bisect`, on real repositories and real indexes."""

import json
import shutil
import signal

import pytest

from support.running import TEST, commit_all, git, snapshot, wait_for
from support.wheels import make_wheel

RECORD = f"test-artifacts/{TEST}"
SOURCE = "demo/__init__.py"


def commit(project, files):
    project.write(files)
    commit_all(project.path)
    return git(project.path, "rev-parse", "HEAD").strip()


def bisect(project, *args, record=RECORD, **env):
    run = project.run("bisect", record, "--json", *args, **env)
    run.answer = json.loads(run.stdout)
    run.found = [(c["kind"], c["name"], c["good"], c["bad"]) for c in run.answer["culprits"]]
    return run


def history(project, count, files_at):
    """Commits that each change something harmless too."""
    return [commit(project, {"n.txt": str(n), **files_at(n)}) for n in range(count)]


@pytest.fixture
def project(project, request):
    # Another test's last green run is of another repository.
    for path in project.cache.glob("jaxci-1/last-green/*/record.json"):
        if json.loads(path.read_text())["project"].get("folder") == str(project.path):
            path.unlink()
    project.write({"name.txt": request.node.name})
    return project


@pytest.fixture
def release(project, tmp_path):
    """Publishes `demo_helper` in a folder of wheels, from which the project takes it."""
    (folder := tmp_path / "wheels").mkdir()
    project.write({"requirements-test.txt": f"--find-links {folder}\ndemo_helper\ndemo_other\n"})

    def publish(version, code, name="demo_helper"):
        make_wheel(folder, name, version, {f"{name}.py": code})

    publish("1", "", "demo_other")
    return publish


def test_tree_map_is_traced_to_jax_0_6_0(project):
    test = "import demo, jax\ndef test_it(): assert jax.tree_map(abs, [-1]) == [1]"
    commit(project, {"tests/test_demo.py": test})
    project.run(TEST, JAXCI_JAX_VERSION="0.4.38").passed()
    project.run(TEST).failed("changed: jax from 0.4.38 to", f"bisect -- {RECORD}/record.json")
    run = bisect(project).passed()
    assert run.answer["culprits"] == [
        {"kind": "package", "name": "jax", "good": "0.5.3", "bad": "0.6.0"}
    ]
    assert "culprit: jax 0.6.0 (0.5.3 passes)\n" in run.stderr
    assert "pin:     jax<0.6.0\n" in run.stderr
    assert "compare/jax-v0.5.3...jax-v0.6.0" in run.stderr
    assert run.answer["green_with_pins"]


def test_one_bad_commit_among_64_of_which_some_do_not_build(project):
    pyproject = (project.path / "pyproject.toml").read_text()

    def files_at(n):
        broken = (
            pyproject.replace("flit_core.buildapi", "absent") if n in (31, 32, 47) else pyproject
        )
        return {SOURCE: f"ANSWER = {42 + (n >= 41)}", "pyproject.toml": broken}

    commits = history(project, 64, files_at)
    project.run(TEST).failed()
    before = snapshot(project.path)
    run = bisect(project, "--good", commits[0]).passed()
    assert run.found == [("commit", "demo", commits[40], commits[41])]
    assert "skipped" in [trial["verdict"] for trial in run.answer["trials"]]
    assert len(run.answer["trials"]) <= 12
    assert "trials left" in run.stderr
    assert snapshot(project.path) == before


def test_a_commit_and_a_release_that_fail_only_together(project, release):
    test = "import demo, demo_helper\ndef test_it(): assert not (demo.NEW and demo_helper.NEW)"
    release("1", "NEW = False")
    commits = [commit(project, {"tests/test_demo.py": test, SOURCE: "NEW = False"})]
    project.run(TEST).passed()
    commits += history(project, 5, lambda n: {SOURCE: f"NEW = {n >= 2}"})
    for n in range(2, 7):
        release(str(n), f"NEW = {n >= 4}")
    release("2", "", "demo_other")
    project.run(TEST).failed("demo-helper from 1 to 6")
    run = bisect(project).passed()
    assert run.found == [
        ("commit", "demo", commits[2], commits[3]),
        ("package", "demo-helper", "3", "4"),
    ]
    assert "demo and demo-helper fail only together" in run.stderr
    assert run.answer["pins"] == ["demo-helper<4"]


def test_a_pin_that_uncovers_another_failure(project, release):
    release("1", "")
    commit(
        project, {"tests/test_demo.py": "import demo, demo_helper, demo_other\ndef test_it(): pass"}
    )
    project.run(TEST).passed()
    release("2", "raise KeyError('first')")
    release("2", "raise OSError('second')", "demo_other")
    project.run(TEST).failed()
    answer = bisect(project).passed().answer
    assert (answer["pins"], answer["green_with_pins"]) == (["demo-helper<2", "demo-other<2"], True)


def test_commits_that_cannot_be_tried_leave_a_range(project):
    sources = ["ANSWER = 42", "ANSWER = 42", "(", "(", "ANSWER = 0"]
    commits = history(project, 5, lambda n: {SOURCE: sources[n]})
    project.run(TEST).failed()
    run = bisect(project, "--good", commits[0]).passed()
    assert run.answer["culprits"][0]["untested"] == commits[2:4]
    assert "cannot be told apart" in run.stderr


ORDERED = """\
    import demo
    seen = []
    def test_a(): seen.append(1)
    def test_b(): assert not (seen and demo.BAD)
    """


@pytest.mark.parametrize(
    ("files", "bad", "env"),
    [
        ({}, "import absent", {}),
        ({"conftest.py": "import demo"}, "import absent", {}),
        ({}, "import os\nos.abort()", {}),
        ({}, "import time\ntime.sleep(600)", {"JAXCI_TEST_TIMEOUT": 4}),
        ({"tests/test_demo.py": ORDERED}, "BAD = True", {}),
    ],
    ids=["import", "conftest", "crash", "timeout", "earlier-test"],
)
def test_each_kind_of_failure(project, files, bad, env):
    good = commit(project, {**files, SOURCE: "ANSWER, BAD = 42, False"})
    culprit = commit(project, {SOURCE: bad})
    project.run(TEST, **env).failed()
    assert bisect(project, "--good", good).passed().found == [("commit", "demo", good, culprit)]


def test_a_command_and_a_commit_on_a_merged_branch(project):
    start = commit(project, {})
    git(project.path, "checkout", "-qb", "branch")
    branch = history(project, 3, lambda n: {SOURCE: "" if n else "ANSWER = 1"})
    git(project.path, "checkout", "-q", "-")
    commit(project, {"other.txt": ""})
    git(project.path, "merge", "-q", "--no-edit", "branch")
    project.run(
        name := TEST.replace("test", "run"), "python", "-c", "from demo import ANSWER"
    ).failed()
    run = bisect(project, "--good", start, record=f"test-artifacts/{name}").passed()
    assert run.found == [("commit", "demo", branch[0], branch[1])]


def test_uncommitted_changes_need_no_good_end(project):
    head = commit(project, {})
    project.write({SOURCE: "ANSWER = 0", "data.csv": "1,2"})
    project.run(TEST).failed()
    run = bisect(project).passed()
    [note] = run.answer["notes"]
    assert note.startswith("in the bad run, the change to data.csv was not saved")
    assert run.answer["culprits"] == [
        {"kind": "commit", "name": "demo", "good": head, "bad": head, "uncommitted": True}
    ]
    assert "the uncommitted changes to demo" in run.stderr


def test_a_new_test_file_goes_back_with_the_trials(project):
    commits = history(project, 4, lambda n: {"demo/other.py": f"N = {n}"})
    project.write({"tests/test_new.py": "from demo.other import N\ndef test_it(): assert N < 2"})
    project.run(TEST).failed()
    assert bisect(project, "--good", "HEAD~3").passed().found == [("commit", "demo", *commits[1:3])]


def test_a_setting(project, tmp_path):
    test = "import demo, os\ndef test_it(): assert 'JAX_ENABLE_X64' not in os.environ"
    commit(project, {"tests/test_demo.py": test})
    shutil.copytree(project.run(TEST).passed().folder, tmp_path / "night/leg")
    project.run(TEST, JAXCI_ENABLE_X64=1, JAX_TRACEBACK_FILTERING="off").failed()
    run = bisect(project, "--good", tmp_path / "night", record="test-artifacts").passed()
    assert run.found == [("setting", "JAXCI_ENABLE_X64", "", "1")]
    assert run.answer["green_with_pins"]


@pytest.mark.parametrize("fails_at", [{0}, {0, 1, 2, 5}], ids=["never-again", "now-and-then"])
def test_a_flaky_test_gets_nothing_blamed(project, tmp_path, fails_at):
    (counter := tmp_path / "runs").mkdir()
    test = f"""\
        import demo, os
        def test_it():
            n = len(os.listdir({str(counter)!r}))
            os.mkdir(f"{counter}/{{n}}")
            assert n not in {fails_at}
        """
    commits = history(project, 2, lambda n: {"tests/test_demo.py": test})
    project.run(TEST, JAXCI_COMPILE_CACHE=0).failed()
    run = bisect(project, "--good", commits[0]).failed("flaky", "nothing is blamed")
    assert run.answer["culprits"] == []


def test_an_interrupted_search_goes_on_where_it_stopped(project, tmp_path):
    (runs := tmp_path / "runs").mkdir()
    test = "import demo, tempfile\ndef test_it():\n"
    test += f"    tempfile.mkdtemp(dir={str(runs)!r})\n    assert demo.N < 3"
    commits = history(project, 6, lambda n: {"tests/test_demo.py": test, SOURCE: f"N = {n}"})
    project.run(TEST).failed()
    process = project.start("bisect", RECORD, "--good", commits[0])
    wait_for(lambda: len(list(runs.iterdir())) >= 5, 300)
    process.send_signal(signal.SIGINT)
    assert "goes on from here" in project.finish(process, "bisect").output

    run = bisect(project, "--good", commits[0]).passed()
    assert run.found == [("commit", "demo", *commits[2:4])]
    # The red run itself, and at most the one that was interrupted, beyond the trials.
    assert len(list(runs.iterdir())) <= sum(trial["runs"] for trial in run.answer["trials"]) + 2


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--good", "yesterday-ish"], "is no record, no commit of this repository and no date"),
        (["--good", "HEAD"], "the good end does not pass"),
    ],
)
def test_a_good_end_that_is_none(project, args, said):
    commit(project, {SOURCE: "ANSWER = 0"})
    project.run(TEST).failed()
    assert said in bisect(project, *args).failed(said).answer["error"]


def test_a_green_record_has_nothing_to_trace(project):
    project.run(TEST).passed()
    bisect(project).failed("has no failure to trace")
