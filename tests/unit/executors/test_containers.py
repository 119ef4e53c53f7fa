"""What a container is given, as values. tests/stack/test_docker.py runs real ones."""

import json
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest

from jaxci.cell.cell import Cell
from jaxci.cell.spec import VARIABLE, CellSpec
from jaxci.config import declared
from jaxci.config.backends import registry
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.executors.container import (
    devices,
    engines,
    executor,
    mounts,
    passthrough,
    payload,
    users,
)
from jaxci.executors.container.engines import Image
from jaxci.executors.container.mounts import Mount
from jaxci.executors.container.run_command import ContainerPlan
from jaxci.executors.container.users import User
from jaxci.system.errors import ContainerError
from support import machines
from support.running import LIBRARY, write

PROJECT = Mount(Path("/home/me/jax"), Path("/jax"), writable=True)
IMAGE = Image("localhost/a:1", "sha256:abc")
ME = User("me", 1000, 100, [44])
DOCKER = {"ServerVersion": "28.0", "SecurityOptions": ["name=seccomp,profile=builtin"]}
PODMAN = {"host": {"security": {"rootless": True}}, "version": {"Version": "5.0"}}


def load(home, *env_flags, **environ):
    environ = {"HOME": str(home), "PATH": "/usr/bin:/bin", "PIP_CONFIG_FILE": "/dev/null"} | environ
    return values.load(home=home, start=home, environ=environ, env_flags=env_flags)


def forwarded(home, settings):
    project = discovery.load(home)
    backend = project.backend("rocm", settings, "test")
    return passthrough.variables(project, backend, settings, settings.environ)


def command(info, **changes):
    engine = engines.described("engine", info)
    plan = ContainerPlan(engine, IMAGE, "name", user=users.within(engine, ME), **changes)
    return plan.command(["/bin/sh", "start"], Path("/jax"), {"GONE": None, "OWN": "1"})


def planned(home, job, backend, *args, **environ):
    settings = load(home, **environ)
    spec = CellSpec(job=job, python="3.12", backend=backend, project=home, args=args, fresh=True)
    cell = Cell(spec, discovery.load(home), settings)
    base = ContainerPlan(engines.Engine("docker"), IMAGE, "name", user=ME, env={"HOME": "/h"})
    return executor.plan_cell(cell, base, home, [])


@pytest.mark.parametrize(
    ("info", "flags"),
    [
        (DOCKER, ["--user=1000:100", "--group-add=44"]),
        ({"SecurityOptions": ["name=rootless"]}, ["--user=0:0"]),
        (
            {"SecurityOptions": ["name=userns"]},
            ["--user=1000:100", "--userns=host", "--group-add=44"],
        ),
        (PODMAN, ["--user=1000:100", "--userns=keep-id", "--group-add=keep-groups"]),
        ({"host": {}}, ["--user=1000:100", "--group-add=44"]),
    ],
    ids=["docker", "rootless docker", "remapping docker", "rootless podman", "podman"],
)
def test_each_engine_is_told_to_write_as_the_caller(info, flags):
    assert [word for word in command(info).argv if word.startswith(("--user", "--group"))] == flags


def test_values_travel_in_the_environment_alone():
    made = command(PODMAN, forwarded={"PLAIN": "not for logs"}, flags=["--memory=1g"])
    assert made.unshown_env == {"PLAIN": "not for logs"}
    assert "--env=PLAIN" in made.argv
    assert "not for logs" not in made.as_shell({}) + repr(made)
    assert made.argv[-3:-1] == ["--memory=1g", "sha256:abc"]


def test_a_commands_own_variables_replace_the_forwarded_ones():
    made = command(DOCKER, forwarded=dict.fromkeys(("GONE", "OWN", "KEPT"), "x"))
    assert [word for word in made.argv if word.startswith("--env")] == ["--env=OWN=1", "--env=KEPT"]


def test_a_container_with_no_user_and_no_mounts_is_the_image_as_it_is():
    plan = ContainerPlan(engines.Engine("docker", selinux=True), IMAGE, "name", ["--network=none"])
    assert " ".join(plan.command(["/bin/sh", "-c", ":"]).argv) == (
        "docker run --rm --init --name=name --pull=never --entrypoint=/bin/sh --network=none "
        "sha256:abc -c :"
    )
    assert "--security-opt=label=disable" in replace(plan, mounts=[PROJECT]).command(["sh"]).argv


def test_a_cell_gets_its_spec_with_the_containers_paths(tmp_path):
    write(tmp_path, LIBRARY)
    plan = planned(tmp_path, "test", "cpu", f"{tmp_path}/tests", JAX_THING=f"{tmp_path}/data")
    inner = CellSpec.from_json(plan.forwarded[VARIABLE])
    assert (inner.project, list(inner.args), inner.fresh) == (Path("/jax"), ["/jax/tests"], True)
    assert (inner.container["id"], plan.forwarded["JAX_THING"]) == ("sha256:abc", "/jax/data")
    assert Mount(tmp_path, Path("/jax"), writable=True) in plan.mounts


@pytest.mark.parametrize(
    ("job", "backend", "has_locks"),
    [("test", "rocm", True), ("check", "rocm", False), ("test", "cpu", False)],
)
def test_only_a_cell_on_an_accelerator_gets_the_device_locks(tmp_path, job, backend, has_locks):
    plan = planned(tmp_path, job, backend, JAXCI_DEVICE_LOCK_DIR="/locks")
    assert (Mount(Path("/locks"), Path("/locks"), writable=True) in plan.mounts) == has_locks


@pytest.mark.parametrize(
    ("environ", "marked", "inside"),
    [
        ({}, False, False),
        ({}, True, True),
        ({"DOCKER_HOST": "unix:///a"}, True, False),
        ({"JAXCI_DOCKER_ENGINE": "podman"}, True, False),
        ({engines.MARKER: "1", "DOCKER_HOST": "unix:///a"}, False, True),
    ],
)
def test_whether_this_is_a_container(tmp_path, environ, marked, inside):
    write(tmp_path, {"run/.containerenv": ""} if marked else {})
    assert engines.is_inside(load(tmp_path, **environ), tmp_path) == inside


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("/home/me/jax/tests/a.py::test", "/jax/tests/a.py::test"),
        ("--rootdir=/home/me/jax", "--rootdir=/jax"),
        ("file:///home/me/jax/wheels /home/me/jax", "file:///jax/wheels /jax"),
        ("/home/me/jaxlib", "/home/me/jaxlib"),
        ("/mnt/home/me/jax", "/mnt/home/me/jax"),
    ],
)
def test_paths_in_the_project_are_translated(given, expected):
    assert mounts.translated(given, [PROJECT]) == expected


def test_path_settings_outside_the_project_are_mounted(tmp_path):
    write(tmp_path, {"project/ca.pem": "", "client.pem": "", "xla/BUILD": ""})
    home = tmp_path / "project"
    settings = load(
        home,
        JAXCI_RBE_CA="ca.pem",
        JAXCI_RBE_CERT="../client.pem",
        JAXCI_RBE_KEY="-----BEGIN PRIVATE KEY-----",
        JAXCI_XLA_GIT_DIR="../xla",
        JAXCI_GATE_TARGETS_FILE="../xla/BUILD",
        JAXCI_OUTPUT_DIR="../not yet",
    )
    found = mounts.beside(Mount(home, Path("/jax")), mounts.of_settings(settings))
    assert {m.source.name: m.writable for m in found} == {
        "client.pem": False,
        "xla": True,
        "not yet": True,
    }


def test_a_path_that_the_project_would_hide_is_refused():
    with pytest.raises(ContainerError, match="/jax/out is needed"):
        mounts.beside(PROJECT, [Mount(Path("/jax/out"), Path("/jax/out"))])


def test_what_is_forwarded(tmp_path):
    lines = "MINE=1\nPATH=$PATH:/x\nJAXCI_WORKERS=3\n"
    write(tmp_path, LIBRARY | {"envs/mine.env": lines})
    wanted = {"XLA_FLAGS": "--a", "HIP_VISIBLE_DEVICES": "", "CI": "true", "ACME_A": "1"}
    unwanted = {"JAXCI_PYTHON": "/usr/bin/python3", "UV_CACHE_DIR": "/c", "GITHUB_TOKEN": "t"}
    settings = load(tmp_path, "mine", JAXCI_DOCKER_ENV="ACME_*", **wanted, **unwanted)
    inner = forwarded(tmp_path, settings)
    from_files = {"MINE": "1", "JAXCI_WORKERS": "3", "JAXCI_ENV_FILES": ","}
    assert inner == wanted | from_files | {"PIP_CONFIG_FILE": "/dev/null"}
    restored = load(tmp_path, **inner).with_origins(settings.origins())
    assert restored.describe(declared.WORKERS) == "JAXCI_WORKERS=3 (envs/mine.env:3)"
    assert restored[declared.ENV_FILES] == []


@pytest.mark.parametrize(
    ("backend", "name"),
    [
        ("rocm", "HSA_OVERRIDE_GFX_VERSION"),
        ("cuda", "CUDA_DEVICE_ORDER"),
        ("tpu", "TPU_CHIPS_PER_HOST_BOUNDS"),
        ("tpu", "HOST_BOUNDS"),
        ("xpu", "ZE_FLAT_DEVICE_HIERARCHY"),
    ],
)
def test_a_vendors_variables_follow(tmp_path, backend, name):
    project, settings = discovery.load(tmp_path), load(tmp_path, **{name: "1"})

    def inner(backend):
        table = project.backend(backend, settings, "test")
        return passthrough.variables(project, table, settings, settings.environ)

    assert (inner(backend)[name], inner("cpu").get(name)) == ("1", None)


def test_pips_configuration_and_the_files_that_it_names_follow(tmp_path):
    index = f"file://{tmp_path}/index/simple"
    config = f"[global]\nindex-url = {index}\ncert = {tmp_path}/ca.crt\n"
    write(tmp_path, LIBRARY | {"pip.conf": config, "ca.crt": "", "index/simple/a/index.html": ""})
    settings = load(tmp_path, PIP_CONFIG_FILE=str(tmp_path / "pip.conf"))
    inner = forwarded(tmp_path, settings)
    assert inner["UV_DEFAULT_INDEX"] == inner["PIP_INDEX_URL"] == index
    found = passthrough.named_files(inner, settings.environ)
    assert {mount.source.name for mount in found} >= {"index", "ca.crt", "pip.conf"}
    assert not any(mount.writable for mount in found)


def test_pips_constraints_follow_with_the_files_that_they_include(tmp_path):
    config = f"[install]\nconstraint = {tmp_path}/outer.txt\n"
    write(tmp_path, LIBRARY | {"pip.conf": config, "outer.txt": "-c inner.txt", "inner.txt": ""})
    settings = load(tmp_path, PIP_CONFIG_FILE=str(tmp_path / "pip.conf"))
    inner = forwarded(tmp_path, settings)
    assert inner["PIP_CONSTRAINT"] == f"{tmp_path}/outer.txt"
    found = passthrough.named_files(inner, settings.environ)
    assert {mount.source.name for mount in found} >= {"outer.txt", "inner.txt"}


def test_dependencies_are_pinned_to_the_hosts():
    pins = json.loads(payload.files()["plan.json"])["pins"]
    assert {f"{name}=={metadata.version(name)}" for name in ("nox", "colorlog")} <= set(pins)


@pytest.mark.parametrize("name", registry.BUNDLED)
def test_every_backend_has_an_image_without_a_registrys_host(tmp_path, name):
    image = registry.load(name, {}, load(tmp_path), "test").container.image
    assert image
    assert "." not in image.rpartition("/")[0]


def device_flags(root, name, info=DOCKER, **environ):
    settings = load(root, JAXCI_DEVICE_ROOT=str(root), **environ)
    backend = registry.load(name, {}, settings, "test")
    engine = engines.described("engine", info)
    flags = devices.flags(engine, backend, devices.files(backend, settings), settings)
    return [flag for flag in flags if flag.startswith(("--gpus", "--device"))]


def deny(node):
    """As under a cgroup, it is listed and cannot be opened."""
    node.unlink()
    node.symlink_to("denied")


def test_in_a_slurm_job_a_container_gets_the_jobs_gpus_by_uuid(tmp_path):
    machines.nvidia_tree(tmp_path, 3)
    job = {"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "0,1"}
    with pytest.raises(ContainerError, match="only this Slurm job's GPUs"):
        device_flags(tmp_path, "cuda", **job)
    for n in range(3):
        facts = f"GPU UUID: GPU-{n}\nDevice Minor: {n}\n"
        write(tmp_path, {f"proc/driver/nvidia/gpus/0000:0{n}:00.0/information": facts})
    assert device_flags(tmp_path, "cuda") == ["--gpus=all"]
    deny(tmp_path / "dev/nvidia0")
    assert device_flags(tmp_path, "cuda", **job) == ['--gpus="device=GPU-1,GPU-2"']
    by_name = ["--device=nvidia.com/gpu=GPU-1", "--device=nvidia.com/gpu=GPU-2"]
    assert device_flags(tmp_path, "cuda", PODMAN, **job) == by_name
    job["CUDA_VISIBLE_DEVICES"] = "MIG-a"
    assert device_flags(tmp_path, "cuda", **job) == ['--gpus="device=MIG-a"']


def test_a_container_gets_no_device_file_that_jaxci_may_not_open(tmp_path):
    machines.amd_tree(tmp_path, 2)
    deny(tmp_path / "dev/dri/renderD128")
    inside = [flag.rpartition(":")[2] for flag in device_flags(tmp_path, "rocm")]
    assert inside == ["/dev/dri/renderD129", "/dev/kfd"]
