"""What a library's author does between pushes: an editor's venv, a debugger, one more package."""

import subprocess

import pytest

from jaxci.commands.venv import as_dotenv
from support import JAX, PYTHON
from support.running import JAXCI, TEST, commit_all
from support.terminal import terminal
from support.wheels import make_wheel


def release(project, name, version):
    folder = project.path.with_name("helpers")
    make_wheel(folder, name, version, {f"{name}.py": f"VERSION = {version!r}"})
    project.env["UV_FIND_LINKS"] = str(folder)


def in_venv(project, code):
    argv = [project.path / ".venv/bin/python", "-c", code]
    return subprocess.check_output(argv, cwd="/", text=True).strip()


@pytest.mark.main_path
def test_the_venv_is_editable_and_replaces_only_its_own(project):
    project.write({".venv/pyvenv.cfg": "", ".venv/mine": "", "data/kept": ""})
    project.run("venv").failed("a venv that jaxci did not make")
    project.run("venv", "--path=data", "--replace").failed("is no venv")
    project.run("venv", "--path=.", "--replace").failed("holds the project")
    project.run("venv", "--replace", "--with=no-such-package-for-jaxci", UV_OFFLINE=1).failed()
    assert (project.path / ".venv/mine").exists()

    project.run("venv", "--replace").passed()
    project.write({"demo/__init__.py": "ANSWER = 7"})
    code = "import demo, jax, pytest; print(demo.ANSWER, jax.__version__)"
    assert in_venv(project, code) == f"7 {JAX}"
    assert sorted(path.name for path in project.path.glob(".venv*")) == [".venv"]
    assert not (project.path / "test-artifacts").exists()


def test_the_venv_of_a_record_has_its_packages_and_variables(project):
    release(project, "older", "1")
    project.write({"job.env": "MODE='a b'\nMY_TOKEN=correct-horse-battery"})
    commit_all(project.path)
    run = project.run(TEST, "--with=older", "--env=./job.env", JAXCI_ENABLE_X64=1).passed()
    release(project, "older", "2")
    project.configure('[[tool.jaxci.pin]]\nrequirement = "older>1"')
    made = project.run("venv", "--record", run.folder).passed()
    assert "differs:" not in made.output
    assert in_venv(project, "import older; print(older.VERSION)") == "1"
    script = 'set -a; . .venv/jaxci.env; echo "$MODE,$JAX_ENABLE_X64,$JAX_PLATFORMS,$MY_TOKEN"'
    shown = subprocess.check_output(["bash", "-c", script], cwd=project.path, text=True)
    assert shown == "a b,1,cpu,\n"


def test_a_shell_runs_nothing_of_the_file_of_variables():
    values = {"A": "it's", "B": "two\n$(echo lines)", "C": "it's $(echo run)"}
    script = f'{as_dotenv(values)}\nprintf "%s," "$A" "$B" "$C"'
    shown = subprocess.check_output(["bash", "-c", script], env={}, text=True)
    assert shown == "it's,two\n$(echo lines),,"


def test_run_reads_what_is_piped_in(project):
    argv = [*JAXCI, "-s", f"run-{PYTHON}-cpu", "--", "python"]
    script = b"raise SystemExit(3)"
    ran = subprocess.run(argv, input=script, cwd=project.path, env=project.env, capture_output=True)
    assert (ran.returncode, b"exit status 3" in ran.stdout + ran.stderr) == (1, True)


def test_a_breakpoint_without_a_terminal_says_how_to_get_one(project):
    project.write({"tests/test_demo.py": "import demo\ndef test_it():\n    breakpoint()\n    pass"})
    project.run(TEST).failed("Add `--pdb`")
    with terminal([*JAXCI, "-s", TEST, "--", "--pdb"], project.path, project.env) as screen:
        screen.expect("(Pdb)")
        screen.type("c")
        assert screen.status() == 0


def test_with_extra_and_group_add_to_one_run_and_are_recorded(project):
    for name in ("one", "two", "three"):
        release(project, f"helper_{name}", "1")
    project.configure('optional-dependencies.more = ["helper_two"]')
    project.configure('[dependency-groups]\nothers = ["helper_three"]')
    project.write({"tests/test_more.py": "import helper_one, helper_two, helper_three"})
    flags = ["--with", "helper_one>=1,<2", "--extra=more", "--group", "others"]
    run = project.run(TEST, *flags).passed()
    assert run.record["settings"]["JAXCI_WITH"] == {
        "value": "'helper_one>=1,<2'",
        "origin": "--with",
    }
    project.run(TEST, *flags[:2]).failed("To install it: --extra more")
    project.run(TEST, "--cov=demo").failed("Add `--with pytest-cov`")


def test_a_breakpoint_on_the_source_path_stops(project):
    project.write({"demo/__init__.py": "def answer():\n    return 42\n"})
    project.write({"tests/test_demo.py": "import demo\ndef test_it():\n    demo.answer()\n"})
    with terminal([*JAXCI, "-s", TEST, "--", "--trace"], project.path, project.env) as screen:
        screen.expect("(Pdb)")
        screen.type("b demo/__init__.py:2")
        screen.expect("Breakpoint 1 at")
        screen.type("c")
        screen.expect(f"{project.path}/demo/__init__.py(2)answer()")
        screen.type("c")
        assert screen.status() == 0


def test_run_has_the_terminal_and_still_keeps_the_output(project):
    code = "import os; print('got', input('name? '), os.environ['A_TOKEN']); raise SystemExit(3)"
    argv = [*JAXCI, "-s", f"run-{PYTHON}-cpu", "--", "python", "-c", code]
    with terminal(argv, project.path, project.env | {"A_TOKEN": "correct-horse"}) as screen:
        screen.expect("name? ")
        screen.type("typed")
        screen.expect("exit status 3")
        assert screen.status() == 1
    assert "got typed" in screen.screen
    assert "correct-horse" not in screen.screen
    assert (
        "got typed" in (project.path / f"test-artifacts/run-{PYTHON}-cpu/record.json").read_text()
    )


def test_the_tests_run_on_a_wheel_that_the_audit_refuses_and_the_run_stays_red(project):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 5\n"
    project.write({"demo/weights.bin": pointer})
    run = project.run(TEST).failed("LFS", "the tests run all the same")
    assert (run.counts, run.record["outcome"]) == ({"passed": 1}, "error")


def test_a_first_failure_on_import_in_a_dependency_offers_bisect(project, tmp_path):
    folder = tmp_path / "wheels"
    make_wheel(folder, "broken", "1", {"broken.py": "from os import no_such_name"})
    project.write({"tests/test_demo.py": "import broken"})
    project.env |= {"UV_FIND_LINKS": str(folder), "JAXCI_SUITE": "first"}
    project.configure("[tool.jaxci.suite.first]")
    project.run(TEST, "--with=broken").failed("bisect:  jaxci -s bisect -- test-artifacts/")
    assert "bisect:" not in project.run(TEST).failed("No module named 'broken'").output
