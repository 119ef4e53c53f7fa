"""A git repository that jaxci has made itself, and may change. `git.py` reads the user's."""

import os
from dataclasses import dataclass
from pathlib import Path

from jaxci.config.settings.urlref import without_login
from jaxci.system import Command, Finished, Runner, SourceError
from .git import LOCATING_VARIABLES

_ALWAYS = ("-c", f"core.hooksPath={os.devnull}", "-c", "gc.auto=0", "-c", "maintenance.auto=false")
# Signing, line-end conversion or the user's name would give each machine another commit.
_IMPERSONAL = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_COMMITTER_NAME": "jaxci",
    "GIT_COMMITTER_EMAIL": "jaxci@localhost",
    "LC_ALL": "C",
    "TZ": "UTC",
}
_PERSONAL = (
    *("GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS", "GIT_TEMPLATE_DIR", "GIT_DIFF_OPTS"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"),
)


def as_user(runner: Runner, *argv: str | Path) -> Command:
    """A git command with the user's configuration, for its credentials and proxies."""
    env = {**_removed(runner, *LOCATING_VARIABLES), "GIT_TERMINAL_PROMPT": "0"}
    return Command(["git", *argv], Path.cwd(), env)


def _as_nobody(runner: Runner, *argv: str | Path, **env: str) -> Command:
    """A git command without the user's configuration, so everyone gets the same result."""
    git = ["git", "-c", f"core.attributesFile={os.devnull}", *argv]
    removed = _removed(runner, *LOCATING_VARIABLES, *_PERSONAL)
    return Command(git, Path.cwd(), {**removed, **env}, unshown_env=_IMPERSONAL)


def _removed(runner: Runner, *names: str) -> dict[str, str | None]:
    return {name: None for name in names if name in runner.environ}


def authored(name: str, email: str, date: str) -> dict[str, str]:
    """The variables under which a commit is the same whenever it is made."""
    author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email}
    return author | {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}


@dataclass(frozen=True)
class Clone:
    folder: Path
    runner: Runner

    def run(self, *argv: str | Path, capture: bool = False) -> Finished:
        return self.runner.run(self._command(*argv), capture=capture)

    def do(self, *argv: str | Path, **env: str) -> str:
        """What a command prints, where it has no reason of its own to fail."""
        finished = self.runner.run(self._command(*argv, **env), capture=True)
        return finished.check(SourceError, f"git {argv[0]}").stdout.strip()

    def ask(self, *argv: str) -> str:
        """What a command that changes nothing prints. Nothing, where it fails."""
        finished = self._query(*argv)
        return finished.stdout.strip() if finished.status == 0 else ""

    def succeeds(self, *argv: str) -> bool:
        return self._query(*argv).status == 0

    def commit_of(self, name: str) -> str:
        return self.ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")

    def is_ancestor(self, ancestor: str, of: str) -> bool:
        return self.succeeds("merge-base", "--is-ancestor", ancestor, of)

    def is_clean_at(self, commit: str) -> bool:
        status = self._query("status", "--porcelain")
        return status.status == 0 and not status.stdout and self.commit_of("HEAD") == commit

    def init(self, *flags: str) -> None:
        command = _as_nobody(self.runner, "init", "--quiet", "--template=", *flags, self.folder)
        self.runner.run(command).check(SourceError, "git init")

    def clone_from(self, source: Path, *, is_users: bool = False) -> None:
        """Unlike a fetch, this links the objects, and brings those that are on no branch."""
        argv = ("clone", "--quiet", "--template=", "--no-checkout", "--", source, self.folder)
        command = as_user if is_users else _as_nobody
        self.runner.run(command(self.runner, *argv)).check(SourceError, "git clone")

    def set_origin(self, url: str) -> None:
        """A submodule's address can be relative to this one."""
        self.do("remote", "set-url", "origin", without_login(url))

    def fetch(self, url: str, *refs: str, flags: tuple[str, ...]) -> Finished:
        return self._run_as_user("fetch", "--quiet", *flags, "--", url, *refs)

    def check_out(self, commit: str) -> None:
        self.do("checkout", "--quiet", "--force", "--detach", commit)

    def reset_to(self, commit: str) -> None:
        """Checks it out, and removes every file that it does not have or ignore."""
        self.check_out(commit)
        self.do("clean", "--quiet", "-ffd")

    def add_submodules(self) -> None:
        if (self.folder / ".gitmodules").is_file():
            update = ("submodule", "update", "--quiet", "--init", "--recursive", "--force")
            finished = self._run_as_user("-c", "core.autocrlf=false", *update)
            hint = "Check the URLs in its .gitmodules."
            finished.check(SourceError, "fetching the submodules", hint)

    def _command(self, *argv: str | Path, **env: str) -> Command:
        return _as_nobody(self.runner, "-C", self.folder, *_ALWAYS, *argv, **env)

    def _query(self, *argv: str) -> Finished:
        return self.runner.query(self._command("--no-optional-locks", *argv), timeout=600)

    def _run_as_user(self, *argv: str) -> Finished:
        return self.runner.run(as_user(self.runner, "-C", self.folder, *_ALWAYS, *argv))
