import errno
import os

import pytest

from jaxci.cell import toolkit
from jaxci.cell.dependencies import consistency, jax_set
from jaxci.cell.testing import device_locks, phase_planner, variables, workers
from jaxci.cell.wheels import audit_policy
from jaxci.config.backends import hardware, probes
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.system import Journal, resources
from jaxci.system.errors import DeviceError, JaxciError
from jaxci.system.locks import Lock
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
    ("job", "asked", "installed", "runtime", "image"),
    [
        ("test", "", "", "", "dev-ubuntu-24.04:7.2-complete"),
        ("test", "", "7.1.1", "ROCm 7.1.1", "dev-ubuntu-24.04:7.2-complete"),
        ("test", "7", "7.1.1", "ROCm 7.1.1", "dev-ubuntu-24.04:7.2-complete"),
        ("test", "7.0.0", "7.1.1", "ROCm 7.0.0", "dev-ubuntu-24.04:7.0-complete"),
        ("test", "7.14.0", "", "ROCm 7.14.0", "therock-7.14:latest"),
        ("images", "", "7.14.0", "ROCm 7.2", "dev-ubuntu-24.04:7.2-complete"),
        ("images", "6", "", "ROCm 6.4", "dev-ubuntu-24.04:6.4-complete"),
    ],
)
def test_the_rocm_that_a_plugin_must_fit(cell, tmp_path, job, asked, installed, runtime, image):
    write(tmp_path, {"opt/rocm/.info/version": f"{installed}-43\n"} if installed else {})
    _, backend, _ = loaded = cell("rocm", job, JAXCI_ROCM_VERSION=asked)
    assert jax_set.of_cell(*loaded)[2].runtime == runtime
    assert backend.container.image.endswith(image)


@pytest.mark.parametrize(("version", "excused"), [("7.2.0", False), ("7.14", True), ("", True)])
def test_only_a_later_rocm_has_its_own_system_libraries(cell, version, excused):
    patterns = cell("rocm", "check", JAXCI_ROCM_VERSION=version)[1].vendor_libraries
    assert audit_policy.is_listed("librocm_sysdeps_drm.so.2", patterns) == excused
    for name in ("librocblas.so.5", "librocm_smi64.so.1", "librocprofiler-sdk.so.1"):
        assert audit_policy.is_listed(name, patterns)


def test_an_installed_rocm_must_load_the_plugin(cell, tmp_path):
    assert cell("rocm", "check")[1].check.needs_runtime
    write(tmp_path, {"opt/rocm/.info/version": "7.2.0\n"})
    for asked in ("", "7", "7.2", "7.2.0"):
        assert not cell("rocm", "check", JAXCI_ROCM_VERSION=asked)[1].check.needs_runtime
    assert cell("rocm", "check", JAXCI_ROCM_VERSION="6.4")[1].check.needs_runtime


def test_rocm_from_pip_has_the_kernels_of_the_gpus(cell, tmp_path):
    def plugin(job):
        loaded = cell("rocm", job, JAXCI_ROCM_LIBRARIES="pip", JAXCI_ROCM_TARGET="gfx950")
        return requirements(loaded)[2]

    assert plugin("test") == "jax-rocm7-plugin[device-all,with-rocm]>=0.12.1"
    machines.amd_tree(tmp_path, 2)
    assert plugin("test") == "jax-rocm7-plugin[device-gfx942,with-rocm]>=0.12.1"
    assert plugin("check") == "jax-rocm7-plugin[device-gfx950,with-rocm]>=0.12.1"


def test_rocm_sdk_says_where_rocm_is(cell, tmp_path):
    script = f'#!/bin/sh\ntest "$*" = "path --root" && echo {tmp_path}/sdk\n'
    write(tmp_path, {"bin/rocm-sdk": script, "sdk/.info/version": "10.1.0"})
    (tmp_path / "bin/rocm-sdk").chmod(0o755)
    project, backend, settings = cell("rocm", "build", PATH=f"{tmp_path}/bin")
    found = toolkit.located(backend, settings)
    assert found.environ["LD_LIBRARY_PATH"] == found.environ["ROCM_PATH"] + "/lib"
    assert project.backend("rocm", found, "build").packages[0].runtime == "ROCm 10.1.0"
    named = cell("rocm", "build", PATH=f"{tmp_path}/bin", ROCM_PATH="/mine")
    assert toolkit.located(*named[1:]).environ["ROCM_PATH"] == "/mine"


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


def test_a_libtpu_that_cannot_be_had(cell):
    with pytest.raises(JaxciError, match="cannot be"):
        cell("tpu", JAXCI_LIBTPU_VERSION="new")


def test_nightlies_need_no_address_and_a_release_comes_from_the_users_index(cell):
    def indexes(**environ):
        return [member.index for member in jax_set.of_cell(*cell("tpu", **environ))]

    assert indexes(JAXCI_LIBTPU_VERSION="0.0.40") == ["", "", ""]
    jax, jaxlib, libtpu = indexes(JAXCI_LIBTPU_VERSION="nightly", JAXCI_JAX_FROM="nightly")
    assert jax == jaxlib == "https://us-python.pkg.dev/ml-oss-artifacts-published/jax/simple/"
    assert libtpu == "https://storage.googleapis.com/jax-releases/libtpu_releases.html"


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


def locked(cell, name, **environ):
    found = hardware.require(f"test-3.12-{name}", *cell(name, **environ)[1:])
    return [name for device in found.devices for name in device.parts or [device.identity]]


def test_a_list_by_uuid_or_slice_locks_those_devices(cell, tmp_path):
    machines.amd_tree(tmp_path, 3)
    machines.nvidia_tree(tmp_path, 3)
    for bus, minor in enumerate((2, 0, 1)):
        facts = f"Model: \t H100\nGPU UUID: \t GPU-{minor}abc-def\nDevice Minor: \t {minor}\n"
        write(tmp_path, {f"proc/driver/nvidia/gpus/0000:0{bus}:00.0/information": facts})
    assert locked(cell, "cuda", CUDA_VISIBLE_DEVICES="0") == ["nvidia2"]
    assert locked(cell, "cuda", CUDA_VISIBLE_DEVICES="GPU-1abc-def,GPU-0a") == [
        "nvidia1",
        "nvidia0",
    ]
    assert locked(cell, "cuda", CUDA_VISIBLE_DEVICES="MIG-77") == ["MIG-77"]
    assert len(locked(cell, "cuda", CUDA_VISIBLE_DEVICES="GPU-unknown")) == 3
    assert locked(cell, "rocm", ROCR_VISIBLE_DEVICES="GPU-a200000000000000") == ["kfd2"]


def test_a_slurm_jobs_numbers_count_the_devices_that_it_may_open(cell, tmp_path, monkeypatch):
    machines.amd_tree(tmp_path, 4)
    machines.nvidia_tree(tmp_path, 4)
    code = errno.EPERM

    def refuse(*_):
        raise OSError(code, "refused")

    with monkeypatch.context() as kernel:
        kernel.setattr(os, "access", lambda path, _: path.name in ("nvidia2", "renderD130"))
        kernel.setattr(os, "open", refuse)
        assert locked(cell, "cuda", CUDA_VISIBLE_DEVICES="0") == ["nvidia2"]
        assert locked(cell, "rocm", ROCR_VISIBLE_DEVICES="0") == ["kfd3"]
        # For want of a group, which a container would be given.
        code = errno.EACCES
        assert locked(cell, "rocm", ROCR_VISIBLE_DEVICES="0") == ["kfd1"]


def test_slices_share_a_gpu_with_each_other_only(cell, tmp_path):
    machines.nvidia_tree(tmp_path, 1)

    def reserved(name):
        found = hardware.require("test-3.12-cuda", *cell("cuda", CUDA_VISIBLE_DEVICES=name)[1:])
        return device_locks.reserved(found.devices, tmp_path / "locks", Journal())

    with reserved("MIG-1"), reserved("MIG-2"), Lock(tmp_path / "locks/nvidia0") as whole:
        assert not whole.try_acquire()


@pytest.mark.parametrize("tile", ["tile{}", "drm/card1/gt/gt{}"])
def test_each_tile_of_an_intel_card_is_a_device(cell, tmp_path, tile):
    machines.intel_tree(tmp_path, "0000:29:00.0", "0000:3a:00.0")
    for card in (tmp_path / "sys/bus/pci/devices").iterdir():
        write(card, {f"{tile.format(n)}/id": "" for n in range(2)})
    tiles = locked(cell, "xpu")
    assert locked(cell, "xpu", ZE_AFFINITY_MASK="3") == tiles[3:] != []
    composite = {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE", "ZE_AFFINITY_MASK": "1"}
    assert locked(cell, "xpu", **composite) == tiles[2:]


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
        return phase_planner.PhasePlanner(*loaded, ["0", "1"], 0).calls([], env)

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


@pytest.mark.parametrize(
    ("jaxlib", "allocator"), [("0.10.2", "platform"), ("0.11.0.dev20260701", "address")]
)
def test_jaxs_rocm_allocator_is_one_that_jaxlib_has(jax_phases, cell, jaxlib, allocator):
    env = variables.for_tests(*cell("rocm"), "rocm", jaxlib)
    assert env["XLA_PYTHON_CLIENT_ALLOCATOR"] == allocator


@pytest.mark.parametrize("name", ["rocm", "cuda", "xpu"])
def test_jaxs_gpu_environment(jax_phases, name):
    for phase in jax_phases(name, XLA_FLAGS="--mine"):
        assert sum(arg.startswith("--deselect=") for arg in phase.args) == 3
        assert phase.env["XLA_FLAGS"].endswith("--mine")
        assert phase.env["XLA_PYTHON_CLIENT_ALLOCATOR"] in ("platform", "address")
        assert phase.env["JAX_PLATFORMS"] == ""
