"""What no cluster in the tests can run: Pyxis, and a job that goes to another cluster."""

import os
from pathlib import Path

import pytest

from jaxci.commands.perf import in_image
from jaxci.config.settings import values
from jaxci.executors.slurm import jobs
from jaxci.executors.slurm.allocation import Allocation
from jaxci.executors.slurm.jobs import SlurmJob, Task
from jaxci.system import Command, Journal, Runner
from support.running import write

ON_PURPOSE = {"SLURM_CONF": "/slurm.conf", "SLURM_CLUSTERS": "far", "SBATCH_ACCOUNT": "ours"}
OF_A_JOB = {"SLURM_JOB_ID": "7", "SLURM_CPU_BIND": "none", "SRUN_DEBUG": "3", "PMIX_RANK": "0"}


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


@pytest.mark.parametrize(
    ("dropped", "kept"),
    [
        (OF_A_JOB, ON_PURPOSE),
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_MCA_orte_hnp_uri": "0.0"}, ON_PURPOSE),
        ({}, {"SLURM_HINT": "nomultithread", "OMPI_MCA_btl": "tcp"}),
    ],
    ids=["in a job", "under mpirun", "on a login node"],
)
def test_sbatch_gets_the_users_settings_and_nothing_of_an_outer_job(tmp_path, dropped, kept):
    write(tmp_path, {"sbatch": f"#!/bin/sh\nenv > {tmp_path}/handed; echo 8"})
    (tmp_path / "sbatch").chmod(0o755)
    environ = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.defpath}", **dropped, **kept}
    settings = values.load(home=tmp_path, start=tmp_path, environ=environ)
    with jobs.submitted("a", "true", [], settings, Runner(Journal(), environ)) as job:
        job.tasks = {"N/A": Task("COMPLETED")}
    handed = {line.partition("=")[0] for line in (tmp_path / "handed").read_text().splitlines()}
    assert handed & {*dropped, *kept} == {*kept}


def test_a_step_leaves_the_outer_job_and_reaches_its_first_node_without_a_proxy():
    runner = Runner(Journal(), {"no_proxy": "intranet", **OF_A_JOB, **ON_PURPOSE})
    job = SlurmJob("jaxci-a", runner, "8", tasks={"N/A": Task("RUNNING", first_node="n1")})
    step = Allocation(job, 2, []).step(Command(["true"], Path("/")), 1)
    assert step.env == {**dict.fromkeys(OF_A_JOB), "no_grpc_proxy": "intranet,n1"}
