"""Looks the primitives of a program up in JAX's tables of lowering rules."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .call_sites import CallSites, Frame
from .protocol import GUARDED, PINNED, PLATFORMS


class Gap(NamedTuple):
    """A use of a primitive for which some platforms have no rule."""

    primitive: str
    platforms: frozenset[str]
    frames: tuple[Frame, ...] = ()
    """The project's, innermost first."""
    excuse: str = ""


class Lookup:
    """For one program. A nested jaxpr is searched once, and counts for each line that calls it."""

    def __init__(self, mlir: Any, sites: CallSites) -> None:
        self._common = mlir._lowerings
        self._specific = mlir._platform_specific_lowerings
        self._nested = mlir.core.jaxprs_in_params
        self._sites = sites
        self._known: dict[int, set[Gap]] = {}

    def gaps(self, closed_or_open: Any) -> set[Gap]:
        jaxpr = getattr(closed_or_open, "jaxpr", closed_or_open)
        if id(jaxpr) in self._known:
            return self._known[id(jaxpr)]
        found = self._known[id(jaxpr)] = set()
        for equation in jaxpr.eqns:
            if gaps := self._of_equation(equation):
                frames = self._sites.of_traceback(equation.source_info.traceback)
                excuse = _excuse(equation, jaxpr)
                for gap in gaps:
                    found.add(gap._replace(frames=gap.frames + frames, excuse=gap.excuse or excuse))
        return found

    def _of_equation(self, equation: Any) -> list[Gap]:
        primitive, params = equation.primitive, equation.params
        gaps = [] if primitive in self._common else list(self._of_primitive(primitive))
        # A kernel's body goes to another compiler, with other rules.
        if not params or primitive.name == "pallas_call":
            return gaps
        if choices := params.get("branches_platforms"):
            return gaps + list(self._of_branches(params["branches"], choices))
        for nested in self._nested(params):
            gaps += self.gaps(nested)
        return gaps

    def _of_primitive(self, primitive: Any) -> Iterator[Gap]:
        having = {name for name, rules in self._specific.items() if primitive in rules}
        # One with no rule anywhere is rewritten by the equation that holds it.
        if having and (lacking := frozenset(PLATFORMS) - having):
            yield Gap(primitive.name, lacking)

    def _of_branches(self, branches: Iterable[Any], choices: Any) -> Iterator[Gap]:
        """Of `lax.platform_dependent`. A branch that names no platform is for all the others."""
        others = set(PLATFORMS).difference(*filter(None, choices))
        for branch, platforms in zip(branches, choices, strict=True):
            for gap in self.gaps(branch):
                if lacking := gap.platforms.intersection(platforms or others):
                    yield gap._replace(platforms=lacking)


def _excuse(equation: Any, jaxpr: Any) -> str:
    of_context = getattr(getattr(equation, "ctx", None), "compute_type", None)
    if "device_host" in (of_context, equation.params.get("compute_type")):
        return PINNED
    # Before JAX 0.6.1, only the origin of its index shows that a branch goes by the platform.
    is_plain_branch = "branches" in equation.params and "branches_platforms" not in equation.params
    if is_plain_branch and any(each.primitive.name == "platform_index" for each in jaxpr.eqns):
        return GUARDED
    return ""
