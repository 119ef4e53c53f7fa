"""Runs Bazel, or a script that runs it, and finds out where the work was done.

Every command goes through a small wrapper named `bazel`, which adds the remote options last. So
they reach a project's own scripts too, and never pass through `build.py`, which writes its options
to a file in the workspace.
"""

import os
import shlex
import shutil
import socket
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from jaxci.cell.context import Context
from jaxci.config import declared
from jaxci.results.record import BazelRecord
from jaxci.system import BuildError, Command, Finished
from . import credentials, events, options
from .events import BuildEvents

_REMOTE_FAILURE = 34
# Bazel's server keeps its analysis between runs, which is worth this much of the machine's time.
_IDLE_SECONDS = 600
_RBE_HINT = "Check JAXCI_RBE_ENDPOINT, JAXCI_RBE_INSTANCE and the certificates, or switch RBE off."
# PATH is put back because it is part of every action's cache key.
_WRAPPER = """\
#!/usr/bin/env bash
export PATH={path}
[[ ${{1-}} != --version ]] || exec {bazel} --version
before=() command=
while (($#)) && [[ $1 != -- ]]; do
  [[ $command || $1 == -* ]] || command=$1
  before+=("$1")
  shift
done
case $command in
  build | test | run | coverage)
    before+=({last} --build_event_json_file={private}/events-$$.json) ;;
esac
exec {bazel} {startup} "${{before[@]}}" "$@"
"""


@dataclass
class BazelClient:
    context: Context
    counts: list[BazelRecord] = field(default_factory=list)
    """Where the actions of each command so far have run."""

    def executable(self) -> str | None:
        named = self.context.settings[declared.BAZEL]
        names = [named] if named else ["bazelisk", "bazel"]
        found = (shutil.which(name, path=self.context.runner.environ.get("PATH")) for name in names)
        return next((str(Path(path).absolute()) for path in found if path), None)

    def require(self, purpose: str, otherwise: str = "") -> None:
        if self.executable():
            return
        named = self.context.settings[declared.BAZEL]
        lack = f"{named} does not exist" if named else "neither bazelisk nor bazel is on PATH"
        hint = f"Install Bazelisk, or set JAXCI_BAZEL_PATH. {otherwise}".strip()
        with self.context.runner.journal.unless_dry_run(BuildError):
            raise BuildError(f"{purpose} needs Bazel, and {lack}", hint=hint)

    def run(
        self,
        name: str,
        command: Callable[[Path], Command],
        state: Path,
        startup: Sequence[str] = (),
    ) -> tuple[Finished, BuildEvents]:
        """Runs the command that `command` makes from Bazel's path, and reads its events."""
        settings, runner = self.context.settings, self.context.runner
        base = settings[declared.BAZEL_OUTPUT_BASE] or state / "bazel"
        startup = [f"--output_base={base}", f"--max_idle_secs={_IDLE_SECONDS}", *startup]
        # Not in the cache, which a CI service may store: the key and the raw events are here.
        with (
            tempfile.TemporaryDirectory(prefix="jaxci-bazel-") as folder,
            runner.if_killed(Command(["rm", "-rf", folder], Path("/"))),
        ):
            private = Path(folder)
            last = credentials.tls_options(settings, private, runner)
            last += options.remote(settings, self.context.cache.folder("bazel-cache", "disk"))
            last += ["--color=no", "--curses=no", "--nobuild_event_json_file_path_conversion"]
            given = command(private / "bazel")
            search = given.env.get("PATH") or runner.environ.get("PATH", os.defpath)
            if self.executable():
                self._write_wrapper(private, startup, last)
                runner.journal.action(f"bazel gets: {shlex.join(startup)} … {shlex.join(last)}")
            env = {**given.env, "PATH": f"{private}{os.pathsep}{search}"}
            try:
                finished = runner.run(Command(given.argv, given.cwd, env, umask=0o022))
            except KeyboardInterrupt:
                runner.query(Command([private / "bazel", "shutdown"], given.cwd))
                raise
            found = events.read(sorted(private.glob("events-*.json")))
        if found.commands:
            self.counts.append(found.counts(name))
            self._require_remote(found, finished)
        return finished, found

    def _write_wrapper(self, private: Path, startup: Sequence[str], last: Sequence[str]) -> None:
        text = _WRAPPER.format(
            path=shlex.quote(self.context.runner.environ.get("PATH", os.defpath)),
            bazel=shlex.quote(self.executable() or ""),
            startup=shlex.join(startup),
            last=shlex.join(last),
            private=shlex.quote(str(private)),
        )
        (private / "bazel").write_text(text)
        (private / "bazel").chmod(0o700)
        (private / "bazelisk").symlink_to("bazel")

    def _require_remote(self, found: BuildEvents, finished: Finished) -> None:
        """Bazel can lose its remote end, do the work here, and exit with 0."""
        counts = self.counts[-1]
        if not self.context.settings[declared.RBE] or counts.remote or counts.remote_cached:
            return
        if not found.executor and finished.status == 0:
            message = "RBE is on, and Bazel's options name no executor, so nothing ran remotely"
            raise BuildError(message, hint=_RBE_HINT)
        refused = _REMOTE_FAILURE in (finished.status, found.exit_code)
        if refused or (counts.local and not _answers(found.executor)):
            raise BuildError(
                f"RBE is on, and {found.executor} could not be reached or refused the request",
                hint=_RBE_HINT,
                output=finished.tail,
            )
        if counts.local:
            self.context.runner.journal.note(
                "RBE is on, and Bazel's options kept every action local"
            )


def in_words(counts: BazelRecord) -> str:
    cached = counts.remote_cached + counts.disk_cached
    return f"{counts.remote:,} remote, {cached:,} cached, {counts.local:,} local"


def _answers(endpoint: str) -> bool:
    address = urlsplit(endpoint if "://" in endpoint else f"grpcs://{endpoint}")
    if not address.hostname:
        return True
    try:
        port = address.port or (80 if address.scheme in ("grpc", "http") else 443)
        socket.create_connection((address.hostname, port), timeout=10).close()
    except (OSError, ValueError):
        return False
    return True
