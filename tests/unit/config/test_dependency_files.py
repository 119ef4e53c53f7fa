"""Groups, sources and lock files, as uv, Poetry and Hatch write them."""

import pytest

from jaxci.config.projects import discovery, groups, lock_files, package_sources, requirements
from jaxci.system import ProjectError
from support.running import PYPROJECT, write

PYTHON_312 = {"python_version": "3.12", "python_full_version": "3.12.1"}
COMMIT = "a" * 40


@pytest.fixture
def load(tmp_path):
    def load(text):
        write(tmp_path, {"pyproject.toml": text})
        return discovery.load(tmp_path)

    return load


def test_poetry_groups(load, tmp_path):
    write(tmp_path, {"libs/helper/pyproject.toml": PYPROJECT})
    project = load("""
        [tool.poetry.dev-dependencies]
        black = "*"
        [tool.poetry.group.base.dependencies]
        six = "~1.15"
        [tool.poetry.group.test]
        include-groups = ["base"]
        [tool.poetry.group.test.dependencies]
        chex = { version = "^0.1.7", extras = ["more"], python = ">=3.12" }
        helper = { path = "libs/helper", develop = true }
        kit = { git = "https://git.example/kit.git", tag = "v1" }
        """)
    found = requirements.for_tests(project, [])
    assert found.lines == [
        "six (>=1.15,<1.16)",
        'chex[more] (>=0.1.7,<0.2.0) ; python_version >= "3.12"',
        "kit @ git+https://git.example/kit.git@v1",
    ]
    assert found.paths == [tmp_path / "libs/helper"]
    assert groups.lines(project, "dev") == ["black"]


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ('[tool.uv]\ndev-dependencies = ["a"]', ["a"]),
        ('[tool.uv]\ndev-dependencies = ["a"]\n[dependency-groups]\ndev = ["b"]', ["b", "a"]),
        ('[tool.uv]\ndev-dependencies = ["a"]\n[dependency-groups]\ntest = ["b"]', ["b"]),
        (
            'tool.uv.default-groups = ["c"]\n[dependency-groups]\ntest = ["b"]\nc = ["a"]',
            ["b", "a"],
        ),
        ('tool.uv.default-groups = "all"\n[dependency-groups]\nx = ["b"]\ny = ["a"]', ["b", "a"]),
    ],
)
def test_uv_groups(load, tables, expected):
    assert requirements.for_tests(load(tables), []).lines == expected


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ('[tool.uv]\ndev-dependencies = "a"', "tool.uv.dev-dependencies"),
        ('[tool.uv]\ndefault-groups = ["gone"]', "dependency group gone"),
        ('[tool.poetry.group.test.dependencies]\na = "^^1"', "dependency group test"),
    ],
)
def test_a_faulty_group_is_named(load, tables, said):
    with pytest.raises(ProjectError, match=said):
        requirements.for_tests(load(tables), [])


def test_uv_sources(load):
    project = load("""
        [tool.uv.sources]
        My_Kit = { git = "https://git.example/kit", branch = "dev", subdirectory = "py" }
        torch = [{ index = "cpu" }, { url = "https://x.example/t.whl", marker = "os_name == 'nt'" }]
        """)
    assert list(package_sources.of_uv(project)) == [
        ("my-kit", "my-kit @ git+https://git.example/kit@dev#subdirectory=py"),
        ("torch", None),
        ("torch", "torch @ https://x.example/t.whl ; os_name == 'nt'"),
    ]


def test_folders_named_from_the_root(tmp_path):
    root = tmp_path / "a b"
    text = """
        [project]
        dependencies = ["one[x] @ {root:uri}/libs/one ; os_name == 'posix'", "six"]
        optional-dependencies.more = ["two @ {root:parent:uri}/two"]
        [tool.poetry.dependencies]
        three = { path = "../three" }
        """
    write(root, {"pyproject.toml": text})
    assert package_sources.relative_to(root) == {
        "one": root / "libs/one",
        "two": tmp_path / "two",
        "three": tmp_path / "three",
    }


LOCKS = {
    "uv.lock": f"""
        package = [
          {{ name = "numpy", version = "2.0", source.registry = "x", resolution-markers = ["python_full_version < '3.12'"] }},
          {{ name = "numpy", version = "2.3", source.registry = "x", resolution-markers = ["python_full_version >= '3.12'"] }},
          {{ name = "kit", version = "1", source.git = "https://git.example/kit?tag=v1#{COMMIT}" }},
          {{ name = "demo", source.editable = "." }},
        ]""",  # noqa: E501
    "pylock.toml": f"""
        packages = [
          {{ name = "numpy", version = "2.0", marker = "python_version < '3.12'" }},
          {{ name = "numpy", version = "2.3", marker = "python_version >= '3.12'" }},
          {{ name = "kit", vcs = {{ url = "https://git.example/kit", commit-id = "{COMMIT}" }} }},
          {{ name = "demo", directory.path = "." }},
        ]""",
    "poetry.lock": f"""
        package = [
          {{ name = "NumPy", version = "2.0", markers = "python_version < '3.12'" }},
          {{ name = "NumPy", version = "2.3", groups = ["main", "dev"], markers.dev = "os_name == 'nt'" }},
          {{ name = "kit", version = "1", source = {{ type = "git", url = "https://git.example/kit", resolved_reference = "{COMMIT}" }} }},
          {{ name = "demo", version = "1", source.type = "directory" }},
        ]""",  # noqa: E501
}


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_file_gives_this_pythons_versions(tmp_path, name):
    write(tmp_path, {name: LOCKS[name]})
    lock = lock_files.read(lock_files.find(tmp_path), PYTHON_312)
    assert lock.versions == {"numpy": ["2.3"]}
    assert lock.git_urls == {"kit": f"git+https://git.example/kit@{COMMIT}"}
    assert lock.names == {"numpy", "kit", "demo"}


@pytest.mark.parametrize("text", ["", "package = 1", "[[package]]\nname = 'a'", "<<<<<<< HEAD"])
def test_a_damaged_lock_file_is_named(tmp_path, text):
    write(tmp_path, {"uv.lock": text})
    with pytest.raises(ProjectError, match=r"uv\.lock is not"):
        lock_files.read(tmp_path / "uv.lock", PYTHON_312)


def test_only_a_member_takes_the_workspaces_lock(tmp_path):
    workspace = '[tool.uv.workspace]\nmembers = ["libs/*"]\nexclude = ["libs/apart"]'
    write(tmp_path, {"pyproject.toml": workspace, "uv.lock": ""})
    write(tmp_path, {f"{name}/setup.py": "" for name in ("libs/one", "libs/apart", "other")})
    found = [lock_files.find(tmp_path / name) for name in ("libs/one", "libs/apart", "other")]
    assert found == [tmp_path / "uv.lock", None, None]
