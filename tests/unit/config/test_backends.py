import os

import pytest

from jaxci.cell.testing import phase_planner, variables, workers
from jaxci.cell.wheels import consistency, jax_set
from jaxci.config.backends import hardware, probes, registry
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.system import Journal, resources
from jaxci.system.errors import DeviceError, JaxciError
from jaxci.system.resources import Resources
from support import machines
from support.running import write

GIB = 2**30


@pytest.fixture
def cell(tmp_path):
    def cell(name, job="test", **environ):
        environ = {"PATH": os.defpath, "JAXCI_DEVICE_ROOT": str(tmp_path), **environ}
        settings = values.load(home=tmp_path, start=tmp_path, environ=environ)
        project = discovery.load(tmp_path)
        return project, project.backend(name, settings, job), settings

    return cell


def requirements(cell):
    return [member.requirement for member in jax_set.of_cell(*cell)]


@pytest.mark.parametrize(("version", "major"), [("6.4", "60"), ("7.2", "7"), ("10.0", "10")])
def test_rocm_majors(cell, tmp_path, version, major):
    wanted = [f"jax-rocm{major}-plugin", f"jax-rocm{major}-pjrt"]
    assert requirements(cell("rocm", JAXCI_ROCM_VERSION=version))[2:] == wanted
    write(tmp_path, {"opt/rocm/.info/version": f"{version}.0-43\n"})
    assert requirements(cell("rocm"))[2:] == wanted


@pytest.mark.parametrize(
    ("job", "environ", "plugin"),
    [
        ("test", {}, "jax-cuda12-plugin[with-cuda]"),
        (
            "test",
            {"JAXCI_CUDA_VERSION": "13.0", "JAXCI_CUDA_LIBRARIES": "system"},
            "jax-cuda13-plugin",
        ),
        ("check", {}, "jax-cuda12-plugin"),
    ],
)
def test_cuda_packages(cell, job, environ, plugin):
    assert requirements(cell("cuda", job, **environ))[2] == plugin


@pytest.mark.parametrize(
    ("channel", "wanted"),
    [
        ("", "jax[tpu] jaxlib libtpu"),
        ("pypi_latest", "jax[tpu] jaxlib libtpu"),
        ("nightly", "jax jaxlib libtpu"),
        ("0.0.40", "jax jaxlib libtpu==0.0.40"),
        ("oldest_supported_libtpu", "jax jaxlib libtpu-nightly==0.1.dev20250228"),
    ],
)
def test_libtpu_channels(cell, channel, wanted):
    loaded = cell("tpu", JAXCI_LIBTPU_VERSION=channel, JAXCI_LIBTPU_INDEX="http://a.invalid")
    assert requirements(loaded) == wanted.split()


@pytest.mark.parametrize(
    ("channel", "said"), [("nightly", "JAXCI_LIBTPU_INDEX"), ("new", "cannot be")]
)
def test_a_libtpu_that_cannot_be_had(cell, channel, said):
    with pytest.raises(JaxciError, match=said):
        cell("tpu", JAXCI_LIBTPU_VERSION=channel)


def test_a_check_never_lets_libtpu_ask_for_metadata(cell):
    changes = variables.for_tests(*cell("tpu", "check", TPU_SKIP_MDS_QUERY="0"), "cpu")
    assert (changes["TPU_SKIP_MDS_QUERY"], changes["JAX_PLATFORMS"]) == ("1", "cpu")


def test_a_plugin_must_be_of_jaxlibs_release(cell):
    wanted = jax_set.of_cell(*cell("rocm"))
    consistency.check_releases(
        wanted, {"jaxlib": "0.11.0", "jax-rocm7-plugin": "0.11.0.post1+rocm7.2.0"}
    )
    for other in ("0.10.2", "0.11.0.1"):
        with pytest.raises(JaxciError, match="does not match jaxlib"):
            consistency.check_releases(wanted, {"jaxlib": "0.11.0", "jax-rocm7-pjrt": other})


def test_amd_gpus_that_a_container_cannot_open_are_left_out(tmp_path):
    machines.amd_tree(tmp_path, 11, gib=64)
    (tmp_path / "dev/dri/renderD129").unlink()
    found = probes.amd(tmp_path).devices
    assert [device.identity for device in found] == [f"kfd{n}" for n in (1, *range(3, 12))]
    assert (found[0].kind, found[0].memory) == ("gfx942", 64 * GIB)


def test_the_other_probes(tmp_path):
    machines.nvidia_tree(tmp_path, 2)
    machines.tpu_tree(tmp_path, 4)
    machines.intel_tree(tmp_path, "0000:00:02.0")
    assert len(probes.nvidia(tmp_path).devices) == 2
    assert [device.kind for device in probes.tpu(tmp_path).devices] == ["TPU v5e"] * 4
    assert (len(probes.intel(tmp_path).devices), probes.intel(tmp_path).obvious) == (1, False)


def test_wsl_leaves_the_counting_to_jax(cell, tmp_path):
    write(tmp_path, {"dev/dxg": ""})
    assert hardware.require("test-3.12-cuda", *cell("cuda")[1:]).numbers == []


@pytest.mark.parametrize(
    ("environ", "numbers"),
    [
        ({}, "0 1 2 3"),
        ({"ROCR_VISIBLE_DEVICES": "2, 3"}, "2 3"),
        ({"HIP_VISIBLE_DEVICES": "3,1"}, "3 1"),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}, "3"),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "2,3"}, "2 3"),
        ({"ROCR_VISIBLE_DEVICES": "GPU-a1,GPU-b2"}, "GPU-a1 GPU-b2"),
    ],
)
def test_preset_device_lists(cell, tmp_path, environ, numbers):
    machines.amd_tree(tmp_path, 4)
    assert (
        hardware.require("test-3.12-rocm", *cell("rocm", **environ)[1:]).numbers == numbers.split()
    )


@pytest.mark.parametrize("preset", ["", "-1", "7"])
def test_a_list_that_hides_every_device(cell, tmp_path, preset):
    machines.nvidia_tree(tmp_path, 2)
    with pytest.raises(DeviceError, match="shows none of 2 devices"):
        hardware.require("test-3.12-cuda", *cell("cuda", CUDA_VISIBLE_DEVICES=preset)[1:])


@pytest.mark.parametrize(
    ("name", "cores", "ram", "devices", "gib", "expected"),
    [
        ("cuda", 200, 2000, 2, 24, 16),
        ("cuda", 200, 60, 8, 80, 10),
        ("cuda", 3, 2000, 8, 80, 3),
        ("cuda", 8, 4, 1, 2, 1),
        ("rocm", 200, 2000, 8, 192, 16),
        ("xpu", 200, 2000, 2, 4, 8),
        ("xpu", 200, 2000, 2, 128, 32),
        ("tpu", 200, 2000, 8, 16, 8),
        ("cpu", 12, 64, 0, 0, 12),
    ],
)
def test_worker_counts(cell, name, cores, ram, devices, gib, expected):
    policy = cell(name)[1].workers
    assert workers.count(policy, Resources(cores, ram * GIB), devices, gib * GIB) == expected


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/a/b\n",
            "sys/fs/cgroup/a/b/cpu.max": "max 100000",
            "sys/fs/cgroup/a/cpu.max": "50000 100000",
            "sys/fs/cgroup/memory.max": "1000",
        },
        {
            "proc/self/cgroup": "3:cpu,cpuacct:/x\n2:memory:/x\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
        },
    ],
)
def test_container_limits(tmp_path, files):
    write(tmp_path, files)
    assert resources.measure(tmp_path) == Resources(1, 1000)


@pytest.fixture
def jax_phases(cell, tmp_path):
    names = ("jax/version.py", "build/build.py", "tests/pjit_test.py", "tests/pallas/ops_test.py")
    write(tmp_path, dict.fromkeys((*names, "examples/a.py"), ""))

    def phases(name, **environ):
        loaded = cell(name, **environ)
        env = variables.for_tests(*loaded, loaded[1].platform)
        return phase_planner.PhasePlanner(*loaded, Journal(), (), (), ["0", "1"], 0).calls([], env)

    return phases


def test_jaxs_short_and_full_tpu_suites(jax_phases):
    single, multi = jax_phases("tpu", JAXCI_TPU_CORES="2")
    assert (single.tests, single.workers) == (["tests/pallas/ops_test.py"], 2)
    assert (multi.tests, multi.workers, multi.marker) == (
        ["tests/pjit_test.py"],
        0,
        "multiaccelerator",
    )
    single, multi = jax_phases("tpu", JAXCI_RUN_FULL_TPU_TEST_SUITE="1", JAXCI_ENABLE_X64="1")
    assert (single.tests, multi.tests) == (["tests", "examples"], ["tests"])
    assert "--dist=loadfile" in single.args
    assert (single.env["JAX_PLATFORMS"], single.env["JAX_ENABLE_X64"]) == ("tpu,cpu", "1")
    with pytest.raises(JaxciError, match="3 workers do not fit"):
        jax_phases("tpu", JAXCI_WORKERS="3")


@pytest.mark.parametrize("name", registry.BUNDLED[2:])
def test_jaxs_gpu_environment(jax_phases, name):
    for phase in jax_phases(name, XLA_FLAGS="--mine"):
        assert sum(arg.startswith("--deselect=") for arg in phase.args) == 3
        assert phase.env["XLA_FLAGS"].endswith("--mine")
        assert phase.env["XLA_PYTHON_CLIENT_ALLOCATOR"] in ("platform", "address")
        assert phase.env["JAX_PLATFORMS"] == ""
