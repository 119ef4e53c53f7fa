"""`venv`: an ordinary venv with a cell's packages, in which the project is editable."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from jaxci.cell import pipeline, runs
from jaxci.cell.cell import Cell
from jaxci.cell.context import Context
from jaxci.cell.provision import provision
from jaxci.cell.testing import variables
from jaxci.results.record import Record
from jaxci.system import SettingsError, console, files
from jaxci.system.redaction import is_secret

VARIABLES = "jaxci.env"
"""A file in the venv, which also marks it as one that jaxci has made."""


def require_free(path: Path, project: Path, *, replace: bool) -> None:
    if project.resolve().is_relative_to(path.resolve()):
        raise SettingsError(f"{path} holds the project", hint="--path names another folder.")
    if not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir())):
        return
    shown = console.short_path(path)
    if not (path / "pyvenv.cfg").is_file():
        raise SettingsError(f"{shown} exists, and is no venv", hint="--path names another folder.")
    if not replace and (path.is_symlink() or not (path / VARIABLES).is_file()):
        hint = "--replace replaces it, and --path names another folder."
        raise SettingsError(f"{shown} is a venv that jaxci did not make", hint=hint)


def make(cell: Cell, path: Path, context: Context, more_variables: Collection[str]) -> Record:
    """Returns a record of what is in it. `more_variables` name some for its file of variables."""
    record, backend, settings = runs.record_of(cell), cell.backend, context.settings
    with provision(cell.project, backend, cell.spec.python, context, record) as stages:
        stages.require_jax()
        wheels = stages.collect()
        with _replacing(path, context):
            jaxlib = stages.install_editable(wheels, pipeline.TEST_TOOLS, path).get("jaxlib", "")
            named = {
                name: settings.environ.get(name) for name in (*settings.exported, *more_variables)
            }
            named |= variables.for_tests(
                stages.project, backend, settings, backend.platform, jaxlib
            )
            wanted = variables.worth_recording(settings.environ, named)
            context.runner.write(path / VARIABLES, as_dotenv(wanted))
    return record


def as_dotenv(values: Mapping[str, str]) -> str:
    """Without secrets. Editors, `uv run --env-file` and Bash all read it alike."""
    lines = ["# The variables of the tests. jaxci replaces this file with the venv.\n"]
    for name, value in sorted(values.items()):
        if is_secret(name, value):
            lines.append(f"# {name} is a secret, and so is left out.\n")
        elif "'" not in value:
            lines.append(f"{name}='{value}'\n")
        elif set(value).isdisjoint('"$`\\'):
            lines.append(f'{name}="{value}"\n')
        else:
            lines.append(f"# {name} is left out, since no quoting of it suits every reader.\n")
    return "".join(lines)


@contextmanager
def _replacing(path: Path, context: Context) -> Iterator[None]:
    """A venv cannot be made elsewhere and renamed, so the old one waits aside until it is whole."""
    if context.runner.dry_run:
        yield
        return
    aside = path.with_name(f"{path.name}.replaced-{os.getpid()}")
    if os.path.lexists(path):
        path.rename(aside)
    try:
        yield
    except BaseException:
        files.remove_tree(path)
        if os.path.lexists(aside):
            aside.rename(path)
        raise
    if aside.is_symlink():
        aside.unlink()
    files.remove_tree(aside)
