"""The failure that is being traced, and whether a trial has failed in the same way."""

import re
from collections import Counter
from dataclasses import dataclass

from jaxci.cell.testing.reruns import FEW
from jaxci.commands.reproduce.differences import gist
from jaxci.results import cases
from jaxci.results.cases import Case
from jaxci.results.record import Record
from .search import Verdict

_EXCEPTION = re.compile(r"\b([A-Z]\w*(?:Error|Exception|Warning|Exit|Failure)|Failed)\b:?(.*)")
# They are in the messages of many unrelated errors.
_COMMON_WORDS = {
    *("module", "attribute", "object", "named", "name", "import", "cannot", "from", "with"),
    *("argument", "arguments", "keyword", "unexpected", "type", "defined", "must", "have"),
}
_ABSENT = ("no tests were selected", "file or directory not found")


@dataclass(frozen=True)
class Failure:
    record: Record
    tests: list[Case]
    """A few that failed alike. None, where the run failed apart from any test."""

    @classmethod
    def of(cls, record: Record) -> "Failure":
        """Its most common failure: a run can have several, each with its own cause."""
        kinds = Counter(_kind(case) for case in record.failures)
        first = min(record.failures, key=lambda case: -kinds[_kind(case)], default=None)
        alike = [case for case in record.failures if first and _are_alike(case, first)]
        return cls(record, sorted(alike, key=lambda case: case.seconds)[:FEW])

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(case.id.partition("::")[0] for case in self.tests))

    @property
    def is_of_pytest(self) -> bool:
        """Whether a trial can run just these tests."""
        return bool(self.tests) and self.record.job in ("test", "check")

    def in_words(self) -> str:
        if not self.tests:
            return _said(self.record)
        more = f" and {len(self.tests) - 1} more" if self.tests[1:] else ""
        return f"{self.tests[0].id}{more} ({cases.headline(self.tests[0].message)[:160]})"

    def judge(self, trial: Record) -> tuple[Verdict, str]:
        """With the reason for a skip, or a remark on a pass."""
        if trial.outcome == "passed":
            return "good", ""
        if not self.tests:
            return ("bad", "") if _has_same_error(self.record, trial) else ("skipped", _said(trial))
        now = {case.id: case for case in trial.failures}
        if any(case.id in now and _are_alike(case, now[case.id]) for case in self.tests):
            return "bad", ""
        for name in (*(case.id for case in self.tests), *self.files):
            if name in now:
                return "skipped", cases.headline(now[name].message)
        if self.is_absent_from(trial):
            return "good", "the test is not there"
        has_run_all = trial.failures and not any(phase.not_run for phase in trial.phases)
        if has_run_all and all("::" in case.id for case in trial.failures):
            return "good", "other tests fail"
        return "skipped", _said(trial)

    def is_absent_from(self, trial: Record) -> bool:
        return bool(self.tests) and (trial.error or {}).get("message", "").startswith(_ABSENT)


def _kind(case: Case) -> tuple[str, str]:
    return case.outcome, _exception(case.message)[0]


def _exception(text: str) -> tuple[str, str]:
    """Its class and its message."""
    found = _EXCEPTION.search(text.strip().partition("\n")[0])
    if not found or text.startswith("assert"):
        return "AssertionError", ""
    return found[1], found[2]


def _are_alike(one: Case, other: Case) -> bool:
    if one.outcome == other.outcome == "failed":
        return _is_same_exception(one.message, other.message)
    return one.outcome == other.outcome


def _is_same_exception(one: str, other: str) -> bool:
    """Releases reword their messages, and values vary, so one telling word in common is enough."""
    kind, said = _exception(one)
    other_kind, other_said = _exception(other)
    if kind != other_kind:
        return False
    words, others = _telling_words(said), _telling_words(other_said)
    return kind == "AssertionError" or bool(words & others) or words == others


def _telling_words(message: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w{3,}", gist(message).lower())) - _COMMON_WORDS


def _has_same_error(run: Record, trial: Record) -> bool:
    def start(record: Record) -> str:
        message = (record.error or {}).get("message", "")
        return re.sub(r"[\d.]+", "", gist(message).partition("(")[0])

    statuses = {record.command and record.command.status for record in (run, trial)}
    is_same_step = len(statuses) == 1 and start(run) == start(trial)
    return is_same_step and _is_same_exception(_last_exception(run), _last_exception(trial))


def _last_exception(record: Record) -> str:
    error = record.error or {}
    texts = [error.get("message"), error.get("output"), getattr(record.command, "output", "")]
    found = list(_EXCEPTION.finditer("\n".join(filter(None, texts))))
    return found[-1][0] if found else ""


def _said(record: Record) -> str:
    message = (record.error or {}).get("message", record.outcome)
    exception = _last_exception(record)
    return f"{message}: {exception}" if exception not in message else message
