"""An old record, wheel, venv or bytecode is never taken for a new one."""

import os
import shutil
import signal
import subprocess

import pytest

from support.resolving import (
    build,
    build_with,
    built_file,
    evaluate,
    install,
    resolve,
    use_empty_jax,
    versions,
)
from support.running import (
    JAXCI,
    PYPROJECT,
    SETUPTOOLS,
    TEST,
    commit_all,
    git,
    is_alive,
    snapshot,
    wait_for,
    write,
)
from support.wheels import make_wheel

INSTALLERS = ["uv", "virtualenv"]
PART = {"pyproject.toml": PYPROJECT.replace("demo", "part"), "part.py": "VALUE = 1\n"}
USES_PART = {"tests/test_demo.py": "import demo, part\ndef test_part(): assert part.VALUE == 1"}


def value_of_part(project, **env):
    return evaluate(install(project, **env).passed(), "part", "VALUE")


def test_a_run_that_cannot_find_its_python_turns_the_report_red(project):
    project.run("test").passed()
    project.run("test", JAXCI_PYTHON="/nonexistent").failed("is not a Python that runs")
    project.run("report").failed("is not a Python that runs")
    project.run("test").passed()
    project.run("report").passed()


def test_a_run_without_standard_output_still_leaves_its_verdict(project):
    test = "import demo, pytest\n@pytest.mark.parametrize('n', range({}))\ndef test(n): assert 0"
    # Each has another count, so that no run's record passes for the next one's.
    for count, redirection in enumerate([">&-", ">/dev/full", ">&- 2>&-"], 1):
        project.write({"tests/test_demo.py": test.format(count)})
        run = project.run(TEST, command=["sh", "-c", f'exec "$@" {redirection}', "sh", *JAXCI])
        assert (run.status != 0, run.counts) == (True, {"failed": count})


def test_a_signal_before_the_first_step_supersedes_the_record(project):
    project.run(TEST).passed()
    project.write({"envs/slow.env": "touch waiting\nsleep 30"})
    process = project.start(TEST, "--env", "slow")
    wait_for((project.path / "waiting").exists)
    process.send_signal(signal.SIGTERM)
    assert project.finish(process, TEST).record["outcome"] == "interrupted"


def test_a_build_sees_only_variables_that_are_in_its_key(project):
    build_with(project, 'os.system("env | grep sweet | sort >demo/seen.txt")')

    def seen(**env):
        run = build(project, **env).passed()
        return built_file(project, run, "demo/seen.txt").split(), "build demo" in run.worked

    assert seen() == ([], True)
    assert seen(flavour="sweet", WINDOWID="sweet") == (["flavour=sweet"], True)
    assert seen(flavour="sweet", OLDPWD="x", JAXCI_WORKERS=3) == (["flavour=sweet"], False)
    assert seen() == ([], False)
    project.configure('[tool.jaxci]\nbuild-inputs-env = ["WINDOW*"]')
    assert seen(WINDOWID="2") == ([], True)
    assert seen(WINDOWID="sweet") == (["WINDOWID=sweet"], True)


@pytest.mark.parametrize("variable", ["PIP_CONSTRAINT", "UV_CONSTRAINT"])
def test_constraints_and_the_files_that_they_include(project, tmp_path, variable):
    project.write({"requirements-test.txt": "six\n-c own.txt", "own.txt": "six<2"})
    write(tmp_path, {"outer.txt": "-c inner/pins.txt"})
    for version in ("1.15.0", "1.16.0"):
        write(tmp_path, {"inner/pins.txt": f"six=={version}"})
        run = resolve(project, **{variable: tmp_path / "outer.txt"}).passed()
        assert versions(run, "six") == [version]


@pytest.mark.parametrize("installer", INSTALLERS)
def test_a_dependency_on_a_folder_is_built_from_a_copy_and_follows_edits(
    project, tmp_path, installer
):
    use_empty_jax(project, tmp_path / "jax")
    pyproject = SETUPTOOLS.replace("packages =", "py-modules =").replace("demo", "part")
    write(tmp_path / "part", PART | {"pyproject.toml": pyproject})
    project.configure(f'dependencies = ["part @ {(tmp_path / "part").as_uri()}"]')
    before = snapshot(tmp_path / "part")
    assert value_of_part(project, JAXCI_INSTALLER=installer) == "1"
    assert snapshot(tmp_path / "part") == before
    write(tmp_path, {"part/part.py": "VALUE = 2\n"})
    assert value_of_part(project, JAXCI_INSTALLER=installer) == "2"


def test_a_git_branch_is_followed_and_a_replay_keeps_its_commit(project, tmp_path):
    repository = tmp_path / "part"
    write(repository, PART)
    commit_all(repository)
    git(repository, "branch", "-M", "trunk")
    project.configure(f'dependencies = ["part @ git+{repository.as_uri()}@trunk"]')
    project.write(USES_PART)
    commit_all(project.path)
    shutil.copytree(project.run(TEST).passed().folder, tmp_path / "kept")
    assert project.run(TEST).passed().worked == ["pytest"]

    write(repository, {"part.py": "VALUE = 2\n"})
    commit_all(repository)
    assert value_of_part(project) == "2"
    assert "nothing that the record" in project.run("reproduce", tmp_path / "kept").passed().stdout

    repository.rename(tmp_path / "moved")
    run = install(project).passed()
    assert "its repository cannot be reached" in run.stdout
    assert evaluate(run, "part", "VALUE") == "2"


@pytest.mark.parametrize("installer", INSTALLERS)
def test_a_folder_of_links_with_a_rebuilt_wheel_and_then_a_new_one(project, tmp_path, installer):
    use_empty_jax(project, tmp_path / "jax")
    project.configure('dependencies = ["jaxci-test-part"]')
    project.env |= {"PIP_FIND_LINKS": str(tmp_path / "links"), "JAXCI_INSTALLER": installer}

    def publish(version, value):
        files = {"part/__init__.py": f"VALUE = {value}"}
        make_wheel(tmp_path / "links", "jaxci-test-part", version, files)

    for version, value in (("1.0", "1"), ("1.0", "2")):
        publish(version, value)
        assert value_of_part(project) == value
    publish("1.0", "2")
    unchanged = install(project).passed().worked
    assert not {"build demo", "environment"} & {*unchanged}, "the same bytes are no change"
    publish("1.1", "3")
    assert versions(resolve(project).passed(), "jaxci-test-part") == ["1.1"]


def test_bytecode_follows_a_file_whose_size_and_time_stay(project):
    names = ("tests/helper.py", "tests/ignored.py")
    test = (
        "import demo, helper, ignored\ndef test(): assert (helper.VALUE, ignored.VALUE) == (1, 1)"
    )
    project.write({"tests/test_demo.py": test, ".gitignore": "ignored.py"})
    project.write(dict.fromkeys(names, "VALUE = 1"))
    commit_all(project.path)
    project.run(TEST).passed()
    folder = f"*/bytecode/*{project.path}"
    [helper], [ignored] = (project.cache.glob(f"{folder}/{name[:-3]}.*.pyc") for name in names)
    with helper.open("rb") as first, ignored.open("rb") as second:
        project.run(TEST).passed()
        assert helper.stat().st_ino == os.fstat(first.fileno()).st_ino
        assert ignored.stat().st_ino == os.fstat(second.fileno()).st_ino

    for name in names:
        was = (project.path / name).stat()
        project.write({name: "VALUE = 2"})
        os.utime(project.path / name, ns=(was.st_atime_ns, was.st_mtime_ns))
    project.run(TEST).failed("assert (2, 2) == (1, 1)")


def test_bytecode_hides_no_warning(project):
    names = ("demo/escape.py", "tests/escape.py", "tests/test_escape.py")
    project.write(dict.fromkeys(names, 'DOT = "\\cdot"'))
    users = {"tests/test_wheel.py": "import demo.escape", "tests/test_helper.py": "import escape"}
    project.write(users)
    project.run(TEST).passed()
    failures = project.run(TEST, "-W", "error").failed().record["failures"]
    assert ["invalid escape sequence" in str(failure) for failure in failures] == [True] * 3


@pytest.mark.parametrize("workers", [1, 2])
def test_no_pytest_outlives_a_jaxci_that_is_killed(project, workers):
    test = """\
        import demo, os, time
        def test_holds_the_device():
            open("pids.partial", "w").write(f"{os.getpid()} {os.getppid()}")
            os.rename("pids.partial", "pids")
            time.sleep(60)
        """
    project.write({"tests/test_demo.py": test})
    process = project.start(TEST, JAXCI_WORKERS=workers)
    wait_for((project.path / "pids").exists)
    process.kill()
    project.finish(process, TEST)
    wait_for(lambda: not any(map(is_alive, (project.path / "pids").read_text().split())), 20)


@pytest.mark.parametrize(
    ("setting", "attributes"), [("true", ""), ("input", ""), ("false", "* text=auto\n")]
)
def test_a_replay_keeps_line_ends(project, setting, attributes):
    project.write({".gitattributes": attributes, ".gitignore": "dist"})
    project.write({"demo/kept": b"a\r\n", "demo/edited": b"a\r\n", "demo/unix": b"a\n"})
    git(project.path, "init", "-q")
    git(project.path, "config", "core.autocrlf", setting)
    commit_all(project.path)
    project.write({"demo/edited": b"b\r\na\r\n", "demo/new": b"a\r\n"})
    git(project.path, "add", "--intent-to-add", "demo/new")
    run = build(project).passed()
    ends = [built_file(project, run, f"demo/{name}") for name in ("kept", "edited", "new", "unix")]
    assert ends == ["a\r\n", "b\r\na\r\n", "a\r\n", "a\n"]
    # The record holds the wheel's hash.
    replay = project.run("reproduce", run.folder).passed()
    assert "nothing that the record holds differs" in replay.stdout


def test_eviction_says_what_went(project, tmp_path):
    project.env["JAXCI_CACHE_DIR"] = str(tmp_path / "cache")
    assert "CACHE_LIMIT" not in build(project).passed().stdout
    project.write({"demo/new.py": ""})
    said = build(project, JAXCI_CACHE_LIMIT="1K").passed().stdout
    [line] = [line for line in said.splitlines() if "JAXCI_CACHE_LIMIT" in line]
    assert "wheels" in line


def test_secrets_reach_no_artifact_and_lookalikes_spoil_none(project):
    test = """\
        import demo, json, os
        def test_prints():
            found = [os.environ[n] for n in ("PGPASSWORD", "STORE_SECRET", "API_TOKEN", "URL")]
            print(found, json.dumps(found))
            assert os.environ["LONG_TOKEN"] == "other"
        """
    project.write({"tests/test_demo.py": test})
    project.configure('[tool.jaxci.env]\nAPI_TOKEN = "DUMMYinToml"')
    commit_all(project.path)
    commit = git(project.path, "rev-parse", "HEAD").strip()
    project.env |= {
        "PGPASSWORD": "DUMMYback\\slash",
        "STORE_SECRET": "/DUMMYslash",
        "URL": "https://host.invalid/?token=DUMMYquery",
        "LONG_TOKEN": f"DUMMY{'0123456789' * 6}DUMMY",
        "CACHE_KEY": commit,
        "MATRIX_KEY": TEST,
    }
    run = project.run(TEST, JAXCI_LEG=f"{TEST}-x64").failed(f"test-artifacts/{TEST}/log.txt")
    assert (run.record["session"], run.record["checkout"]["commit"]) == (TEST, commit)
    assert run.record["settings"]["JAXCI_LEG"]["value"] == f"{TEST}-x64"
    project.run("report").failed()
    leaks = subprocess.run(["grep", "-r", "DUMMY", "test-artifacts"], cwd=project.path)
    assert (leaks.returncode, "DUMMY" in run.output) == (1, False)
