"""A suite in several processes, which `jax.distributed.initialize()` joins."""

import json
import signal

import pytest

from support import PYTHON, machines, stack
from support.distributed import JOINED
from support.running import TEST, is_alive, wait_for

RUN = f"run-{PYTHON}-cpu"
SECOND = "tests/test_demo.py::test_second"


@pytest.fixture
def joined(project):
    project.write(JOINED)
    project.configure("[tool.jaxci]\nprocesses = 2")
    return project


def test_they_compute_together_behind_a_proxy_and_inside_the_callers_job(joined):
    conftest = """\
        import jax, os
        assert not {"SLURM_JOB_ID", "SLURM_PROCID", "PMIX_RANK"} & set(os.environ)
        jax.distributed.initialize(initialization_timeout=60)
        """
    joined.run(TEST, nox=["--install-only"]).passed()
    joined.write({"tests/conftest.py": conftest})
    proxy = {"http_proxy": f"http://127.0.0.1:{stack.free_port()}", "no_proxy": "elsewhere"}
    job = {"SLURM_JOB_ID": 7, "SLURM_PROCID": 3, "PMIX_RANK": 3, "OMPI_VERSION": "5.0.0"}
    run = joined.run(TEST, **proxy, **job).passed()
    assert run.counts == {"passed": 3}
    assert "[1] " in run.log


@pytest.mark.main_path
def test_a_test_passes_only_if_it_passes_in_all(project):
    tests = """\
        import demo, os, pytest
        is_first = os.environ["OMPI_COMM_WORLD_RANK"] == "0"
        def test_passes(): assert demo.ANSWER
        def test_fails(): assert is_first, "wrong"
        def test_skips(): is_first or pytest.skip("no")
        """
    project.write({"tests/test_demo.py": tests})
    run = project.run(TEST, JAXCI_PROCESSES=2).failed("process 1: Assert")
    assert run.counts == {"passed": 1, "failed": 1, "skipped": 1}


@pytest.mark.parametrize(
    ("code", "outcome", "limit"),
    [("os._exit(3)", "crashed", 600), ("time.sleep(600)", "timed_out", 3)],
)
def test_one_that_drops_out_is_named_and_ends_the_other(joined, code, outcome, limit):
    # What is slow happens before the tests, outside their time limit.
    warm = """\
        import jax, numpy
        from jax.experimental.multihost_utils import process_allgather
        jax.distributed.initialize()
        process_allgather(numpy.array(jax.process_index()))
        """
    joined.write({"tests/conftest.py": warm})
    run = joined.run(TEST, IN_ONE=code, JAXCI_TEST_TIMEOUT=limit).failed(SECOND)
    [failure] = run.record["failures"]
    assert (failure["id"], failure["outcome"]) == (SECOND, outcome)
    assert failure["message"].startswith("process 1: ")


def test_a_command_in_several_processes(joined):
    code = "import jax; jax.distributed.initialize(); print('of', jax.device_count())"
    said = joined.run(RUN, "python", "-c", code).passed().stdout
    assert all(f"[{rank}] of 2" in said for rank in (0, 1))
    script = 'if [ "$OMPI_COMM_WORLD_RANK" = 1 ]; then exit 3; fi; sleep 600'
    joined.run(RUN, "sh", "-c", script).failed("failed in process 1 (exit status 3)")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_them_all(joined, number):
    script = "echo $$ > $$.new; mv $$.new $$.pid; exec sleep 600"
    process = joined.start(RUN, "sh", "-c", script)
    wait_for(lambda: len(list(joined.path.glob("*.pid"))) == 2 or process.poll() is not None)
    process.send_signal(number)
    assert joined.finish(process, RUN).record["outcome"] == "interrupted"
    pids = [int(path.stem) for path in joined.path.glob("*.pid")]
    assert len(pids) == 2
    wait_for(lambda: not any(map(is_alive, pids)), 10)


def test_they_share_the_devices(joined, machine, index):
    machines.plugin_pair(index.folder, "jax-rocm7", "rocm")
    machines.amd_tree(machine, 4)
    joined.env["FAKE_DEVICES"] = "4"
    names = ["OMPI_COMM_WORLD_RANK", "ROCR_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS"]
    code = f"import json, os; print('has', json.dumps([os.environ[n] for n in {names}]))"
    run = joined.run(f"run-{PYTHON}-rocm", "python", "-c", code).passed()
    seen = [json.loads(line[8:]) for line in run.stdout.splitlines() if line[4:8] == "has "]
    assert sorted(seen) == [["0", "0,1", "0,1"], ["1", "2,3", "0,1"]]
    joined.run(f"test-{PYTHON}-rocm", JAXCI_PROCESSES=8).failed("offers 4 devices")
