"""The version that a JAX checkout's wheels get."""

from datetime import UTC, datetime

from jaxci.config import Settings, declared
from jaxci.system import SettingsError
from .git import Checkout

# jax/version.py takes any of these as a yes, even when it says 0.
_READ_BY_JAX = (
    *("JAX_RELEASE", "JAXLIB_RELEASE", "JAX_NIGHTLY"),
    *("JAXLIB_NIGHTLY", "WHEEL_VERSION_SUFFIX"),
)


def today() -> str:
    return datetime.now(UTC).strftime("%Y%m%d")


def nightly_date(settings: Settings) -> str:
    return settings[declared.BUILD_DATE].strftime("%Y%m%d")


def release_candidate(settings: Settings) -> str:
    suffix = settings[declared.WHEEL_RC_VERSION] or ""
    if suffix and settings[declared.ARTIFACT_TYPE] != "release":
        raise SettingsError(
            f"{settings.describe(declared.WHEEL_RC_VERSION)} applies to a release only",
            hint="Add `--env release`, or set JAXCI_ARTIFACT_TYPE=release.",
        )
    return suffix


def for_any_build(settings: Settings) -> dict[str, str]:
    """What a project's own build can make a nightly version from, also where the date is today."""
    if settings[declared.ARTIFACT_TYPE] != "nightly":
        return {}
    day = settings[declared.BUILD_DATE].isoformat()
    return {declared.ARTIFACT_TYPE.name: "nightly", declared.BUILD_DATE.name: day}


def for_setuptools(settings: Settings, checkout: Checkout | None) -> dict[str, str]:
    """The variables that have `jax/version.py` stamp the wheel as the settings say."""
    kind = settings[declared.ARTIFACT_TYPE]
    # The version holds the commit's date, which JAX works out in local time.
    env = dict.fromkeys(_READ_BY_JAX, "") | {"TZ": "UTC"}
    if suffix := release_candidate(settings):
        return env | {"WHEEL_VERSION_SUFFIX": suffix}
    if kind == "release":
        return env | {"JAX_RELEASE": "1"}
    if kind == "nightly" or not (checkout and checkout.commit):
        # Checkouts from before 2025 know the first of these only.
        return env | {"JAX_NIGHTLY": "1", "WHEEL_VERSION_SUFFIX": f".dev{nightly_date(settings)}"}
    return env
