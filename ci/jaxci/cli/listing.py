"""Shortens `nox -l`, which would otherwise have a line for every job, Python and backend."""

from collections.abc import Mapping, Sequence
from typing import Any

import nox.tasks

from jaxci.system import console


def shorten(jobs: Mapping[str, str], pythons: Sequence[str], backends: Sequence[str]) -> None:
    """Has the listing give a pattern for each job, in place of the cells that are not selected."""
    cells = {f"{job}-{py}-{backend}" for job in jobs for py in pythons for backend in backends}
    # Nox has no public way to hide a session. Without this function of its, the list is complete.
    list_all = getattr(nox.tasks, "_produce_listing", None)
    if not list_all:
        return

    def list_briefly(manifest: Any, config: Any) -> None:
        every = list(manifest.list_all_sessions())
        kept = [(one, chosen) for one, chosen in every if chosen or one.name not in cells]
        if config.verbose:
            kept = every
        manifest.list_all_sessions = lambda: iter(kept)
        list_all(manifest, config)
        if len(kept) < len(every):
            print("\nThese cells are there for each Python and backend too (-v lists them):")
            print("\n".join(f"- {job}-PY-BACKEND -> {text}." for job, text in jobs.items()))
            print(f"PY is {', '.join(pythons)}. BACKEND is {', '.join(backends)}.")
            example = f"nox -s test-{pythons[0]}-{backends[0]} -- -k name"
            print(f"For example: {console.as_typed(example)}")

    nox.tasks._produce_listing = list_briefly  # type: ignore[assignment]
