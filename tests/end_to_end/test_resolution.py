"""Which versions a cell installs: a lock file's, the oldest, or those of a day."""

import textwrap

import pytest
from packaging.version import Version

from support import JAX, PYTHON, machines
from support.resolving import (
    LOCKED,
    OLDEST,
    build,
    build_with,
    built_file,
    depend,
    evaluate,
    install,
    install_by_command,
    resolve,
    use_empty_jax,
    uv,
    versions,
)
from support.running import (
    JAXCI,
    LIBRARY,
    PYPROJECT,
    SETUPTOOLS,
    TEST,
    commit_all,
    git,
    without_network,
    write,
)
from support.wheels import make_wheel

OLDER_JAX = "0.10.2"


@pytest.fixture
def unnamed(project):
    """A project that names no JAX version."""
    del project.env["JAXCI_JAX_VERSION"]
    return project


@pytest.fixture
def locked(unnamed):
    depend(unnamed, "jax", more='[tool.uv]\ndev-dependencies = ["six"]')
    uv(unnamed, "lock", f"-Pjax=={OLDER_JAX}", "-Psix==1.15.0")
    return unnamed


@pytest.mark.main_path
def test_a_lock_file_is_followed_unless_the_user_chooses(locked):
    run = resolve(locked).passed()
    assert versions(run, "jax", "jaxlib", "six") == [OLDER_JAX, OLDER_JAX, "1.15.0"]
    assert "the versions are those of uv.lock" in run.stdout
    assert "despite" not in run.stdout
    assert resolve(locked, **LOCKED).passed().record["packages"] == run.record["packages"]

    run = resolve(locked, JAXCI_JAX_VERSION=JAX).passed()
    assert versions(run, "jax", "jaxlib", "six") == [JAX, JAX, "1.15.0"]
    assert f"despite uv.lock, this cell needs jax {JAX} in place of {OLDER_JAX}" in run.stdout
    resolve(locked, JAXCI_JAX_VERSION=JAX, **LOCKED).failed("despite uv.lock")

    run = resolve(locked, JAXCI_RESOLUTION="highest", JAXCI_JAX_VERSION=JAX).passed()
    assert versions(run, "six") != ["1.15.0"]


def test_a_lock_that_is_out_of_date(locked):
    depend(locked, "jax", "six>=1.16")
    resolve(locked, **LOCKED).failed("uv.lock is out of date")
    run = install_by_command(locked).passed()
    assert (versions(run, "jax"), "in place of 1.15.0" in run.stdout) == ([OLDER_JAX], True)
    # What had to be given up is remembered.
    assert install_by_command(locked, command=[*without_network(), *JAXCI]).passed().worked == []

    depend(locked, "jax", "toolz")
    resolve(locked, **LOCKED).failed("uv.lock is out of date")
    (locked.path / "uv.lock").unlink()
    install_by_command(locked, "--env", "locked").failed("the project has no lock file")


def test_a_lock_that_git_ignores_is_not_followed_unasked(locked):
    locked.write({".gitignore": "uv.lock\n"})
    commit_all(locked.path)
    run = resolve(locked, JAXCI_JAX_VERSION=JAX).passed()
    assert "git ignores uv.lock" in run.stdout
    assert versions(run, "six") != ["1.15.0"]


def test_a_standard_lock_file(locked):
    uv(locked, "export", "--format=pylock.toml", "--output-file=pylock.toml")
    (locked.path / "uv.lock").unlink()
    run = resolve(locked, **LOCKED).passed()
    assert versions(run, "jax", "six") == [OLDER_JAX, "1.15.0"]


def test_a_backend_without_the_locked_jax_takes_one_that_it_has(locked, machine, index):
    machines.plugin_pair(index.folder, "jax-rocm7", "rocm")
    run = resolve(locked, backend="rocm").passed()
    assert versions(run, "jax", "jax-rocm7-plugin", "six") == [JAX, JAX, "1.15.0"]
    assert "despite uv.lock" in run.stdout


def test_the_oldest_versions_that_the_project_allows(unnamed):
    groups = '[dependency-groups]\ntest = ["pytest>=4", "pytest-timeout>=1", "mdurl>=0.1.1"]'
    depend(unnamed, f"jax>={OLDER_JAX}", "six>=1.12", "toolz", more=groups)
    unnamed.write({"tests/test_fails.py": "def test(): assert 0"})
    commit_all(unnamed.path)
    run = unnamed.run(TEST, "--env", "oldest").failed()
    assert run.counts == {"passed": 1, "failed": 1}
    lowered = versions(run, "jax", "jaxlib", "six", "mdurl")
    assert lowered == [OLDER_JAX, OLDER_JAX, "1.12.0", "0.1.1"]
    assert "no lower bound is stated for toolz" in run.stdout
    newest = resolve(unnamed, JAXCI_JAX_VERSION=JAX).passed()
    others = ("pytest", "pytest-xdist", "pytest-timeout", "toolz")
    assert versions(run, *others) == versions(newest, *others)
    assert "nothing that the record holds differs" in unnamed.run("reproduce", run.folder).stdout


def test_the_oldest_jax_is_kept_against_newer_packages(unnamed, tmp_path):
    """A resolver that has tried several releases of `user` would rather raise jax."""
    for number in range(1, 12):
        floor = OLDER_JAX if number == 1 else JAX
        make_wheel(tmp_path, "jaxci-test-user", f"{number}.0", requires=[f"jax>={floor}"])
    make_wheel(tmp_path, "jaxci-test-strict", "1.0", requires=["six>=1.14"])
    unnamed.env["UV_FIND_LINKS"] = str(tmp_path)
    depend(unnamed, f"jax>={OLDER_JAX}", "jaxci-test-user")
    run = resolve(unnamed, **OLDEST).passed()
    assert versions(run, "jax", "jaxci-test-user") == [OLDER_JAX, "1.0"]

    depend(unnamed, f"jax>={OLDER_JAX}", "six>=1.12", "jaxci-test-strict")
    run = resolve(unnamed, **OLDEST).passed()
    assert versions(run, "jax", "six") == [OLDER_JAX, "1.14.0"]


def test_as_of_a_day(unnamed):
    run = resolve(unnamed, JAXCI_AS_OF="2025-06-01").passed()
    assert versions(run, "jax", "jaxlib") == ["0.6.1", "0.6.1"]
    install(unnamed, JAXCI_AS_OF="1/6/2025").failed("a date such as")


def test_uvs_constraints_and_overrides(project):
    table = '[tool.uv]\nconstraint-dependencies = ["six<1.16"]\n'
    depend(project, "six", "toolz>=1", more=f'{table}override-dependencies = ["toolz==0.12.0"]')
    assert versions(resolve(project).passed(), "six", "toolz") == ["1.15.0", "0.12.0"]
    overrides = [f"{name}=={OLDER_JAX}" for name in ("jax", "jaxlib")]
    depend(project, "jax", more=f"[tool.uv]\noverride-dependencies = {overrides}")
    install(project).failed(f"this cell is for jax=={JAX}, and got {OLDER_JAX}")


def test_a_git_source_at_its_branch_or_its_locked_commit(project, tmp_path):
    name = "jaxci-test-kit"
    write(tmp_path, {"pyproject.toml": PYPROJECT.replace("demo", name), "jaxci_test_kit.py": ""})
    commit_all(tmp_path)
    first = git(tmp_path, "rev-parse", "HEAD").strip()
    sources = f'[tool.uv.sources]\n{name} = {{ git = "{tmp_path.as_uri()}" }}\n'
    depend(project, name, more=sources)
    # One that nothing requires is not fetched.
    depend(project, name, more=f'{sources}unused = {{ git = "{tmp_path.as_uri()}/gone" }}')
    uv(project, "lock")
    write(tmp_path, {"jaxci_test_kit.py": "LATER = 1"})
    commit_all(tmp_path)
    assert resolve(project, **LOCKED).passed().record["direct_urls"][name].endswith(first)
    run = resolve(project, JAXCI_RESOLUTION="highest").passed()
    assert run.record["direct_urls"][name].endswith(git(tmp_path, "rev-parse", "HEAD").strip())


ROOTED = {
    "hatch": """\
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "demo"
        version = "1.0"
        dependencies = ["part @ {root:uri}/libs/part"]
        [tool.hatch.metadata]
        allow-direct-references = true
        """,
    "poetry": """\
        [build-system]
        requires = ["poetry-core"]
        build-backend = "poetry.core.masonry.api"
        [tool.poetry]
        name = "demo"
        version = "1.0"
        [tool.poetry.dependencies]
        part = { path = "libs/part" }
        """,
}


@pytest.mark.parametrize("tool", ROOTED)
def test_a_dependency_in_a_folder_of_the_project(project, tool):
    project.write({"pyproject.toml": ROOTED[tool], "libs/part/part.py": "VALUE = 1"})
    project.write({"libs/part/pyproject.toml": PYPROJECT.replace("demo", "part")})
    build(project).passed()
    use_empty_jax(project, project.path / "dist")
    assert evaluate(install(project, JAXCI_WHEELS_FROM="prebuilt").passed(), "part", "VALUE") == "1"
    project.write({"libs/part/part.py": "VALUE = 22"})
    assert evaluate(install(project).passed(), "part", "VALUE") == "22"


@pytest.mark.parametrize(("stated", "built_with"), [(f"<{JAX}", OLDER_JAX), (">=0.6,<2", JAX)])
def test_a_build_keeps_the_jax_that_it_pins(project, stated, built_with):
    project.write({"pyproject.toml": PYPROJECT.replace('["flit', f'["jax{stated}", "flit')})
    record = resolve(project).passed().record
    assert (record["build_packages"]["jax"], record["packages"]["jax"]) == (built_with, JAX)


def test_the_projects_extra_for_the_backend(project, machine, index):
    machines.plugin_pair(index.folder, "jax-rocm7", "rocm")
    extras = '[project.optional-dependencies]\ncpu = ["toolz"]\nrocm = ["jax[rocm{}-local]", "six"]'
    depend(project, more=extras.format(7))
    packages = resolve(project).passed().record["packages"]
    assert ("toolz" in packages, "six" in packages) == (True, False)
    packages = resolve(project, backend="rocm").passed().record["packages"]
    assert ("toolz" in packages, "six" in packages) == (False, True)
    depend(project, more=extras.format(10))
    run = resolve(project, backend="rocm").passed()
    assert "the project's extra rocm is left out, since it is for rocm10" in run.stdout


def test_the_group_or_extra_with_a_missing_package_is_named(project):
    tables = """\
        [project.optional-dependencies]
        plots = ["PyYAML"]
        [dependency-groups]
        test = []
        dev = ["toolz", "six", "mdurl"]
        """
    tests = """\
        import demo, pytest
        def test_passes(): pass
        def test_skips(): pytest.importorskip("toolz")
        def test_skips_in_words(): pytest.skip("six is not installed")
        def test_skips_for_more(): pytest.skip("mdurl is too slow")
        """
    project.configure(tables)
    project.write({"tests/test_demo.py": tests})
    said = project.run(TEST).passed().stdout
    assert "group dev has six, toolz, which" in said
    assert 'test-requires = ["--group test", "--group dev"]' in said
    project.write({"tests/test_demo.py": "import demo, yaml"})
    project.run(TEST).failed("extra plots has pyyaml", '".[plots]"')


def test_the_extra_that_brings_a_missing_package_indirectly_is_named(project):
    depend(project, more='[project.optional-dependencies]\ndates = ["python-dateutil<3"]')
    uv(project, "lock")
    project.write({"tests/test_demo.py": "import demo, six"})
    project.run(TEST).failed("extra dates has six", '".[dates]"')


def test_the_oldest_jax_has_a_jaxlib_of_its_own(unnamed):
    unnamed.configure('[project.optional-dependencies]\njax = ["jax>=0.4.16"]')
    unnamed.write({"tests/test_demo.py": "import demo, jax\ndef test(): assert jax.numpy.ones(1)"})
    jax, jaxlib = versions(
        unnamed.run("test-3.11-cpu", "--env", "oldest").passed(), "jax", "jaxlib"
    )
    assert jax == jaxlib
    assert Version("0.4.16") <= Version(jax) <= Version("0.4.18")


def test_a_jax_with_no_wheel_for_this_python_fails_before_any_build(unnamed):
    depend(unnamed, "jax==0.4.13", "jaxlib==0.4.13")
    run = resolve(unnamed).failed(f"jaxlib has no wheel for Python {PYTHON}", "jax==0.4.13")
    assert run.record["steps"] == []


def test_a_dependency_that_is_built_from_source_is_named(project, tmp_path):
    use_empty_jax(project, tmp_path)
    depend(project, "six", more='[tool.uv]\nno-binary-package = ["six"]')
    assert "building from source, which can be slow: six" in install(project).passed().stdout


def test_jax_is_the_cells_whatever_its_source_says(project, tmp_path):
    depend(project, "jax", more=f'[tool.uv.sources]\njax = {{ git = "{tmp_path.as_uri()}" }}')
    run = resolve(project).passed()
    assert (versions(run, "jax"), "jax comes from JAXCI_*_FROM" in run.stdout) == ([JAX], True)


def test_uvs_settings_for_the_project_do_not_steer_the_tools(project):
    settings = """
        [tool.uv]
        required-version = "==0.1"
        resolution = "lowest-direct"
        constraint-dependencies = ["flit-core<2", "pytest-xdist<2"]
        pip = { no-deps = true, python-version = "3.8" }
        """
    depend(project, "six>=1.12", more=textwrap.dedent(settings))
    six, xdist = versions(resolve(project).passed(), "six", "pytest-xdist")
    assert (six, Version(xdist) > Version("3.2")) == ("1.12.0", True)


def test_uvs_settings_for_builds_reach_the_projects_own(project, index):
    build_with(
        project,
        "import jaxci_test_tool, six",
        'seen = [six.__version__, jaxci_test_tool.VERSION, config_settings, os.environ["MODE"]]',
        'pathlib.Path("demo/seen.txt").write_text(str(seen))',
    )
    make_wheel(index.folder, "jaxci-test-tool", "7.0")
    text = (project.path / "pyproject.toml").read_text()
    project.write({"pyproject.toml": text.replace('["flit', '["jaxci-test-tool", "flit')})
    project.configure(f"""
        [tool.uv]
        build-constraint-dependencies = ["six==1.15.0"]
        extra-build-dependencies.demo = ["six"]
        extra-build-variables.demo.MODE = "fast"
        config-settings = {{ one = "1", list = ["a", "b"] }}
        index = [{{ name = "own", url = "{index.url}", explicit = true }}]
        sources.jaxci-test-tool.index = "own"
        """)
    seen = ["1.15.0", "7.0", {"one": "1", "list": ["a", "b"]}, "fast"]
    assert built_file(project, build(project).passed(), "demo/seen.txt") == str(seen)


def test_a_folder_whose_requirements_are_in_another_file(project):
    part = SETUPTOOLS.replace("demo", "part").replace('packages = ["part"]', "")
    part = part.replace("[tool.set", 'dynamic = ["dependencies"]\n[tool.set')
    project.write({"part/pyproject.toml": f'{part}dynamic.dependencies.file = ["needs.txt"]'})
    depend(project, "part", more='[tool.uv.sources]\npart = { path = "part" }')
    for version in ("1.15.0", "1.16.0"):
        project.write({"part/needs.txt": f"six=={version}"})
        assert versions(resolve(project).passed(), "six") == [version]


@pytest.mark.parametrize("root", ['[project]\nname = "all"\nversion = "0"\n{}', ""])
def test_a_workspace_whose_root_is_no_package(empty, root):
    root = root.format('dependencies = ["demo"]\n[tool.uv]\npackage = false\n')
    tables = '[tool.uv.workspace]\nmembers = ["libs/*"]\n[tool.uv.sources]\ndemo.workspace = true'
    empty.write({"pyproject.toml": root + tables})
    write(empty.path / "libs/demo", LIBRARY)
    run = empty.run(TEST).passed()
    assert (run.counts, run.wheel("demo")["origin"]) == ({"passed": 1}, "source")
    write(empty.path / "libs/demo", {"tests/test_demo.py": "def test_nothing(): pass"})
    empty.run(TEST).failed("demo")


def test_a_member_follows_an_edit_to_the_roots_settings(empty):
    write(empty.path / "demo", LIBRARY | {"pyproject.toml": f'{PYPROJECT}dependencies = ["six"]'})
    for version in ("1.15.0", "1.16.0"):
        settings = f'constraint-dependencies = ["six=={version}"]\nworkspace.members = ["demo"]'
        empty.write({"pyproject.toml": f"[tool.uv]\n{settings}"})
        assert versions(resolve(empty, cwd="demo").passed(), "six") == [version]
