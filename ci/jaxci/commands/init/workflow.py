"""The workflow that `init` writes, and where on GitHub it finds jaxci."""

import json
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from jaxci.cell.sources import git
from jaxci.cell.venvs.request import local_path
from jaxci.system import Runner, bundled

PATH = Path(".github/workflows")
SPELLING = re.compile(r"([\w.-]+/[\w.-]+)@([\w./-]+)")
UNKNOWN = "OWNER/jaxci@COMMIT"
_CALLED = ".github/workflows/cells.yml"
_ON_GITHUB = re.compile(r"github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")
_TEXT = """\
# `jaxci -s matrix -- --format table` lists the jobs. Make `report` a required check.
name: {name}

on:
  pull_request:
  push:
    branches: [{branch}]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{{{ github.workflow }}}}-${{{{ github.event_name }}}}-${{{{ github.ref }}}}
  cancel-in-progress: ${{{{ github.event_name == 'pull_request' }}}}

jobs:
  test:
    uses: {repository}/{called}@{ref}
    with:
      channel: ${{{{ (github.event_name == 'pull_request' || github.event_name == 'push') && 'presubmit' || 'nightly' }}}}
"""  # noqa: E501


def text(name: str, jaxci: str, branch: str, folder: Path) -> str:
    """`jaxci` is OWNER/REPOSITORY@REF, and `folder` the project's within its repository."""
    repository, _, ref = jaxci.partition("@")
    quoted = {"name": json.dumps(name), "branch": json.dumps(branch)}
    made = _TEXT.format(repository=repository, called=_CALLED, ref=ref, **quoted)
    return made + (f"      project: {json.dumps(str(folder))}\n" if folder.parts else "")


def existing(top: Path, folder: Path) -> Path | None:
    """A workflow that already has jaxci test that folder."""
    for path in sorted((top / PATH).glob("*.y*ml")):
        content = path.read_text(errors="replace")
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
    clone, url, commit = bundled.PACKAGE.parents[1], "", ""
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
