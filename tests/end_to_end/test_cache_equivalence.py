"""After any sequence of changes and interrupted runs, a used cache gives what an empty one does."""

import json
import os
import random
import shutil
import signal
from contextlib import suppress

import pytest

from support.resolving import build
from support.running import PYPROJECT, TEST, Workspace, commit_all, git, wait_for, write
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
OWN = ("demo", "folder", "branch", "linked", "jaxci-test-linked")


class Runs:
    """Each change counts up, so that every one of them shows in what the test sees."""

    def __init__(self, top, backend, seed, shared_cache):
        self.top, self.draw, self.count = top, random.Random(f"{backend} {seed}"), 0
        self.project, self.shared_cache = Workspace(top / "project", shared_cache), shared_cache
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
        self.version = "10"
        git(self.project.path, "tag", "v10")
        git(self.project.path, "tag", "-am", "git describes the commit by this one", "deployed")
        write(top, {"outer.txt": "-c inner.txt", "inner.txt": ""})
        self.linked, self.linked_version = {}, "1.1"
        for version in ("1.0", "1.1"):
            self.rebuild_linked_wheel(version)
        self.project.env |= {
            "SEEN": str(top / "seen.json"),
            "PIP_FIND_LINKS": str(top / "links"),
            "PIP_CONSTRAINT": str(top / "outer.txt"),
            "flavour": "",
        }

    def changes(self):
        """Pairs of one change to the project and one to its dependencies, so that neither
        hides a stale result of the other."""
        own = [
            lambda: self.edit_keeping_size_and_time("project/tests/helper.py"),
            self.change_the_build_and_then_a_module,
            self.tag,
            self.interrupt_a_run_after_an_edit,
        ]
        others = [
            lambda: self.edit_keeping_size_and_time("folder/folder.py"),
            self.move_the_branch,
            lambda: self.rebuild_linked_wheel(self.linked_version),
            self.constrain,
        ]
        self.draw.shuffle(own)
        self.draw.shuffle(others)
        # Every build sees a variable, so that change comes alone. It comes first, since the last
        # run is to show what the others have left.
        return [[self.set_a_variable], *zip(others, own, strict=True)]

    def next_value(self):
        self.count += 1
        return f"VALUE = {self.count % 10}\n"

    def edit_keeping_size_and_time(self, name):
        was = (self.top / name).stat()
        write(self.top, {name: self.next_value()})
        os.utime(self.top / name, ns=(was.st_atime_ns, was.st_mtime_ns))

    def change_the_build_and_then_a_module(self):
        steps = {"generate", self.draw.choice(STEPS)}
        self.project.write({"tools/steps.txt": " ".join(sorted(steps))})
        build(self.project).passed()
        self.edit_keeping_size_and_time("project/demo/__init__.py")

    def tag(self):
        self.version = "11"
        git(self.project.path, "tag", "v11")

    def set_a_variable(self):
        self.project.env["flavour"] = "sweet"

    def move_the_branch(self):
        write(self.top, {"branch/branch.py": self.next_value()})
        commit_all(self.top / "branch")

    def rebuild_linked_wheel(self, version):
        self.linked[version] = text = self.next_value()
        make_wheel(self.top / "links", "jaxci-test-linked", version, {"linked.py": text})

    def constrain(self):
        self.linked_version = "1.0"
        write(self.top, {"inner.txt": "jaxci-test-linked<1.1"})

    def interrupt_a_run_after_an_edit(self):
        step = self.draw.choice(["build demo", "environment", "pytest"])
        self.project.write({"demo/__init__.py": self.next_value()})
        log = self.project.path / "test-artifacts" / TEST / "log.txt"
        log.write_text("")
        process = self.project.start(TEST)
        wait_for(lambda: f"=== {step}\n" in log.read_text() or process.poll() is not None)
        process.send_signal(self.draw.choice([signal.SIGTERM, signal.SIGKILL]))
        self.project.finish(process, TEST)

    def expected(self):
        """What the test must see, by the files as they are."""
        names = ("project/demo/__init__.py", "project/tests/helper.py")
        names += ("folder/folder.py", "branch/branch.py")
        texts = [(self.top / name).read_text() for name in names]
        seen = [int(text.split()[-1]) for text in (*texts, self.linked[self.linked_version])]
        demo, steps = texts[0], (self.project.path / "tools/steps.txt").read_text()
        seen.append(demo.replace("VALUE", "STAGED") if "stage" in steps else "")
        seen.append(f"# {self.project.env['flavour']}\n{demo}")
        return [*seen, demo] if "archive" in steps else seen

    def observe(self, cache):
        (self.top / "seen.json").unlink(missing_ok=True)
        run = self.project.run(TEST, JAXCI_CACHE_DIR=cache)
        assert run.counts, run
        seen = json.loads((self.top / "seen.json").read_text())
        assert (seen, run.wheel("demo")["version"]) == (self.expected(), self.version)
        assert run.counts == {"failed" if seen[0] == 3 else "passed": 1}
        return run.status, run.record["wheels"], run.record["packages"]

    def empty_cache(self):
        """It has nothing but the bytecode of the index's packages, which takes long to compile."""
        for folder in self.shared_cache.glob("*/bytecode/*/shared/*-*"):
            if not folder.name.startswith(OWN):
                copy = self.top / "empty" / folder.relative_to(self.shared_cache)
                # Another test's run may replace a file meanwhile.
                with suppress(shutil.Error):
                    shutil.copytree(folder, copy, copy_function=os.link)
        return self.top / "empty"


@pytest.mark.parametrize("seed", range(int(os.environ.get("SELFTEST_SEQUENCES", "1"))))
@pytest.mark.parametrize("backend", BACKENDS)
def test_seeded_sequences(tmp_path, shared_cache, backend, seed):
    runs = Runs(tmp_path, backend, seed, shared_cache)
    runs.observe(shared_cache)
    for changes in runs.changes():
        for change in changes:
            change()
        used = runs.observe(shared_cache)
    assert used == runs.observe(runs.empty_cache())
