"""`pylock.toml`, the form in which uv gives its answers and takes preferences."""

from collections.abc import Iterable
from pathlib import Path

import tomli_w
from packaging.tags import create_compatible_tags_selector
from packaging.utils import parse_wheel_filename

from jaxci.system.tables import Table
from . import direct_urls
from .interpreters import Interpreter
from .request import Download, Pin


def pins(packages: Iterable[Table], folder: Path, interpreter: Interpreter) -> list[Pin]:
    """The entries of a lock in `folder`, each with its best wheel for the interpreter."""
    suitable = create_compatible_tags_selector(interpreter.tags())

    def url(entry: Table) -> str:
        return str(entry.get("url") or (folder / entry["path"]).resolve().as_uri())

    def file(entry: Table) -> Download:
        return Download(url(entry), entry.get("hashes", {}).get("sha256", ""))

    found = []
    for package in packages:
        direct = revision = ""
        if source := package.get("vcs") or package.get("archive") or package.get("directory"):
            direct = url(source)
            if "commit-id" in source:
                direct = f"{source['type']}+{direct}@{source['commit-id']}"
                revision = source.get("requested-revision", "")
            if "subdirectory" in source:
                direct += f"#subdirectory={source['subdirectory']}"
        wheels = [file(entry) for entry in package.get("wheels", ())]
        tagged = ((each, parse_wheel_filename(each.filename)[3]) for each in wheels)
        wheel = next(suitable(tagged), None)
        other = package.get("archive") or package.get("sdist")
        name, version, index = (package.get(key, "") for key in ("name", "version", "index"))
        found.append(Pin(name, version, direct, wheel, other and file(other), revision, index))
    return found


def of_preferences(preferred: Iterable[Pin]) -> str:
    """uv keeps the versions and the commits of its output file, wherever they still fit."""
    packages: list[Table] = []
    for pin in preferred:
        if git := direct_urls.GIT_URL.match(pin.direct):
            vcs = {"type": "git", "url": git[1], "commit-id": git[2]}
            vcs |= {"requested-revision": pin.revision} if pin.revision else {}
            packages.append({"name": pin.name, "vcs": vcs})
        elif not pin.direct:
            entry = {"name": pin.name, "version": pin.version}
            packages.append(entry)
            # For a package with an explicit index, uv takes only the entry that names that.
            if pin.index:
                packages.append(entry | {"index": pin.index})
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "jaxci", "packages": packages})
