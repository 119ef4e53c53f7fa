"""The workflow that `init` writes, and where on GitHub it finds jaxci."""

import json
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from jaxci.cell.sources import git
from jaxci.cell.venvs.request import local_path
from jaxci.system import Runner, bundled, files, tables
from .present import COVERAGE_ACTIONS, Present

PATH = Path(".github/workflows")
SPELLING = re.compile(r"([\w.-]+/[\w.-]+)@([\w./-]+)")
UNKNOWN = "OWNER/jaxci@COMMIT"
_CALLED = ".github/workflows/cells.yml"
_CHECKOUT = "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1"
_DEFAULT_NAME = "jaxci"
_ON_GITHUB = re.compile(r"github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")
_LOGIN_INPUTS = ("token", "slug", "github-token")


class Origin(NamedTuple):
    spelling: str
    """OWNER/REPOSITORY@REF"""
    is_pushed: bool = True


def name_for(folder: Path) -> str:
    """It keeps the artifacts, caches and checks of a repository's projects apart."""
    return re.sub(r"[^\w.-]+", "-", "-".join([_DEFAULT_NAME, *folder.parts]))


def check_of(name: str) -> str:
    return f"{name} report"


def text(jaxci: str, branch: str, folder: Path, present: Present) -> str:
    """`jaxci` is OWNER/REPOSITORY@REF, and `folder` the project's within its repository."""
    import jinja2

    environment = jinja2.Environment("<%", "%>", "<<", ">>", trim_blocks=True)
    environment.filters["tojson"] = json.dumps
    template = environment.from_string(Path(__file__).with_name("workflow.yml").read_text("utf-8"))
    name = name_for(folder)
    in_folder = f", project: {json.dumps(str(folder))}" if folder.parts else ""
    made = template.render(
        name=name,
        check=check_of(name),
        branch=branch,
        checkout=_CHECKOUT,
        jaxci=jaxci,
        in_folder=in_folder,
        where=in_folder and f"{in_folder}, name: {name}",
        has_lfs=present.has_lfs,
        variables=present.variables,
        coverage=_upload(present.coverage_step, folder / f"test-artifacts/{name}.report/report"),
    )
    return f"{made}\n"


def _upload(step: dict[str, Any], report: Path) -> dict[str, object]:
    """The same service gets the coverage of all the jobs together."""
    if not step:
        return {}
    given = {key: value for key, value in tables.at(step, "with").items() if key in _LOGIN_INPUTS}
    given[COVERAGE_ACTIONS[step["uses"].partition("@")[0]]] = str(report / "coverage.xml")
    env = {k: v for k, v in tables.at(step, "env").items() if "matrix." not in str(v)}
    return {"uses": step["uses"], "with": given, **({"env": env} if env else {})}


def dropped_inputs(step: dict[str, Any]) -> list[str]:
    """Those of the present upload that the new one lacks."""
    kept = (*_LOGIN_INPUTS, *COVERAGE_ACTIONS.values())
    return [f"`{key}`" for key in tables.at(step, "with") if key not in kept]


def read_all(top: Path) -> dict[str, Any]:
    """By file name, with every value as text: a version such as 3.10 is no number. None for a
    file that is no workflow."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    found: dict[str, Any] = {}
    for path in sorted((top / PATH).glob("*.y*ml")):
        found[path.name] = None
        with suppress(YAMLError, RecursionError):
            loaded = YAML(typ="base").load(files.read_or_empty(path))
            found[path.name] = loaded if isinstance(loaded, dict) else None
    return found


def existing(workflows: dict[str, Any], folder: Path) -> str:
    """The name of one that already has jaxci test that folder."""
    for name, workflow in workflows.items():
        for job in tables.at(workflow or {}, "jobs").values():
            with suppress(AttributeError, TypeError):
                for user in (job, *job.get("steps", ())):
                    given = tables.at(user, "with")
                    is_jaxci = _CALLED in user.get("uses", "") or "row" in given
                    if is_jaxci and Path(given.get("project", ".")) == folder:
                        return name
    return ""


def default_branch(top: Path, runner: Runner) -> str:
    remote = git.ask(runner, top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD") or ""
    usual = git.ask(runner, top, "branch", "--format=%(refname:short)", "-l", "main", "master")
    current = git.ask(runner, top, "branch", "--show-current")
    return (remote.partition("/")[2] or usual or current or "main").split()[0]


def own_origin(runner: Runner) -> Origin:
    """The repository and commit that this jaxci was installed from, or runs in."""
    clone = bundled.PACKAGE.parents[1]
    url = commit = ""
    if not (clone / _CALLED).is_file():
        with suppress(metadata.PackageNotFoundError):
            found = json.loads(metadata.distribution("jaxci").read_text("direct_url.json") or "{}")
            url, commit = found.get("url", ""), found.get("vcs_info", {}).get("commit_id", "")
            clone = local_path(url) or clone
    return origin_of(clone, commit, runner) if (clone / _CALLED).is_file() else _at(url, commit)


def origin_of(clone: Path, commit: str, runner: Runner) -> Origin:
    url = (git.ask(runner, clone, "remote", "get-url", "origin") or "").strip()
    commit = commit or (git.ask(runner, clone, "rev-parse", "HEAD") or "").strip()
    branches = git.ask(runner, clone, "branch", "--remotes", "--contains", commit, "origin/*")
    return _at(url, commit)._replace(is_pushed=bool(branches))


def _at(url: str, commit: str) -> Origin:
    on_github = _ON_GITHUB.search(url)
    return Origin(f"{on_github[1]}@{commit}" if on_github and commit else UNKNOWN)
