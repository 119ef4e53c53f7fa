"""`url#ref`: a git repository, and a branch, tag, commit or other ref of it."""

import os
import re
from pathlib import Path
from typing import NamedTuple, Self

# What git refuses in a ref, and a leading dash, which would make it an option.
_BAD_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|//|@\{|^[-/.]|[/.]$|/\.|\.lock(/|$)")
_BAD_URL = re.compile(r"[\x00-\x1f\x7f]|^-")
# As git tells them from paths: `scheme://…`, and ssh's `host:path`.
_REMOTE = re.compile(r"[^/]+:")
_HTTP_LOGIN = re.compile(r"^(https?://)[^/]*@")
_NAME = r"[A-Za-z0-9][\w.-]*"


class UrlRef(NamedTuple):
    url: str
    """Empty for the URL that the package has anyway."""
    ref: str = ""
    """Empty for the repository's default branch."""

    def __str__(self) -> str:
        return f"{self.url}#{self.ref}" if self.ref else self.url

    def anchored(self, folder: Path) -> Self:
        """A copy in which a relative path is taken from `folder`."""
        if not self.url or _REMOTE.match(self.url):
            return self
        path = folder / os.path.expanduser(self.url)  # noqa: PTH111 (Path's raises on ~nobody)
        return self._replace(url=str(path.resolve()))

    @property
    def folder(self) -> Path | None:
        """Where it is, if that is on this machine."""
        path = self.url.removeprefix("file://")
        return Path(path) if path.startswith("/") else None


def is_ref(text: str) -> bool:
    return bool(text) and not _BAD_REF.search(text)


def is_url(text: str) -> bool:
    return bool(text) and not _BAD_URL.search(text)


def without_login(url: str) -> str:
    return _HTTP_LOGIN.sub(r"\1", url)


def parse(text: str) -> UrlRef:
    """Splits `url#ref` at the first `#`: a ref can hold one, and a URL cannot."""
    url, _, ref = (part.strip() for part in text.partition("#"))
    if not (url or ref) or (url and not is_url(url)) or (ref and not is_ref(ref)):
        raise ValueError(text)
    return UrlRef(url, ref)


def package_key(name: str) -> str:
    """The normal form of a name: `transformer-engine` for `TRANSFORMER_ENGINE`."""
    return re.sub(r"[-_.]+", "-", name).lower()


def parse_overrides(text: str) -> dict[str, UrlRef]:
    found: dict[str, UrlRef] = {}
    for item in filter(None, map(str.strip, re.split(r"[,\n]", text))):
        # A space in place of the comma would otherwise hide the second item in the first URL.
        named = re.fullmatch(rf"({_NAME})\s*=(?!.*\S\s+{_NAME}=)(.*)", item)
        if not named:
            raise ValueError(item)
        wanted = parse(named[2])
        if found.setdefault(package_key(named[1]), wanted) != wanted:
            raise ValueError(item)
    return found
