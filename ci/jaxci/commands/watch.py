"""After each save: tries the likeliest tests, runs the cell under `--changed`, and then the rest.

It starts over when another save comes.
"""

import io
import signal
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import watchfiles

from jaxci.cell.sources import file_list, git
from jaxci.cell.spec import CellSpec
from jaxci.cell.testing.changed import pool, watching
from jaxci.cell.testing.changed.watching import Watching
from jaxci.executors import dispatch
from jaxci.system import JaxciError, Journal, Runner, console
from jaxci.system.signals import Superseded

_IS_NO_LEFTOVER = watchfiles.DefaultFilter()
_RESTART = signal.SIGUSR1
# An editor's save can be several writes. This much quiet ends it.
_QUIET_MILLISECONDS = 30


def run(spec: CellSpec) -> None:
    """Returns at Ctrl-C."""
    project, settings = spec.load()
    saves = _Saves(project.home, settings.outputs, Runner(Journal(), settings.environ))
    with saves.watched(), watching.session() as watch:
        try:
            while True:
                try:
                    with saves.interrupting():
                        _look_first(watch, saves.paths)
                        has_passed = _run_cell(spec, watch)
                        spec = replace(spec, fresh=False)
                        saves.paths = set()
                        _say_verdict(has_passed, len(watch.carried))
                        if has_passed and watch.carried:
                            _run_the_rest(spec, watch)
                    saves.wait()
                except Superseded:
                    console.say("starting over, after a save\n")
        except KeyboardInterrupt:
            console.say()


def _look_first(watch: Watching, saved: Collection[Path]) -> None:
    with suppress(JaxciError, OSError):
        if watch.first_look and (failure := watch.first_look.first_failure([*saved])):
            console.say("a first look, at the edited sources and with no build:")
            pool.show_failure(failure)


def _run_cell(spec: CellSpec, watch: Watching, *, is_background: bool = False) -> bool:
    watch.is_background = is_background
    if not is_background:
        watch.carried.clear()
    try:
        return dispatch.run_cell(spec).outcome == "passed"
    except JaxciError as error:
        console.show_error(error)
        return False


def _run_the_rest(spec: CellSpec, watch: Watching) -> None:
    """Shows its output only if it fails."""
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        has_passed = _run_cell(spec, watch, is_background=True)
    if not has_passed:
        console.say(f"one of the other files has failed:\n{output.getvalue()}")
    _say_verdict(has_passed)


def _say_verdict(has_passed: bool, files_left: int = 0) -> None:
    verdict = console.paint("passed", "green") if has_passed else console.paint("failed", "red")
    if has_passed and files_left:
        others = console.plural(files_left, "other file")
        console.say(f"{verdict} so far. Running the {others} at low priority, until a save.")
    else:
        console.say(f"{verdict}. Waiting for a save; Ctrl-C ends this.\n")


class _Saves:
    def __init__(self, root: Path, outputs: Collection[Path], runner: Runner) -> None:
        self._root, self._outputs, self._runner = root, outputs, runner
        self._saved, self._stop, self._started = (threading.Event() for _ in range(3))
        self.paths: set[Path] = set()
        """The files that have been saved since the last verdict."""
        self._is_running = False
        self._failure: OSError | None = None

    @contextmanager
    def watched(self) -> Iterator[None]:
        previous = signal.signal(_RESTART, self._restart)
        thread = threading.Thread(target=self._watch, daemon=True)
        thread.start()
        try:
            self._started.wait()
            yield
        finally:
            self._stop.set()
            thread.join()
            signal.signal(_RESTART, previous)

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        self._saved.clear()
        self._is_running = True
        try:
            yield
        finally:
            self._is_running = False

    def wait(self) -> None:
        while not self._saved.wait(0.5):
            if self._failure:
                hint = "Raise fs.inotify.max_user_watches, or set WATCHFILES_FORCE_POLLING=1."
                raise JaxciError(f"cannot watch {self._root}: {self._failure}", hint=hint)

    def _restart(self, *_: object) -> None:
        if self._is_running:
            # Once, so that a second save does not cut the cleanup short.
            self._is_running = False
            raise Superseded("a save")

    def _watch(self) -> None:
        known = set(self._sources())
        try:
            for changes in watchfiles.watch(
                self._root,
                watch_filter=self._may_matter,
                step=_QUIET_MILLISECONDS,
                stop_event=self._stop,
                rust_timeout=100,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                self._started.set()
                names = {str(Path(path).relative_to(self._root)) for _, path in changes}
                if names - known:
                    new = set(self._sources()) - known
                    # Tests make files too, and would then start themselves over for ever.
                    known |= {n for n in new & names if n.endswith(".py") or not self._is_running}
                if names & known:
                    self.paths = self.paths | {self._root / name for name in names & known}
                    was_running = self._is_running
                    self._saved.set()
                    if was_running:
                        signal.pthread_kill(threading.main_thread().ident or 0, _RESTART)
        except OSError as error:
            self._failure = error
        finally:
            self._started.set()

    def _may_matter(self, change: watchfiles.Change, path: str) -> bool:
        is_output = any(Path(path).is_relative_to(folder) for folder in self._outputs)
        return not is_output and _IS_NO_LEFTOVER(change, path.removeprefix(str(self._root)))

    def _sources(self) -> list[str]:
        use_git = git.inspect(self._runner, self._root) is not None
        return file_list.source_files(
            self._runner, self._root, self._outputs, use_git=use_git
        ).names
