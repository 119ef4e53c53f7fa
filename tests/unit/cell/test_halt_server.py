"""When a halted job goes on. tests/end_to_end/test_halting.py joins a real one."""

import json
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jaxci.cell.halt import client, server
from jaxci.system import Journal
from support.running import wait_for


@pytest.mark.parametrize(
    ("said", "idle", "ending"),
    [
        (b"alive\n", 0.01, "the connection went silent"),
        (client.LEFT, 60, "resumed"),
        (client.RESUME, 60, "resumed"),
    ],
)
def test_a_connection_holds_the_job_only_while_it_is_alive(monkeypatch, said, idle, ending):
    journal, shell = Journal(), server.ShellState("job", Path("/"), {"A": "1"}, "hello")
    # Not pytest's folder: a socket's path must be short.
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("_JAXCI_HALT_ROOT", root)
        halt = pool.submit(server.wait, shell, 60, idle, journal)
        with socket.socket(socket.AF_UNIX) as connection:
            sockets = client.folder().glob
            wait_for(lambda: any(not connection.connect_ex(str(p)) for p in sockets("*.sock")))
            assert json.loads(connection.recv(1 << 12))["env"] == {"A": "1"}
            connection.sendall(said)
            halt.result()
    assert [step.detail for step in journal.steps] == [ending]
    assert journal.notes == ["someone joined this run, and may have changed its files"]
