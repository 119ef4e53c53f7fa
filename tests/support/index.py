"""A package index on loopback, which serves the files of one folder and notes each request."""

import base64
import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name


@contextmanager
def serving(folder, *, login=""):
    """Yields the server: `url` is its index, `page` its one page of links, `asked` the requests.

    `fault` can be set to a function of a request's path, which may wait, and may return a status.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(self.answer())

        def do_HEAD(self):
            self.answer()

        def answer(self):
            server.asked.append(self.path)
            status, body = 200, content(unquote(self.path))
            if failure := server.fault(self.path):
                status, body = failure, b""
            if login and self.headers["Authorization"] != f"Basic {token}":
                status, body = 401, b""
            self.send_response(404 if body is None else status)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            return body or b""

        def log_message(self, *_):
            pass

    def content(path):
        kind, _, name = path.strip("/").partition("/")
        if kind == "files":
            return (folder / name).read_bytes()
        links = [
            f'<a href="/files/{quote(p.name)}#sha256={hashlib.sha256(p.read_bytes()).hexdigest()}">'
            f"{p.name}</a>"
            for p in sorted(folder.iterdir())
            if (kind, name) in (("links.html", ""), ("flat", ""))
            or canonicalize_name(p.name.split("-")[0]) == name
        ]
        return "\n".join(links).encode() or None

    token = base64.b64encode(login.encode()).decode()
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://{login}{'@' * bool(login)}127.0.0.1:{server.server_port}"
        server.url, server.page, server.asked = f"{address}/simple", f"{address}/links.html", []
        server.folder, server.fault = folder, lambda _: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
