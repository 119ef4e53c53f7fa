"""How a build reaches the user's indexes: a shell script, lent as a secret, so in no layer."""

import os
import posixpath
import re
import shlex
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from jaxci.cell.venvs import indexes
from jaxci.config import Project
from jaxci.executors.container import passthrough
from jaxci.system import SettingsError, files

_LARGEST_SECRET = 500 << 10
# A file system in memory, which each step gets anew.
_FILES = "/dev/shm"
_PATH = re.compile(r"(?:^|(?<=[\s,=]))(file://)?(/[^\s,]*)")
_NAMES_PACKAGES = re.compile(r"(UV|PIP)_(\w*INDEX(_URL)?|FIND_LINKS)")
_LOOPBACK = re.compile(r"[/@](localhost|127\.[\d.]+|\[::1\])([:/\s,]|$)")


@dataclass(frozen=True)
class IndexAccess:
    script: str = field(repr=False)
    needs_loopback: bool


@contextmanager
def granted(project: Project, environ: Mapping[str, str]) -> Iterator[IndexAccess]:
    """A build's access to the indexes. Folders of wheels are served during the block."""
    variables = _of_default_files(project, environ) | passthrough.for_installers(project, environ)
    with closing(_Translator()) as translator:
        given = {
            name: translator.translated(name, value)
            for name, value in variables.items()
            if value and name.isidentifier() and not name.startswith("UV_PUBLISH_")
        }
        if translator.server:
            for name in ("NO_PROXY", "no_proxy"):
                given[name] = ",".join(filter(None, [given.get(name), "127.0.0.1"]))
        lines = [f"printf %s {shlex.quote(text)} >{to}" for text, to in translator.files.items()]
        lines += [f"export {name}={shlex.quote(value)}" for name, value in given.items() if value]
        script = "\n".join([*lines, ""])
        if len(script.encode()) > _LARGEST_SECRET:
            raise SettingsError(
                "the certificates and other files of the index settings are over 500 KiB together, "
                "the most that a build takes as a secret",
                hint="Let SSL_CERT_FILE, PIP_CERT and REQUESTS_CA_BUNDLE name the same file.",
            )
        yield IndexAccess(script, any(map(_LOOPBACK.search, [*given.values(), *translator.files])))


def _of_default_files(project: Project, environ: Mapping[str, str]) -> dict[str, str]:
    """The files that uv reads without being told."""
    found = {}
    if (netrc := Path(environ.get("HOME", "/"), ".netrc")).is_file():
        found["NETRC"] = str(netrc)
    configs = [*filter(Path.is_file, [project.home / "uv.toml"]), *indexes.uv_configs(environ)]
    if configs and not environ.get("UV_NO_CONFIG"):
        found["UV_CONFIG_FILE"] = str(configs[0])
    return found


@dataclass
class _Translator:
    """Replaces this machine's paths with places that a build can reach."""

    files: dict[str, str] = field(default_factory=dict)
    """From each file's text to its place in the build."""
    server: "_FolderServer | None" = None

    def translated(self, name: str, value: str) -> str:
        if value.startswith("/") and Path(value).exists():
            return self._place_of(name, Path(value))

        def replacement(found: re.Match[str]) -> str:
            return self._place_of(name, Path(unquote(found[2]) if found[1] else found[2]))

        return _PATH.sub(replacement, value).strip(" ,") if _PATH.search(value) else value

    def close(self) -> None:
        if self.server:
            self.server.shutdown()
            self.server.server_close()

    def _place_of(self, name: str, path: Path) -> str:
        if _NAMES_PACKAGES.fullmatch(name):
            if not path.exists():
                return ""
            self.server = self.server or _FolderServer()
            return self.server.add(path)
        # pip's own file has been read on this side, and names this machine's paths.
        if not path.is_file() or name == "PIP_CONFIG_FILE":
            return ""
        text = files.read_or_empty(path)
        return self.files.setdefault(text, f"{_FILES}/jaxci-{len(self.files)}")


class _FolderServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folders: list[Path] = []
        # Other users of this machine can reach the port, and cannot guess this.
        self.prefix = f"/{os.urandom(16).hex()}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, path: Path) -> str:
        """Serves a folder or a page of links, with the files beside it, and returns its URL."""
        has_files_beside = path.is_file() or (path.name == "simple" and len(path.parents) > 1)
        self.folders.append(path.parent if has_files_beside else path)
        url = f"http://127.0.0.1:{self.server_port}{self.prefix}{quote(str(path))}"
        return url if path.is_file() else f"{url}/"

    def handle_error(self, *_: object) -> None:
        """uv hangs up once it has read a wheel's metadata."""


class _Handler(SimpleHTTPRequestHandler):
    server: _FolderServer

    def translate_path(self, path: str) -> str:
        _, known, rest = unquote(urlsplit(path).path).partition(self.server.prefix)
        found = Path(posixpath.normpath(rest))
        return str(found) if known and any(map(found.is_relative_to, self.server.folders)) else ""

    def log_message(self, *_: object) -> None:
        pass
