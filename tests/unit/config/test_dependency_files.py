"""Dependency groups, as uv and Poetry write them."""

import pytest

from jaxci.config.projects import discovery, groups, requirements
from jaxci.system import ProjectError
from support.running import PYPROJECT, write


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
        (tmp_path / "libs/helper").as_uri(),
        "kit @ git+https://git.example/kit.git@v1",
    ]
    assert (found.groups, found.groups_for_uv) == (["test"], [])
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
    assert requirements.for_tests(load(tables), []).in_groups == expected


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
