"""The user's package index and certificate settings, whether written for uv or for pip.

uv reads none of pip's, so they are handed to it as variables, which keeps credentials off command
lines. Where uv has an index of its own, that decides.
"""

import configparser
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urljoin

from jaxci.config.projects import requirements
from jaxci.system import SettingsError, files, tables
from jaxci.system.redaction import redact, without_logins
from jaxci.system.tables import Table
from . import uv_project
from .request import local_path
from .uv_project import UvProject

PYPI = "https://pypi.org/simple"
UV_INDEX_VARIABLES = (
    *("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX"),
    *("UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"),
)
SYSTEM_UV_CONFIG = Path("/etc/uv/uv.toml")
_UV_RESOLVER_VARIABLES = (
    *("UV_INDEX_STRATEGY", "UV_PRERELEASE", "UV_RESOLUTION"),
    *("UV_EXCLUDE_NEWER", "UV_TORCH_BACKEND"),
)


@dataclass(frozen=True)
class Indexes:
    project: UvProject
    uv_env: Mapping[str, str]
    """What uv needs to be told, beyond what it reads itself."""
    no_index: bool
    urls: tuple[str, ...]
    """With the credentials that were given for them."""
    searched: tuple[str, ...]
    """The same, less the indexes that are only for the packages which name them."""
    fingerprint: str
    """Changes when anything does that could change a resolution."""
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    build_constraints: tuple[str, ...] = ()
    """The URLs of the files that the user's variables, or pip's configuration, name."""
    pip_constraints: str = ""
    """pip's part of the constraints, as it was written."""


def configured(environ: Mapping[str, str], folder: Path) -> Indexes:
    project = uv_project.find(folder, environ)
    pip = _pip_options(environ)
    uv_tables = _uv_tables(environ, project)
    follows_pip = not _has_own_index(environ, uv_tables)
    uv_env = _for_uv(pip, environ, with_indexes=follows_pip)
    redact.add_environment(uv_env)
    no_index = follows_pip and pip.get("no-index", "").lower() in ("1", "true", "yes", "on")

    effective = {**environ, **uv_env}
    named = [url for name in UV_INDEX_VARIABLES for url in effective.get(name, "").split()]
    urls = (*named, *_urls_in(uv_tables, environ))
    pip_constraints = pip.get("constraint", "")
    constraints = _as_urls(f"{environ.get('UV_CONSTRAINT', '')} {pip_constraints}", folder)
    overrides = _as_urls(environ.get("UV_OVERRIDE", ""), folder)
    build_constraints = _as_urls(environ.get("UV_BUILD_CONSTRAINT", ""), folder)
    fingerprint = [
        # A renewed token is no reason to resolve again.
        without_logins(repr([urls, uv_tables, no_index, pip.get("index-url")])),
        [effective.get(name) for name in _UV_RESOLVER_VARIABLES],
        [[*with_includes(each).values()] for each in (constraints, overrides, build_constraints)],
        listings([*urls, *_find_links(effective, pip, uv_tables)], folder),
    ]
    searched = (*named, *_urls_in(uv_tables, environ, explicit=False))
    return Indexes(
        project,
        uv_env,
        no_index,
        urls,
        searched,
        files.digest(fingerprint),
        constraints,
        overrides,
        build_constraints,
        pip_constraints,
    )


def _has_own_index(environ: Mapping[str, str], uv_tables: list[Table]) -> bool:
    if any(environ.get(name) for name in UV_INDEX_VARIABLES if name != "UV_FIND_LINKS"):
        return True
    if any("no-index" in table for table in _with_pip_tables(uv_tables)):
        return True
    return bool(_urls_in(uv_tables, environ, explicit=False))


def _for_uv(
    pip: Mapping[str, str], environ: Mapping[str, str], *, with_indexes: bool
) -> dict[str, str]:
    """pip's options as those of uv's variables that are not set yet."""
    derived = {
        "SSL_CERT_FILE": pip.get("cert") or environ.get("REQUESTS_CA_BUNDLE"),
        "SSL_CLIENT_CERT": pip.get("client-cert"),
        "UV_INSECURE_HOST": pip.get("trusted-host"),
        "HTTPS_PROXY": pip.get("proxy"),
    }
    if with_indexes:
        extra = pip.get("extra-index-url")
        derived |= {
            "UV_DEFAULT_INDEX": pip.get("index-url"),
            "UV_EXTRA_INDEX_URL": extra,
            "UV_FIND_LINKS": ",".join(filter(_is_there, pip.get("find-links", "").split())),
            # pip's rule for extra indexes, for which those settings were written.
            "UV_INDEX_STRATEGY": extra and "unsafe-best-match",
        }
    return {name: value for name, value in derived.items() if value and not environ.get(name)}


def _as_urls(names: str, start: Path) -> tuple[str, ...]:
    return tuple(
        name if "://" in name else (start / name).resolve().as_uri() for name in names.split()
    )


def _find_links(
    environ: Mapping[str, str], pip: Mapping[str, str], uv_tables: list[Table]
) -> list[str]:
    links = re.split(r"[\s,]+", f"{environ.get('UV_FIND_LINKS', '')} {pip.get('find-links', '')}")
    for table in _with_pip_tables(uv_tables):
        links += table.get("find-links", ())
    return links


def listings(locations: Iterable[str], start: Path = Path()) -> list[list[str]]:
    """The names in those of these indexes and folders of links that are on this machine."""
    found = []
    for location in sorted({*locations} - {""}):
        path = local_path(location) if "://" in location else start / location
        if path and path.is_dir():
            found.append(sorted(entry.name for entry in path.iterdir()))
            # An index has a folder for each package.
            pages = sorted(path.glob("*/index.html"))
            found.append([files.sha256(page) for page in pages])
        elif path and path.is_file():
            found.append([files.sha256(path)])
    return found


def with_includes(urls: Iterable[str]) -> dict[str, str]:
    """By its URL, the text of each of these requirement files, and of those that they include."""
    waiting = list(urls)
    texts: dict[str, str] = {}
    while waiting:
        url = waiting.pop()
        if url not in texts:
            path = local_path(url)
            texts[url] = files.read_text(path, SettingsError) if path else without_logins(url)
            for _, name in filter(None, map(requirements.included, texts[url].splitlines())):
                waiting.append(name if "://" in name else urljoin(url, quote(name)))
    return texts


def is_page_of_links(index: str) -> bool:
    """Whether this is surely an HTML page or a folder of wheels. Any other URL can be either."""
    return "://" not in index or index.endswith((".html", ".htm"))


def _is_there(location: str) -> bool:
    """pip passes over a folder of links that does not exist. uv stops at it."""
    return "://" in location or Path(location).exists()


def _config_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or Path(environ.get("HOME", "/"), ".config"))


def _pip_options(environ: Mapping[str, str]) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in filter(Path.is_file, _pip_configs(environ)):
        try:
            parser.read_string(files.read_text(path, SettingsError), str(path))
        except configparser.Error as error:
            raise SettingsError(f"pip's configuration cannot be read: {error}") from None
    stated: list[tuple[str, str]] = []
    for section in filter(parser.has_section, ("global", "install")):
        stated += parser.items(section)
    stated += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    return {
        name.lower().replace("_", "-"): " ".join(value.split()) for name, value in stated if value
    }


def _pip_configs(environ: Mapping[str, str]) -> list[Path]:
    """As in pip: a named file takes the place of the user's, and /dev/null that of them all."""
    system = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf")]
    if named := environ.get("PIP_CONFIG_FILE"):
        return [] if named == "/dev/null" else [*system, Path(named)]
    legacy = Path(environ.get("HOME", "/"), ".pip/pip.conf")
    return [*system, legacy, _config_home(environ) / "pip/pip.conf"]


def _uv_tables(environ: Mapping[str, str], project: UvProject) -> list[Table]:
    if environ.get("UV_NO_CONFIG"):
        return []
    if named := environ.get("UV_CONFIG_FILE"):
        return [tables.read(project.folder / named)]
    return [project.settings, *map(tables.read, uv_configs(environ))]


def uv_configs(environ: Mapping[str, str]) -> list[Path]:
    """The user's uv.toml, and then the system's."""
    return list(filter(Path.is_file, (_config_home(environ) / "uv/uv.toml", SYSTEM_UV_CONFIG)))


def _with_pip_tables(uv_tables: list[Table]) -> list[Table]:
    return [each for table in uv_tables for each in (table, table.get("pip", {}))]


def _urls_in(
    uv_tables: list[Table], environ: Mapping[str, str], *, explicit: bool = True
) -> list[str]:
    urls = []
    for table in _with_pip_tables(uv_tables):
        urls += [table.get("index-url", ""), *table.get("extra-index-url", [])]
        for index in table.get("index", []):
            if explicit or index.get("default") or not index.get("explicit"):
                urls.append(_with_login(index, environ))
    return [url for url in urls if url]


def _with_login(index: Table, environ: Mapping[str, str]) -> str:
    prefix = "UV_INDEX_" + str(index.get("name", "")).upper().replace("-", "_")
    login = ":".join(environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    url = str(index.get("url", ""))
    return url if login == ":" else url.replace("://", f"://{login}@", 1)
