"""After any sequence of changes and interrupted runs, a used cache gives what an empty one does."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from support.running import PYPROJECT, TEST, Workspace, commit_all, git, wait_for, write
from support.wheels import make_wheel

PROJECT = {
    "pyproject.toml": """\
        [build-system]
        requires = ["setuptools"]
        build-backend = "setuptools.build_meta"
        """,
    "setup.py": """\
        import pathlib, runpy, setuptools
        facts = runpy.run_path("tools/facts.py")
        pathlib.Path("demo/built.py").write_text(f"FLAVOUR = {facts['flavour']!r}")
        requires = pathlib.Path("requires.txt").read_text().splitlines()
        setuptools.setup(
            name="demo", version=facts["version"], packages=["demo"], install_requires=requires
        )
        """,
    "tools/facts.py": """\
        import os, subprocess
        flavour = os.environ.get("flavour")
        version = max(subprocess.check_output(["git", "tag", "-l", "v*"], text=True).split())
        """,
    "demo/__init__.py": "VALUE = 0\n",
    "tests/helper.py": "VALUE = 0\n",
    "tests/test_demo.py": """\
        import branch, demo.built, folder, helper, json, linked, os
        def test_notes_what_it_sees():
            seen = [module.VALUE for module in (demo, helper, folder, branch, linked)]
            with open(os.environ["SEEN"], "w") as file:
                json.dump([*seen, demo.built.FLAVOUR], file)
            assert demo.VALUE != 3
        """,
}
EDITED = ("project/demo/__init__.py", "project/tests/helper.py", "folder/folder.py")


class Runs(RuleBasedStateMachine):
    """Each change counts up, so that every one of them shows in what the test sees."""

    def __init__(self, parent):
        super().__init__()
        self.top = top = Path(tempfile.mkdtemp(dir=parent))
        self.count, self.project = 0, Workspace(top / "project", top / "used")
        for name in ("folder", "branch"):
            files = {"pyproject.toml": PYPROJECT.replace("demo", name), f"{name}.py": "VALUE = 0\n"}
            write(top / name, files)
        commit_all(top / "branch")
        requires = [
            f"folder @ {(top / 'folder').as_uri()}",
            f"branch @ git+{(top / 'branch').as_uri()}",
            "jaxci-test-linked",
        ]
        self.project.write(PROJECT | {"requires.txt": "\n".join(requires)})
        commit_all(self.project.path)
        git(self.project.path, "tag", "v10")
        git(self.project.path, "tag", "-am", "git describes the commit by this one", "deployed")
        write(top, {"outer.txt": "-c inner.txt", "inner.txt": ""})
        self.rebuild_linked_wheel("1.0")
        self.project.env |= {
            "SEEN": str(top / "seen.json"),
            "PIP_FIND_LINKS": str(top / "links"),
            "PIP_CONSTRAINT": str(top / "outer.txt"),
        }

    def next_value(self):
        self.count += 1
        return f"VALUE = {self.count % 10}\n"

    @rule(name=st.sampled_from(EDITED))
    def edit_keeping_size_and_time(self, name):
        was = (self.top / name).stat()
        write(self.top, {name: self.next_value()})
        os.utime(self.top / name, ns=(was.st_atime_ns, was.st_mtime_ns))

    @rule()
    def tag(self):
        self.next_value()
        git(self.project.path, "tag", f"v{10 + self.count}")

    @rule(value=st.sampled_from(["", "sweet", "sour"]))
    def set_a_variable(self, value):
        self.project.env["flavour"] = value

    @rule()
    def move_the_branch(self):
        write(self.top, {"branch/branch.py": self.next_value() + f"# {self.count}"})
        commit_all(self.top / "branch")

    @rule(version=st.sampled_from(["1.0", "1.1"]))
    def rebuild_linked_wheel(self, version):
        make_wheel(
            self.top / "links", "jaxci-test-linked", version, {"linked.py": self.next_value()}
        )

    @rule(bound=st.sampled_from(["<1.1", "<2"]))
    def constrain(self, bound):
        write(self.top, {"inner.txt": f"jaxci-test-linked{bound}"})

    @rule(
        step=st.sampled_from(["build demo", "environment", "pytest"]),
        number=st.sampled_from([signal.SIGTERM, signal.SIGKILL]),
    )
    def interrupt_a_run_after_an_edit(self, step, number):
        write(self.top, {EDITED[0]: self.next_value()})
        log = self.project.path / "test-artifacts" / TEST / "log.txt"
        log.write_text("")
        process = self.project.start(TEST)
        wait_for(lambda: f"=== {step}\n" in log.read_text() or process.poll() is not None)
        process.send_signal(number)
        self.project.finish(process, TEST)

    def observe(self, cache):
        (self.top / "seen.json").unlink(missing_ok=True)
        run = self.project.run(TEST, JAXCI_CACHE_DIR=cache)
        assert run.counts, run
        seen = json.loads((self.top / "seen.json").read_text())
        return seen, run.status, run.counts, run.record["wheels"], run.record["packages"]

    @invariant()
    def a_used_cache_equals_an_empty_one(self):
        shutil.rmtree(self.top / "empty", ignore_errors=True)
        assert self.observe(self.top / "used") == self.observe(self.top / "empty")

    def teardown(self):
        shutil.rmtree(self.top)


@pytest.mark.slow
def test_seeded_sequences(tmp_path):
    limits = settings(
        max_examples=int(os.environ.get("SELFTEST_SEQUENCES", "2")),
        stateful_step_count=8,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(13)(lambda: Runs(tmp_path)), settings=limits)
