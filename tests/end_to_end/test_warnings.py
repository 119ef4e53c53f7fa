"""jaxci's code in the venv raises no warning, since many projects make each one an error."""

import pytest

from support import PYTHON
from support.running import TEST

TESTS = """\
    import demo, gc, jax, pytest

    @pytest.mark.jaxci_compile
    def test_compiles(jaxci_target):
        assert jaxci_target.compile(jax.numpy.sin, jaxci_target.array((8,))).as_text()

    def test_finds_no_open_file():
        gc.collect()
        assert demo.ANSWER
    """


@pytest.mark.parametrize("requirement", ["pytest==7.4.*", "pytest"])
@pytest.mark.parametrize(
    ("session", "args"),
    [
        (TEST, "-n2 --cov=demo"),
        pytest.param(TEST, "--changed", marks=pytest.mark.xdist_group("changed")),
        (f"check-{PYTHON}-cpu", ""),
    ],
)
def test_a_cell_passes_where_warnings_are_errors(project, requirement, session, args):
    project.configure(f"[dependency-groups]\ntest = {[requirement, 'pytest-cov']}")
    project.configure('[tool.pytest.ini_options]\nfilterwarnings = ["error"]')
    project.write({"tests/test_demo.py": TESTS})
    project.forget_passes()
    run = project.run(session, *args.split(), PYTHONWARNINGS="always").passed()
    assert "Warning" not in run.log
