"""The two searches, which know nothing of what a trial is."""

import itertools
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

T = TypeVar("T")
Verdict = Literal["good", "bad", "skipped"]

# After so many in a row that tell nothing, the range that is left is the answer.
_MOST_SKIPS = 8


def first_bad(values: Sequence[T], judge: Callable[[T, int], Verdict]) -> tuple[int, int]:
    """The places of the last good value and the first bad one. They start good, and end bad.

    Any between the two were skipped. `judge` gets a value, and about how many trials are left.
    """
    good, bad, in_a_row = 0, len(values) - 1, 0
    skipped: list[int] = []
    while in_a_row < _MOST_SKIPS:
        edges = [good, *sorted(place for place in skipped if good < place < bad), bad]
        low, high = max(itertools.pairwise(edges), key=lambda gap: gap[1] - gap[0])
        if high - low < 2:
            break
        place = (low + high) // 2
        verdict = judge(values[place], (bad - good - 1).bit_length())
        in_a_row = in_a_row + 1 if verdict == "skipped" else 0
        if verdict == "good":
            good = place
        elif verdict == "bad":
            bad = place
        else:
            skipped.append(place)
    return good, bad


def needed(changes: Sequence[T], judge: Callable[[list[T], int], Verdict]) -> list[T]:
    """Those of `changes`, which are bad all together, that are bad by themselves.

    The shortest bad start of the list ends in one that is needed. The rest are before it.
    """
    found: list[T] = []
    rest = list(changes)
    while rest and not (found and judge(found, 1) == "bad"):
        starts = [[*rest[:count], *found] for count in range(len(rest) + 1)]
        good, bad = first_bad(starts, judge)
        # Several, where they could not be tried apart.
        found, rest = [*rest[good:bad], *found], rest[:good]
    for change in list(found):
        others = [each for each in found if each != change]
        if others and judge(others, 1) == "bad":
            found = others
    return found
