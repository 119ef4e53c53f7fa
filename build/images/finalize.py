#!/opt/venv/bin/python
"""`jaxci-finalize`, in an image: installs what all its links have listed, in one resolution."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

LISTS = Path("/opt/pip-tools.d")
OVERRIDES, CONSTRAINTS = LISTS / "overrides.txt", LISTS / "constraints.txt"
# Overrides that hold only where a package asks by URL. Any other time they would hide its bounds,
# and the newest Flax would be installed beside a JAX that is too old for it.
FOR_URLS = LISTS / "overrides-for-urls.txt"
AS_OF = LISTS / "as-of.txt"
CACHE = Path("/var/cache/uv")
_LOCAL = re.compile(r"(?m)^(?:-e )?([\w.-]+)(?:\[.*\])? @ (file://\S+)")


def install() -> None:
    lists = [path for path in sorted(LISTS.glob("requirements-*.in")) if path.read_text().strip()]
    if not lists:
        return
    # On the command line, uv would take ours in place of the user's.
    constraints = [str(CONSTRAINTS), *os.environ.get("UV_CONSTRAINT", "").split()]
    flags = [f"--requirements={path}" for path in lists]
    flags += [f"--constraints={path}" for path in constraints]
    with tempfile.TemporaryDirectory() as folder:
        # Where the step has not mounted one, a cache would stay in the image, with indexes' URLs.
        os.environ["UV_CACHE_DIR"] = str(CACHE if CACHE.is_mount() else Path(folder, "cache"))
        os.environ["UV_LINK_MODE"] = "copy"
        if moment := AS_OF.read_text().strip():
            os.environ["UV_EXCLUDE_NEWER"] = moment
        overrides, for_urls = by_name(OVERRIDES), by_name(FOR_URLS)
        asked = asked_by_url(overrides, Path(folder)) if for_urls else set()
        overrides |= {name: line for name, line in for_urls.items() if name in asked}
        Path(folder, "overrides.txt").write_text("\n".join(overrides.values()))
        # A container forgets the bytecode that it writes, so each start would compile again.
        os.environ.setdefault("UV_COMPILE_BYTECODE", "1")
        uv_pip("install", *flags, f"--overrides={folder}/overrides.txt")
        (LISTS / "requirements.txt").write_bytes(uv_pip("freeze"))


def uv_pip(*argv: str) -> bytes:
    command = ["uv", "pip", *argv, f"--python={sys.executable}"]
    finished = subprocess.run(command, cwd=LISTS, stdout=subprocess.PIPE)
    if finished.returncode:
        sys.exit("the requirements of the links could not be installed together")
    return finished.stdout


def name_in(line: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", line.removeprefix("-e "))[0]).lower()


def by_name(path: Path) -> dict[str, str]:
    return {name_in(line): line for line in path.read_text().splitlines()}


def asked_by_url(overrides: dict[str, str], scratch: Path) -> set[str]:
    """By the sources, and by the pinned repositories that they bring. No index's package can."""
    asked: set[str] = set()
    unread = {name: line for name, line in overrides.items() if " @ " in line}
    pending = [name for name, line in unread.items() if line.startswith("-e ")]
    while pending:
        target = Path(tempfile.mkdtemp(dir=scratch))
        (target / "in.txt").write_text("\n".join(map(unread.pop, pending)))
        uv_pip("install", "--no-deps", f"--target={target}", f"--requirements={target}/in.txt")
        packages = metadata.distributions(path=[str(target)])
        required = [line for package in packages for line in package.requires or ()]
        asked |= {name_in(line) for line in required if "@" in line.partition(";")[0]}
        pending = list({name_in(line) for line in required if "extra ==" not in line} & {*unread})
    return asked


def local_files() -> list[tuple[str, str]]:
    return _LOCAL.findall(OVERRIDES.read_text() + FOR_URLS.read_text())


def unpinned() -> Iterator[str]:
    for package in metadata.distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if (git := origin.get("vcs_info")) and git.get("requested_revision") != git["commit_id"]:
            yield (
                f"{package.name} comes from git at no fixed commit. Pin it in the manifest with "
                "`mode: pip-vcs`, or name it in the link's `overrides` to take its release."
            )


def absent() -> Iterator[str]:
    subprocess.run(["uv", "--version"], check=True, capture_output=True)
    for name, url in local_files():
        if not Path(unquote(url.removeprefix("file://"))).exists():
            yield f"{name} is to come from {url}, which is not in the image"


def replaced() -> Iterator[str]:
    for name, url in local_files():
        package = next(iter(metadata.distributions(name=name)), None)
        origin = json.loads((package and package.read_text("direct_url.json")) or "{}")
        if package and unquote(origin.get("url", "")) != unquote(url):
            yield f"{name} is installed, and not from {url}"
        if not package and url.endswith(".whl"):
            yield f"{name} is not installed"


def unimportable() -> Iterator[str]:
    """A library that only the root image lacks shows here. JAX's plugins need their device."""
    wheels = {name for name, url in local_files() if url.endswith(".whl")}
    wanted = {name for name in wheels if not re.fullmatch(r"libtpu|jax-.*-(plugin|pjrt)", name)}
    for module, packages in metadata.packages_distributions().items():
        is_wanted = module.isidentifier() and wanted.intersection(map(name_in, packages))
        if is_wanted and subprocess.run([sys.executable, "-c", f"import {module}"]).returncode:
            yield f"{module} cannot be imported"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check-mealkit", action="store_true", help="all that is listed is here")
    parser.add_argument("--check-final", action="store_true", help="and that is what is installed")
    parser.add_argument("--check-imports", action="store_true", help="the wheels can be imported")
    options = parser.parse_args()
    if options.check_imports:
        problems = list(unimportable())
    elif options.check_mealkit or options.check_final:
        problems = [*absent(), *(replaced() if options.check_final else ())]
    else:
        install()
        problems = list(unpinned())
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
