"""Suites whose results depend on order, on what is imported, and on earlier runs."""

import shutil

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings, strategies as st

from support.running import PYPROJECT

KEYS = st.sampled_from(["x64", "cache"])
CHANGES = st.builds("demo.STATE[{!r}] = {}".format, KEYS, st.booleans())
CHECKS = st.builds("assert demo.STATE.get({!r}, False) == {}".format, KEYS, st.booleans())
# Nothing, a change to the shared state, a failure that depends on it, or another file's import.
AT_IMPORT = st.one_of(st.just(""), CHANGES, CHANGES, CHECKS, st.just("import test_0"))
TESTS = st.lists(
    st.lists(st.one_of(CHANGES, CHECKS), min_size=1, max_size=2), min_size=1, max_size=3
)
SUITES = st.lists(st.tuples(AT_IMPORT, TESTS), min_size=2, max_size=3)
ARGS = st.sampled_from(
    ["", "-x", "--ff", "--lf", "-k f1", "-k t0", "tests/test_1.py", "--deselect tests/test_0.py::"]
)


def source(number, at_import, tests):
    functions = (f"def test_f{number}_t{n}(): {'; '.join(lines)}" for n, lines in enumerate(tests))
    return "\n".join(["import demo", at_import, *functions, ""])


@seed(12)
@settings(
    max_examples=12,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(suite=SUITES, args=ARGS)
def test_generated_suites(both, suite, args):
    project = both.project
    for folder in (project.path / "tests", project.pytest_state()):
        shutil.rmtree(folder, ignore_errors=True)
    project.write({"pyproject.toml": PYPROJECT, "demo/__init__.py": "STATE = {}"})
    project.write({f"tests/test_{n}.py": source(n, *file) for n, file in enumerate(suite)})
    assert both.check(*args.split(), passes=None)


@pytest.mark.parametrize("args", ["", "-k width"])
def test_leaked_64_bit_mode_fails_every_time(both, args):
    wide = "jax.config.update('jax_enable_x64', True)"
    first = (
        f"import jax\n{wide}\ndef test_solver(): pass"
        if args
        else f"import jax\ndef test(): {wide}"
    )
    both.project.write(
        {
            "pyproject.toml": PYPROJECT,
            "demo/__init__.py": "import jax.numpy as jnp",
            "tests/test_a.py": first,
            "tests/test_b.py": "from demo import jnp\n"
            "def test_width(): assert jnp.ones(2).dtype == 'float32'",
        }
    )
    assert both.check(*args.split(), passes=False)["tests.test_b::test_width"] == "failed"
    culprit = "the import of tests/test_a.py" if args else "tests/test_a.py::test"
    assert f"jax_enable_x64=True, which {culprit} left" in both.run.output


@pytest.mark.main_path
def test_the_garbage_collector_is_as_python_sets_it(both):
    tests = """\
        import gc, weakref, demo
        assert gc.isenabled()
        class Cycle:
            def __init__(self): self.me = self
        MADE_AT_IMPORT = [Cycle()]
        def test_is_freed():
            watched = weakref.ref(MADE_AT_IMPORT.pop())
            gc.collect()
            assert watched() is None
        """
    both.project.write({"pyproject.toml": PYPROJECT, "demo.py": "", "test_gc.py": tests})
    both.check(passes=True)
