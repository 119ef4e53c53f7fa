"""An old record, wheel, venv or bytecode is never taken for a new one."""

import os
import shutil
import signal
import subprocess
import zipfile

import pytest

from support.running import (
    BUILD,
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


def test_a_run_that_cannot_find_its_python_turns_the_report_red(project):
    project.run("test").passed()
    project.run("test", JAXCI_PYTHON="/nonexistent").failed("is not a Python that runs")
    project.run("report").failed("is not a Python that runs")
    project.run("test").passed()
    project.run("report").passed()


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full", ">&- 2>&-"])
def test_a_run_without_standard_output_still_leaves_its_verdict(project, redirection):
    project.run(TEST).passed()
    project.write({"demo/__init__.py": "ANSWER = 0"})
    run = project.run(TEST, command=["sh", "-c", f'exec "$@" {redirection}', "sh", *JAXCI])
    assert (run.status != 0, run.counts) == (True, {"failed": 1})


def test_a_signal_before_the_first_step_supersedes_the_record(project):
    project.run(TEST).passed()
    project.write({"envs/slow.env": "touch waiting\nsleep 30"})
    process = project.start(TEST, "--env", "slow")
    wait_for((project.path / "waiting").exists)
    process.send_signal(signal.SIGTERM)
    assert project.finish(process, TEST).record["outcome"] == "interrupted"


def test_a_build_sees_only_variables_that_are_in_its_key(project):
    setup = """\
        import os, pathlib, setuptools
        pathlib.Path("demo/seen.py").write_text(os.popen("env | grep sweet | sort").read())
        setuptools.setup()
        """
    project.write({"pyproject.toml": SETUPTOOLS, "setup.py": setup})

    def build(**env):
        run = project.run(BUILD, **env).passed()
        with zipfile.ZipFile(project.path / "dist" / run.wheel("demo")["filename"]) as wheel:
            return wheel.read("demo/seen.py").decode().split(), "build demo" in run.worked

    assert build() == ([], True)
    assert build(flavour="sweet", WINDOWID="sweet") == (["flavour=sweet"], True)
    assert build(flavour="sweet", WINDOWID="2", JAXCI_WORKERS=3) == (["flavour=sweet"], False)
    assert build() == ([], False)
    project.configure('[tool.jaxci]\nbuild-inputs-env = ["WINDOW*"]')
    assert build(WINDOWID="2") == ([], True)
    assert build(WINDOWID="sweet") == (["WINDOWID=sweet"], True)


def test_the_systems_rocm_release_is_an_input_of_a_build(project, tmp_path):
    def is_built(release):
        write(tmp_path, {"rocm/.info/version": release})
        return "build demo" in project.run(BUILD, ROCM_PATH=tmp_path / "rocm").passed().worked

    assert [is_built(release) for release in ("7.1.1", "7.2.0", "7.1.1")] == [True, True, False]


@pytest.mark.parametrize("variable", ["PIP_CONSTRAINT", "UV_CONSTRAINT"])
def test_constraints_and_the_files_that_they_include(project, tmp_path, variable):
    project.write({"requirements-test.txt": "six\n-c own.txt", "own.txt": "six<2"})
    write(tmp_path, {"outer.txt": "-c inner/pins.txt"})
    for version in ("1.15.0", "1.16.0"):
        write(tmp_path, {"inner/pins.txt": f"six=={version}"})
        run = project.run(TEST, **{variable: tmp_path / "outer.txt"}).passed()
        assert run.record["packages"]["six"] == version


@pytest.mark.parametrize("installer", INSTALLERS)
def test_a_dependency_on_a_folder_is_built_from_a_copy_and_follows_edits(
    project, tmp_path, installer
):
    part = {
        **PART,
        "pyproject.toml": SETUPTOOLS.replace('packages = ["demo', 'py-modules = ["part'),
    }
    write(
        tmp_path / "part", part | {"pyproject.toml": part["pyproject.toml"].replace("demo", "part")}
    )
    project.configure(f'dependencies = ["part @ {(tmp_path / "part").as_uri()}"]')
    project.write(USES_PART)
    before = snapshot(tmp_path / "part")
    project.run(TEST, JAXCI_INSTALLER=installer).passed()
    assert snapshot(tmp_path / "part") == before
    write(tmp_path, {"part/part.py": "VALUE = 2\n"})
    project.run(TEST, JAXCI_INSTALLER=installer).failed("assert 2 == 1")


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
    project.run(TEST).failed("assert 2 == 1")
    assert "nothing that the record" in project.run("reproduce", tmp_path / "kept").passed().stdout

    repository.rename(tmp_path / "moved")
    project.run(TEST).failed("its repository cannot be reached", "assert 2 == 1")


@pytest.mark.parametrize("installer", INSTALLERS)
def test_a_folder_of_links_with_a_rebuilt_wheel_and_then_a_new_one(project, tmp_path, installer):
    project.configure('dependencies = ["jaxci-test-part"]')
    project.write(USES_PART)
    project.env |= {"PIP_FIND_LINKS": str(tmp_path / "links"), "JAXCI_INSTALLER": installer}
    for version, value in (("1.0", 1), ("1.0", 2), ("1.1", 3)):
        make_wheel(tmp_path / "links", "jaxci-test-part", version, {"part.py": f"VALUE = {value}"})
        run = project.run(TEST)
        run.passed() if value == 1 else run.failed(f"assert {value} == 1")
    make_wheel(tmp_path / "links", "jaxci-test-part", version, {"part.py": f"VALUE = {value}"})
    assert project.run(TEST).worked == ["pytest"], "the same bytes are no change"


@pytest.mark.parametrize("name", ["tests/helper.py", "tests/ignored.py"])
def test_bytecode_follows_a_file_whose_size_and_time_stay(project, name):
    test = f"import demo\nfrom {name[6:-3]} import VALUE\ndef test_it(): assert VALUE == 1"
    project.write({"tests/test_demo.py": test, name: "VALUE = 1", ".gitignore": "ignored.py"})
    commit_all(project.path)
    project.run(TEST).passed()
    [compiled] = project.cache.glob(f"*/bytecode/*{project.path}/{name[:-3]}.*.pyc")
    with compiled.open("rb") as held:
        project.run(TEST).passed()
        assert compiled.stat().st_ino == os.fstat(held.fileno()).st_ino

    was = (project.path / name).stat()
    project.write({name: "VALUE = 2"})
    os.utime(project.path / name, ns=(was.st_atime_ns, was.st_mtime_ns))
    project.run(TEST).failed("assert 2 == 1")


@pytest.mark.parametrize("name", ["demo/escape.py", "tests/escape.py", "tests/test_escape.py"])
def test_bytecode_hides_no_warning(project, name):
    module = "demo.escape" if name.startswith("demo") else name[6:-3]
    project.write({name: 'DOT = "\\cdot"', "tests/test_uses.py": f"import {module}"})
    project.run(TEST).passed()
    project.run(TEST, "-W", "error").failed("invalid escape sequence")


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
def test_a_replay_keeps_line_ends(project, tmp_path, setting, attributes):
    test = """\
        import demo, pathlib, pytest
        @pytest.mark.parametrize("name", ["kept", "edited", "new"])
        def test_ends(name): assert pathlib.Path(name).read_bytes().endswith(b"a\\r\\n")
        def test_unix(): assert pathlib.Path("unix").read_bytes() == b"a\\n"
        """
    project.write({"tests/test_demo.py": test, ".gitattributes": attributes})
    project.write({"kept": b"a\r\n", "edited": b"a\r\n", "unix": b"a\n"})
    git(project.path, "init", "-q")
    git(project.path, "config", "core.autocrlf", setting)
    commit_all(project.path)
    project.write({"edited": b"b\r\na\r\n", "new": b"a\r\n"})
    git(project.path, "add", "--intent-to-add", "new")
    replay = project.run("reproduce", project.run(TEST).passed().folder).passed()
    assert "nothing that the record holds differs" in replay.stdout


def test_eviction_says_what_went(project, tmp_path):
    project.env["JAXCI_CACHE_DIR"] = str(tmp_path / "cache")
    assert "CACHE_LIMIT" not in project.run(BUILD).passed().stdout
    project.write({"demo/new.py": ""})
    said = project.run(BUILD, JAXCI_CACHE_LIMIT="1K").passed().stdout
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
