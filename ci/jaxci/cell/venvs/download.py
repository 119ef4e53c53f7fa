"""Fetches one file that a resolver has located, with the user's certificates and credentials.

Neither uv nor pip hands over a file without also installing it or running its build code.
"""

import shutil
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from jaxci.system import InstallError, Journal, console, files
from .installer import INDEX_HINT
from .request import Download, local_path

_TRIES = 3
_CHUNK = 1 << 20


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
                _get(urlsplit(download.url), target, environ, index_urls, journal)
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


def _get(
    url: SplitResult,
    target: Path,
    environ: Mapping[str, str],
    index_urls: Iterable[str],
    journal: Journal,
) -> None:
    """urllib3 checks the length. Requests keeps the password from a redirect to another host."""
    import ssl

    import requests
    import urllib3

    host = url.netloc.rpartition("@")[2]
    address = url._replace(netloc=host).geturl()
    login = _login(url, index_urls, environ)
    lowered = {name.lower(): value for name, value in environ.items() if value}
    is_direct = requests.utils.should_bypass_proxies(address, lowered.get("no_proxy", ","))
    proxies = {name: lowered.get(f"{name}_proxy", "") for name in ("http", "https", "all")}
    is_insecure = {host, url.hostname} & set(environ.get("UV_INSECURE_HOST", "").split())
    system = ssl.get_default_verify_paths()
    named = environ.get("SSL_CERT_FILE") or environ.get("SSL_CERT_DIR")
    authorities = named or system.cafile or system.capath or True
    with requests.Session() as session, warnings.catch_warnings(), target.open("wb") as file:
        warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
        # The settings' variables count, and not only this process's.
        session.trust_env = False
        response = session.get(
            address,
            auth=requests.auth.HTTPBasicAuth(*login) if login else None,
            headers={"Accept-Encoding": "identity"},
            proxies={} if is_direct else {name: to for name, to in proxies.items() if to},
            verify=False if is_insecure else authorities,
            cert=environ.get("SSL_CLIENT_CERT"),
            timeout=float(environ.get("UV_HTTP_TIMEOUT") or 60),
            stream=True,
        )
        if not response.ok:
            raise OSError(f"HTTP Error {response.status_code}: {response.reason}")
        try:
            # Some servers call a .tar.gz a gzip-encoded .tar, and the hash is that of the former.
            for chunk in response.raw.stream(_CHUNK, decode_content=False):
                file.write(chunk)
                journal.progress(f"{target.name}: {console.size(file.tell())}")
        except urllib3.exceptions.HTTPError as error:
            raise OSError(f"the transfer broke off: {error}") from None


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


def _login(
    url: SplitResult, index_urls: Iterable[str], environ: Mapping[str, str]
) -> tuple[bytes, bytes] | None:
    import netrc

    for known in (url, *map(urlsplit, index_urls)):
        servers = {(each.scheme, each.hostname, each.port) for each in (known, url)}
        if len(servers) == 1 and known.username:
            return unquote(known.username).encode(), unquote(known.password or "").encode()
    try:
        entry = netrc.netrc(environ.get("NETRC")).authenticators(url.hostname or "")
    except (OSError, netrc.NetrcParseError):
        return None
    return (entry[0].encode(), entry[2].encode()) if entry else None
