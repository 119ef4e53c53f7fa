"""Failures that a user can act on. `cli` catches them once, and shows no traceback."""

from collections.abc import Iterable

DISK_HINT = (
    "Check the permissions and the free space there. JAXCI_CACHE_DIR, JAXCI_ARTIFACTS_DIR and "
    "JAXCI_OUTPUT_DIR move what jaxci writes."
)


class JaxciError(Exception):
    """Says what was found (`message`), what to do (`hint`) and what a tool printed (`output`)."""

    def __init__(self, message: str, *, hint: str = "", output: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.output = output


class SettingsError(JaxciError):
    """A flag, a variable or an env file is wrong."""


class ProjectError(JaxciError):
    """The project, or its `[tool.jaxci]`, cannot be used."""


class InterpreterError(JaxciError):
    """The cell's Python is missing."""


class InstallError(JaxciError):
    """Packages could not be resolved, downloaded or installed."""


class NoSolutionError(InstallError):
    """The index answered, and no set of versions meets the requirements."""


class BuildError(JaxciError):
    """A wheel could not be built or found, or does not belong with the others."""


class AuditError(JaxciError):
    """A native wheel would not work on the systems that its tag promises."""


class DeviceError(JaxciError):
    """The backend's hardware is missing, or JAX does not compute on it."""


class ContainerError(JaxciError):
    """There is no engine or no image, or the container did not run the cell to its end."""


class RecordError(JaxciError):
    """A record cannot be read, or does not allow what was asked."""


class SlurmError(JaxciError):
    """There is no Slurm, or it refused or ended a job."""


class PublishError(JaxciError):
    """A release was refused, or an index or a registry did not take it."""


class SourceError(JaxciError):
    """A manifest is wrong, or a repository cannot be fetched or patched."""


class PerfError(JaxciError):
    """A baseline or a result cannot be used, or the workload did not train."""


class TestsFailedError(JaxciError):
    """Pytest ran, and the result is not green."""

    __test__ = False


def nearest(word: str, known: Iterable[str]) -> str:
    """The one of `known` that `word` may be a mistyping of, or nothing."""
    import difflib

    return "".join(difflib.get_close_matches(word, list(known), n=1, cutoff=0.7))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or nothing when none is near."""
    meant = nearest(word, known)
    return f"Did you mean {meant}?" if meant else ""


def from_os_error(error: OSError) -> JaxciError:
    """A user's error for a full disk, a read-only folder and the like."""
    where = f": {error.filename}" if error.filename else ""
    return JaxciError(f"{error.strerror or error}{where}", hint=DISK_HINT)
