"""`bisect --apply`: writes the pins that were tried into the project, each with its reason."""

import json
import textwrap
from datetime import date
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from jaxci.commands.reproduce import plan
from jaxci.config import Project, declared
from jaxci.config.projects import editing
from jaxci.results.record import Record
from jaxci.system import console, github
from jaxci.system.redaction import redact
from .culprits import Culprit
from .investigation import Investigation

_WIDTH = 98


def apply(found: Investigation, project: Project) -> None:
    """On GitHub, the step's output `pins` also gets the text, for a job that proposes it."""
    bad = found.history.bad
    present = {pin.requirement for pin in project.config.pin}
    wanted = [each for each in found.pinned if each[0].pin not in present]
    obstacles = [_obstacle(culprit, bad) for culprit, _ in wanted]
    if not found.is_green:
        obstacles.append("no pin has made the run pass")
    if obstacle := next(filter(None, obstacles), "" if wanted else "the project has those pins"):
        console.say(f"nothing was applied, since {obstacle}")
        return
    text = "".join(as_toml(*each, bad, project.default_backend, date.today()) for each in wanted)
    path = project.home / "pyproject.toml"
    _append(path, editing.appended(path, text))
    console.say(
        f"applied: {', '.join(each[0].pin for each in wanted)}, in {console.short_path(path)}"
    )
    github.set_outputs({"pins": json.dumps(text)})


def as_toml(culprit: Culprit, failure: str, bad: Record, usual_backend: str, day: date) -> str:
    why = f"{culprit.in_words()} breaks {failure}. Found by jaxci's bisect on {day}."
    # A test's message could hold anything.
    why = "".join(letter for letter in redact(why) if letter.isprintable())
    lines = textwrap.wrap(why, _WIDTH, initial_indent="# ", subsequent_indent="# ")
    if culprit.link:
        lines.append(f"# {culprit.link}")
    cell = plan.cell_of(bad)
    keys = {"requirement": culprit.pin, "python": cell.python, "suite": cell.suite}
    lines.append("[[tool.jaxci.pin]]")
    lines += [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value]
    if (cell.job, cell.backend) != ("test", usual_backend) or _is_varied(bad):
        # The row without the pin would not be the one that failed.
        lines.append("nightly = false")
    return "".join(f"\n{line}" for line in lines) + "\n"


def _is_varied(bad: Record) -> bool:
    """Whether its row, and not the project or the suite, has changed what the tests meet."""
    sets_x64 = bad.settings.get(declared.ENABLE_X64.name, {}).get("origin") == "environment"
    return sets_x64 or bool(bad.container) or bad.host.get("machine", "x86_64") != "x86_64"


def _obstacle(culprit: Culprit, bad: Record) -> str:
    name = culprit.factor.name
    if culprit.factor.kind != "package" or bad.job == "perf" or not _is_range(culprit.pin):
        return f"`{culprit.pin}` is no bound on a release that a cell installs"
    if any(wheel.name == name and wheel.origin == "nightly" for wheel in bad.wheels):
        return f"{name} {culprit.bad} is a nightly build, which only a run that asks for one gets"
    return ""


def _is_range(pin: str) -> bool:
    try:
        return bool(Requirement(pin).specifier)
    except InvalidRequirement:
        return False


def _append(path: Path, content: bytes) -> None:
    with path.open("ab") as file:
        file.write(content)
