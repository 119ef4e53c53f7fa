"""Serves folders of wheels and `file:` indexes on loopback, for the length of a build."""

import os
import posixpath
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote, urlsplit


class LocalIndexServer:
    """An HTTP server on loopback, which starts with the first folder that it serves."""

    def __init__(self) -> None:
        self.folders: list[Path] = []
        # Other users of this machine can reach the port, and cannot guess this.
        self._prefix = f"/{os.urandom(16).hex()}"
        self._server: ThreadingHTTPServer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    def serve(self, path: Path) -> str:
        """Serves a folder or a page of links, with the files beside it, and returns its URL."""
        has_files_beside = path.is_file() or (path.name == "simple" and len(path.parents) > 1)
        self.folders.append(path.parent if has_files_beside else path)
        self._server = self._server or self._start()
        url = f"http://127.0.0.1:{self._server.server_port}{self._prefix}{quote(str(path))}"
        return url if path.is_file() else f"{url}/"

    def _start(self) -> ThreadingHTTPServer:
        prefix, folders = self._prefix, self.folders

        class Handler(SimpleHTTPRequestHandler):
            def translate_path(self, path: str) -> str:
                _, known, rest = unquote(urlsplit(path).path).partition(prefix)
                found = Path(posixpath.normpath(rest))
                return str(found) if known and any(map(found.is_relative_to, folders)) else ""

            def log_message(self, *_: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, *_: object) -> None:
                """uv hangs up once it has read a wheel's metadata."""

        server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server
