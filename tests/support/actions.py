"""Runs a workflow with real `act` on this machine, with stand-ins for GitHub's own actions."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support import REPOSITORY, stack
from support.running import Workspace, without_network, write

INPUTS = {
    "checkout": ("repository", "path", "fetch-depth"),
    "upload-artifact": ("name", "path"),
    "download-artifact": ("name", "pattern", "path"),
    "cache/restore": ("key", "path", "restore-keys"),
    "cache/save": ("key", "path"),
}
# As the real ones do, down to where a download lands when just one artifact matches.
STAND_IN = """\
import fnmatch, glob, json, os, pathlib, re, shutil, sys

action, store = sys.argv[1], pathlib.Path(sys.argv[2])
given = json.loads(os.environ["GIVEN"])
path = pathlib.Path(given["path"])
artifacts = store / "artifacts"
if action == "checkout":
    print("checkout with fetch-depth", given["fetch-depth"])
    repository = store / "repositories" / (given["repository"] or "own")
    shutil.copytree(repository, path, symlinks=True, dirs_exist_ok=True)
elif action == "upload-artifact":
    for path in map(pathlib.Path, given["path"].splitlines()):
        top, pattern = (path.parent, path) if "*" in path.name else (path, path / "**")
        for file in map(pathlib.Path, glob.glob(str(pattern), recursive=True)):
            if file.is_file():
                target = artifacts / given["name"] / file.relative_to(top)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
elif action == "download-artifact":
    head, choices, tail = re.fullmatch(r"([^{]*)(?:{(.*,.*)})?(.*)", given["pattern"]).groups("")
    patterns = [head + choice + tail for choice in choices.split(",")]
    found = [a for a in artifacts.iterdir() if any(fnmatch.fnmatch(a.name, p) for p in patterns)]
    found = [artifacts / given["name"]] if given["name"] else found
    for artifact in found:
        shutil.copytree(artifact, path / artifact.name if found[1:] else path, dirs_exist_ok=True)
elif action == "cache/restore":
    with open(os.environ["GITHUB_OUTPUT"], "a") as output:
        print("cache-primary-key=" + given["key"], file=output)
        # Only the records are really kept.
        for kept in sorted(store.glob(f"kept/{given['restore-keys']}*"))[-1:]:
            shutil.copytree(kept, path)
            print("cache-matched-key=" + kept.name, file=output)
elif ".green." in given["key"]:
    shutil.copytree(path, store / "kept" / given["key"], dirs_exist_ok=True)
else:
    kept = [os.path.basename(line) for line in given["path"].splitlines() if os.path.isdir(line)]
    (store / "caches").mkdir(exist_ok=True)
    (store / "caches" / given["key"]).write_text(" ".join(kept))
"""


@dataclass
class Acted:
    status: int
    lines: list
    artifacts: Path

    @property
    def results(self):
        """Of each job that ran, by its name."""
        ended = (line for line in self.lines if "jobResult" in line)
        return {line["job"].strip().rpartition("/")[2]: line["jobResult"] for line in ended}

    def __repr__(self):
        return "\n".join(f"[{line.get('job')}] {line['msg'].rstrip()}" for line in self.lines)


def act(store, workflow, env, *flags, server=(), event="workflow_dispatch"):
    """Starts `workflow` in the repository at store/repositories/own.

    Its network has nothing but the command `server`, on loopback.
    """
    isolated = without_network() or stack.refused("a network namespace")
    if server:
        start = f"{stack.program('ip')} link set lo up; {shlex.join(map(str, server))} &"
        isolated += ["sh", "-c", f'{start} "$@"; status=$?; kill $!; exit $status', "sh"]
    argv = [
        stack.program("act"),
        event,
        "--workflows",
        f".github/workflows/{workflow}",
    ]
    argv += ["--json", "--no-skip-checkout", "--no-cache-server", "--container-daemon-socket", "-"]
    argv += ["--artifact-server-addr", "127.0.0.1", "--cache-server-addr", "127.0.0.1"]
    argv += ["--platform", "ubuntu-24.04=-self-hosted", "--env", f"HOME={Path.home()}"]
    own = {
        "HOME": str(store / "home"),
        "ACT_DISABLE_VERSION_CHECK": "1",
        "DOCKER_HOST": f"unix://{store}/no-engine",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}",
        "UV_OFFLINE": "1",
    }
    (store / "home").mkdir(exist_ok=True)
    done = subprocess.run(
        [*isolated, *argv, *_stand_ins(store), "--action-cache-path", store / "act", *flags],
        cwd=store / "repositories/own",
        env=env | own,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    lines = done.stdout.splitlines()
    parsed = [json.loads(line) if line.startswith("{") else {"msg": line} for line in lines]
    return Acted(done.returncode, parsed, store / "artifacts")


def repository_with_workflows(store, cache):
    """An empty repository that has copies of the workflows, beside one of jaxci at team/jaxci."""
    jaxci = store / "repositories/team/jaxci"
    for name in ("ci", "envs", "build", "propose"):
        shutil.copytree(REPOSITORY / name, jaxci / name, ignore=shutil.ignore_patterns("__py*"))
    for name in ("action.yml", "noxfile.py", "pyproject.toml"):
        shutil.copy(REPOSITORY / name, jaxci)
    own = Workspace(store / "repositories/own", cache)
    del own.env["PYTHONPATH"]
    shutil.copytree(REPOSITORY / ".github", own.path / ".github")
    return own, [shutil.which("python3"), jaxci / "ci/nox"]


def _stand_ins(store):
    write(store, {"stand_in.py": STAND_IN})
    for name, inputs in INPUTS.items():
        step = {
            "id": "it",
            "shell": "bash",
            "env": {"GIVEN": "${{ toJSON(inputs) }}"},
            "run": f"python3 '{store}/stand_in.py' {name} '{store}'",
        }
        action = {
            "name": name,
            "inputs": {key: {"default": ""} for key in inputs},
            "outputs": {
                key: {"value": f"${{{{ steps.it.outputs.{key} }}}}"}
                for key in ("cache-primary-key", "cache-matched-key")
            },
            "runs": {"using": "composite", "steps": [step]},
        }
        write(store, {f"actions/{name}/action.yml": json.dumps(action)})
    idle = {"runs": {"using": "composite", "steps": [{"shell": "bash", "run": ":"}]}}
    write(store, {"docker/login-action/action.yml": json.dumps(idle)})
    sources = [REPOSITORY / "action.yml", *(REPOSITORY / ".github/workflows").iterdir()]
    text = "".join(path.read_text() for path in sources)
    for name, commit in set(re.findall(r"uses: ([\w-]+/[\w-]+)\S*@(\w+)", text)):
        yield f"--local-repository={name}@{commit}={store / name}"
