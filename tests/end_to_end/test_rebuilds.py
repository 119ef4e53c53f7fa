"""A wheel is reused only if nothing that its build could see has changed."""

import pytest

from support import resolving
from support.resolving import built_file
from support.running import SETUPTOOLS, commit_all
from support.stack import program
from support.wheels import make_wheel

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


def build(project, **options):
    run = resolving.build(project, **options).passed()
    run.has_built = "-m build" in run.log
    return run


@pytest.fixture
def project(project, request):
    # Another test's build of the same files would hide one that this test counts on.
    project.write({f"{request.node.name}.md": ""})
    return project


@pytest.mark.main_path
def test_any_edit_builds_again_unless_inputs_leave_the_file_out(project):
    assert [build(project).has_built for _ in range(2)] == [True, False]
    project.write({"tests/test_demo.py": "# Nothing"})
    assert build(project).has_built

    project.configure('[[tool.jaxci.wheels]]\ninputs = ["pyproject.toml", "demo"]')
    build(project)
    project.write({"tests/test_demo.py": "# Still nothing"})
    assert not build(project).has_built
    project.write({"demo/__init__.py": "ANSWER = 43\n"})
    assert built_file(project, build(project), "demo/__init__.py") == "ANSWER = 43\n"


def test_the_first_edit_changes_a_version_that_comes_from_git(project):
    project.write(
        {"pyproject.toml": SCM, "NOTES.md": "Clean, as committed", ".gitignore": "dist\n"}
    )
    commit_all(project.path)
    clean = build(project).wheel("demo")["version"]
    project.write({"NOTES.md": "Dirty"})
    assert build(project).wheel("demo")["version"].startswith(f"{clean}.d")


def test_a_module_that_the_build_copies_and_then_patches(project):
    setup = """\
        import pathlib, shutil, setuptools
        from setuptools.command.build_py import build_py

        class Build(build_py):
            def run(self):
                super().run()
                made = pathlib.Path(shutil.copy("demo/a.py", f"{self.build_lib}/demo/b.py"))
                made.write_text(made.read_text().lower())

        setuptools.setup(cmdclass=dict(build_py=Build))
        """
    project.write({"pyproject.toml": SETUPTOOLS, "setup.py": setup, "demo/a.py": "A = 1\n"})
    build(project)
    project.write({"demo/a.py": "A = 2\n"})
    assert built_file(project, build(project), "demo/b.py") == "a = 2\n"


def test_a_requirement_that_the_backend_adds_is_an_input(project, tmp_path):
    noting = 'pathlib.Path("demo/six.txt").write_text(six.__version__)'
    resolving.build_with(project, "import six", noting)
    with (project.path / "backend.py").open("a") as backend:
        backend.write('def get_requires_for_build_wheel(config_settings=None): return ["six"]')
    project.env["UV_BUILD_CONSTRAINT"] = project.env["UV_CONSTRAINT"] = str(tmp_path / "limits.txt")
    for version in ("1.15.0", "1.16.0"):
        (tmp_path / "limits.txt").write_text(f"six=={version}")
        assert built_file(project, build(project), "demo/six.txt") == version


def test_a_module_that_the_build_imports(project):
    setup = "import setuptools, sys\nsys.path.insert(0, '.')\nimport demo\n"
    setup += "setuptools.setup(version=str(demo.ANSWER))"
    dynamic = SETUPTOOLS.replace('version = "1.0"', 'dynamic = ["version"]')
    project.write({"pyproject.toml": dynamic, "setup.py": setup})
    # Of one length, so that bytecode from the build before would pass for each.
    for answer in ("42", "43"):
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
    assert compiled({"demo/__init__.py": "ANSWER = 43\n"})[1] == []
    assert compiled({"b.c": "int b(void) { return 3; }"})[1] == ["b.c"]
    run, names = compiled({"a.h": "#define A 2\n"})
    assert names == ["a.c"]
    clean = build(project, fresh=True, JAXCI_CACHE_DIR=tmp_path / "cache")
    assert clean.wheel("demo") == run.wheel("demo")


def test_a_command_finds_nothing_that_an_earlier_one_left(project):
    script = """\
        import os, pathlib, shutil, sys
        shutil.copytree("demo", "staged/demo", dirs_exist_ok=True)
        print("staged:", *sorted(os.listdir("staged/demo")))
        shutil.copy(next(pathlib.Path("ready").glob("*.whl")), sys.argv[1])
        """
    make_wheel(project.path / "ready", "demo", "1.0")
    project.write({"make.py": script, "demo/old.py": ""})
    project.configure('[[tool.jaxci.wheels]]\ncommand = ["{python}", "make.py", "{output}"]')
    assert "staged: __init__.py old.py\n" in build(project).log
    (project.path / "demo/old.py").unlink()
    assert "staged: __init__.py\n" in build(project).log
