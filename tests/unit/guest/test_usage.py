"""What the tracker notes of a few lines of Python. Its hooks stay, so each needs a process."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

from jaxci import guest
from jaxci.cell.venvs import interpreters
from jaxci.system import Journal, Runner
from support import PYTHON
from support.running import write

FILES = {
    "demo.py": "def one():\n    return (lambda: 1)()\ndef never():\n    return 0\n",
    "broken.py": "(",
    "docs/a.txt": "a",
}


@cache
def python(version):
    return interpreters.find(version, Runner(Journal(), os.environ)).executable


@pytest.fixture
def usage_of(tmp_path):
    """Paths are relative to the project."""
    project = tmp_path.resolve() / "project"
    write(project, FILES)
    (tmp_path / "_jaxci").symlink_to(Path(guest.__file__).parent)
    env = {"PYTHONPATH": str(tmp_path), guest.PLACES_VARIABLE: json.dumps({f"{project}/": True})}

    def usage_of(*lines, version=PYTHON):
        start = "import json, os, _jaxci.usage; tracker = _jaxci.usage.start()"
        code = "\n".join([start, *lines, "print(json.dumps(tracker.report()))"])
        output = subprocess.check_output([python(version), "-BSc", code], cwd=project, env=env)
        return json.loads(output.decode().replace(f"{project}/", ""))

    return usage_of


def test_an_import_is_no_reading_and_only_what_ran_is_noted(usage_of):
    usage = usage_of("import demo", "tracker.calls.test = 'test_it'", "demo.one()")
    assert usage["modules"] == {"demo.py": {"one": ["test_it"]}}
    assert (usage["read"], usage["sees_calls"], usage["always_runs"]) == ([], True, "")
    assert "demo" in [name for _, name in usage["searched"]]


def test_to_take_a_functions_code_is_to_use_its_body(usage_of):
    usage = usage_of("import demo, inspect", "inspect.signature(demo.one)", "demo.never.__code__")
    assert usage["modules"] == {"demo.py": {"never": []}}


def test_files_folders_and_variables(usage_of):
    usage = usage_of(
        "open('docs/a.txt'), os.listdir('docs'), os.path.exists('flag'), os.getenv('FLAVOUR')",
        "try: import broken\nexcept SyntaxError: pass",
    )
    assert usage["read"] == ["broken.py", "docs/a.txt"]
    assert (usage["listed"], usage["probed"]) == (["docs"], ["flag"])
    assert usage["variables"] == ["FLAVOUR"]


def test_what_a_process_makes_for_itself_is_no_input(usage_of):
    usage = usage_of(
        "open('own.txt', 'w'), open('own.txt')",
        "os.mkdir('made'), open('made/a', 'a+'), os.listdir('made')",
        "open('counter.txt', 'a+')",
    )
    assert (usage["read"], usage["listed"]) == (["counter.txt"], [])


def test_another_process_could_use_anything(usage_of):
    assert usage_of("os.system('true')")["always_runs"] == "it starts a process"


def test_python_3_11_shows_modules_and_no_calls(usage_of):
    usage = usage_of("import demo", "demo.one()", version="3.11")
    assert (usage["modules"], usage["sees_calls"]) == ({"demo.py": {}}, False)
