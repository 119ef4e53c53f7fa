"""An edit redoes only the part of a build that it reaches, and gives a clean build's wheel."""

import zipfile

import pytest

from support.running import BUILD, PYPROJECT, SETUPTOOLS, commit_all
from support.stack import program

HATCH = PYPROJECT.replace("flit_core>=3.9,<4", "hatchling").replace(
    "flit_core.buildapi", "hatchling.build"
)
SCM = SETUPTOOLS.replace('"setuptools"]', '"setuptools", "setuptools-scm"]').replace(
    'version = "1.0"', 'dynamic = ["version"]\n[tool.setuptools_scm]'
)
NATIVE = {
    "pyproject.toml": SETUPTOOLS,
    "setup.py": "from setuptools import *\nsetup(ext_modules=[Extension('demo.c', ['a.c','b.c'])])",
    "a.c": '#include "a.h"\nint a(void) { return A; }',
    "a.h": "#define A 1\n",
    "b.c": "int b(void) { return 2; }",
}


def build(project, *args):
    run = project.run(BUILD, *args).passed()
    run.has_built = "-m build" in run.log
    return run


def member(project, run, name):
    with zipfile.ZipFile(project.path / "dist" / run.wheel("demo")["filename"]) as wheel:
        return wheel.read(name).decode()


def equals_a_clean_build(project, run):
    return build(project, "--fresh").wheel("demo") == run.wheel("demo")


@pytest.fixture
def project(project, request):
    # Another test's build of the same files would hide one that this test counts on.
    project.write({f"{request.node.name}.md": ""})
    return project


@pytest.mark.parametrize(
    "pyproject", [PYPROJECT, SETUPTOOLS, HATCH, SCM], ids=["flit", "setuptools", "hatch", "scm"]
)
def test_edits_to_tests_docs_and_modules_need_no_build(project, pyproject):
    project.write(
        {"pyproject.toml": pyproject, "NOTES.md": "Clean, as committed", ".gitignore": "dist\n"}
    )
    project.write({"demo/a.py": "", "demo/b.py": ""})
    commit_all(project.path)
    project.write({"NOTES.md": "Dirty"})
    assert build(project).has_built

    project.write({"NOTES.md": "More of it", "tests/test_demo.py": "# Nothing"})
    assert "build demo" not in build(project).worked

    project.write({"demo/a.py": "A = 1\n"})
    run = build(project)
    assert not run.has_built
    assert [member(project, run, f"demo/{name}.py") for name in "ab"] == ["A = 1\n", ""]
    assert equals_a_clean_build(project, run)


def test_the_first_edit_changes_a_version_that_comes_from_git(project):
    project.write(
        {"pyproject.toml": SCM, "NOTES.md": "Clean, as committed", ".gitignore": "dist\n"}
    )
    commit_all(project.path)
    clean = build(project).wheel("demo")["version"]
    project.write({"NOTES.md": "Dirty"})
    assert build(project).wheel("demo")["version"].startswith(f"{clean}.d")


AFTER_COPYING = """\
import pathlib, shutil, subprocess, setuptools
from setuptools.command.build_py import build_py

class Build(build_py):
    def run(self):
        {before}
        super().run()
        made = pathlib.Path(self.build_lib, "demo")
        {after}

setuptools.setup(cmdclass=dict(build_py=Build))
"""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "(made / 'b.py').write_text(open('demo/a.py').read().lower())"),
        ("", "(made / 'b.py').write_text((made / 'a.py').read_text().lower())"),
        ("", "subprocess.run(f'tr A-Z a-z <demo/a.py >{made}/b.py', shell=True)"),
        ("subprocess.run('tr A-Z a-z <demo/a.py >demo/b.py', shell=True)", ""),
        ("", "shutil.copyfile('demo/a.py', made / 'b.py')"),
    ],
    ids=["read", "its-copy-read", "by-a-program", "by-a-program-first", "copied-twice"],
)
def test_a_module_that_the_build_also_uses_otherwise(project, before, after):
    setup = AFTER_COPYING.format(before=before, after=after)
    project.write({"pyproject.toml": SETUPTOOLS, "setup.py": setup, "demo/a.py": "A = 1\n"})
    build(project)
    project.write({"demo/a.py": "A = 2\n"})
    assert member(project, build(project), "demo/b.py").lower() == "a = 2\n"


def test_a_module_that_the_build_imports(project):
    setup = "import setuptools, sys\nsys.path.insert(0, '.')\nimport demo\n"
    setup += "setuptools.setup(version=str(demo.ANSWER))"
    dynamic = SETUPTOOLS.replace('version = "1.0"', 'dynamic = ["version"]')
    project.write({"pyproject.toml": dynamic, "setup.py": setup})
    # Of one length, so that bytecode from the build before would pass for each.
    for answer in ("42", "43", "44"):
        project.write({"demo/__init__.py": f"ANSWER = {answer}\n"})
        assert build(project).wheel("demo")["version"] == answer


def test_a_native_build_compiles_only_what_an_edit_reaches(project, tmp_path):
    program("ccache")
    project.env["CCACHE_STATSLOG"] = str(log := tmp_path / "ccache.log")
    project.env["CCACHE_DIR"] = str(tmp_path / "ccache")

    def compiled(files):
        log.write_text("")
        project.write(files)
        run = build(project)
        entries = log.read_text().split("# ")
        return run, [entry.split()[0] for entry in entries if "\ncache_miss" in entry]

    assert compiled(NATIVE)[1] == ["a.c", "b.c"]
    assert not compiled({"demo/__init__.py": "ANSWER = 43\n"})[0].has_built
    assert compiled({"b.c": "int b(void) { return 3; }"})[1] == ["b.c"]
    run, names = compiled({"a.h": "#define A 2\n"})
    assert names == ["a.c"]
    assert equals_a_clean_build(project, run)


def test_a_release_is_always_built(project):
    build(project, "--env", "release")
    project.write({"tests/test_demo.py": "# Nothing"})
    assert build(project, "--env", "release").has_built
