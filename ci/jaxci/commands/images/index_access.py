"""How a build reaches the user's indexes: a shell script, lent as a secret, so in no layer."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from jaxci.commands.images.index_server import LocalIndexServer
from jaxci.config import Project
from jaxci.executors.container import passthrough
from jaxci.system.errors import SettingsError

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
    with ExitStack() as held:
        translator = _Translator(held.enter_context(LocalIndexServer()))
        given = {
            name: translator.translated(name, value)
            for name, value in variables.items()
            if value and name.isidentifier() and not name.startswith("UV_PUBLISH_")
        }
        if translator.server.folders:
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
    netrc = Path(environ.get("HOME", "/"), ".netrc")
    configs = [project.home / "uv.toml", *passthrough.uv_configs(environ)]
    candidates = {
        "NETRC": [netrc],
        "UV_CONFIG_FILE": [] if environ.get("UV_NO_CONFIG") else configs,
    }
    found = {name: next(filter(Path.is_file, paths), None) for name, paths in candidates.items()}
    return {name: str(path) for name, path in found.items() if path}


@dataclass
class _Translator:
    server: LocalIndexServer
    files: dict[str, str] = field(default_factory=dict)
    """From each file's text to its place in the build."""

    def translated(self, name: str, value: str) -> str:
        if value.startswith("/") and Path(value).exists():
            return self._place_of(name, Path(value))

        def replacement(found: re.Match[str]) -> str:
            return self._place_of(name, Path(unquote(found[2]) if found[1] else found[2]))

        return _PATH.sub(replacement, value).strip(" ,") if _PATH.search(value) else value

    def _place_of(self, name: str, path: Path) -> str:
        if _NAMES_PACKAGES.fullmatch(name):
            return self.server.serve(path) if path.exists() else ""
        # pip's own file has been read on this side, and names this machine's paths.
        if not path.is_file() or name == "PIP_CONFIG_FILE":
            return ""
        text = path.read_text(encoding="utf-8", errors="replace")
        return self.files.setdefault(text, f"{_FILES}/jaxci-{len(self.files)}")
