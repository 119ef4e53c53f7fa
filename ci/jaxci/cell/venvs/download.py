"""Fetches one file that a resolver has located, with the user's certificates and credentials.

Neither uv nor pip hands over a file without also installing it or running its build code.
"""

import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from jaxci.system import Command, InstallError, Journal, Runner, console, files
from . import transfer
from .installer import INDEX_HINT
from .request import Download, local_path

_TRIES = 3


def fetch(
    download: Download,
    folder: Path,
    *,
    environ: Mapping[str, str],
    index_urls: Iterable[str],
    journal: Journal,
) -> None:
    target = folder / download.filename
    journal.action(f"download {download.url}")
    if journal.dry_run:
        return
    for attempt in range(1, _TRIES + 1):
        try:
            if source := local_path(download.url):
                shutil.copyfile(source, target)
            else:
                _get(download.url, target, index_urls, Runner(journal, environ))
            if not download.sha256:
                _check_archive(target)
            break
        except OSError as error:
            if attempt == _TRIES:
                raise InstallError(f"cannot get {download.url}: {error}", hint=INDEX_HINT) from None
    if download.sha256 and files.sha256(target) != download.sha256:
        raise InstallError(
            f"{target.name} does not have the SHA-256 that the index gave for it",
            hint="If the index has replaced the file, `-- --fresh` asks it again.",
        )


def _get(url: str, target: Path, index_urls: Iterable[str], runner: Runner) -> None:
    def progress() -> str:
        return f"{target.name}: {console.size(target.stat().st_size)}" if target.exists() else ""

    parts = urlsplit(url)
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    argv = [sys.executable, "-P", transfer.__file__, address, str(target)]
    login = {transfer.LOGIN: _login(url, index_urls)}
    finished = runner.run(Command(argv, Path.cwd(), unshown_env=login), watch=progress)
    if finished.status:
        raise OSError(finished.tail)


def _check_archive(path: Path) -> None:
    """With no hash, and perhaps no length, only its own checksums show that a file is whole."""
    try:
        if path.suffix in (".whl", ".zip"):
            zipfile.ZipFile(path).close()
        elif path.name.endswith(".tar.gz"):
            with tarfile.open(path, "r:gz") as archive:
                archive.getmembers()
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error) as error:
        raise OSError(f"it is not a whole archive ({error})") from None


def _login(url: str, index_urls: Iterable[str]) -> str:
    """The URL's own, or that of an index on the same server."""
    wanted = urlsplit(url)
    for known in (wanted, *map(urlsplit, index_urls)):
        servers = {(each.scheme, each.hostname, each.port) for each in (known, wanted)}
        if len(servers) == 1 and known.username:
            return known.netloc.rpartition("@")[0]
    return ""
