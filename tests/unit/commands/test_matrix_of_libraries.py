"""Suites, macOS, and what a row checks out."""

import pytest

from jaxci.system import JaxciError
from support.matrix import JAX, NATIVE, by_name

SUITES = """
    pythons = ["3.12"]
    suite.x64.enable-x64 = true
    suite.old.env-files = ["oldest"]
    suite.sdist.packaging = true
    suite.docs.command = "make docs"
    """


def test_suites_are_an_axis(matrix):
    table = f'{SUITES}matrix.group.cpu.suite = ["default", "x64", "old", "docs"]'
    rows = by_name(matrix("--channel presubmit", table))
    assert {name: row["session"] for name, row in rows.items() if row["job"] != "build"} == {
        "test-3.12-cpu": "test-3.12-cpu",
        "test-3.12-cpu-x64": "test-3.12-cpu",
        "test-3.12-cpu-old": "test-3.12-cpu",
        "run-3.12-cpu-docs": "run-3.12-cpu",
    }
    assert rows["run-3.12-cpu-docs"]["settings"]["JAXCI_SUITE"] == "docs"
    assert rows["run-3.12-cpu-docs"]["needs"] == rows["test-3.12-cpu-x64"]["needs"]
    assert rows["test-3.12-cpu-old"]["settings"]["JAXCI_ENV_FILES"] == "oldest,presubmit"
    for flags in ("--only suite=docs", "--only job=run"):
        assert [row["job"] for row in matrix(flags, table)] == ["build", "run"]


def test_a_suites_settings_reach_its_build(matrix):
    build, test = matrix("", f'{SUITES}matrix.group.cpu.suite = "sdist"')
    assert (build["settings"]["JAXCI_PACKAGING"], test["needs"]) == ("1", [build["name"]])
    assert "JAXCI_SUITE" not in build["settings"]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('matrix.group.cpu.suite = "x65"', "cannot be x65"),
        ('matrix.group.cpu.job = "run"', "rows with no command"),
        ('suite.both = { command = "x", tests = ["y"] }', "either a `command`"),
        ("suite.default = {}", "cannot be called default"),
        ("suite.typo.proceses = 2", "has no key proceses"),
    ],
)
def test_faults_are_named(matrix, table, said):
    with pytest.raises(JaxciError, match=said):
        matrix("", SUITES + table)


@pytest.mark.parametrize("name", ["suite", "resolution", "os"])
def test_an_axis_of_the_projects_own_keeps_its_name(matrix, name):
    table = f"""
        pythons = ["3.12"]
        matrix.axis.{name} = {{ a = {{ workers = 2 }}, b = {{ workers = 3 }} }}
        matrix.group.cpu = {{ {name} = ["a", "b"], exclude = [{{ {name} = "b" }}] }}
        """
    [row] = by_name(matrix("", table), "test").values()
    assert (row["name"], row["settings"]["JAXCI_WORKERS"]) == ("test-3.12-cpu-a", "2")


@pytest.mark.parametrize(("files", "builder"), [(None, "ubuntu-24.04"), (NATIVE, "macos-15")])
def test_macos_has_the_cpu_alone_and_builds_its_own_native_wheels(matrix, files, builder):
    table = 'pythons = ["3.12"]\nmatrix.os = ["linux", "macos"]'
    rows = by_name(matrix("", table, files))
    [mac] = (row for row in rows.values() if row["os"] == "macos" and row["job"] != "build")
    assert (mac["name"], mac["runner"], mac["arch"]) == ("test-3.12-cpu-macos", "macos-15", "arm64")
    assert [rows[name]["runner"] for name in mac["needs"]] == [builder]
    assert rows[rows["test-3.12-cpu"]["needs"][0]]["runner"] == "ubuntu-24.04"


def test_a_build_gets_the_history_and_submodules_that_it_needs(matrix):
    def needs(table, files):
        rows = matrix("--channel presubmit --python 3.12", f'pythons = ["3.12"]\n{table}', files)
        return [(row["full_history"], row["submodules"]) for row in rows]

    files = {".gitmodules": '[submodule "a"]\n\tpath = vendor/a\n'}
    assert needs("", files) == [(False, False)] * 2
    assert needs("matrix.submodules = true", files) == [(False, True)] * 2
    assert needs('[tool.hatch.version]\nsource = "vcs"', files) == [(True, False), (False, False)]
    assert needs("matrix.build = false", files | {"vendor/__init__.py": ""}) == [(False, True)]
    assert needs("matrix.submodules = false", NATIVE) == [(False, False)] * 2
    assert needs("", NATIVE) == [(False, True), (False, False)]


def test_jax_has_its_jobs_for_doctests_and_numpy(matrix):
    rows = [*matrix("--channel presubmit", "", JAX), *matrix("--channel continuous", "", JAX)]
    suites = {row["settings"].get("JAXCI_SUITE") for row in rows}
    assert suites == {None, "doctest", "doctest-docs", "oldest-numpy", "nightly-numpy"}
