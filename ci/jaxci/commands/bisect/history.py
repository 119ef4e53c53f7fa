"""The commits and the releases that lie between two runs, and a checkout that moves among them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version

from jaxci.cell import provision
from jaxci.cell.context import Context
from jaxci.cell.dependencies import jax_set
from jaxci.cell.sources import line_ends, repositories
from jaxci.cell.sources.clone import Clone
from jaxci.cell.venvs.request import Request
from jaxci.cell.venvs.resolver import Resolver
from jaxci.commands.reproduce import checkout
from jaxci.config.projects import discovery, requirements
from jaxci.results.record import Record
from jaxci.system import JaxciError, NoSolutionError, RecordError, files
from .factors import Factor, commit_in

_MAIN_LINE = ("rev-list", "--first-parent")


class History:
    def __init__(
        self, bad: Record, copy: checkout.Copy, failing_files: Sequence[str], context: Context
    ) -> None:
        """`copy` is of the bad run's checkout, and is the search's own."""
        self.bad, self.home, self.context = bad, copy.home, context
        self.patches: dict[str, Path] = {}
        """Uncommitted changes, by their digest."""
        self._clone = Clone(copy.top, context.runner)
        self._at = (bad.checkout.commit, bad.checkout.changes) if bad.checkout else None
        new = filter(self._is_new, failing_files)
        self.new_tests = {name: (self.home / name).read_bytes() for name in new}
        """The failing test files that no commit has. Every trial gets them."""

    def _is_new(self, name: str) -> bool:
        if not (self.bad.checkout and (self.home / name).is_file()):
            return False
        return not Clone(self.home, self.context.runner).succeeds(
            "cat-file", "-e", f"HEAD:./{name}"
        )

    def check_out(self, record: Record) -> None:
        if not (wanted := record.checkout) or self._at == (wanted.commit, wanted.changes):
            return
        self._at = None
        self._clone.reset_to(wanted.commit)
        checkout.complete(self._clone, self.patches[wanted.changes] if wanted.changes else None)
        if wanted == self.bad.checkout:
            line_ends.restore(self._clone, wanted.line_ends)
        for name, text in self.new_tests.items():
            if not (self.home / name).exists():
                files.write(self.home / name, text)
        self._at = wanted.commit, wanted.changes

    def require(self, commit: str) -> None:
        if not self._clone.commit_of(commit):
            raise RecordError(
                f"the good run's commit, {commit[:12]}, is not in this repository",
                hint="Fetch it. A shallow clone needs `git fetch --unshallow`.",
            )

    def before(self, factor: Factor, commit: str, moment: str) -> str:
        """The last commit up to `commit` that was made by then, or else the very first."""
        clone = self._repository(factor, commit)
        found = clone.ask(*_MAIN_LINE, "-1", f"--before={moment}", commit)
        return found or clone.ask(*_MAIN_LINE, "--max-parents=0", commit) or commit

    def ancestors(self, distances: Sequence[int]) -> list[str]:
        """The commits that far behind the bad one, or the first where there are not so many."""
        if not self.bad.checkout:
            return []
        listed = self._clone.ask(*_MAIN_LINE, f"-{max(distances) + 1}", self.bad.checkout.commit)
        behind = listed.split()[1:]
        return list(dict.fromkeys(behind[:distance][-1] for distance in distances if behind))

    def described(self, factor: Factor, commit: str, form: str) -> str:
        clone = self._repository(factor, commit)
        return clone.ask("log", "-1", "--no-show-signature", f"--format={form}", commit)

    def merged_branch(self, factor: Factor, commit: str) -> tuple[str, str] | None:
        """Of a merge, the commit at which its branch began, and that branch's tip."""
        parents = self.described(factor, commit, "%P").split()
        if len(parents) < 2:
            return None
        fork = self._repository(factor, commit).ask("merge-base", *parents[:2])
        return (fork, parents[1]) if fork else None

    def between(self, factor: Factor, good: str, bad: str) -> list[str]:
        """The values that a factor has had on the way, with both ends."""
        inner = []
        if factor.kind == "commit":
            inner = self._commits(factor, commit_in(good), commit_in(bad))
        elif factor.kind == "package":
            inner = self._releases(factor.name, good, bad)
        return [good, *(each for each in dict.fromkeys(inner) if each not in (good, bad)), bad]

    def _commits(self, factor: Factor, good: str, bad: str) -> list[str]:
        """Back from the good one to where the two have parted, and on to the bad one."""
        clone = self._repository(factor, good, bad)
        if not (fork := clone.ask("merge-base", good, bad)):
            return []
        back = clone.ask(*_MAIN_LINE, f"{fork}..{good}").split()
        on = clone.ask(*_MAIN_LINE, "--reverse", f"{fork}..{bad}").split()
        return [*back, fork, *on]

    def _releases(self, name: str, good: str, bad: str) -> list[str]:
        """The resolver is asked for one after another, since it alone knows the user's indexes."""
        try:
            low, high = sorted(map(Version, (good, bad)))
        except InvalidVersion:
            return []
        settings, runner = self.context.settings, self.context.runner
        python = ".".join(self.bad.interpreter.get("version", "").split(".")[:2])
        installer = provision.choose_installer(python, self.home, settings, runner)
        resolver = Resolver(installer, self.context.cache, runner)
        is_nightly = any(w.name == name and w.origin == "nightly" for w in self.bad.wheels)
        index = jax_set.nightly_index(settings) if is_nightly else ""
        found: list[str] = []
        options = self._index_options()
        with suppress(NoSolutionError):
            while True:
                last = found[-1] if found else high
                lines = [f"{name}>{low},<={last},!={last}", *options]
                request = Request(lines, dependencies=False, index=index, prerelease=is_nightly)
                found.append(resolver.resolve(request)[name].version)
        return found if Version(good) > Version(bad) else found[::-1]

    def _index_options(self) -> list[str]:
        with suppress(JaxciError):
            return requirements.for_tests(discovery.load(self.home), ()).index_options
        return []

    def url_of(self, factor: Factor) -> str:
        if factor.part:
            return self.bad.checkout.url if self.bad.checkout else ""
        return next(each.url for each in self.bad.sources if each.name == factor.name and each.url)

    def _repository(self, factor: Factor, *commits: str) -> Clone:
        if factor.part:
            return self._clone
        cache, runner = self.context.cache, self.context.runner
        with repositories.mirror(self.url_of(factor), cache, runner, *commits) as clone:
            return clone
