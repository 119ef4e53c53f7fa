"""A cell that fails in a container: joined there while it is halted, and replayed in its image."""

import json
import shlex

import pytest

from support import docker
from support.running import PYPROJECT, commit_all
from support.terminal import terminal

pytestmark = pytest.mark.xdist_group("docker")
engine, image = docker.engine, docker.image
TEST = f"test-{docker.PYTHON}-cpu"


def test_it_is_joined_and_then_replayed_in_the_same_image(project, engine, image):
    commit_all(project.path)
    project.write({"demo/__init__.py": "ANSWER = 43\n"})
    project.env |= engine.settings(image)
    job = project.start(TEST, JAXCI_HALT="on-error")
    way_in = next(line for line in job.stdout if " exec -it " in line)
    with terminal(shlex.split(way_in), project.path, project.env) as shell:
        shell.expect("after an error: of 1 test, 1 failed")
        shell.type("python -c 'import demo; print(\"it is\", demo.ANSWER)'; exit")
        shell.expect("it is 43")
        assert shell.status() == 0
    run = project.finish(job, TEST).failed("assert 43 == 42")

    project.write({"demo/__init__.py": "ANSWER = 42\n"})
    here = {"JAXCI_RUN_DOCKER_CONTAINER": "0", "JAXCI_DOCKER_IMAGE": "localhost/another"}
    replay = project.run("reproduce", run.folder, "--failed", **here).failed("assert 43 == 42")
    assert run.record["container"]["id"] in replay.stdout
    assert "nothing that the record holds differs\nreproduced: the same 1 test" in replay.stdout
    assert engine.containers() == []


def test_changed_and_bisect_in_a_container(project, engine, image):
    # Under a name of its own, since notes are shared by name.
    project.write({"pyproject.toml": PYPROJECT.replace('"demo"', '"demo-boxed"')})
    project.configure('[tool.flit.module]\nname = "demo"')
    commit_all(project.path)
    project.env |= engine.settings(image)
    assert not project.run(TEST, "--changed").passed().record["carried_over"]
    assert project.run(TEST, "--changed").passed().record["carried_over"]

    here = "import demo, os\ndef test_it(): assert not os.path.exists('/jax/demo')"
    project.write({"tests/test_demo.py": here})
    project.run(TEST, JAXCI_RUN_DOCKER_CONTAINER=0).passed()
    run = project.run(TEST).failed()
    [culprit] = json.loads(project.run("bisect", run.folder, "--json").passed().stdout)["culprits"]
    assert (culprit["kind"], culprit["good"]) == ("image", "")
    assert culprit["bad"] in run.record["container"].values()
