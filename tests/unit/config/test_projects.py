import os

import msgspec
import pytest

from jaxci.config import declared, loader
from jaxci.config.projects import discovery, requirements
from jaxci.config.projects.project import ProjectConfig
from jaxci.system.errors import ProjectError
from support import REPOSITORY
from support.running import PYPROJECT, write


@pytest.fixture
def load(tmp_path):
    def load(more="", files=None):
        write(tmp_path, {"pyproject.toml": PYPROJECT + more, **(files or {})})
        return discovery.load(tmp_path)

    return load


def test_the_three_kinds(tmp_path, load):
    assert (
        discovery.load(tmp_path).profile.kind
        == discovery.load(REPOSITORY).profile.kind
        == "bundled"
    )
    assert load().profile.kind == "library"
    assert load(files={"jax/version.py": "", "build/build.py": ""}).profile.kind == "jax"


@pytest.mark.parametrize(
    ("more", "pythons"),
    [
        ("", "3.11 3.12 3.13 3.14 3.14t 3.15"),
        ('requires-python = ">=3.9,<3.13"', "3.10 3.11 3.12"),
        ('requires-python = ">=3.13.2"', "3.13 3.14 3.14t 3.15"),
        ('[tool.poetry.dependencies]\npython = ">=3.9,<3.12"', "3.10 3.11"),
        ('[tool.poetry.dependencies]\npython = "~3.11 || ^3.14"', "3.11 3.14 3.14t 3.15"),
        ('[tool.jaxci]\npythons = ["3.15", "3.13t"]', "3.15 3.13t"),
    ],
)
def test_pythons(load, more, pythons):
    assert load(more).pythons == tuple(pythons.split())


def test_a_subfolder_belongs_to_the_nearest_project_of_its_repository(tmp_path, load):
    inner = {"a/b/pyproject.toml": "[tool.ruff]", "c/setup.py": "", "c/d/x": "", "e/.git/x": ""}
    load(files=inner)
    found = [discovery.enclosing(tmp_path / name) for name in ("a/b", "c/d", "e")]
    assert found == [tmp_path, tmp_path / "c", tmp_path / "e"]


@pytest.mark.parametrize("name", ["JAXCI_PROJECT_DIR", "JAXCI_JAX_GIT_DIR"])
def test_the_project_can_be_elsewhere(tmp_path, load, monkeypatch, name):
    sub = {"sub/pyproject.toml": "[tool.jaxci]\nmax-crashes = 7", "envs/sub.env": f"{name}=sub"}
    load(files=sub)
    monkeypatch.chdir(tmp_path)
    for env_files, environ in ([], {name: "sub"}), (["sub"], {"PATH": os.environ["PATH"]}):
        project, settings = loader.load(tmp_path, env_files, environ=environ)
        assert project.home == settings[declared.PROJECT_DIR] == tmp_path / "sub"
        assert settings[declared.MAX_CRASHES] == 7


def test_pythons_from_setup_py(load):
    assert load(files={"setup.py": "setup(\n  python_requires='>=3.14',\n)"}).pythons[0] == "3.14"


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ("[tool.jaxci]\ntest_requires = []", "Did you mean test-requires?"),
        ("[tool.jaxci]\ntest-timout = 1", "Did you mean test-timeout?"),
        ("[tool.jaxci.audit]\nexternals = []", "Did you mean external?"),
        ('[tool.jaxci]\ntests = "tests"', "tool.jaxci.tests: Expected `array`"),
        ("[tool.jaxci]\npythons = [3.12]", "tool.jaxci.pythons[0]: Expected `str`"),
        ('[tool.jaxci]\nbackends = ["cpus"]', "Did you mean cpu?"),
        ("[tool.jaxci.backends.mine]", "[tool.jaxci.backend.NAME]"),
        ('requires-python = "3.12"', "requires-python cannot be"),
        ("[tool.jaxci", "line 9"),
    ],
)
def test_mistakes(load, more, said):
    with pytest.raises(ProjectError) as raised:
        load(more + "\n")
    assert said in f"{raised.value.message} {raised.value.hint}"


def test_no_setting_hides_a_key_of_the_table():
    """JAXCI_SUITE alone cannot be set there."""
    keys = {field.encode_name for field in msgspec.structs.fields(ProjectConfig)}
    assert keys & {setting.key for setting in declared.SETTINGS.values()} == {"suite"}


def test_settings_in_the_table(load):
    settings = load("[tool.jaxci]\ntest-timeout = 30\nenable-x64 = true").settings
    assert {k: v.value for k, v in settings.items()} == {
        "JAXCI_TEST_TIMEOUT": "30",
        "JAXCI_ENABLE_X64": "1",
    }


def test_test_requirements_are_found_by_custom(load):
    groups = (
        '[dependency-groups]\nbase = ["a"]\ntest = ["b", {include-group = "base"}]\ndev = ["x"]'
    )
    files = {
        "requirements-test.txt": "c  # why\n-r sub/more.txt\n-e .[plot]\n",
        "sub/more.txt": "d==1 \\\n  --hash=sha256:00\n-c limits.txt\n",
        "sub/limits.txt": "e<2\n",
    }
    found = requirements.for_tests(load(groups, files), ["tests", "dev", "plot"])
    assert (found.lines, found.constraints) == (["c", "d==1"], ["e<2"])
    assert (found.groups_for_uv, found.in_groups) == (["test"], ["b", "a"])
    assert found.extras == {"tests", "plot"}


def test_development_requirements_stand_in(load):
    assert requirements.for_tests(load('[dependency-groups]\ndev = ["x"]'), []).groups == ["dev"]


def test_stated_requirements_replace_the_customary(load):
    project = load('[dependency-groups]\ntest = ["x"]\n[tool.jaxci]\ntest-requires = ["y"]')
    assert requirements.for_tests(project, ["test"]) == requirements.TestRequirements(
        ["y"], stated=["y"]
    )
