import hashlib
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jaxci.cell.venvs import download, indexes, interpreters
from jaxci.cell.venvs.installer import Installer
from jaxci.cell.venvs.request import Download, Request
from jaxci.cell.venvs.uv_project import find_uv
from jaxci.system import Journal, Runner
from jaxci.system.errors import InstallError, NoSolutionError
from support.index import serving
from support.running import clean_environment, write
from support.vendors import require_on_index
from support.wheels import make_wheel


@pytest.fixture
def environ(tmp_path):
    write(tmp_path, {"pip.conf": "[global]\nindex-url = http://a.invalid\ncert = /ca.pem\n"})
    return {"HOME": str(tmp_path), "PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}


def test_pips_settings_reach_uv(tmp_path, environ):
    told = indexes.configured(
        environ | {"PIP_EXTRA_INDEX_URL": "http://b.invalid"}, tmp_path
    ).uv_env
    assert told["UV_DEFAULT_INDEX"] == "http://a.invalid"
    assert told["UV_EXTRA_INDEX_URL"] == "http://b.invalid"
    assert told["SSL_CERT_FILE"] == "/ca.pem"


def test_uvs_own_index_decides(tmp_path, environ):
    write(tmp_path, {"uv.toml": '[[index]]\nname = "my-own"\nurl = "http://c.invalid"\n'})
    found = indexes.configured(environ | {"UV_INDEX_MY_OWN_USERNAME": "me"}, tmp_path)
    assert "UV_DEFAULT_INDEX" not in found.uv_env
    assert found.urls == ("http://me:@c.invalid",)


def test_an_explicit_index_leaves_pips_mirror_in_place(tmp_path, environ):
    index = '[[index]]\nname = "own"\nurl = "http://c.invalid"\nexplicit = true'
    write(tmp_path, {"uv.toml": index})
    found = indexes.configured(environ, tmp_path)
    assert found.uv_env["UV_DEFAULT_INDEX"] == "http://a.invalid"
    assert "http://c.invalid" in {*found.urls} - {*found.searched}


def test_the_fingerprint_follows_the_index_but_not_its_password(tmp_path, environ):
    urls = ("http://u:one@a.invalid", "http://u:two@a.invalid", "http://u:one@b.invalid")
    first, renewed, other = (
        indexes.configured(environ | {"UV_DEFAULT_INDEX": url}, tmp_path).fingerprint
        for url in urls
    )
    assert first == renewed != other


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
            uv = Installer(find_uv(os.environ), python, told, runner)
            with pytest.raises(InstallError) as raised:
                uv.resolve(Request(["absent"]), tmp_path / "scratch", refresh=False)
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
