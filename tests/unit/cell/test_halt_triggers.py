import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from jaxci.cell.halt import triggers
from jaxci.config import declared
from jaxci.config.settings import values


def when(folder, labels=(), **environ):
    event = {"pull_request": {"number": 7, "labels": [{"name": name} for name in labels]}}
    (folder / "event.json").write_text(json.dumps(event))
    environ["GITHUB_EVENT_PATH"] = str(folder / "event.json")
    return triggers.settled(values.load(home=folder, start=folder, environ=environ))[declared.HALT]


@pytest.mark.parametrize(
    ("setting", "labels", "attempt", "expected"),
    [
        ("", ["bug"], "2", "never"),
        ("N/A", [], "1", "never"),
        ("Yes", [], "1", "always"),
        ("no", ["CI Connection Halt - Always"], "1", "always"),
        ("on-retry", [], "1", "never"),
        ("on-retry", [], "2", "always"),
        ("on-error", ["CI Connection Halt - On Retry"], "1", "on-error"),
        ("on-error", ["CI Connection Halt - On Retry"], "3", "always"),
    ],
)
def test_the_setting_and_the_labels(tmp_path, setting, labels, attempt, expected):
    assert when(tmp_path, labels, JAXCI_HALT=setting, GITHUB_RUN_ATTEMPT=attempt) == expected


def test_labels_added_since_the_event_come_from_the_api(tmp_path, capsys):
    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            is_right = self.path.startswith("/repos/o/r/issues/7/labels")
            is_known = self.headers["Authorization"] == "Bearer right"
            self.send_response(200 if is_right and is_known else 403)
            self.end_headers()
            self.wfile.write(b'[{"name": "CI Connection Halt - Always"}]')

    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        api = {
            "GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}",
            "GITHUB_REPOSITORY": "o/r",
        }
        old = ["CI Connection Halt - On Error"]
        found = [when(tmp_path, old, **api, GITHUB_TOKEN=token) for token in ("right", "wrong")]
        server.shutdown()
    assert found == ["always", "on-error"]
    assert "those of the event are used" in capsys.readouterr().err
