"""Each layout and import mode gives plain pytest's results, with and without an import hook."""

from collections import deque

import pytest

from support.running import PYPROJECT

CORE = '''\
    def double(x: int) -> int:
        """
        >>> double(2)
        4
        """
        return 2 * x

    def halve(x):
        """
        >>> halve(2)
        3
        """
    '''
TESTS = """\
    import pytest
    from {package} import core

    def test_passes(number): assert core.double(number) == 2
    def test_fails(): assert core.double(1) == 3
    def test_skips(): pytest.skip("not today")
    def test_is_type_checked():
        with pytest.raises(Exception, match="x"):
            core.double("text")
    """
CONFTEST = "import pytest\n@pytest.fixture\ndef number(): return 1\n"
# The package's name and folder, and the folder of its tests.
LAYOUTS = {
    "flat": ("demo", "demo", "tests"),
    "src": ("demo", "src/demo", "tests"),
    "beside the code": ("demo", "demo", "demo"),
    "in the package": ("demo", "src/demo", "src/demo/tests"),
    "namespace": ("space.demo", "space/demo", "tests"),
    "in a namespace's package": ("space.demo", "space/demo", "space/demo/tests"),
}
MODES = ("prepend", "append", "importlib")
HOOKS = {
    "jaxtyping": ["--jaxtyping-packages=demo,beartype.beartype"],
    "typeguard": ["--typeguard-packages=demo"],
    "beartype": [],
}
CLAW = "from beartype.claw import beartype_this_package\nbeartype_this_package()\n"


def lay_out(project, layout):
    package, folder, tests = LAYOUTS[layout]
    project.write(
        {
            "pyproject.toml": f'{PYPROJECT}[tool.flit.module]\nname = "{package}"\n',
            f"{folder}/__init__.py": "",
            f"{folder}/core.py": CORE,
            f"{tests}/__init__.py": "",
            f"{tests}/conftest.py": CONFTEST,
            f"{tests}/test_core.py": TESTS.format(package=package),
        }
    )
    return folder


def by_name(outcomes):
    return {key.rpartition("::")[2].rpartition(".")[2]: value for key, value in outcomes.items()}


def import_modes(turn):
    """They take turns to be the first run. The others meet its bytecode and its failures."""
    modes = deque(MODES)
    modes.rotate(turn)
    return [f"--import-mode={mode}" for mode in modes]


@pytest.mark.parametrize(("turn", "layout"), list(enumerate(LAYOUTS)))
def test_tests_and_doctests(both, turn, layout):
    lay_out(both.project, layout)
    both.copy_project()
    for mode in import_modes(turn):
        found = both.compare(mode, "--doctest-modules", "-k", "not type", passes=False)
        assert by_name(found) == {
            "test_passes": "passed",
            "test_fails": "failed",
            "test_skips": "skipped",
            "double": "passed",
            "halve": "failed",
        }, mode
        assert both.run.record["error"]["message"] == "of 5 tests, 2 failed", mode


@pytest.mark.parametrize(("turn", "layout"), list(enumerate(["beside the code", "flat"])))
@pytest.mark.parametrize("hook", HOOKS)
def test_a_type_checker_hooks_the_wheel(both, hook, turn, layout):
    folder = lay_out(both.project, layout)
    both.project.configure('[dependency-groups]\ntest = ["beartype", "jaxtyping", "typeguard"]')
    both.project.write({f"{folder}/__init__.py": CLAW if hook == "beartype" else ""})
    both.copy_project()
    for mode in import_modes(turn):
        found = both.compare(mode, *HOOKS[hook], "-k", "type or passes", passes=True)
        assert list(found.values()) == ["passed"] * 2, mode
        assert both.run.record["proved"][-1].startswith("the tests imported demo"), mode


def test_a_conftest_comes_before_the_package(both):
    both.project.write(
        {
            "pyproject.toml": PYPROJECT,
            "demo/__init__.py": "import jax\nDEVICES = jax.device_count()",
            "tests/conftest.py": """\
                import os, sys
                assert not {"jax", "demo"} & {*sys.modules}
                os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
                """,
            "tests/test_devices.py": "import demo\ndef test_two(): assert demo.DEVICES == 2",
        }
    )
    both.check("--import-mode=importlib", "demo", "tests", passes=True)


def test_in_a_subfolder_pytest_runs_there(both):
    lay_out(both.project, "src")
    here = "import demo, os\ndef test_here(): assert os.path.exists('test_here.py')"
    both.project.write({"tests/unit/test_here.py": here, "src/pyproject.toml": "[tool.ruff]"})
    assert by_name(both.check(cwd="tests/unit", passes=True)) == {"test_here": "passed"}
    found = both.check("../tests/test_core.py::test_fails", cwd="src", passes=False)
    assert by_name(found) == {"test_fails": "failed"}
