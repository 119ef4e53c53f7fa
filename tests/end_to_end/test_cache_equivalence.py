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

from support.running import BUILD, PYPROJECT, TEST, Workspace, commit_all, git, wait_for, write
from support.wheels import make_wheel

PROJECT = {
    "tools/steps.py": """\
        import os, pathlib, shutil, subprocess, sys, tempfile

        def stage(folder):
            copy = pathlib.Path(shutil.copy("demo/__init__.py", folder / "staged.py"))
            copy.write_text(copy.read_text().replace("VALUE", "STAGED"))

        def generate(folder):
            script = f'(echo "# $flavour"; cat demo/__init__.py) >{folder}/generated.py'
            subprocess.run(script, shell=True, check=True)

        def archive(folder):
            made = shutil.make_archive(tempfile.mkdtemp() + "/a", "zip", "demo", "__init__.py")
            shutil.move(made, folder / "archived.zip")

        def version():
            return max(subprocess.check_output(["git", "tag", "-l", "v*"], text=True).split())[1:]

        def run(folder):
            for name in ("staged.py", "generated.py", "archived.zip"):
                (folder / name).touch()
            for step in pathlib.Path("tools/steps.txt").read_text().split():
                globals()[step](folder)

        if __name__ == "__main__":
            folder = sys.argv[1:] and pathlib.Path(sys.argv[1]).resolve()
            os.chdir(pathlib.Path(__file__).parent.parent)
            run(folder) if folder else print(version())
        """,
    "demo/__init__.py": "VALUE = 0\n",
    "tests/helper.py": "VALUE = 0\n",
    "tests/test_demo.py": """\
        import branch, demo, folder, helper, json, linked, os, pathlib, zipfile
        def test_notes_what_it_sees():
            seen = [module.VALUE for module in (demo, helper, folder, branch, linked)]
            package = pathlib.Path(demo.__file__).parent
            seen += [(package / name).read_text() for name in ("staged.py", "generated.py")]
            if zipfile.is_zipfile(package / "archived.zip"):
                seen.append(zipfile.Path(package / "archived.zip", "__init__.py").read_text())
            with open(os.environ["SEEN"], "w") as file:
                json.dump(seen, file)
            assert demo.VALUE != 3
        """,
}
BUILD_SYSTEM = """\
[build-system]
requires = ["{}"]
build-backend = "{}"
"""
BACKENDS = {
    "setuptools": {
        "pyproject.toml": BUILD_SYSTEM.format("setuptools", "setuptools.build_meta"),
        "setup.py": """\
            import pathlib, runpy, setuptools
            steps = runpy.run_path("tools/steps.py")
            steps["run"](pathlib.Path("demo"))
            setuptools.setup(
                version=steps["version"](), packages=["demo"], package_data={"demo": ["*.zip"]}
            )
            """,
    },
    "hatchling": {
        "pyproject.toml": BUILD_SYSTEM.format("hatchling", "hatchling.build")
        + "[tool.hatch.metadata]\nallow-direct-references = true\n"
        + "[tool.hatch.build.hooks.custom]\n"
        + '[tool.hatch.version]\nsource = "code"\npath = "tools/steps.py"\n'
        + 'expression = "version()"\n',
        "hatch_build.py": """\
            import pathlib, runpy, tempfile
            from hatchling.builders.hooks.plugin.interface import BuildHookInterface
            class Hook(BuildHookInterface):
                def initialize(self, version, data):
                    made = pathlib.Path(tempfile.mkdtemp())
                    runpy.run_path("tools/steps.py")["run"](made)
                    data["force_include"] |= {str(p): f"demo/{p.name}" for p in made.iterdir()}
            """,
    },
    "meson-python": {
        "pyproject.toml": BUILD_SYSTEM.format("meson-python", "mesonpy"),
        "meson.build": """\
            project(
                'demo',
                version: run_command('python', 'tools/steps.py', check: true).stdout().strip(),
            )
            py = import('python').find_installation()
            py.install_sources('demo/__init__.py', subdir: 'demo')
            custom_target(
                output: ['staged.py', 'generated.py', 'archived.zip'],
                command: [py, files('tools/steps.py'), '@OUTDIR@'],
                install: true,
                install_dir: py.get_install_dir() / 'demo',
            )
            """,
    },
}
STEPS = ("stage", "generate", "archive")
EDITED = ("project/demo/__init__.py", "project/tests/helper.py", "folder/folder.py")


class Runs(RuleBasedStateMachine):
    """Each change counts up, so that every one of them shows in what the test sees."""

    def __init__(self, parent, backend):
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
        self.project.write(PROJECT | BACKENDS[backend] | {"tools/steps.txt": " ".join(STEPS)})
        table = f'[project]\nname = "demo"\ndynamic = ["version"]\ndependencies = {requires}'
        self.project.configure(table)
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

    @rule(steps=st.sets(st.sampled_from(STEPS), min_size=1))
    def change_the_build_and_then_a_module(self, steps):
        self.project.write({"tools/steps.txt": " ".join(sorted(steps))})
        self.project.run(BUILD).passed()
        write(self.top, {EDITED[0]: self.next_value()})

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


@pytest.mark.parametrize("backend", BACKENDS)
def test_seeded_sequences(tmp_path, backend):
    limits = settings(
        max_examples=int(os.environ.get("SELFTEST_SEQUENCES", "2")),
        stateful_step_count=5,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(backend)(lambda: Runs(tmp_path, backend)), settings=limits)
