"""Fetches one file that a resolver has located, with the user's certificates and credentials.

Neither uv nor pip hands over a file without also installing it or running its build code.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from jaxci.system import console, files
from jaxci.system.errors import InstallError
from jaxci.system.journal import Journal
from jaxci.venvs.installer import INDEX_HINT
from jaxci.venvs.request import Download

_TRIES = 3


def filename(download: Download) -> str:
    return Path(unquote(urlsplit(download.url).path)).name


def fetch(
    download: Download,
    folder: Path,
    *,
    environ: Mapping[str, str],
    index_urls: Iterable[str],
    journal: Journal,
) -> None:
    import http.client

    target = folder / filename(download)
    journal.action(f"download {download.url}")
    if journal.dry_run:
        return
    for attempt in range(1, _TRIES + 1):
        try:
            _copy(urlsplit(download.url), target, environ, index_urls, journal)
            break
        except (OSError, http.client.HTTPException) as error:
            if attempt == _TRIES:
                raise InstallError(f"cannot get {download.url}: {error}", hint=INDEX_HINT) from None
    if download.sha256 and files.sha256(target) != download.sha256:
        raise InstallError(
            f"{target.name} does not have the SHA-256 that the index gave for it",
            hint="If the index has replaced the file, `-- --fresh` asks it again.",
        )


def _copy(
    url: SplitResult,
    target: Path,
    environ: Mapping[str, str],
    index_urls: Iterable[str],
    journal: Journal,
) -> None:
    import base64
    import ssl
    import urllib.request

    context = ssl.create_default_context(cafile=environ.get("SSL_CERT_FILE"))
    if client_certificate := environ.get("SSL_CLIENT_CERT"):
        context.load_cert_chain(client_certificate)
    host = url.netloc.rpartition("@")[2]
    if {host, url.hostname} & set(environ.get("UV_INSECURE_HOST", "").split()):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    proxies = {
        name.lower().removesuffix("_proxy"): value
        for name, value in environ.items()
        if name.lower().endswith("_proxy") and value
    }
    opener = urllib.request.build_opener(
        urllib.request.HTTPSHandler(context=context), urllib.request.ProxyHandler(proxies)
    )
    request = urllib.request.Request(url._replace(netloc=host).geturl())
    if login := _login(url, index_urls, environ):
        # Unredirected, so that the password does not follow a redirect to a storage host.
        token = base64.b64encode(login.encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    timeout = float(environ.get("UV_HTTP_TIMEOUT") or 60)
    with opener.open(request, timeout=timeout) as response, target.open("wb") as file:
        while chunk := response.read(1 << 20):
            file.write(chunk)
            journal.progress(f"{target.name}: {console.size(file.tell())}")


def _login(url: SplitResult, index_urls: Iterable[str], environ: Mapping[str, str]) -> str:
    import netrc

    for known in (url, *map(urlsplit, index_urls)):
        same_server = (known.scheme, known.hostname, known.port) == (
            url.scheme,
            url.hostname,
            url.port,
        )
        if same_server and known.username:
            return f"{unquote(known.username)}:{unquote(known.password or '')}"
    try:
        entry = netrc.netrc(environ.get("NETRC")).authenticators(url.hostname or "")
    except (OSError, netrc.NetrcParseError):
        return ""
    return f"{entry[0]}:{entry[2]}" if entry else ""
