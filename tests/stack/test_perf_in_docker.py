"""A workload in a real container."""

import json
import subprocess

import pytest

from jaxci.cell.venvs.uv_project import find_uv
from support import docker

pytestmark = pytest.mark.xdist_group("docker")
engine, image = docker.engine, docker.image


def test_the_default_workload_trains_in_an_image_that_has_only_jax(
    project, engine, image, tmp_path
):
    def perf(name, *args):
        return project.finish(project.start("perf", "--image", image, *args), name)

    project.env |= engine.settings(image) | {"JAXCI_DOCKER_ARGS": "--network=none"}
    project.configure(
        f"""\
        [tool.jaxci.perf.transformer]
        args = ["--steps=12", "--layers=1", "--width=32", "--length=8"]
        repeats = 1
        mounts = ["{tmp_path}"]
        env = {{ PYTHONPATH = "{tmp_path}" }}
        """
    )
    perf("baseline-transformer-small", "--update").failed("jax cannot be imported")

    install = ["pip", "install", "--quiet", f"--python-version={docker.PYTHON}", "--link-mode=copy"]
    argv = [find_uv(project.env), *install, f"--target={tmp_path}", f"jax=={docker.JAX}"]
    subprocess.run(argv, check=True, env=project.env, cwd=project.path)
    run = perf("baseline-transformer-small", "--update").passed()
    assert run.record["container"]["id"].startswith("sha256:")
    assert run.record["packages"]["jax"] == docker.JAX
    baseline = json.loads((project.path / "perf-baselines/transformer-small-cpu.json").read_text())
    assert (baseline["runs"], len(list(run.folder.glob("run-*/events.*")))) == (1, 2)
    assert engine.containers() == []


def test_a_workload_trains_in_the_image_that_it_builds_with_its_fixed_versions(
    empty, engine, image
):
    empty.env |= engine.settings(image) | {"JAXCI_IMAGE_ROOT": image, "JAXCI_JAX_VERSION": ""}
    empty.env |= {"JAXCI_HERMETIC_PYTHON_VERSION": "", "JAXCI_PERF_NEEDS_BASELINE": "0"}
    table = f"""\
        [project]
        name = "demo"
        version = "1"
        [tool.jaxci]
        wheels = []
        images.mine.workload = "transformer"
        [tool.jaxci.perf.transformer]
        args = ["--steps=12", "--layers=1", "--width=32", "--length=8"]
        python = "{docker.PYTHON}"
        jax-version = "0.6.1"
        as-of = 2025-07-01
        requires = ["iniconfig"]
        """
    empty.write({"pyproject.toml": table})
    run = empty.finish(empty.start("perf", "--build-image", "mine"), "perf-transformer-small")
    packages = run.passed().record["packages"]
    assert (packages["jaxlib"], packages["iniconfig"]) == ("0.6.1", "2.1.0")
    assert run.record["container"]["id"] == run.record["images"][-1]["id"]
