"""The result of each test."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

MAX_SECONDS = 1e9
# A clock can be set back during a test.
Seconds = Annotated[float, Meta(ge=-MAX_SECONDS, le=MAX_SECONDS)]
Count = Annotated[int, Meta(ge=0, le=1 << 53)]
StepNumber = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]

CaseOutcome = Literal["passed", "failed", "skipped", "crashed", "timed_out"]
OUTCOMES: tuple[CaseOutcome, ...] = ("passed", "failed", "skipped", "crashed", "timed_out")
BAD = ("failed", "crashed", "timed_out")
KNOWN = "known_to_fail"
"""What known failures are counted under, whatever their outcome."""


class Case(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    """Pytest's node id. For a file that could not be imported, the file's."""
    outcome: CaseOutcome
    seconds: float = 0.0
    message: str = ""
    output: str = ""
    """The traceback, or the stack at a crash, and what the test printed."""
    line: Count = 0
    with_cache: bool = False
    """It did not pass, and the compilation cache could be why."""
    out_of_order: bool = False
    """It ran after a test that pytest would have run later. Only old records have this."""
    earlier: tuple["Case", ...] = ()
    """The tries before this one, none of which passed."""
    passes_alone: bool = False
    """It did not pass in the run, and did in a new process without the other tests."""
    diagnosis: str = ""
    """What jaxci has seen that may be why it did not pass: a leaked setting, or a limit."""
    carried_from: str = ""
    """It did not run. This is its result in an earlier run, named by its start and its commit."""
    is_known: bool = False
    """An entry for a known failure has excused its failure, or has skipped it."""

    @property
    def has_failed(self) -> bool:
        return self.outcome in BAD

    @property
    def is_bad(self) -> bool:
        """Whether it fails the run."""
        return self.has_failed and not self.is_known

    @property
    def counted_as(self) -> str:
        return KNOWN if self.is_known else self.outcome

    @property
    def outcome_in_words(self) -> str:
        return self.outcome.replace("_", " ")

    @property
    def is_flaky(self) -> bool:
        return bool(self.earlier) and not self.has_failed


def add(results: dict[str, Case], case: Case) -> None:
    """Adds a test's result. If the test has run twice, a pass never hides the other result."""
    known = results.get(case.id)
    if known is None or (not known.has_failed and case.outcome != "skipped"):
        results[case.id] = case


def count(cases: Iterable[Case]) -> dict[str, int]:
    return total([Counter(case.counted_as for case in cases)])


def total(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """It has every outcome, and `KNOWN` where there are any."""
    whole = Counter[str]()
    for each in counts:
        whole.update(each)
    return {key: whole[key] for key in (*OUTCOMES, KNOWN) if whole[key] or key != KNOWN}


def in_words(counts: Mapping[str, int]) -> str:
    parts = [f"{n:,} {outcome.replace('_', ' ')}" for outcome, n in counts.items() if n]
    return ", ".join(parts) or "no tests"


def headline(message: str) -> str:
    """A failure's first line; with the next, where it is as bare as NumPy's `AssertionError:`."""
    first, second, *_ = [*filter(None, map(str.strip, message.splitlines())), "", ""]
    return f"{first} {second}".strip() if first.endswith(":") else first
