"""`PhaseResult`: what one pytest has found, or several together."""

from collections import Counter
from dataclasses import dataclass, field

from jaxci.guest.protocol import SessionFacts
from jaxci.results import cases, coverage, portability
from jaxci.results.cases import Case
from jaxci.results.coverage import Coverage
from jaxci.results.portability import Portability
from jaxci.results.record import PhaseRecord
from jaxci.results.usage import Usage
from jaxci.system import JaxciError


@dataclass
class PhaseResult:
    """Whatever runs a phase fills this in as it goes, so that an interrupt loses nothing."""

    name: str = ""
    command: list[str] = field(default_factory=list)
    """The one whose verdict this is."""
    cases: dict[str, Case] = field(default_factory=dict)
    problems: list[JaxciError] = field(default_factory=list)
    not_run: int = 0
    narrowed: bool = False
    """A path, or the folder that pytest ran in, has chosen only some of the tests."""
    facts: SessionFacts = field(default_factory=SessionFacts)
    unproved: set[str] = field(default_factory=set)
    coverage: Coverage | None = None
    sequences: list[list[str]] = field(default_factory=list)
    """The tests that each process ran, in order."""
    failed_at: dict[str, str] = field(default_factory=dict)
    """The file and line of each failure. Empty after a crash or a timeout."""
    failed_at_teardown: set[str] = field(default_factory=set)
    compiled: Counter[str] = field(default_factory=Counter)
    """The compilation cache's `hits` and `misses`."""
    compiling: dict[str, float] = field(default_factory=dict)
    """For each test, the seconds that went into programs which are now cached."""
    portability: Portability = field(default_factory=Portability)
    usage: Usage = field(default_factory=Usage)
    files: Counter[str] = field(default_factory=Counter)
    """Under `--changed`, how many `ran`, and how many were `carried_over`."""
    imported: set[str] = field(default_factory=set)
    """The wheels that the files which were carried over had imported."""

    @property
    def bad(self) -> list[str]:
        return [case.id for case in self.cases.values() if case.is_bad]

    @property
    def has_failed(self) -> bool:
        return bool(self.bad or self.problems or self.not_run)

    @property
    def record(self) -> PhaseRecord:
        counts = cases.count(self.cases.values())
        return PhaseRecord(
            self.name, self.facts.workers, counts, self.not_run, self.command, dict(self.files)
        )

    def add(self, other: "PhaseResult") -> None:
        """Takes in another pytest of this phase: one after a crash, of a file, or of a process."""
        for case in other.cases.values():
            cases.add(self.cases, case)
        self.problems += other.problems
        self.not_run += other.not_run
        self.narrowed |= other.narrowed
        self.add_facts(other.facts)
        self.unproved |= other.unproved
        self.coverage = coverage.combined([self.coverage, other.coverage])
        self.sequences += other.sequences
        self.failed_at |= other.failed_at
        self.failed_at_teardown |= other.failed_at_teardown
        self.compiled.update(other.compiled)
        self.compiling |= other.compiling
        self.portability = portability.combined([self.portability, other.portability])
        self.usage.add(other.usage)

    def add_facts(self, facts: SessionFacts) -> None:
        """What is known already stands."""
        pairs = zip(self.facts, facts, strict=True)
        self.facts = SessionFacts._make(known or new for known, new in pairs)

    def replace_with(self, other: "PhaseResult") -> None:
        vars(self).update(vars(other))
