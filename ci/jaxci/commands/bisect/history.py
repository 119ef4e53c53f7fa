"""The commits and the releases that lie between two runs, and a checkout that moves among them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import InvalidVersion, Version

from jaxci.cell import provision
from jaxci.cell.context import Context
from jaxci.cell.dependencies import jax_set
from jaxci.cell.sources import git, git_commands, line_ends, repositories
from jaxci.cell.venvs.request import Request
from jaxci.cell.venvs.resolver import Resolver
from jaxci.config.projects import discovery, requirements
from jaxci.results.record import Record
from jaxci.system import JaxciError, NoSolutionError, RecordError, SourceError, files
from .factors import Factor


@dataclass
class History:
    bad: Record
    home: Path
    """The project, in a copy of the bad run's checkout that is the search's own."""
    context: Context
    patches: dict[str, Path] = field(default_factory=dict)
    """Uncommitted changes, by their digest."""
    new_tests: Mapping[str, bytes] = field(default_factory=dict)
    """The failing test files that no commit has. Every trial gets them."""

    def __post_init__(self) -> None:
        self._runner, checkout = self.context.runner, self.bad.checkout
        depth = len(Path(checkout.folder).parts) if checkout else 0
        self._top = [self.home, *self.home.parents][depth]
        self._at = (checkout.commit, checkout.changes) if checkout else None

    def keep_if_new(self, names: list[str]) -> None:
        def is_new(name: str) -> bool:
            is_file = (self.home / name).is_file()
            return is_file and self._ask(self.home, "cat-file", "-e", f"HEAD:./{name}") is None

        self.new_tests = {n: (self.home / n).read_bytes() for n in names if self._at and is_new(n)}

    def check_out(self, record: Record) -> None:
        if not (wanted := record.checkout) or self._at == (wanted.commit, wanted.changes):
            return
        self._at, runner, top = None, self._runner, self._top
        git_commands.do(runner, top, "checkout", "--quiet", "--force", "--detach", wanted.commit)
        git_commands.do(runner, top, "clean", "--quiet", "-ffd")
        if wanted.changes:
            git_commands.do(
                runner, top, "apply", "--whitespace=nowarn", self.patches[wanted.changes]
            )
        if wanted == self.bad.checkout:
            line_ends.restore(top, wanted.line_ends, runner)
        with suppress(SourceError):
            repositories.add_submodules(top, runner)
        for name, text in self.new_tests.items():
            if not (self.home / name).exists():
                files.write(self.home / name, text)
        self._at = wanted.commit, wanted.changes

    def require(self, commit: str) -> None:
        if not git_commands.commit_of(self._runner, self._top, commit):
            raise RecordError(
                f"the good run's commit, {commit[:12]}, is not in this repository",
                hint="Fetch it. A shallow clone needs `git fetch --unshallow`.",
            )

    def before(self, factor: Factor, commit: str, moment: str) -> str:
        """The last commit up to `commit` that was made by then, or else the very first."""
        folder, log = self._repository(factor, commit), ("rev-list", "--first-parent")
        found = self._ask(folder, *log, "-1", f"--before={moment}", commit)
        return found or self._ask(folder, *log, "--max-parents=0", commit) or commit

    def ancestors(self, distances: Sequence[int]) -> list[str]:
        """The commits that far behind the bad one, or the first where there are not so many."""
        if not (checkout := self.bad.checkout):
            return []
        argv = ("rev-list", "--first-parent", f"-{max(distances) + 1}", checkout.commit)
        behind = (self._ask(self._top, *argv) or "").split()[1:]
        return list(dict.fromkeys(behind[:distance][-1] for distance in distances if behind))

    def described(self, factor: Factor, commit: str, form: str) -> str:
        argv = ("log", "-1", "--no-show-signature", f"--format={form}", commit)
        return self._ask(self._repository(factor, commit), *argv) or ""

    def fork_of(self, factor: Factor, one: str, other: str) -> str:
        return self._ask(self._repository(factor, one, other), "merge-base", one, other) or ""

    def between(self, factor: Factor, good: str, bad: str) -> list[str]:
        """The values that a factor has had on the way, with both ends."""
        if factor.kind == "commit":
            inner = self._commits(factor, good.partition("+")[0], bad.partition("+")[0])
        else:
            inner = self._releases(factor, good, bad) if factor.kind == "package" else []
        return [good, *(each for each in dict.fromkeys(inner) if each not in (good, bad)), bad]

    def _commits(self, factor: Factor, good: str, bad: str) -> list[str]:
        """Back from the good one to where the two have parted, and on to the bad one."""
        folder, fork = self._repository(factor, good, bad), self.fork_of(factor, good, bad)
        if not fork:
            return []
        back, on = (
            (self._ask(folder, "rev-list", "--first-parent", f"{fork}..{end}") or "").split()
            for end in (good, bad)
        )
        return [*back, fork, *reversed(on)]

    def _releases(self, factor: Factor, good: str, bad: str) -> list[str]:
        """The resolver is asked for one after another, since it alone knows the user's indexes."""
        try:
            low, high = sorted(map(Version, (good, bad)))
        except InvalidVersion:
            return []
        settings, python = self.context.settings, self.bad.interpreter.get("version", "")
        python = ".".join(python.split(".")[:2])
        installer = provision.choose_installer(python, self.home, settings, self._runner)
        resolver = Resolver(installer, self.context.cache, self._runner)
        is_nightly = any(w.name == factor.name and w.origin == "nightly" for w in self.bad.wheels)
        index = jax_set.nightly_index(settings) if is_nightly else ""
        found: list[str] = []
        options = self._index_options()
        with suppress(NoSolutionError):
            while True:
                last = found[-1] if found else high
                line = f"{factor.name}>{low},<={last},!={last}"
                request = Request(
                    [line, *options], dependencies=False, index=index, prerelease=is_nightly
                )
                found.append(resolver.resolve(request)[factor.name].version)
                self._runner.journal.progress(found[-1])
        return found if Version(good) > Version(bad) else found[::-1]

    def _index_options(self) -> list[str]:
        with suppress(JaxciError):
            return requirements.for_tests(discovery.load(self.home), ()).index_options
        return []

    def url_of(self, factor: Factor) -> str:
        if factor.part:
            return self.bad.checkout.url if self.bad.checkout else ""
        return next(each.url for each in self.bad.sources if each.name == factor.name and each.url)

    def _repository(self, factor: Factor, *commits: str) -> Path:
        if factor.part:
            return self._top
        with repositories.store(
            self.url_of(factor), self.context.cache, self._runner, *commits
        ) as at:
            return at

    def _ask(self, folder: Path, *argv: str) -> str | None:
        return git_commands.ask(self._runner, folder, *argv)


def commit_named(name: str, here: Path, context: Context) -> str:
    argv = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    return (git.ask(context.runner, here, *argv) or "").strip()
