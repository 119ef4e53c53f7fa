"""What no cluster in the tests can run: Pyxis, and a job that goes to another cluster."""

import os
from pathlib import Path

import pytest

from jaxci.commands.perf import in_image
from jaxci.executors.slurm.allocation import Allocation
from jaxci.executors.slurm.jobs import SlurmJob
from jaxci.system import Command, Journal, Runner


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("team/jax:1", "team/jax:1"),
        ("registry.invalid:5000/team/jax:1", "registry.invalid:5000#team/jax:1"),
        ("registry.invalid:5000/jax@sha256:0a", "registry.invalid:5000#jax:sha256:0a"),
        ("registry.invalid#team/jax:1@sha256:0a", "registry.invalid#team/jax:sha256:0a"),
        ("jax@sha256:0a", "jax:sha256:0a"),
        ("dockerd://jax:1", "dockerd://jax:1"),
        ("./images/jax.sqsh", "./images/jax.sqsh"),
    ],
)
def test_an_image_is_named_as_enroot_reads_it(image, expected):
    assert in_image.for_enroot(image) == expected


def test_a_step_in_an_image_has_its_own_folder_and_variables():
    of = in_image.pyxis_options("jax", [])
    first = of(Command(["true"], Path("/one"), {"B": "1", "A": "", "GONE": None}))
    second = of(Command(["true"], Path("/two"), {"C": "1"}))
    assert set(first) - set(second) == {"--container-workdir=/one", "--container-env=A,B"}


def test_a_job_on_another_cluster_is_sought_there_and_without_the_users_filters():
    environ = {"SCANCEL_PARTITION": "debug", "SQUEUE_STATES": "PD", "SLURM_CONF": "/slurm.conf"}
    job = SlurmJob("jaxci-a", Runner(Journal(), environ), "7", "far")
    cancel = job.command("scancel")
    assert cancel.argv == ["scancel", "--name=jaxci-a", f"--user={os.getuid()}", "--clusters=far"]
    assert cancel.env == {"SCANCEL_PARTITION": None}
    step = Allocation(job, 1, []).step(Command(["true"], Path("/")), 1)
    assert step.argv[:3] == ["srun", "--jobid=7", "--clusters=far"]
