"""Uploads wheels with `uv publish`. Credentials reach it through its environment only."""

import glob
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxci.cell.venvs import download
from jaxci.cell.venvs.request import Download, Wheel
from jaxci.cell.venvs.uv_project import find_uv
from jaxci.system import Command, InstallError, Journal, PublishError, Runner, console
from jaxci.system.redaction import redact

_USER, _PASSWORD, _TOKEN, _LISTING = (
    f"UV_PUBLISH_{name}" for name in ("USERNAME", "PASSWORD", "TOKEN", "CHECK_URL")
)
_CHECK_SECONDS = 1800


@dataclass(frozen=True)
class Index:
    uv: Path
    url: str
    """Without credentials."""
    home: Path
    runner: Runner
    private: Mapping[str, str] = field(repr=False)

    def check(self, wheels: Sequence[Path]) -> None:
        """Refuses wheels whose names are taken, before any upload, which cannot be undone."""
        with self.runner.journal.step("check the index") as step:
            self._require_readable(wheels[0].name.partition("-")[0])
            command = self._command(["--dry-run", "--trusted-publishing=never"], wheels)
            self.runner.query(command, timeout=_CHECK_SECONDS).check(
                PublishError,
                f"checking the wheels against {self.url}",
                "Nothing was published. Check the URL. If the index has another file of a wheel's "
                "name, that cannot be replaced: give the wheel a new version.",
            )
            step.detail = f"{console.plural(len(wheels), 'wheel')} for {self.url}"

    def _require_readable(self, package: str) -> None:
        """uv takes a refusal for an empty index, and would find no name taken."""
        environ = self.runner.environ
        if not (listing := self.private.get(_LISTING) or environ.get(_LISTING)):
            return
        page = Download(f"{listing.rstrip('/')}/{canonicalize_name(package)}/")
        with tempfile.TemporaryDirectory() as folder:
            try:
                download.fetch(
                    page, Path(folder), environ=environ, index_urls=(), journal=Journal()
                )
            except InstallError as error:
                if re.search(r"HTTP Error 40[13]", error.message):
                    raise PublishError(
                        f"the index refuses to list its files: {error.message}",
                        hint=f"Nothing was published. Check {_TOKEN}, or {_USER} and {_PASSWORD}.",
                    ) from None

    def upload(self, wheel: Path) -> None:
        with self.runner.journal.step("upload") as step:
            step.detail = wheel.name
            # With no credentials uv would ask for a token, over TLS, for a quarter of a minute.
            options = ["--trusted-publishing=never"] if self.url.startswith("http:") else []
            finished = self.runner.run(self._command(options, [wheel])).check(
                PublishError,
                f"uploading {wheel.name} to {self.url}",
                f"Check the URL, and {_TOKEN} or {_USER} and {_PASSWORD}. The same command "
                "then completes the release.",
            )
            step.cached = "already exists, skipping" in finished.tail

    def _command(self, options: Sequence[str], wheels: Sequence[Path]) -> Command:
        paths = [glob.escape(str(path.absolute())) for path in wheels]
        argv = ["publish", "--no-progress", "--publish-url", self.url, *options, *paths]
        # uv takes neither a named index beside a URL, nor a token beside a password.
        unwanted = ["UV_PUBLISH_INDEX"]
        if _PASSWORD in self.private:
            unwanted.append(_TOKEN)
        # A workflow's secret that is not set arrives empty, and uv would send it.
        environ = {**self.runner.environ, **self.private}
        unwanted += [name for name in (_USER, _PASSWORD, _TOKEN, _LISTING) if not environ.get(name)]
        unset = dict.fromkeys(name for name in unwanted if name in environ)
        return Command([self.uv, *argv], self.home, unset, unshown_env=self.private)


def check_versions(url: str | None, wheels: Sequence[Wheel]) -> None:
    """Refuses a local version for a public index, before any other wheel is uploaded."""
    parts = urlsplit(url or "")
    is_warehouse = parts.path.rstrip("/").endswith("/legacy")
    is_pypi = f".{parts.hostname}".endswith(".pypi.org")
    local = next((wheel for wheel in wheels if Version(wheel.version).local), None)
    if local and (is_warehouse or is_pypi):
        raise PublishError(
            f"{local.path.name} has a local version, which a public index refuses",
            hint="Nothing was published. Build it with `--env release` or `--env nightly`, from a "
            "clean checkout, or publish it to a private index.",
        )


def at(url: str, home: Path, runner: Runner) -> Index:
    uv = find_uv(runner.environ)
    parts = urlsplit(url)
    private = {}
    if parts.username:
        private[_USER] = unquote(parts.username)
    if parts.password:
        private[_PASSWORD] = unquote(parts.password)
    path = parts.path.rstrip("/")
    # The URL that pip is given is the one that people know.
    upload_path = f"{path.removesuffix('/simple')}/" if path.endswith("/simple") else parts.path
    host = parts.netloc.rpartition("@")[2]
    # Warehouse lists its files on another host, and accepts the same file twice anyway.
    if not runner.environ.get(_LISTING) and not path.endswith("/legacy"):
        login = _login({**runner.environ, **private}, has_password=_PASSWORD in private)
        private[_LISTING] = f"{parts.scheme}://{login}{host}{upload_path.rstrip('/')}/simple/"
    redact.add_environment(private)
    return Index(uv, f"{parts.scheme}://{host}{upload_path}", home, runner, private)


def _login(environ: Mapping[str, str], *, has_password: bool) -> str:
    """uv lists an index without the credentials for uploading, and takes a refusal for empty."""
    pair = environ.get(_USER, ""), environ.get(_PASSWORD, "")
    if environ.get(_TOKEN) and not has_password:
        pair = "__token__", environ[_TOKEN]
    return "{}:{}@".format(*(quote(part, safe="") for part in pair)) if all(pair) else ""
