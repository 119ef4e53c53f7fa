"""What action.yml runs: `plan` names the files for its other steps, `setup` prepares the runner,
`run` starts the session, and `keep` copies a green report's records for later runs.

It has the standard library only, and the syntax of the oldest python3 that CI images carry.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

# Resolutions are left out, or CI would never see a new release, and so are venvs, for their size.
# Any pull request can read these, so a build's requirements, whose URLs can have logins, stay out.
CACHED = ("wheels", "audits", "compiled", "history", "changed")
RECORDED = r"(test|check|build|bazel|run|images|perf)\b"
NEEDED = Path("test-artifacts", "needed")


def given(name: str) -> str:
    return os.environ.get("INPUT_" + name, "").strip()


def fail(message: str, hint: str) -> NoReturn:
    sys.exit(f"error:   {message}\nhint:    {hint}")


class Call:
    def __init__(self) -> None:
        try:
            row = json.loads(given("ROW") or "{}") or {}
            self.session = given("SESSION") or row.get("session", "")
            self.needs = [str(name) for name in row.get("needs", [])]
            self.setup = str(row.get("setup", ""))
            self.settings = {k: str(v) for k, v in row.get("settings", {}).items()}
        except (ValueError, AttributeError, TypeError):
            fail("the input `row` is not a row of the matrix", "Pass it as toJSON(matrix).")
        if not self.session:
            fail("the action has nothing to run", "Give it `session` or `row`.")
        try:
            self.args = shlex.split(given("ARGS"))
        except ValueError as error:
            fail(f"the input `args` cannot be split: {error}", "Quote as in a shell.")
        self.pulls_image = self.session == "perf" and "JAXCI_PERF_BUILD_IMAGE" not in self.settings
        self.is_recorded = bool(re.match(RECORDED, self.session))
        # Two jobs of a hand-written matrix can run one session, and must not share an artifact.
        alone = f"{self.session}.{given('JOB')}" if self.is_recorded else self.session
        self.name = artifact(row.get("name") or alone)
        self.records = Path("test-artifacts", self.name).resolve()
        self.wheels = Path(os.environ.get("JAXCI_OUTPUT_DIR") or "dist").resolve()
        usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        user = Path(os.environ.get("XDG_CACHE_HOME") or usual, "jaxci")
        self.cache = Path(os.environ.get("JAXCI_CACHE_DIR") or user).expanduser().resolve()
        self.channel = given("CHANNEL")
        self.last_green = self.cache / "jaxci-green" / artifact("records")
        self.gathers = bool(self.channel) and self.session == "report"
        # A pull request has its own commits to explain a failure, and no last night.
        self.compares = self.gathers and (self.channel != "presubmit" or given("COMPARE") == "true")

    def of_channel(self) -> "list[str]":
        """The arguments with which the sessions of one channel's run find each other's files."""
        has_green = self.last_green.is_dir()
        found = {
            "matrix": ["--channel", self.channel, "--format", "table"],
            "report": ["test-artifacts", "--expect", "test-artifacts/matrix.json"],
            "bisect": ["test-artifacts"],
        }
        found["matrix"] += ["--output", str(self.records / "matrix.json")]
        if has_green:
            found["report"] += ["--against", str(self.last_green)]
            found["bisect"] += ["--good", str(self.last_green)]
        return found.get(self.session, []) if self.channel else []


def artifact(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", f"{given('NAME')}.{name}")


def plan(call: Call) -> None:
    kind, place = ("", NEEDED.resolve()) if call.pulls_image else ("wheels.", call.wheels)
    wanted = [kind + artifact(name) for name in call.needs]
    for folder in [call.records.parent] + ([place] if wanted else []):
        if not folder.exists():
            folder.mkdir(parents=True)
            (folder / ".gitignore").write_text("*\n")
    cached = [call.cache / "jaxci-nox"] + [call.cache / "jaxci-1" / kind for kind in CACHED]
    if not call.is_recorded:
        cached = []
    owner = call.name
    if call.gathers:
        # On a runner that lasts, they may be another branch's or another channel's.
        shutil.rmtree(call.last_green, ignore_errors=True)
        owner = artifact(f"green.{call.channel}")
    if call.compares:
        cached = [call.last_green]
    project = re.sub(r"[^\w.-]+", "-", os.path.normpath(given("PROJECT") or "."))
    outputs = {
        "name": call.name,
        "records": call.records,
        "wheels": call.wheels,
        # A pattern's braces need two names or more.
        "download": "{" + ",".join(wanted) + "}" if len(wanted) > 1 else "".join(wanted),
        "setup": "true" if call.setup else "",
        "download-to": place,
        "builds": "true" if call.session.startswith("build-") else "",
        "cached": "\n".join(map(str, cached)),
        "key": f"{owner}@{project}",
        "gathers": "true" if call.gathers else "",
        "compares": "true" if call.compares else "",
    }
    with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as file:
        file.writelines(f"{key}<<END\n{value}\nEND\n" for key, value in outputs.items())


def setup(call: Call) -> None:
    env = dict(os.environ, **call.settings)
    if subprocess.call(["bash", "-euo", "pipefail", "-c", call.setup], env=env):
        fail("the row's `setup` command failed", "It is under [tool.jaxci.matrix].")


def pushed(link: str) -> str:
    """By its digest, so that what trains is what `publish` will take."""
    for path in NEEDED.glob("**/record.json"):
        for image in json.loads(path.read_text(encoding="utf-8"))["images"]:
            if (image["name"], image["target"]) == (link, "final") and image["pushed"]:
                return str(image["pushed"])
    fail(f"no job has pushed the image {link}", "See the `images` job that this row needs.")


def run(call: Call) -> None:
    env = {k: v for k, v in os.environ.items() if not k.startswith("INPUT_")}
    env.pop("SETUP_PASSWORD", None)
    env.update(call.settings, JAXCI_ARTIFACTS_DIR=str(call.records))
    # A command in the job's log is for a laptop, where this checkout of jaxci is not.
    env.update(JAXCI_OUTPUT_DIR=str(call.wheels), _JAXCI_PROGRAM="jaxci")
    if given("HALT"):
        env.update(JAXCI_HALT=given("HALT"))
    if call.pulls_image and call.needs:
        env.update(JAXCI_PERF_IMAGE=pushed(env.get("JAXCI_IMAGE_LINKS", "").split(",")[-1]))
    nox = str(Path(__file__).resolve().with_name("nox"))
    # In place of this process, which is the one that gets the signal when a job is cancelled.
    args = [*call.of_channel(), *call.args]
    os.execve(sys.executable, [sys.executable, nox, "-s", call.session, "--", *args], env)


def keep(call: Call) -> None:
    shutil.rmtree(call.last_green, ignore_errors=True)
    shutil.copytree("test-artifacts", call.last_green, symlinks=True)


if __name__ == "__main__":
    {"plan": plan, "setup": setup, "run": run, "keep": keep}[sys.argv[1]](Call())
