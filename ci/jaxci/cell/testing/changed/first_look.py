"""`watch`'s first answer to a save: the likeliest tests, on the edited sources, with no build.

It is a guess, and decides nothing. The cell that follows gives the verdict.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.cell.testing import arguments
from jaxci.cell.testing.environment import TestEnvironment
from jaxci.cell.testing.pytest_command import PytestCall, PytestSetup
from jaxci.results.cases import Case
from jaxci.system import Journal
from .fork_server import ForkServer
from .notes import INSTALLED
from .outlines import Outlines
from .pool import FilePool, FileRun
from .selection import TestFile
from .snapshot import Snapshot


@dataclass(frozen=True)
class FirstLook:
    """The last run's phase, as it ended."""

    tests: TestEnvironment
    setup: PytestSetup
    call: PytestCall
    call_for: Callable[[TestFile], PytestCall]
    found: Sequence[TestFile]
    snapshot: Snapshot
    outlines: Outlines
    server: ForkServer | None

    def first_failure(self, saved: Collection[Path]) -> Case | None:
        modules = self._modules_of(saved)
        chosen = self._likeliest(modules)
        if not chosen:
            return None
        installed = {name: path for name, path in modules.items() if name.startswith(INSTALLED)}
        edited = {self.snapshot.path_of(name): str(path) for name, path in installed.items()}
        with (
            Context.open(self.tests.context.settings, Journal(is_silent=True)) as context,
            replace(self.tests, context=context).guarded() as (env, _),
        ):
            runs = []
            for file in sorted(self.found, key=lambda file: (not file.failed, file.seconds)):
                if file.id in chosen:
                    call = _on_sources(self.call_for(file), env, edited)
                    runs.append(FileRun(file.id, replace(call, only=sorted(chosen[file.id]))))
            pool = FilePool(self.setup, context, self.call, is_silent=True)
            pool.server = self.server
            with closing(pool.run(runs)) as ended:
                for run in ended:
                    if run.result.bad:
                        return run.result.cases[run.result.bad[0]]
        return None

    def _modules_of(self, saved: Collection[Path]) -> dict[str, Path]:
        """The saved Python files, by the names under which tests have imported them."""
        imported = {name for file in self.found if file.note for name in file.note.modules}
        modules = {}
        for path in saved:
            tails = (INSTALLED + "/".join(path.parts[n:]) for n in range(1, len(path.parts)))
            names = (self.snapshot.name_of(str(path)), *tails)
            if path.is_file() and (name := next((n for n in names if n in imported), None)):
                modules[name] = path
        return modules

    def _likeliest(self, modules: dict[str, Path]) -> dict[str, set[str]]:
        """By file: the tests that failed, and those that ran a function which has been edited."""
        chosen: dict[str, set[str]] = defaultdict(set)
        for name, path in modules.items():
            new = next(iter(self.outlines.read([str(path)])), None)
            for file in self.found:
                module = file.note and file.note.modules.get(name)
                if new and module and (old := self.outlines.of(module.content)):
                    callers = module.functions
                    for function in old.edited_functions(new) & callers.keys():
                        chosen[file.id].update(callers[function] or [file.id])
        for file in self.found:
            # After any other save, they would fail for lack of the build.
            if file.failed and modules:
                chosen[file.id].update(file.failed)
        return chosen


def _on_sources(call: PytestCall, env: dict[str, str | None], edited: dict[str, str]) -> PytestCall:
    if cache := call.compilation_cache:
        call = replace(call, compilation_cache=cache | {"reads": True, "writes": False})
    assert call.file
    return replace(
        call,
        args=arguments.extended(call.args, "-x", "--tb=no"),
        env={**call.env, **env},
        file=call.file | {"edited": edited, "is_background": False},
    )
