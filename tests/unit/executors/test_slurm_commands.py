"""Slurm's commands, as values. No cluster in the tests can run Pyxis, or reach another one."""

import os
from pathlib import Path

import pytest

from jaxci.cell.cell import Cell
from jaxci.cell.spec import CellSpec
from jaxci.commands.perf import in_image
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.executors.slurm import job_array
from jaxci.executors.slurm.allocation import Allocation
from jaxci.executors.slurm.job_array import JobArray
from jaxci.executors.slurm.jobs import SlurmJob, Task
from jaxci.system import Command, Journal, Runner, SettingsError

ON_PURPOSE = {"SLURM_CONF": "/slurm.conf", "SLURM_CLUSTERS": "far", "SBATCH_ACCOUNT": "ours"}
OF_A_JOB = {"SLURM_JOB_ID": "7", "SLURM_CPU_BIND": "none", "SRUN_DEBUG": "3", "PMIX_RANK": "0"}


def load(home, **environ):
    return values.load(home=home, start=home, environ=environ)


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
    container = in_image.PyxisContainer("jax", "name", [])
    first = container.command(["true"], Path("/one"), {"B": "1", "A": "", "GONE": None}).argv
    second = container.command(["true"], Path("/two"), {"C": "1"}).argv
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
    environ = {**dropped, **kept, "JAXCI_SLURM_ARGS": "--time=5"}
    job = SlurmJob("jaxci-a", Runner(Journal(), environ))
    sbatch = job.submission("true", ["--time=1"], load(tmp_path, **environ), {})
    assert sbatch.env == dict.fromkeys(dropped)
    assert " ".join(sbatch.argv) == (
        "sbatch --no-requeue --export=ALL --time=1 --time=5 --parsable --job-name=jaxci-a "
        "--wrap=true"
    )


@pytest.mark.parametrize(
    ("job", "environ", "expected"),
    [
        ("test", {}, "--nodes=1 --ntasks=1 --gpus-per-node=1"),
        ("test", {"JAXCI_ACCELERATOR_COUNT": "4"}, "--nodes=1 --ntasks=1 --gpus-per-node=4"),
        ("test", {"JAXCI_PROCESSES": "2"}, "--nodes=2 --ntasks-per-node=1 --gpus-per-node=1"),
        ("test", {"JAXCI_SLURM_ARGS": "--gres=gpu:h100:8"}, "--nodes=1 --ntasks=1"),
        ("test", {"SBATCH_GPUS": "2"}, "--nodes=1 --ntasks=1"),
        ("build", {"JAXCI_PROCESSES": "2"}, "--nodes=1 --ntasks=1"),
        ("build", {"JAXCI_WORKERS": "3"}, "--nodes=1 --ntasks=1 --cpus-per-task=3"),
    ],
)
def test_what_an_array_asks_for(tmp_path, job, environ, expected):
    spec = CellSpec(job=job, python="3.12", backend="cuda")
    cell = Cell(spec, discovery.load(tmp_path), load(tmp_path, **environ))
    options = JobArray(tmp_path, 2).options(cell, Path("/100%"))
    assert " ".join(options) == f"--array=1-2 --output=/100%%/%a {expected}"


def test_a_task_runs_its_own_shard_and_submits_nothing(monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "2")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    whole = CellSpec().with_settings(JobArray(Path("/out"), 3).settings())
    assert job_array.on_this_node(whole).settings == {
        "JAXCI_ARTIFACTS_DIR": "/out/shard-2-of-3",
        "JAXCI_SHARD": "2/3",
        "JAXCI_SLURM": "0",
        "JAXCI_SLURM_SHARDS": "1",
    }


@pytest.mark.parametrize(
    ("environ", "message"),
    [
        ({"JAXCI_SLURM_SHARDS": "1001"}, "is not from 1 to 1,000"),
        ({"JAXCI_SLURM_SHARDS": "2", "JAXCI_SHARD": "1/2"}, "runs every shard"),
        ({"JAXCI_SLURM_SHARDS": "2", "JAXCI_SAVE_DURATIONS": "1"}, "saved its durations"),
    ],
)
def test_shards_that_cannot_be_an_array_are_refused(tmp_path, environ, message):
    with pytest.raises(SettingsError, match=message):
        job_array.check_shards("test", load(tmp_path, JAXCI_SLURM="1", **environ))


def test_a_step_leaves_the_outer_job_and_reaches_its_first_node_without_a_proxy():
    runner = Runner(Journal(), {"no_proxy": "intranet", **OF_A_JOB, **ON_PURPOSE})
    job = SlurmJob("jaxci-a", runner, "8", tasks={"N/A": Task("RUNNING", first_node="n1")})
    step = Allocation(job, 2, []).step(Command(["true"], Path("/")), 1)
    assert step.env == {**dict.fromkeys(OF_A_JOB), "no_grpc_proxy": "intranet,n1"}
