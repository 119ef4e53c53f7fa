"""Names and flags in, exit status out. The only part of jaxci that knows of Nox."""

import os


def register(project_dir: str | os.PathLike[str] | None = None) -> None:
    """Adds jaxci's sessions to the noxfile that calls it.

    The project is `JAXCI_PROJECT_DIR`, or `project_dir`, or the noxfile's folder. A name that the
    noxfile has already given to a session stays its own.
    """
    from jaxci.sessions import registry

    registry.register(project_dir)
