"""Headless Chromium with no network, driven through its DevTools pipe."""

import json
import os
import select
import signal
import subprocess
from contextlib import contextmanager, suppress

from support import stack
from support.running import without_network

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
)
# Chromium reads commands from descriptor 3 and answers on 4.
_ON_ITS_PIPES = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]


class Browser:
    def __init__(self, process, log):
        self._process, self._log = process, log
        self._received, self._sent, self._session = b"", 0, {}
        self.events = []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self._sent += 1
        message = {"id": self._sent, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._next()).get("id") != self._sent:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, path, width=1300, scheme="light"):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        colours = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[colours])
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._next()

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.innerText"):
        return self.value(f"[...document.querySelectorAll({selector!r})].map(e => {expression})")

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def _next(self):
        pipe = self._process.stdout
        while b"\0" not in self._received:
            chunk = (
                os.read(pipe.fileno(), 1 << 20) if select.select([pipe], [], [], 120)[0] else b""
            )
            assert chunk, f"Chromium does not answer: {self._log.read_text()[-2000:]}"
            self._received += chunk
        message, _, self._received = self._received.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]


@contextmanager
def browsing(folder):
    chromium = stack.program("chromium")
    isolated = without_network() or stack.refused("an empty network namespace")
    # It does not start as root with its sandbox, and `unshare -r` makes anyone look like root.
    is_root = os.geteuid() == 0
    if not is_root and "-rn" in isolated:
        isolated = [isolated[0], "--map-current-user", "-n"]
    argv = [chromium, *_FLAGS, f"--user-data-dir={folder}/profile", *["--no-sandbox"] * is_root]
    log = folder / "chromium.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [*isolated, *_ON_ITS_PIPES, *argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | {"HOME": str(folder)},
            start_new_session=True,
        ) as process,
    ):
        try:
            yield Browser(process, log)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
