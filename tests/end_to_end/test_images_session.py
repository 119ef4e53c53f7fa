"""What `images` settles before it needs an engine. tests/stack has the rest."""

import pytest

from jaxci.commands.images.job import native_architecture
from support.running import snapshot

ARCH = native_architecture()
FOREIGN = "arm64" if ARCH == "amd64" else "amd64"


@pytest.fixture
def without_engine(project):
    project.env |= {"JAXCI_DOCKER_ENGINE": "no-such-engine"}
    return project


@pytest.mark.parametrize(
    ("args", "arch", "message"),
    [
        ([], ARCH, "there is no container engine"),
        (["--push", "a/b:tag"], ARCH, "JAXCI_IMAGE_REPOSITORY cannot be"),
        (["--arch", FOREIGN], FOREIGN, f"cannot be built on this {ARCH} machine"),
    ],
)
def test_a_refusal_takes_the_place_of_the_last_pass(without_engine, args, arch, message):
    name = f"images-cpu-{arch}"
    without_engine.write({f"test-artifacts/{name}/record.json": '{"outcome": "passed"}'})
    run = without_engine.finish(without_engine.start("images", *args), name).failed(message)
    assert (run.record["outcome"], run.record["job"]) == ("error", "images")


@pytest.mark.main_path
def test_a_dry_run_plans_the_chain_and_a_bad_link_stops_it(without_engine):
    project = without_engine
    project.configure('[tool.jaxci.images.mine]\nparent = "base"\ndockerfile = "Dockerfile"')
    project.write({"Dockerfile": "ARG BASE_IMAGE\nFROM ${BASE_IMAGE} AS mealkit\n"})
    before = snapshot(project.path)
    planned = project.run("images", "base", "--dry-run", "--backend=rocm").passed().stdout
    assert planned.count("--build-arg=BASE_IMAGE=rocm/") == 2
    project.run("images", "mine", "--dry-run").failed("Dockerfile has no stage named final")
    project.run("images", "--backend=rocn").failed("Did you mean rocm?")
    assert snapshot(project.path) == before
