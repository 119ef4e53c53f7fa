"""Real pytest workers and real JAX, on made-up device trees."""

import fcntl
import json
import os

import pytest

from support import JAX, PYTHON, machines
from support.running import TEST, wait_for, write
from support.wheels import make_wheel

ROCM, CUDA, TPU, XPU = (f"test-{PYTHON}-{name}" for name in ("rocm", "cuda", "tpu", "xpu"))

# Each process notes what it was given, before any test, as a conftest that starts JAX would see it.
CONFTEST = """\
    import json, os
    seen = {k: v for k, v in os.environ.items() if k.endswith(("_CHIPS", "_MASK", "_DEVICES"))}
    with open("seen.jsonl", "a") as file:
        file.write(json.dumps([os.environ.get("PYTEST_XDIST_WORKER"), seen]) + "\\n")
    """
TESTS = """\
    import os, demo, jax, pytest

    @pytest.mark.parametrize("n", range(4))
    def test_one_device(n):
        assert jax.device_count() == 1

    @pytest.mark.multiaccelerator
    def test_all_devices():
        assert jax.device_count() == 2 and "PYTEST_XDIST_WORKER" not in os.environ
    """


def given_to_workers(project, variable):
    lines = map(json.loads, (project.path / "seen.jsonl").read_text().splitlines())
    return [seen[variable] for worker, seen in sorted(lines, key=str) if worker]


@pytest.fixture
def rocm(project, machine, index):
    machines.amd_tree(machine, 4)
    machines.plugin_pair(index.folder, "jax-rocm7", "rocm", f"{JAX}.post1+rocm7.2.0")
    project.env["FAKE_DEVICES"] = "4"
    return project


@pytest.fixture
def tpu(project, machine, index):
    machines.tpu_tree(machine, 2)
    machines.plugin_wheel(index.folder, "libtpu", "tpu", "0.0.1")
    project.env |= {
        "FAKE_DEVICES": "2",
        "JAXCI_LIBTPU_VERSION": "0.0.1",
        "JAXCI_LIBTPU_INDEX": index.url,
    }
    return project


@pytest.mark.parametrize(
    ("session", "looked_for"),
    [(ROCM, "/dev/kfd"), (CUDA, "/dev/nvidiactl"), (TPU, "/sys/bus/pci"), (XPU, "/dev/dri")],
)
def test_no_hardware_fails_before_anything_is_done(project, machine, index, session, looked_for):
    run = project.run(session).failed(looked_for, session.replace("test-", "jaxci -s check-"))
    assert (run.record["outcome"], run.record["steps"], index.asked) == ("error", [], [])


def test_a_preset_list_is_shared_out_and_both_phases_run(rocm):
    rocm.write({"conftest.py": CONFTEST, "tests/test_demo.py": TESTS})
    run = rocm.finish(
        rocm.start("test", nox=["-P", PYTHON], ROCR_VISIBLE_DEVICES="2,3", JAXCI_WORKERS=3), ROCM
    )
    assert run.passed().counts == {"passed": 5}
    assert given_to_workers(rocm, "ROCR_VISIBLE_DEVICES") == ["2", "3", "2"]
    assert given_to_workers(rocm, "HIP_VISIBLE_DEVICES") == ["0"] * 3
    assert [(p["name"], p["tests"]["passed"]) for p in run.record["phases"]] == [
        ("pytest single", 4),
        ("pytest multi", 1),
    ]
    assert [device["kind"] for device in run.record["devices"]] == ["Made-up MI300X"] * 2
    assert run.wheel("jax-rocm7-pjrt")["version"] == f"{JAX}.post1+rocm7.2.0"


def test_coverage_is_that_of_both_phases(project):
    phases = """\
        [dependency-groups]
        test = ["pytest-cov"]
        [tool.jaxci.backend.cpu.phases]
        all = { without-marker = "multiaccelerator" }
        multi = { marker = "multiaccelerator", devices = "all" }
        """
    project.configure(phases)
    tests = """\
        import demo, pytest
        def test_one(): assert demo.one()
        @pytest.mark.multiaccelerator
        def test_many(): assert demo.many()
        """
    code = "def one():\n    return 1\ndef many():\n    return 2\n"
    project.write({"tests/test_demo.py": tests, "demo/__init__.py": code})
    run = project.run(TEST, "--cov=demo", "--cov-fail-under=100").passed()
    assert [phase["tests"]["passed"] for phase in run.record["phases"]] == [1, 1]
    project.run(TEST, "--cov=demo", "--cov-fail-under=100", "-k", "one").failed("100% not reached")


def test_the_chips_go_to_the_workers_and_from_a_lost_one_to_its_replacement(tpu):
    starts_jax = """
    import jax
    with open("kinds", "a") as file:
        is_cpu = jax.devices()[0].client is jax.devices("cpu")[0].client
        print(os.environ.get("PYTEST_XDIST_WORKER"), is_cpu, file=file)
    """
    are_lost = """
    def note_chip():
        with open("lost-on", "a") as file:
            file.write(os.environ["TPU_VISIBLE_CHIPS"])

    def test_crashes():
        note_chip()
        os.abort()

    def test_ends_without_exiting(request):
        import time
        note_chip()
        plugins = request.config.pluginmanager.get_plugins()
        [worker] = [p for p in plugins if type(p).__name__ == "WorkerInteractor"]
        worker.channel.gateway._io.close_write()
        time.sleep(3600)
    """
    tpu.write({"conftest.py": CONFTEST + starts_jax, "tests/test_demo.py": TESTS + are_lost})
    run = tpu.run(TPU, JAXCI_WORKERS="", JAXCI_TPU_CORES=2, JAXCI_TEST_TIMEOUT=120)
    assert run.failed("test_crashes (SIGABRT)").counts == {"passed": 5, "crashed": 2}
    chips = given_to_workers(tpu, "TPU_VISIBLE_CHIPS")
    assert chips[:2] == ["0", "1"]
    assert sorted(chips[2:]) == sorted((tpu.path / "lost-on").read_text())
    controller, *workers, multi = (tpu.path / "kinds").read_text().splitlines()
    assert (controller, multi) == ("None True", "None False")
    assert sorted(workers) == [f"gw{n} False" for n in range(4)]


@pytest.mark.parametrize(
    ("mode", "said"),
    [
        ("impostor", "expected rocm, and JAX computes on cpu"),
        ("no-solver", "a linear-algebra call failed on Made-up MI300X 0: RuntimeError: no kernel"),
    ],
)
def test_a_device_that_is_not_right_stops_the_run_before_pytest(rocm, mode, said):
    run = rocm.run(ROCM, FAKE_MODE=mode).failed(said)
    assert (run.record["steps"][-1]["name"], run.counts) == ("devices", {})


def test_the_proof_has_the_tests_own_variables(rocm, machine):
    write(machine, {"sys/module/amdgpu/version": "6.16.13\n"})
    run = rocm.run(ROCM, XLA_PYTHON_CLIENT_ALLOCATOR="unheard-of").failed("not one that this jax")
    assert run.record["steps"][-1]["name"] == "devices"
    assert (
        run.record["host"].items() >= {"driver": "amdgpu 6.16.13", "kernel": os.uname()[2]}.items()
    )


def test_a_plugin_that_fails_to_start_is_not_replaced_by_the_cpu(project, machine, index):
    machines.nvidia_tree(machine, 1)
    machines.plugin_pair(index.folder, "jax-cuda12", "cuda")
    project.env |= {"JAXCI_CUDA_LIBRARIES": "system", "FAKE_DEVICES": "1"}
    run = project.run(CUDA, FAKE_MODE="broken").failed(
        "expected cuda", "libvendor.so.1: cannot open"
    )
    assert run.record["steps"][-1]["name"] == "devices"
    assert (
        "work on several devices: there is only one"
        in project.run(CUDA).passed().record["unproved"]
    )


def test_a_worker_that_falls_back_to_the_cpu_fails_the_run(rocm):
    conftest = """\
        import os
        if os.environ.get("PYTEST_XDIST_WORKER") == "gw1":
            os.environ["FAKE_MODE"] = "impostor"
        """
    rocm.write({"conftest.py": conftest, "tests/test_demo.py": TESTS})
    run = rocm.run(ROCM, "-k", "one_device", JAXCI_WORKERS=2, FAKE_DEVICES=2).failed(
        "in a pytest process, expected rocm"
    )
    assert run.counts.keys() == {"passed"}


def test_fewer_devices_than_expected(rocm):
    assert (
        not rocm.run(ROCM, JAXCI_ACCELERATOR_COUNT=8).failed("8 devices expected").record["steps"]
    )
    rocm.run(ROCM, JAXCI_ACCELERATOR_COUNT=4, FAKE_DEVICES=1).failed(
        "4 devices expected, and JAX finds 1"
    )


def test_a_busy_tpu_names_the_holder_and_harms_nothing(tpu, machine):
    path = machine / "tmp/libtpu_lockfile"
    path.parent.mkdir()
    with path.open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        tpu.run(TPU, FAKE_MODE="busy").failed(
            "already in use", f"is held by process {os.getpid()} "
        )
        assert os.path.samestat(path.stat(), os.fstat(file.fileno()))


def test_two_cells_take_turns_on_a_device_and_not_on_different_ones(rocm):
    def start(name, devices, script):
        env = {"ROCR_VISIBLE_DEVICES": devices, "JAXCI_ARTIFACTS_DIR": f"test-artifacts/{name}"}
        return rocm.start(session, "sh", "-c", f"touch {name}; {script}", **env)

    session = f"run-{PYTHON}-rocm"
    first = start("first", "0,1", "until [ -e go ]; do sleep 0.05; done")
    try:
        wait_for(lambda: (rocm.path / "first").exists() or first.poll() is not None)
        same, other = start("same", "1", ""), start("other", "2", "")
        rocm.finish(other, f"other/{session}").passed()
        log = rocm.path / f"test-artifacts/same/{session}/log.txt"
        wait_for(lambda: f"waiting for kfd2, which process {first.pid} " in log.read_text())
        assert not (rocm.path / "same").exists()
    finally:
        (rocm.path / "go").touch()
    rocm.finish(first, f"first/{session}").passed()
    rocm.finish(same, f"same/{session}").passed()


def test_an_intel_gpu(project, machine, index):
    machines.intel_tree(machine, "0000:00:02.0", "0000:18:00.0", "0000:29:00.0")
    machines.plugin_pair(index.folder, "jax-oneapi", "oneapi")
    project.write({"tests/test_demo.py": TESTS})
    run = project.run(XPU, JAXCI_ONEAPI_LIBRARIES="system", FAKE_DEVICES=2).passed()
    assert run.counts == {"passed": 5}


def test_a_projects_own_backend_needs_no_python(project, machine, index):
    machines.plugin_wheel(index.folder, "acme-pjrt", "acme", "3.0")
    project.write({"tests/test_demo.py": TESTS})
    project.configure(
        """
        [tool.jaxci.backend.acme]
        hardware = "an Acme card"
        vendor = "Acme One"
        device-files = ["/dev/acme[0-9]*"]
        visible-devices = ["ACME_DEVICES"]
        packages = [{ requirement = "acme-pjrt>=3", index = "${ACME_INDEX}" }]
        """
    )
    project.env |= {"ACME_INDEX": index.url, "FAKE_DEVICES": "2"}
    session = f"test-{PYTHON}-acme"
    project.run(session).failed("needs an Acme card, and nothing matches /dev/acme[0-9]*")
    machines.write(machine, {"dev/acme0": "", "dev/acme1": ""})
    assert project.run(session).passed().counts == {"passed": 5}


def test_a_plugin_for_another_jaxlib_is_refused_unimported(rocm):
    for name in ("jax-rocm7-plugin", "jax-rocm7-pjrt"):
        make_wheel(rocm.path / "dist", name, "0.10.2")
    run = rocm.run(ROCM, JAXCI_PLUGIN_FROM="prebuilt").failed("jaxlib", "0.10.2")
    assert run.record["steps"][-1]["name"] == "environment"
