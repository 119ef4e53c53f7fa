"""Calls the `matrix` session in this process."""

import json
import os
import re
import shlex
import textwrap
from types import SimpleNamespace

import pytest

from jaxci.cli import matrix as session
from support.running import PYPROJECT, SETUPTOOLS, clean_environment, write

JAX = {
    "jax/version.py": '_version = "0.11.1"\n',
    "build/build.py": "",
    "setup.py": "setup(python_requires='>=3.12')\n",
}
NATIVE = {"setup.py": ""}


@pytest.fixture
def matrix(tmp_path, monkeypatch, capsys):
    """Returns the entries or lines that the session prints for these flags, table and files."""
    monkeypatch.setattr(os, "environ", clean_environment())
    monkeypatch.chdir(tmp_path)

    def run(flags="", table="", files=None):
        head = "" if files is JAX else SETUPTOOLS if files is NATIVE else PYPROJECT
        text = f"{head}\n[tool.jaxci]\n{textwrap.dedent(table)}"
        write(tmp_path, {"pyproject.toml": text, **(files or {})})
        asked = SimpleNamespace(name="matrix", posargs=shlex.split(flags))
        assert session.matrix(asked, tmp_path, "")
        out, run.warnings = capsys.readouterr()
        return json.loads(out)["include"] if out.startswith("{") else out.splitlines()

    return run


def by_name(rows, job=None):
    found = {row["name"]: row for row in rows}
    assert len({name.lower() for name in found}) == len(rows)
    assert all(re.fullmatch(r"\w[\w.-]{,120}", name, re.ASCII) for name in found)
    assert all(row["settings"]["JAXCI_LEG"] == row["name"] for row in rows)
    return {name: row for name, row in found.items() if job in (None, row["job"])}
