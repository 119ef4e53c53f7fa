import pytest

from jaxci.cell import defaults
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.system import Journal, Runner
from support.running import PYPROJECT, write


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"3.13\n", "3.13"),
        (b"\xef\xbb\xbf3.15.1\r\n", "3.15"),
        (b"# For the team\n 3.13.2\n3.12\n", "3.13"),
        (b"3.14t", "3.14t"),
        (b"3.14.0t", "3.14t"),
        (b"cpython-3.14.0+freethreaded-linux-x86_64-gnu", "3.14t"),
        (b"cpython@3.14.0rc1", "3.14"),
        (b"3.8", defaults.running_python()),
        (b"system", defaults.running_python()),
    ],
)
def test_the_python_version_file(tmp_path, text, expected):
    write(tmp_path, {".git/HEAD": "", ".python-version": text, "lib/pyproject.toml": PYPROJECT})
    settings = values.load(home=tmp_path, start=tmp_path, environ={})
    project = discovery.load(tmp_path / "lib")
    assert defaults.python(project, settings, Runner(Journal(), {})) == expected
