"""Which versions a cell installs: a lock file's, the oldest, or those of a day."""

import subprocess

import pytest
from uv import find_uv_bin

from jaxci.cell.venvs import interpreters
from jaxci.system import Journal, Runner
from support import JAX, PYTHON, machines
from support.running import BUILD, JAXCI, PYPROJECT, TEST, commit_all, git, without_network, write
from support.wheels import make_wheel

INSTALL = f"install-{PYTHON}-cpu"
OLDER_JAX = "0.10.2"


def depend(project, *lines, more=""):
    text = f'{PYPROJECT}requires-python = ">={PYTHON}"\ndependencies = {list(lines)!r}\n{more}'
    project.write({"pyproject.toml": text})


def install(project, *args, session=TEST, **env):
    process = project.start(session, *args, nox=["--install-only"], **env)
    return project.finish(process, session.replace("test", "install").replace("check", "install"))


def uv(project, *args):
    python = interpreters.find(PYTHON, Runner(Journal(), project.env)).executable
    argv = [find_uv_bin(), *args, "--quiet", "--python", python]
    subprocess.run(argv, cwd=project.path, env=project.env, check=True)


def versions(run, *names):
    return [run.record["packages"][name] for name in names]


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


def test_a_lock_file_is_followed_unless_the_user_chooses(locked):
    run = locked.run(TEST).passed()
    assert versions(run, "jax", "jaxlib", "six") == [OLDER_JAX, OLDER_JAX, "1.15.0"]
    assert "the versions are those of uv.lock" in run.stdout
    assert "despite" not in run.stdout
    assert install(locked, "--env", "locked").passed().record["packages"] == run.record["packages"]

    run = install(locked, JAXCI_JAX_VERSION=JAX).passed()
    assert versions(run, "jax", "jaxlib", "six") == [JAX, JAX, "1.15.0"]
    assert f"despite uv.lock, this cell needs jax {JAX} in place of {OLDER_JAX}" in run.stdout
    install(locked, "--env", "locked", JAXCI_JAX_VERSION=JAX).failed("uv.lock cannot be installed")

    run = install(locked, JAXCI_RESOLUTION="highest", JAXCI_JAX_VERSION=JAX).passed()
    assert versions(run, "six") != ["1.15.0"]


def test_a_lock_that_is_out_of_date(locked):
    depend(locked, "jax", "six>=1.16")
    install(locked, "--env", "locked").failed("in place of 1.15.0")
    assert versions(install(locked).passed(), "jax") == [OLDER_JAX]
    # What had to be given up is remembered.
    assert install(locked, command=[*without_network(), *JAXCI]).passed().worked == []

    depend(locked, "jax", "toolz")
    install(locked, "--env", "locked").failed("uv.lock lacks toolz")
    (locked.path / "uv.lock").unlink()
    install(locked, "--env", "locked").failed("the project has no lock file")


def test_a_lock_gives_way_also_where_the_conflict_is_long_to_explain(project, tmp_path):
    for number in range(1, 31):
        make_wheel(
            tmp_path, "jaxci-test-user", f"{number}.0", requires=[f"six>=1.16.0.dev{number}"]
        )
    project.env["UV_FIND_LINKS"] = str(tmp_path)
    depend(project, "jaxci-test-user")
    project.write({"pylock.toml": 'packages = [{ name = "six", version = "1.15.0" }]'})
    assert "in place of 1.15.0" in install(project).passed().stdout


def test_a_lock_that_git_ignores_is_not_followed_unasked(locked):
    locked.write({".gitignore": "uv.lock\n"})
    commit_all(locked.path)
    run = install(locked, JAXCI_JAX_VERSION=JAX).passed()
    assert "git ignores uv.lock" in run.stdout
    assert versions(run, "six") != ["1.15.0"]


def test_a_standard_lock_file(locked):
    uv(locked, "export", "--format=pylock.toml", "--output-file=pylock.toml")
    (locked.path / "uv.lock").unlink()
    run = install(locked, "--env", "locked").passed()
    assert versions(run, "jax", "six") == [OLDER_JAX, "1.15.0"]


def test_a_backend_without_the_locked_jax_takes_one_that_it_has(locked, machine, index):
    machines.plugin_pair(index.folder, "jax-rocm7", "rocm")
    session = f"check-{PYTHON}-rocm"
    run = install(locked, session=session).passed()
    assert versions(run, "jax", "jax-rocm7-plugin", "six") == [JAX, JAX, "1.15.0"]
    assert "despite uv.lock" in run.stdout


def test_the_oldest_versions_that_the_project_allows(unnamed):
    groups = '[dependency-groups]\ntest = ["pytest>=4", "pytest-timeout>=1", "mdurl>=0.1.1"]'
    depend(unnamed, f"jax>={OLDER_JAX}", "six>=1.12", "toolz", more=groups)
    run = unnamed.run(TEST, "--env", "oldest").passed()
    lowered = versions(run, "jax", "jaxlib", "six", "mdurl")
    assert lowered == [OLDER_JAX, OLDER_JAX, "1.12.0", "0.1.1"]
    assert "no lower bound is stated for toolz" in run.stdout
    newest = install(unnamed, JAXCI_JAX_VERSION=JAX).passed()
    others = ("pytest", "pytest-xdist", "pytest-timeout", "toolz")
    assert versions(run, *others) == versions(newest, *others)

    unnamed.write({"tests/test_demo.py": "import demo\ndef test(): assert 0"})
    commit_all(unnamed.path)
    failed = unnamed.run(TEST, "--env", "oldest").failed()
    assert "nothing that the record holds differs" in unnamed.run("reproduce", failed.folder).stdout


def test_the_oldest_jax_is_kept_against_newer_packages(unnamed, tmp_path):
    """A resolver that has tried several releases of `user` would rather raise jax."""
    for number in range(1, 12):
        floor = OLDER_JAX if number == 1 else JAX
        make_wheel(tmp_path, "jaxci-test-user", f"{number}.0", requires=[f"jax>={floor}"])
    make_wheel(tmp_path, "jaxci-test-strict", "1.0", requires=["six>=1.14"])
    unnamed.env["UV_FIND_LINKS"] = str(tmp_path)
    depend(unnamed, f"jax>={OLDER_JAX}", "jaxci-test-user")
    run = install(unnamed, "--env", "oldest").passed()
    assert versions(run, "jax", "jaxci-test-user") == [OLDER_JAX, "1.0"]

    depend(unnamed, f"jax>={OLDER_JAX}", "six>=1.12", "jaxci-test-strict")
    run = install(unnamed, "--env", "oldest").passed()
    assert versions(run, "jax", "six") == [OLDER_JAX, "1.14.0"]


@pytest.mark.parametrize("installer", ["uv", pytest.param("virtualenv", marks=pytest.mark.slow)])
def test_as_of_a_day(unnamed, installer):
    run = unnamed.run(TEST, JAXCI_AS_OF="2025-06-01", JAXCI_INSTALLER=installer).passed()
    assert versions(run, "jax", "jaxlib") == ["0.6.1", "0.6.1"]
    unnamed.run(TEST, JAXCI_AS_OF="1/6/2025").failed("a date such as")


def test_uvs_constraints_and_overrides(project):
    table = '[tool.uv]\nconstraint-dependencies = ["six<1.16"]\n'
    depend(project, "six", "toolz>=1", more=f'{table}override-dependencies = ["toolz==0.12.0"]')
    assert versions(install(project).passed(), "six", "toolz") == ["1.15.0", "0.12.0"]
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
    uv(project, "lock")
    # One that nothing requires is not fetched.
    depend(project, name, more=f'{sources}unused = {{ git = "{tmp_path.as_uri()}/gone" }}')
    write(tmp_path, {"jaxci_test_kit.py": "LATER = 1"})
    commit_all(tmp_path)
    assert install(project, "--env", "locked").passed().record["direct_urls"][name].endswith(first)
    run = install(project, JAXCI_RESOLUTION="highest").passed()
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
    project.write({"tests/test_demo.py": "import demo, part\ndef test(): assert part.VALUE == 1"})
    project.run(BUILD).passed()
    project.run(TEST, JAXCI_WHEELS_FROM="prebuilt").passed()
    project.write({"libs/part/part.py": "VALUE = 22"})
    project.run(TEST).failed("assert 22 == 1")


@pytest.mark.parametrize(
    ("stated", "built_with"),
    [(f"=={OLDER_JAX}", OLDER_JAX), (f"<{JAX}", OLDER_JAX), (">=0.6,<2", JAX)],
)
def test_a_build_keeps_the_jax_that_it_pins(project, stated, built_with):
    project.write({"pyproject.toml": PYPROJECT.replace('["flit', f'["jax{stated}", "flit')})
    record = install(project).passed().record
    assert (record["build_packages"]["jax"], record["packages"]["jax"]) == (built_with, JAX)


def test_the_projects_extra_for_the_backend(project, machine, index):
    machines.plugin_pair(index.folder, "jax-rocm7", "rocm")
    extras = '[project.optional-dependencies]\ncpu = ["toolz"]\nrocm = ["jax[rocm{}-local]", "six"]'
    depend(project, more=extras.format(7))
    packages = install(project).passed().record["packages"]
    assert ("toolz" in packages, "six" in packages) == (True, False)
    packages = install(project, session=f"check-{PYTHON}-rocm").passed().record["packages"]
    assert ("toolz" in packages, "six" in packages) == (False, True)
    depend(project, more=extras.format(10))
    run = install(project, session=f"check-{PYTHON}-rocm").passed()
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
