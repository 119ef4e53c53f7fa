"""Fetching files and answers from indexes on loopback."""

import hashlib
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jaxci.cell.venvs import download, indexes, interpreters
from jaxci.cell.venvs.installer import Installer
from jaxci.cell.venvs.request import Download, Request
from jaxci.cell.venvs.resolver import Resolver
from jaxci.cell.venvs.uv_project import find_uv
from jaxci.system import Cache, Journal, Runner
from jaxci.system.errors import InstallError, NoSolutionError
from support.index import serving
from support.running import clean_environment, write
from support.vendors import require_on_index
from support.wheels import make_wheel


def test_a_download_logs_in_and_checks_the_hash(tmp_path):
    write(tmp_path, {"served/a-1.tar.gz": "content"})
    right = hashlib.sha256(b"content").hexdigest()
    with serving(tmp_path / "served", login="me:secret") as server:
        url = f"http://127.0.0.1:{server.server_port}/files/a-1.tar.gz"

        def fetch(sha256, *urls):
            wanted = Download(url, sha256)
            download.fetch(wanted, tmp_path, environ={}, index_urls=urls, journal=Journal())

        with pytest.raises(InstallError, match="401"):
            fetch(right, "http://me:secret@another.invalid")
        with pytest.raises(InstallError, match="SHA-256"):
            fetch("0" * 64, server.url)
        fetch(right, server.url)
    assert (tmp_path / "a-1.tar.gz").read_text() == "content"


@pytest.mark.parametrize("states_length", [True, False])
def test_a_download_that_breaks_off_is_refused_though_it_has_no_hash(tmp_path, states_length):
    whole = make_wheel(tmp_path / "served", "a", "1").read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            if states_length:
                self.send_header("Content-Length", str(len(whole)))
            self.end_headers()
            self.wfile.write(whole[: len(whole) // 2])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        wanted = Download(f"http://127.0.0.1:{server.server_port}/a-1-py3-none-any.whl")
        with pytest.raises(InstallError, match="broke off" if states_length else "not a whole"):
            download.fetch(wanted, tmp_path, environ={}, index_urls=(), journal=Journal())
        server.shutdown()


def test_an_index_that_wants_a_login_is_named_and_one_that_is_down_is_no_answer(tmp_path):
    environ = {"HOME": str(tmp_path), "UV_NO_CACHE": "1", "UV_HTTP_RETRIES": "0"}
    with serving(tmp_path / "served", login="me:secret") as server:

        def refusal(url):
            runner = Runner(Journal(), environ | {"UV_DEFAULT_INDEX": url})
            python = interpreters.describe(sys.executable, runner)
            told = indexes.configured(runner.environ, tmp_path)
            uv = Installer(find_uv(os.environ), python, told, runner.environ)
            with Cache(tmp_path, runner.journal) as cache, pytest.raises(InstallError) as raised:
                Resolver(uv, cache, runner).resolve(Request(["absent"]))
            return raised.value

        assert type(refusal(server.url)) is NoSolutionError
        assert "401" in refusal(server.url.replace("me:secret@", "")).output
        server.fault = lambda _: 500
        assert type(refusal(server.url)) is InstallError


def test_a_test_skips_only_for_a_package_that_the_index_says_it_lacks(index):
    environ = clean_environment() | {"UV_DEFAULT_INDEX": index.url, "UV_HTTP_RETRIES": "0"}
    with pytest.raises(pytest.skip.Exception, match="has no acme-pjrt"):
        require_on_index("acme-pjrt", environ)
    for status in (401, 500):
        index.fault = lambda _, status=status: status
        with pytest.raises(AssertionError, match=str(status)):
            require_on_index("acme-pjrt", environ)
