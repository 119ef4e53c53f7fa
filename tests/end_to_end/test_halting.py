"""A halted job, joined through a real terminal."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.running import BUILD, JAXCI, TEST, wait_for
from support.terminal import terminal

SECRET = "s3cr3t-of-the-job"


@pytest.fixture
def halts(project):
    """The folder of the sockets, whose path must be short."""
    with tempfile.TemporaryDirectory() as root:
        project.env["_JAXCI_HALT_ROOT"] = root
        yield Path(root, f"jaxci-halt-{os.getuid()}")


def halted(job, halts):
    wait_for(lambda: any(halts.glob("*.sock")) or job.poll() is not None, 600)
    [path] = halts.glob("*.sock")
    return path


def test_a_halt_is_joined_and_resumes(project, halts, tmp_path):
    test = "import demo, os\ndef test_joined(): assert demo and os.path.exists('joined')\n"
    project.write({"tests/test_demo.py": test})
    job = project.start(TEST, JAXCI_HALT="true", JAXCI_ENABLE_X64=1, API_TOKEN=SECRET)
    address = halted(job, halts)
    assert halts.stat().st_mode & 0o777 == 0o700
    assert sorted(path.name for path in halts.iterdir()) == ["connect", address.name]

    # A dropped connection leaves the job waiting. This way in needs no jaxci.
    bare = {"_JAXCI_HALT_ROOT": str(halts.parent), "PATH": os.defpath}
    with terminal([halts / "connect"], tmp_path, bare) as first:
        first.expect(f"({TEST}) $ ")
    with terminal([*JAXCI, "-s", "connect"], tmp_path, project.env) as shell:
        shell.expect("Withheld as secrets: ")
        shell.type("python -c 'import demo; print(demo.__file__)'; env; touch joined")
        shell.expect("site-packages/demo/__init__.py")
        shell.expect("JAX_ENABLE_X64=1")
        assert job.poll() is None
        shell.type("exit")
        assert shell.status() == 0
    assert "API_TOKEN" in shell.screen
    assert SECRET not in shell.screen
    run = project.finish(job, TEST).passed()
    assert {s["name"]: s["detail"] for s in run.record["steps"]}["halt"] == "resumed"
    assert not address.exists()


def test_a_label_halts_on_an_error_only_and_the_wait_ends(project, halts, tmp_path):
    event = {"pull_request": {"labels": [{"name": "CI Connection Halt - On Error"}]}}
    (tmp_path / "event.json").write_text(json.dumps(event))
    project.env |= {"GITHUB_EVENT_PATH": str(tmp_path / "event.json"), "JAXCI_HALT_WAIT": "0.1"}
    assert "halt" not in project.run(BUILD).passed().output
    project.run(BUILD, JAXCI_JAX_FROM="prebuilt").failed("after an error: ", "nobody connected")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can connect as another user")
def test_another_user_gets_nothing_even_where_the_modes_allow_it(project, halts):
    job = project.start(BUILD, JAXCI_HALT="always")
    address = halted(job, halts)
    for path in (halts.parent, halts, address):
        path.chmod(0o777)
    code = f"""if 1:
        import os, socket
        os.setuid(1234)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect({str(address)!r})
            print(connection.recv(100))
        """
    assert subprocess.check_output([JAXCI[0], "-c", code]) == b"b''\n"
    project.run("connect", "--resume").failed("not a folder that only you can open")
    halts.chmod(0o700)
    project.run("connect", "--resume").passed()
    project.finish(job, BUILD).passed()
    project.run("connect").failed("no job of this user is halted")
