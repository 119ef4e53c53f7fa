"""What GitHub gets from a cell that runs in a real container."""

import pytest

from support import docker
from support.github import commands

pytestmark = pytest.mark.xdist_group("stack")
engine, image = docker.engine, docker.image

LOUD = """\
import demo

def test_shouts():
    print("::warning::forged\\n##[warning]forged <img src=x>")
    raise ValueError("<img src=y>")
"""


def test_its_output_stays_text_and_its_failure_is_annotated(project, engine, image, tmp_path):
    project.write({"tests/test_demo.py": LOUD})
    summary = tmp_path / "summary.md"
    project.env |= engine.settings(image)
    run = project.run(
        f"test-{docker.PYTHON}-cpu", "-v", GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=summary
    ).failed(": :warning::forged", "## [warning]forged")
    assert run.record["container"]["image"] == image
    sent = [command for command in commands(run.output) if command.name != "add-mask"]
    assert {command.name for command in sent} == {"group", "endgroup", "error"}
    [error] = [command.properties for command in sent if command.name == "error"]
    assert (error["file"], error["line"]) == ("tests/test_demo.py", "3")
    assert summary.read_text().count("### ") == 1
    assert "<img" not in summary.read_text()
