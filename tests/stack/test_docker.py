"""Cells in real containers."""

import os
import shutil
import signal
import stat
import tempfile
from pathlib import Path

import pytest

from support import docker, machines
from support.docker import PYTHON
from support.running import (
    JAXCI,
    LIBRARY,
    PYPROJECT,
    Workspace,
    commit_all,
    git,
    snapshot,
    wait_for,
)

pytestmark = pytest.mark.xdist_group("docker")
engine, image = docker.engine, docker.image

TEST, BUILD = f"test-{PYTHON}-cpu", f"build-{PYTHON}-cpu"
UID, GID = 4321, 8765
# The capability lets this user reach a Python under root's home, and the daemon's socket. What it
# writes is its own, and the container has no such privilege.
AS_USER = [
    *("setpriv", f"--reuid={UID}", f"--regid={GID}", "--clear-groups"),
    *("--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
    *("--securebits=+no_setuid_fixup", *JAXCI),
]
KEY = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0LWxpbmUtb25l\n-----END PRIVATE KEY-----"
SURROUNDINGS = f"""\
    import demo, getpass, os, pathlib, pwd, subprocess

    def test_user():
        assert (os.getuid(), os.getgid()) == ({UID}, {GID})
        assert pwd.getpwuid({UID}).pw_name == getpass.getuser()
        pathlib.Path.home().joinpath("written").touch()

    def test_variables():
        given = pathlib.Path("/proc/1/environ").read_text().split(chr(0))
        assert "JAXCI_RBE_KEY=" + os.environ["MY_COPY"] in given
        assert os.environ["MY_COPY"].count("\\n") == 2
        assert (os.environ["FROM_FILE"], os.environ["JAX_THING"]) == ("a b", "/jax/data")
        assert "UNRELATED" not in os.environ

    def test_history():
        subject = subprocess.check_output(["git", "-C", "/jax", "log", "--format=%s"], text=True)
        assert subject == "A commit\\n"

    def test_a_device_opens_through_its_group():
        with open("/dev/acme0", "r+b", buffering=0) as device:
            assert device.write(b"x") == 1

    def test_left_out():
        raise AssertionError
    """
WAITS = """\
    import pathlib, time

    def test_waits():
        pathlib.Path("/jax/started").touch()
        time.sleep(600)
    """


@pytest.fixture(scope="module")
def home():
    with tempfile.TemporaryDirectory(prefix="jaxci-user-") as folder:
        os.chown(folder, UID, GID)
        yield Path(folder).resolve()


@pytest.fixture
def cell(home, engine, image):
    """A project of an ordinary user's, at one path so that the tests share a venv."""
    project = Workspace(home / "my, projèct", home / "cache")
    shutil.rmtree(project.path, ignore_errors=True)
    project.write(LIBRARY)
    project.env |= engine.settings(image) | {"USER": "someone", "LOGNAME": "someone"}
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    give_away(project.path)
    yield project
    assert engine.containers() == []
    owners = {path: path.lstat() for path in home.rglob("*")}
    assert [p for p, found in owners.items() if (found.st_uid, found.st_gid) != (UID, GID)] == []


def give_away(folder):
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, UID, GID)


def run(cell, session, *args, **options):
    return cell.run(session, *args, command=AS_USER, **options)


@pytest.fixture
def device(cell, tmp_path):
    """A device file that only its group may open."""
    node = tmp_path / "dev/acme0"
    node.parent.mkdir()
    os.mknod(node, stat.S_IFCHR, Path(os.devnull).stat().st_rdev)
    os.chown(node, 0, 777)
    node.chmod(0o660)
    cell.configure('[tool.jaxci.backend.cpu.container]\ndevices = ["/dev/acme*"]')
    cell.env["JAXCI_DEVICE_ROOT"] = str(tmp_path)


@pytest.mark.usefixtures("device")
def test_a_cell_passes_as_the_caller_and_then_again_without_a_network(cell, engine, image, home):
    cell.write({"tests/test_inside.py": SURROUNDINGS, "envs/mine.env": "FROM_FILE='a b'\n"})
    main = cell.path.rename(home / "main")
    os.chown(main, 0, 0)
    commit_all(main)
    git(main, "worktree", "add", "--detach", str(cell.path))
    for folder in (main, cell.path):
        give_away(folder)
    del cell.env["JAXCI_RUN_DOCKER_CONTAINER"]
    cell.env |= {"JAXCI_RBE_KEY": KEY, "MY_COPY": KEY, "JAXCI_DOCKER_ENV": "MY_*", "UNRELATED": "1"}
    cell.env["JAX_THING"] = str(cell.path / "data")
    args = ["--env", "docker", "--env=mine", cell.path / "tests/test_inside.py", "-k", "not left"]

    first = run(cell, TEST, *args, nox=["-v"]).passed()
    assert first.counts == {"passed": 4}
    identity = engine.run("image", "inspect", "--format={{.Id}}", image).stdout.strip()
    assert first.record["container"].items() >= {"image": image, "id": identity}.items()
    assert first.record["container"]["engine"] == "docker"
    assert first.record["interpreter"]["executable"].startswith("/usr/bin/python3")
    assert first.record["project"]["folder"] == str(cell.path)
    assert first.record["settings"]["FROM_FILE"]["origin"] == "envs/mine.env:1"
    assert len(first.junit.findall(".//testcase")) == 4
    assert "--env=JAXCI_RBE_KEY " in first.log
    assert "=== pytest" in first.log
    assert KEY.splitlines()[1] not in f"{first.output}{first.log}{first.record}"

    second = run(cell, TEST, *args, JAXCI_DOCKER_ARGS="--network=none").passed()
    assert second.worked == ["pytest"]
    assert git(cell.path, "-c", "safe.directory=*", "--no-optional-locks", "status", "-s") == ""


def test_run_reads_its_input_in_a_container(cell, tmp_path):
    (tmp_path / "script").write_text("raise SystemExit(3)")
    with (tmp_path / "script").open() as script:
        run(cell, TEST.replace("test", "run"), "python", stdin=script).failed("exit status 3")


def start_waiting(cell):
    cell.write({"tests/test_demo.py": WAITS})
    process = cell.start(TEST, command=AS_USER)
    wait_for(lambda: (cell.path / "started").exists() or process.poll() is not None)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_the_container_and_leaves_its_record(cell, engine, number):
    process = start_waiting(cell)
    process.send_signal(number)
    process.wait()
    if number == signal.SIGKILL:
        wait_for(lambda: not engine.containers())
    ended = cell.finish(process, TEST)
    assert ended.status != 0
    assert ended.record["outcome"] == "interrupted"
    assert ended.record["container"]["engine"] == "docker"
    assert ended.record["steps"][-1].items() >= {"name": "pytest", "outcome": "interrupted"}.items()


def test_a_suite_passes_within_the_memory_that_plain_pytest_is_killed_in(cell):
    library = """
        import functools, jax, numpy
        ANSWER = 42
        @functools.partial(jax.jit, static_argnums=0)
        def look_up(seed, index): return jax.numpy.asarray(numpy.full(9_000_000, seed, "f"))[index]
    """
    cell.write({"demo/__init__.py": library})
    for seed in range(24):
        test = f"import demo\ndef test(): assert demo.look_up({seed}, 7) == {seed}"
        cell.write({f"tests/test_{seed}.py": test})
    give_away(cell.path)
    limit = " --memory=700m --memory-swap=700m"
    cell.env["JAXCI_DOCKER_ARGS"] = cell.env.get("JAXCI_DOCKER_ARGS", "") + limit
    cell.env["JAXCI_COMPILE_CACHE"] = "0"
    within = run(cell, TEST).passed()
    if within.record["usage"]["limit"] != 700 << 20:
        pytest.skip("this machine's Docker cannot limit memory")
    assert "memory:  freed JAX's programs" in within.output
    run(cell, f"run-{PYTHON}-cpu", "pytest").failed("SIGKILL")
    unprotected = run(cell, TEST, "-x", JAXCI_MEMORY_LIMIT=0)
    unprotected.failed("the kernel killed it at the limit of 700 MiB", "grew most: tests/test_")


def test_a_killed_container_is_an_error(cell, engine):
    cell.write({"tests/test_demo.py": WAITS})
    process = cell.start(TEST, command=AS_USER)
    wait_for(lambda: engine.run("ps", "--quiet").stdout or process.poll() is not None)
    engine.run("kill", *engine.containers())
    ended = cell.finish(process, TEST).failed("out of memory")
    assert ended.record["outcome"] == "error"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"JAXCI_DOCKER_ENGINE": "no-such-engine"}, "there is no container engine"),
        ({"DOCKER_HOST": "unix://{home}/no-socket"}, "its daemon does not answer"),
        ({"JAXCI_DOCKER_IMAGE": "localhost/absent:1"}, "has no image localhost/absent:1"),
        ({"JAXCI_DOCKER_ARGS": "--no-such-flag"}, "did not start: unknown flag: --no-such-flag"),
    ],
)
def test_what_is_lacking_is_named_in_place_of_the_last_pass(cell, home, changes, message):
    cell.write({f"test-artifacts/{TEST}/record.json": '{"outcome": "passed"}'})
    give_away(cell.path)
    failed = run(cell, TEST, **{k: v.format(home=home) for k, v in changes.items()}).failed(message)
    assert failed.record["outcome"] == "error"
    assert message in failed.record["error"]["message"]
    assert failed.junit.find(".//failure") is not None


def test_an_image_without_python_is_named(cell, engine):
    bare = engine.make_image("localhost/bare:1", [Path("/bin/sh")])
    run(cell, TEST, JAXCI_DOCKER_IMAGE=bare).failed(f"{bare} has no Python 3.11 or later")


def test_devices_are_found_on_the_host_and_passed_to_jobs_that_use_them(cell, home, tmp_path):
    cell.env |= {"JAXCI_DEVICE_ROOT": str(tmp_path), "JAXCI_DEVICE_LOCK_DIR": str(home / "locks")}
    run(cell, f"test-{PYTHON}-rocm").failed("/dev/kfd does not exist")
    machines.amd_tree(tmp_path, 1)
    before = snapshot(home)
    planned = run(cell, f"test-{PYTHON}-rocm", "--dry-run").passed().stdout
    assert f"--device={tmp_path}/dev/kfd:/dev/kfd" in planned
    assert f"target={home}/locks" in planned
    assert "--device" not in run(cell, f"check-{PYTHON}-rocm", "--dry-run").passed().stdout
    assert snapshot(home) == before


def test_no_second_container_starts(cell):
    planned = run(cell, BUILD, "--dry-run", _JAXCI_IN_CONTAINER=1).passed().stdout
    assert "no second one is started" in planned
    assert "docker run" not in planned


def test_a_member_of_a_workspace_gets_its_sibling_and_its_failure_is_the_hosts(cell):
    root = '[tool.uv.workspace]\nmembers = ["libs/*"]\n[tool.uv.sources]\npart.workspace = true'
    shutil.rmtree(cell.path / "tests")
    cell.write({"pyproject.toml": root, "libs/part/part.py": "VALUE = 1"})
    cell.write({"libs/part/pyproject.toml": PYPROJECT.replace("demo", "part")})
    member = LIBRARY | {"pyproject.toml": f'{PYPROJECT}dependencies = ["part"]'}
    member["demo/__init__.py"] = "ANSWER = 41\n"
    member["tests/test_part.py"] = "import part\ndef test(): assert part.VALUE == 1"
    cell.write({f"libs/demo/{name}": text for name, text in member.items()})
    artifacts = cell.path / "test-artifacts"
    give_away(cell.path)
    done = run(cell, TEST, cwd="libs/demo", JAXCI_ARTIFACTS_DIR=artifacts)
    done.failed("assert 41 == 42", f"test-artifacts/{TEST}/log.txt")
    assert (done.record["outcome"], done.counts) == ("failed", {"passed": 1, "failed": 1})
    assert (done.wheel("part")["origin"], bool(done.record["container"])) == ("source", True)


# Last, since the tests above share that cache.
def test_wheels_reach_a_folder_outside_the_project_and_clean_frees_the_images_cache(cell, home):
    run(cell, BUILD, JAXCI_OUTPUT_DIR=home / "wheels").passed()
    assert [path.name for path in home.glob("wheels/demo*")] == ["demo-1.0-py2.py3-none-any.whl"]
    assert run(cell, BUILD, "--fresh").passed().worked[0] == "build demo"
    assert list(cell.cache.glob("*/containers/*/tools"))
    run(cell, "clean").passed()
    assert list(cell.cache.glob("*/containers/*")) == []
