"""The variables that a container gets, and the host's files that they name."""

import re
from collections.abc import Iterator, Mapping
from os.path import isdir, isfile
from pathlib import Path
from urllib.parse import unquote

from jaxci.cell.sources import packages
from jaxci.cell.venvs import indexes
from jaxci.config import Backend, Project, Settings, declared
from jaxci.config.settings import kinds
from jaxci.system.files import matches
from .mounts import Mount

_ALWAYS = (
    *("JAX_*", "JAXLIB_*", "XLA_*", "LIBTPU_*", "PYTEST_ADDOPTS", "SOURCE_DATE_EPOCH"),
    *("CI", "NO_COLOR", "FORCE_COLOR", "TERM", "TZ"),
)
_PROXIES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
)
# Their values can name files of the host.
_LOCATING = (
    *("UV_*", "PIP_*", "NETRC", "SSL_CERT_FILE", "SSL_CLIENT_CERT"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
)
# These describe the host, and would be wrong in the image.
_NEVER = (
    *("PATH", "HOME", "USER", "LOGNAME", "PWD", "TMPDIR", "XDG_*", "JAXCI_*", "_JAXCI_*"),
    *("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "DOCKER_*", "CONTAINER_*"),
    *("UV_*_DIR", "UV_PYTHON", "UV_PROJECT*", "UV_LINK_MODE"),
    *("PIP_CACHE_DIR", "PIP_TARGET", "PIP_PREFIX", "PIP_USER", "PIP_PYTHON", "PIP_LOG"),
)
_HOST_SETTINGS = (
    *("JAXCI_DOCKER_*", declared.RUN_DOCKER_CONTAINER.name),
    *(declared.CACHE_DIR.name, declared.PROJECT_DIR.name, declared.ENV_FILES.name),
)
# Paths of programs, which are the image's to have.
_PROGRAMS = {declared.PYTHON.name, declared.BAZEL.name}
_PIP_NAMES = {
    "UV_DEFAULT_INDEX": "PIP_INDEX_URL",
    "UV_EXTRA_INDEX_URL": "PIP_EXTRA_INDEX_URL",
    "SSL_CERT_FILE": "PIP_CERT",
    "SSL_CLIENT_CERT": "PIP_CLIENT_CERT",
    "UV_INSECURE_HOST": "PIP_TRUSTED_HOST",
}
_REQUIREMENTS = ("PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_OVERRIDE", "UV_BUILD_CONSTRAINT")


def variables(
    project: Project, backend: Backend, settings: Settings, environ: Mapping[str, str]
) -> dict[str, str]:
    """The variables to pass in, with the host's paths. Env files are not loaded again."""
    from_files = [
        name
        for name, found in settings.exported.items()
        if not (found.extends and name.endswith("PATH"))
    ]
    patterns = [
        *_ALWAYS,
        *from_files,
        *backend.visible_devices,
        *backend.container.forward_env,
        # The caller's value of one of these would stand outside a container.
        *backend.env,
        *project.config.env,
        *project.config.build_inputs_env,
        *re.findall(r"\$\{(\w+)\}", repr(project.config.backend)),
        *settings[declared.DOCKER_ENV],
    ]
    chosen = _chosen(environ, *patterns)
    # pip's configuration can name constraints too.
    if constraints := indexes.configured(environ, project.home).pip_constraints:
        chosen["PIP_CONSTRAINT"] = constraints
    return for_installers(project, environ) | chosen | _settings(settings)


def for_installers(project: Project, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that tell uv and pip where packages are, and how to get there."""
    return _from_pip_files(project, environ) | _chosen(environ, *_PROXIES, *_LOCATING)


def _chosen(environ: Mapping[str, str], *patterns: str) -> dict[str, str]:
    return {k: v for k, v in environ.items() if matches(k, *patterns) and not matches(k, *_NEVER)}


def named_files(forwarded: Mapping[str, str], environ: Mapping[str, str]) -> list[Mount]:
    """Certificates, constraints, folders of wheels and the like, each under its own name."""
    texts = {s.name for s in declared.SETTINGS.values() if s.kind is kinds.TEXT} - _PROGRAMS
    paths: list[Path] = []
    requirement_files: list[Path] = []
    for name, value in forwarded.items():
        if name in texts or matches(name, *_LOCATING):
            paths += _locations(value)
        if name in _REQUIREMENTS:
            requirement_files += filter(Path.is_file, _locations(value))
    for url in indexes.with_includes(map(Path.as_uri, requirement_files)):
        paths += _locations(url)
    mounts = [Mount(path, path) for path in paths]
    if configs := indexes.uv_configs(environ):
        mounts.append(Mount(configs[0], indexes.SYSTEM_UV_CONFIG))
    return mounts


def _settings(settings: Settings) -> dict[str, str]:
    found = {
        name: settings.values[name].value
        for name, setting in declared.SETTINGS.items()
        if settings.is_set(setting) and not matches(name, *_HOST_SETTINGS)
    }
    if overrides := packages.overrides(settings):
        # A relative path would be taken from another folder in there.
        for name, setting in declared.SRC_REFS.items():
            if setting.name in found:
                found[setting.name] = str(overrides.pop(name).wanted)
        listed = ",".join(f"{name}={override.wanted}" for name, override in overrides.items())
        found[declared.SOURCE_OVERRIDES.name] = listed
    if "/" in settings[declared.PYTHON]:
        del found[declared.PYTHON.name]
    # An empty value would count as unset, and let `[tool.jaxci]` name its env files again.
    return found | {declared.ENV_FILES.name: ","}


def _from_pip_files(project: Project, environ: Mapping[str, str]) -> dict[str, str]:
    configured = indexes.configured(environ, project.home)
    found = dict(configured.uv_env)
    found |= {pip: found[uv] for uv, pip in _PIP_NAMES.items() if uv in found}
    if links := found.get("UV_FIND_LINKS"):
        found["PIP_FIND_LINKS"] = links.replace(",", " ")
    if configured.no_index:
        found["PIP_NO_INDEX"] = "1"
    return found


def _locations(value: str) -> Iterator[Path]:
    for word in dict.fromkeys([value, *re.split(r"[\s,]+", value)]):
        _, is_url, rest = word.partition("file://")
        path = Path(unquote(rest) if is_url else word)
        # Unlike pathlib's, these do not raise for a word that is too long or out of reach.
        if path.is_absolute() and (isfile(path) or isdir(path)):  # noqa: PTH112, PTH113
            # An index's pages link to files beside it. All of /opt would hide the image's own.
            has_files_beside = is_url and path.name == "simple" and len(path.parents) > 2
            yield path.parent if has_files_beside else path
