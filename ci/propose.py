"""What propose/action.yml runs: commits pins to a branch, and opens a pull request for it.

Its job may write to the repository, so it installs nothing and runs nothing of the project's. The
pins come from a job that has run the tests' dependencies, and so are not trusted.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

PINS = re.compile(
    r"(\n(# [^\n]*\n){1,30}\[\[tool\.jaxci\.pin\]\]\n"
    r'requirement = "[\w.-]+[<>][\w.+!]+"\n((python|suite) = "[\w.-]+"\n){0,2}'
    r"(nightly = false\n)?){1,9}"
)
AUTHOR = (
    "user.name=github-actions[bot]",
    "user.email=41898282+github-actions[bot]@users.noreply.github.com",
)


def run(*argv: str) -> str:
    done = subprocess.run(argv, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(
            f"error:   `{' '.join(argv[:3])}` failed\nhint:    See docs/ci.md for the permissions."
        )
    return done.stdout


def checked(given: str) -> str:
    try:
        text = json.loads(given)
    except ValueError:
        text = None
    if not (
        isinstance(text, str) and PINS.fullmatch(text) and text.replace("\n", "").isprintable()
    ):
        sys.exit("error:   the input `pins` is not what `bisect -- --apply` gives")
    return text


def main() -> None:
    text = checked(os.environ.get("INPUT_PINS", ""))
    pins = ", ".join(re.findall(r'(?m)^requirement = "(.*)"', text))
    if not (base := run("git", "branch", "--show-current").strip()):
        sys.exit("error:   the checkout is on no branch, so a pull request would have no base")
    folder = run("git", "rev-parse", "--show-prefix").strip()
    branch = "jaxci/pin-" + re.sub(r"[^\w.]+", "-", folder + pins)
    if not run("git", "ls-remote", "--heads", "origin", branch):
        path = Path("pyproject.toml")
        before = path.read_bytes() if path.exists() else b""
        added = text if before.endswith(b"\n") else f"\n{text}"
        path.write_bytes(
            before + added.replace("\n", "\r\n" if b"\r\n" in before else "\n").encode()
        )
        run("git", "add", str(path))
        run("git", "-c", AUTHOR[0], "-c", AUTHOR[1], "commit", "--no-verify", "-m", f"Pin {pins}")
        run("git", "push", "--no-verify", "origin", f"HEAD:refs/heads/{branch}")
    # A closed one counts too, or it would come back every night.
    if json.loads(run("gh", "pr", "list", "--head", branch, "--state", "all", "--json", "number")):
        print(f"{branch} has a pull request already")
        return
    # Indented, so that a test's message is never markup or a mention.
    quoted = "".join(f"    {line}\n" for line in text.splitlines())
    body = f"The nightly run has failed, and passes with this in `pyproject.toml`:\n\n{quoted}"
    branches = ("--base", base, "--head", branch)
    print(run("gh", "pr", "create", *branches, "--title", f"Pin {pins}", "--body", body))


if __name__ == "__main__":
    main()
