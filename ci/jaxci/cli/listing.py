"""Shortens `nox -l`, which would otherwise have a line for every job, Python and backend."""

from collections.abc import Mapping, Sequence
from typing import Any

import nox.tasks

from jaxci.system import console


def shorten(jobs: Mapping[str, str], pythons: Sequence[str], backends: Sequence[str]) -> None:
    """Has the listing give a pattern for each job, in place of the cells that are not selected."""
    cells = {f"{job}-{py}-{backend}" for job in jobs for py in pythons for backend in backends}
    list_all = getattr(nox.tasks, "_produce_listing", None)

    def list_briefly(manifest: Any, config: Any) -> None:
        every = list(manifest.list_all_sessions())
        kept = [
            (s, chosen) for s, chosen in every if chosen or config.verbose or s.name not in cells
        ]
        manifest.list_all_sessions = lambda: iter(kept)
        if list_all:
            list_all(manifest, config)
        if len(kept) < len(every):
            print("\nThese cells are there for each Python and backend too (-v lists them):")
            print("\n".join(f"- {job}-PY-BACKEND -> {text}." for job, text in jobs.items()))
            print(f"\nPY is {', '.join(pythons)}. BACKEND is {', '.join(backends)}.")
            print(
                console.as_typed(f"For example: nox -s test-{pythons[0]}-{backends[0]} -- -k name")
            )

    nox.tasks._produce_listing = list_briefly  # type: ignore[assignment]
