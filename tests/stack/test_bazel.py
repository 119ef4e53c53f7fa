"""Real Bazel, on this machine and on a real executor."""

import itertools
import json
import re
import subprocess

import pytest

from support import PYTHON, machines, stack
from support.bazel import WORKSPACE, stop_servers
from support.running import BUILD, TEST, is_alive, marked, snapshot, wait_for

pytestmark = pytest.mark.xdist_group("stack")

BAZEL = f"bazel-{PYTHON}-cpu"
TESTS = '''\
load("//:rules.bzl", "shell_test")

XML = """<testsuites><testsuite name="s"><testcase classname="__main__.Api" name="test_a"/>
<testcase classname="__main__.Api" name="test_b" status="notrun" result="suppressed"/>
</testsuite></testsuites>"""

shell_test(name = "with_cases", script = "echo '%s' > $XML_OUTPUT_FILE" % XML)
shell_test(name = "on_the_cpu", script = 'test "$JAX_PLATFORMS" = cpu')
shell_test(name = "fails", script = "echo the reason; exit 1", tags = ["manual"])
shell_test(name = "hangs", script = "sleep 600", tags = ["manual"])
'''


@pytest.fixture
def workspace(project, bazel, request):
    (project.path / "demo/__init__.py").unlink()
    # Unlike any other test's, so that nothing that it builds is cached anywhere.
    source = f'{WORKSPACE["answer.c"]}const char *name = "{request.node.name}";\n'
    project.write({**WORKSPACE, "answer.c": source})
    return project


def actions(run):
    [counts] = run.record["bazel"]
    return {kind: count for kind, count in counts.items() if count and kind != "name"}


def test_a_cell_on_the_executor_and_then_a_clean_build_from_its_cache(
    workspace, executor, tmp_path
):
    pkcs1 = subprocess.check_output(
        ["openssl", "rsa", "-traditional", "-in", executor.env["JAXCI_RBE_KEY"]], text=True
    )
    assert "BEGIN RSA PRIVATE KEY" in pkcs1
    workspace.env |= executor.env | {"JAXCI_RBE_KEY": pkcs1}
    before = snapshot(workspace.path)

    first = workspace.run(TEST, "--env", "rbe").passed()
    assert (actions(first), first.counts) == ({"remote": 2}, {"passed": 1})
    assert "manylinux" in first.wheel("demo")["filename"]
    assert "2 remote, 0 cached, 0 local" in first.stdout
    assert {path.name for path in snapshot(workspace.path).keys() - before} <= {
        ".gitignore",
        ".lock",
        "record.json",
        "junit.xml",
        "log.txt",
    }
    assert workspace.run(TEST, "--env", "rbe").passed().worked == ["pytest"]

    try:
        clean = workspace.run(BUILD, "--env", "rbe", JAXCI_CACHE_DIR=tmp_path).passed()
    finally:
        stop_servers(tmp_path)
    assert actions(clean) == {"remote_cached": 2}
    assert clean.wheel("demo")["sha256"] == first.wheel("demo")["sha256"]


def test_without_rbe_only_what_changed_is_built_again(workspace):
    assert actions(workspace.run(BUILD).passed()) == {"local": 2}
    workspace.write({"pack.py": WORKSPACE["pack.py"] + "# edited\n"})
    assert actions(workspace.run(BUILD).passed()) == {"local": 1}
    workspace.write({"pack.py": WORKSPACE["pack.py"]})
    assert actions(workspace.run(BUILD, "--fresh").passed()) == {"disk_cached": 1}
    (workspace.path / "answer.c").unlink()
    workspace.run(BUILD).failed("answer.c", "building //:wheel failed")


def test_a_remote_cache_is_only_read_unless_asked(workspace, executor):
    workspace.env |= executor.env | {"JAXCI_BAZEL_OPTIONS": "--disk_cache="}
    edited = {"pack.py": WORKSPACE["pack.py"] + "# edited\n"}
    numbers = itertools.count()

    def build(files, **env):
        # So that jaxci has no wheel for these sources, and asks Bazel.
        workspace.write({**files, "build.txt": str(next(numbers))})
        return actions(workspace.run(BUILD, **env).passed())

    assert build({}) == {"local": 2}
    assert build(edited, JAXCI_WRITE_TO_BAZEL_REMOTE_CACHE=1) == {"local": 1}
    assert build({"pack.py": WORKSPACE["pack.py"]}) == {"local": 1}
    assert build(edited) == {"remote_cached": 1}


@pytest.mark.parametrize("options", ["--remote_local_fallback", "--spawn_strategy=local"])
def test_an_unreachable_executor_is_never_replaced_by_a_local_build(workspace, options):
    endpoint = f"grpc://127.0.0.1:{stack.free_port()}"
    config = f"build:rbe --remote_executor={endpoint} --remote_retries=0 {options}\n"
    workspace.write({".bazelrc": WORKSPACE[".bazelrc"] + config})
    workspace.run(BUILD, "--env", "rbe").failed("could not be reached")
    assert not (workspace.path / "dist").exists()


def test_rbe_whose_config_names_no_executor(workspace):
    workspace.write({".bazelrc": WORKSPACE[".bazelrc"] + "build:rbe --jobs=3\n"})
    assert actions(workspace.run(BUILD, "--env", "rbe").failed("name no executor")) == {"local": 2}


def test_a_refused_client_shows_no_secret_and_leaves_no_key(workspace, executor, tmp_path):
    key = (executor.folder / "stranger.key").read_text()
    spy = "ls -l $TMPDIR/*/*.pem >$TMPDIR/../modes; env; cat $TMPDIR/*/*key.pem; bazel build :wheel"
    command = json.dumps(["sh", "-c", spy])
    workspace.write({"pyproject.toml": f"[[tool.jaxci.wheels]]\ncommand = {command}"})
    (tmp_path / "tmp").mkdir()
    workspace.env |= executor.env | {
        "JAXCI_RBE_CERT": str(executor.folder / "stranger.crt"),
        "JAXCI_RBE_KEY": key,
        "JAXCI_BAZEL_OPTIONS": "'--remote_header=authorization=Bearer s3cret-t0ken'",
        "MIRROR": "https://me:url-password@example.invalid",
        "TMPDIR": str(tmp_path / "tmp"),
    }
    run = workspace.run(BUILD, "--env", "rbe", nox=["--verbose"]).failed("refused the request")
    everything = run.output + "".join(path.read_text() for path in run.folder.iterdir())
    assert "MIRROR=https://***@example.invalid" in everything
    for secret in ("s3cret-t0ken", "url-password", *key.splitlines()[1:-2]):
        assert secret not in everything
    assert {line[:10] for line in (tmp_path / "modes").read_text().splitlines()} == {"-rw-------"}
    assert not list((tmp_path / "tmp").glob("jaxci-*"))
    assert not list(workspace.cache.glob("*/workspaces/**/events-*.json"))


@pytest.mark.parametrize("remote", [False, True])
def test_bazel_tests_go_into_the_same_record(workspace, request, remote):
    workspace.write({"checks/BUILD.bazel": TESTS})
    if remote:
        workspace.env |= request.getfixturevalue("executor").env | {"JAXCI_ENV_FILES": "rbe"}
    run = workspace.run(BAZEL).passed()
    assert run.counts == {"passed": 2, "skipped": 1}
    assert {case.get("name") for case in run.junit.iter("testcase")} == {
        "test_a",
        "test_b",
        "//checks:on_the_cpu",
    }
    assert ("remote" in actions(run)) == remote

    run = workspace.run(BAZEL, "//checks:fails", "//checks:hangs", JAXCI_TEST_TIMEOUT=2)
    assert run.failed("the reason").counts == {"failed": 1, "timed_out": 1}


def test_a_known_failure_of_a_target_is_excused_or_skipped(workspace):
    workspace.write({"checks/BUILD.bazel": TESTS})
    entry = '[[tool.jaxci.known-failure]]\nreason = "a fault"\nuntil = 2999-01-01\n'
    workspace.configure(f'{entry}tests = "//checks:fails"')
    workspace.configure(f'{entry}tests = "//checks:hangs"\nskip = true')
    targets = [f"//checks:{name}" for name in ("fails", "hangs", "on_the_cpu")]
    assert workspace.run(BAZEL, *targets).passed().counts == {"passed": 1, "known_to_fail": 2}


def test_a_target_that_is_no_test(workspace):
    workspace.run(BAZEL, "//:wheel").failed("nothing was tested")


ON_DEVICES = """\
load("//:rules.bzl", "shell_test")

SCRIPT = "echo on $CUDA_VISIBLE_DEVICES.; sleep 2"
[shell_test(name = "one%d" % n, script = SCRIPT) for n in range(4)]
shell_test(name = "both", script = 'test "$CUDA_VISIBLE_DEVICES" = 3,1')
"""


def test_tests_get_the_callers_devices(workspace, machine):
    machines.nvidia_tree(machine, 4)
    workspace.write({"checks/BUILD.bazel": ON_DEVICES})
    workspace.configure("""
        [tool.jaxci.backend.cuda]
        workers.count = 2
        [tool.jaxci.backend.cuda.bazel]
        phases.single = { devices = "each", targets = ["//checks:all", "-//checks:both"] }
        phases.multi.targets = ["//checks:both"]
        """)
    run = workspace.run(f"bazel-{PYTHON}-cuda", "--test_output=all", CUDA_VISIBLE_DEVICES="3,1")
    assert run.passed().counts == {"passed": 5}
    assert set(re.findall(r"(?m)^on (.*)\.$", run.log)) == {"3", "1"}


def test_what_a_build_configures_does_not_reach_a_later_session(workspace):
    leak = "echo 'test --test_env=JAX_PLATFORMS=leak --no_such_option' >.configure.bazelrc"
    command = json.dumps(["sh", "-c", f"{leak}; bazel build :wheel"])
    rc = WORKSPACE[".bazelrc"] + "try-import %workspace%/.configure.bazelrc\n"
    workspace.write({"pyproject.toml": f"[[tool.jaxci.wheels]]\ncommand = {command}"})
    workspace.write({"checks/BUILD.bazel": TESTS, ".bazelrc": rc})
    workspace.run(BUILD).passed()
    workspace.run(BAZEL).passed()


def test_a_killed_run_leaves_the_earlier_server_idle_and_no_credentials(workspace, tmp_path):
    workspace.write({"checks/BUILD": TESTS})
    workspace.run(BAZEL, "//checks:on_the_cpu").passed()
    process = workspace.start(BAZEL, "//checks:hangs", f"--test_env=OF={tmp_path}", TMPDIR=tmp_path)

    wait_for(lambda: marked(f"OF={tmp_path}") or process.poll() is not None)
    assert list(tmp_path.glob("jaxci-bazel-*"))
    process.kill()
    workspace.finish(process, BAZEL)
    wait_for(lambda: not marked(f"OF={tmp_path}") and not list(tmp_path.glob("jaxci-bazel-*")))
    servers = workspace.cache.glob("*/workspaces/*/state/*/bazel/server/server.pid.txt")
    assert any(is_alive(int(path.read_text())) for path in servers)
