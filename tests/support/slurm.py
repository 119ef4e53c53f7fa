"""A Slurm cluster of the tests' own: two nodes on this machine, in an empty network namespace."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import stack
from support.running import wait_for

_CLIENTS = ("sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
NODES = ("first", "second")
_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=first NodeHostname=localhost NodeAddr=127.0.0.1 Port=7001 CPUs=1
NodeName=second NodeHostname=localhost NodeAddr=127.0.0.1 Port=7002 CPUs=1
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@dataclass
class Cluster:
    folder: Path

    @property
    def env(self):
        """Its clients enter the namespace. So jaxci reaches the index, and the nodes do not."""
        return {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
        }

    def run(self, *argv):
        return subprocess.run(argv, env=self.env, capture_output=True, text=True).stdout

    def jobs(self, fields="%T"):
        """Of those that have not ended."""
        return self.run("squeue", "--noheader", "--array", f"--format={fields}").split()


@contextmanager
def _running(argv, log, env=None):
    with log.open("a") as output:
        process = subprocess.Popen(argv, stdout=output, stderr=output, env=env)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@contextmanager
def started():
    names = ("munged", "slurmctld", "slurmd", "ip", "unshare", "nsenter", *_CLIENTS)
    programs = {name: stack.program(name) for name in names}
    if os.getuid() or subprocess.run([programs["unshare"], "--net", "true"]).returncode:
        stack.refused("Slurm listens on every address, and there is no network namespace for it")
    with ExitStack() as held:
        # Not pytest's folder: a socket's path must be short, and munge checks who can write there.
        folder = Path(tempfile.mkdtemp(prefix="jaxci-slurm-", dir="/tmp"))
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.chmod(0o755)
        cluster, log = Cluster(folder), folder / "log"
        for name in ("bin", "state", *(f"spool-{node}" for node in NODES)):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder))
        (folder / "key").write_bytes(os.urandom(1024))
        (folder / "key").chmod(0o400)

        files = {"key-file": "key", "socket": "munge", "pid-file": "munge.pid", "seed-file": "seed"}
        argv = [programs["unshare"], "--net", programs["munged"], "--foreground"]
        argv += [f"--{option}={folder / name}" for option, name in files.items()]
        munge = held.enter_context(_running(argv, log))
        wait_for(lambda: (folder / "munge").exists() or munge.poll() is not None)
        assert munge.poll() is None, log.read_text()
        inside = [programs["nsenter"], f"--net=/proc/{munge.pid}/ns/net"]
        # Without a second address, Slurm cannot resolve the first.
        for change in ("link set lo up", "addr add 127.0.0.2/8 dev lo"):
            subprocess.run([*inside, programs["ip"], *change.split()], check=True)
        for name in _CLIENTS:
            script = f'#!/bin/sh\nexec {" ".join(inside)} {programs[name]} "$@"\n'
            (folder / "bin" / name).write_text(script)
            (folder / "bin" / name).chmod(0o755)

        commands = [[programs["slurmctld"]], *([programs["slurmd"], "-N", n] for n in NODES)]
        daemons = [
            held.enter_context(_running([*inside, *argv, "-D"], log, cluster.env))
            for argv in commands
        ]

        def is_up():
            assert all(daemon.poll() is None for daemon in daemons), log.read_text()
            return cluster.run("sinfo", "--Node", "--noheader", "-o%t").split() == ["idle"] * 2

        wait_for(is_up)
        try:
            yield cluster
        finally:
            cluster.run("scancel", "--user=root", "--signal=KILL", "--full")
            wait_for(lambda: not cluster.jobs())


@pytest.fixture(scope="module")
def cluster():
    with started() as running:
        yield running
