"""Coverage has the figures and the paths of an editable install, in each of its formats."""

import re
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest

from support.running import PYPROJECT

CORE = "def sign(x):\n    if x < 0:\n        return -1\n    return 1\n"
TEST = """\
    import subprocess, sys
    from demo import core
    def test_sign(): assert core.sign(1) == 1
    def test_elsewhere(): subprocess.check_call([sys.executable, "-c", "import demo.script"])
    """
REPORTS = ("--cov-report=term-missing", "--cov-report=xml", "--cov-report=lcov")


def reports(folder, output):
    with closing(sqlite3.connect(folder / ".coverage")) as data:
        stored = sorted(path for [path] in data.execute("select path from file"))
    xml = ElementTree.parse(folder / "coverage.xml").getroot()
    del xml.attrib["timestamp"]
    found = {
        "terminal": "\n".join(re.findall(r"(?m)^(?:\S+\.py|TOTAL) +\d+ .*", output)),
        "xml": ElementTree.tostring(xml, encoding="unicode"),
        "lcov": (folder / "coverage.lcov").read_text(),
        "data": "\n".join(stored),
    }
    return {name: text.replace(str(folder), "PROJECT") for name, text in found.items()}


@pytest.mark.parametrize(
    ("folder", "args", "configuration"),
    [
        ("demo", "--cov", ""),
        ("demo", "--cov=demo --cov-branch -n 2", ""),
        ("src/demo", "--cov=demo", ""),
        ("src/demo", "--cov", 'source = ["src/demo"]\nomit = ["src/demo/unused.py"]'),
        ("src/demo", "--cov=src", 'relative_files = true\npatch = ["subprocess"]'),
        ("demo", "--cov", 'include = ["demo/*"]\ncore = "sysmon"'),
    ],
)
def test_reports(both, folder, args, configuration):
    both.project.write(
        {
            "pyproject.toml": PYPROJECT,
            **{f"{folder}/{name}.py": "X = 1\n" for name in ("__init__", "script", "unused")},
            f"{folder}/core.py": CORE,
            "tests/test_core.py": TEST,
        }
    )
    both.project.configure('[dependency-groups]\ntest = ["pytest-cov"]')
    both.project.configure(f"[tool.coverage.run]\n{configuration}")
    both.check(*args.split(), *REPORTS, "--cov-fail-under=99", passes=False)
    ours = reports(both.project.path, both.run.stdout.partition("✗ pytest")[0])
    assert ours == reports(both.copy, both.output)
    assert re.search(rf"{folder}/core.py +4 +1 ", ours["terminal"])
