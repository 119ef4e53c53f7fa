"""The workflow that `init` writes, and where on GitHub it finds jaxci."""

import json
import re
import string
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from jaxci.cell.sources import git
from jaxci.cell.venvs.request import local_path
from jaxci.system import Runner, bundled, files

PATH = Path(".github/workflows")
SPELLING = re.compile(r"([\w.-]+/[\w.-]+)@([\w./-]+)")
UNKNOWN = "OWNER/jaxci@COMMIT"
_CALLED = ".github/workflows/cells.yml"
_ON_GITHUB = re.compile(r"github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")


def text(name: str, jaxci: str, branch: str, folder: Path) -> str:
    """`jaxci` is OWNER/REPOSITORY@REF, and `folder` the project's within its repository."""
    template = string.Template(Path(__file__).with_name("workflow.yml").read_text("utf-8"))
    called = jaxci.replace("@", f"/{_CALLED}@", 1)
    made = template.safe_substitute(name=json.dumps(name), branch=json.dumps(branch), called=called)
    return made + (f"      project: {json.dumps(str(folder))}\n" if folder.parts else "")


def texts(top: Path) -> dict[Path, str]:
    return {path: files.read_or_empty(path) for path in sorted((top / PATH).glob("*.y*ml"))}


def existing(top: Path, folder: Path) -> Path | None:
    """A workflow that already has jaxci test that folder."""
    for path, content in texts(top).items():
        named = re.search(r"(?m)^\s*project:\s*[\"']?([^\"'\n]*[^\"'\s])", content)
        if _CALLED in content and Path(named[1] if named else "") == folder:
            return path
    return None


def default_branch(top: Path, runner: Runner) -> str:
    remote = git.ask(runner, top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD") or ""
    usual = git.ask(runner, top, "branch", "--format=%(refname:short)", "-l", "main", "master")
    current = git.ask(runner, top, "branch", "--show-current")
    return (remote.partition("/")[2] or usual or current or "main").split()[0]


def own_origin(runner: Runner) -> str:
    """The repository and commit that this jaxci was installed from, or runs in."""
    clone = bundled.PACKAGE.parents[1]
    url = commit = ""
    if not (clone / _CALLED).is_file():
        with suppress(metadata.PackageNotFoundError):
            found = json.loads(metadata.distribution("jaxci").read_text("direct_url.json") or "{}")
            url, commit = found.get("url", ""), found.get("vcs_info", {}).get("commit_id", "")
            clone = local_path(url) or clone
    if (clone / _CALLED).is_file():
        url = (git.ask(runner, clone, "remote", "get-url", "origin") or "").strip()
        commit = commit or (git.ask(runner, clone, "rev-parse", "HEAD") or "").strip()
    on_github = _ON_GITHUB.search(url)
    return f"{on_github[1]}@{commit}" if on_github and commit else UNKNOWN
