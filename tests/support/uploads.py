"""A real pypiserver on loopback, which wants a login for everything."""

import threading
from contextlib import contextmanager
from wsgiref.simple_server import WSGIRequestHandler, make_server

USER, PASSWORD = "releaser", "s3cret/pass word"
LOGIN = {"UV_PUBLISH_USERNAME": USER, "UV_PUBLISH_PASSWORD": PASSWORD}


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def pypiserver(folder):
    """Yields the server. `uploads` counts them, and `before_upload` can act as one arrives."""
    import pypiserver

    folder.mkdir()
    real = pypiserver.app(
        roots=[folder],
        authenticate=["update", "list", "download"],
        auther=lambda *login: login in ((USER, PASSWORD), ("__token__", PASSWORD)),
        disable_fallback=True,
    )

    def app(request, respond):
        if request["REQUEST_METHOD"] == "POST":
            server.uploads += 1
            if server.before_upload():
                respond("400 Dropped", [])
                return []
        return real(request, respond)

    with make_server("127.0.0.1", 0, app, handler_class=_Quiet) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/"
        server.folder, server.uploads, server.before_upload = folder, 0, lambda: None
        server.files = lambda: {path.name: path.read_bytes() for path in folder.iterdir()}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
