"""The whole chain at once: Bazel on the executor, from inside a container that has no compiler."""

from pathlib import Path

import pytest

from support import docker
from support.bazel import WORKSPACE

pytestmark = pytest.mark.xdist_group("stack")
engine, image = docker.engine, docker.image


def test_a_cell_built_on_rbe_passes_in_a_container(project, bazel, executor, engine, image):
    (project.path / "demo/__init__.py").unlink()
    project.write({**WORKSPACE, "answer.c": f"{WORKSPACE['answer.c']}int in_a_container;\n"})
    # Where .ci/run has installed Bazel and its Java.
    tools = Path(bazel).parents[1]
    project.env |= engine.settings(image) | executor.env
    project.env |= {
        "JAXCI_RUN_DOCKER_CONTAINER": "",
        "JAXCI_DOCKER_ARGS": f"--network=host --volume {tools}:{tools}",
        "JAXCI_BAZEL_PATH": bazel,
        "JAXCI_RBE_KEY": Path(executor.env["JAXCI_RBE_KEY"]).read_text(),
    }
    run = project.run(f"test-{docker.PYTHON}-cpu", "--env", "rbe", "--env", "docker").passed()
    [actions] = run.record["bazel"]
    assert (actions["remote"], actions["local"], run.counts) == (2, 0, {"passed": 1})
    assert "manylinux" in run.wheel("demo")["filename"]
    assert run.record["container"]["id"].startswith("sha256:")
    assert engine.containers() == []
