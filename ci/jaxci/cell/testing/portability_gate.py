"""Decides whether a cell looks for missing lowering rules, and whether a finding fails it."""

import json
from collections.abc import Sequence

from msgspec.structs import replace

from jaxci.config import Project, Settings, declared
from jaxci.guest.protocol import ALLOWED
from jaxci.results import portability
from jaxci.results.portability import Portability, Site
from jaxci.system import TestsFailedError, console


def is_on(project: Project, settings: Settings) -> bool:
    """JAX's own tests are about its rules, and know which are missing."""
    has_jax_tests = project.profile.has_jax_sources or project.profile.jax_pin
    return settings[declared.PORTABLE_TO] is not None and not has_jax_tests


def of_run(
    parts: Sequence[Portability], allowed: Sequence[str], promised: Sequence[str]
) -> Portability:
    whole = portability.combined(parts)
    sites = [_allowed_if_listed(site, allowed) for site in whole.sites]
    return replace(whole, sites=sites, promised=list(promised))


def _allowed_if_listed(site: Site, allowed: Sequence[str]) -> Site:
    """An entry covers the functions inside the one that it names."""
    is_listed = any(f"{site.allowance}.".startswith(f"{entry}.") for entry in allowed)
    return replace(site, excuse=ALLOWED) if is_listed and not site.excuse else site


def unproved(found: Portability) -> list[str]:
    if found.promised and (found.not_checked or not found.programs):
        reason = "this JAX's internals differ" if found.not_checked else "no program was lowered"
        return [f"that {', '.join(found.promised)} has a rule for each primitive: {reason}"]
    return []


def judge(found: Portability) -> None:
    if broken := list(filter(found.breaks_promise, found.sites)):
        lacking = [name for name in found.promised if any(name in s.platforms for s in broken)]
        entry = json.dumps([broken[0].allowance], ensure_ascii=False)
        raise TestsFailedError(
            f"JAX has no rule on {', '.join(lacking)} for {console.plural(len(broken), 'line')} "
            "of the package, and JAXCI_PORTABLE_TO asks for one",
            hint=f"To accept the first, put allow-unportable = {entry} under [tool.jaxci].",
        )
