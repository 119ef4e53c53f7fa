"""The environment variables of the device proof and of pytest."""

from collections.abc import Mapping

from packaging.version import Version

from jaxci.config import Backend, Project, Settings, declared

# An outer pytest, in whose test jaxci may be running, would make this one think it is a worker.
_CLEARED = ("PYTEST_XDIST_WORKER", "PYTEST_CURRENT_TEST", "JAX_PLATFORM_NAME")
RECORDED_PREFIXES = (
    *("JAX_", "XLA_", "PYTEST_", "PYTHONHASHSEED", "LIBTPU_", "TPU_", "NCCL_"),
    # Not all of TF_, which is also Terraform's.
    *("TF_CPP_", "TF_FORCE_", "TF_XLA_"),
)


def for_tests(
    project: Project, backend: Backend, settings: Settings, platform: str, jaxlib: str = ""
) -> dict[str, str | None]:
    """Changes to the caller's environment. The caller's values stand, but for the platform."""
    theirs = settings.environ
    of_backend = _of_backend(backend, jaxlib)
    # Without a fixed seed, workers can collect tests in different orders, and no run repeats.
    defaults = {"PYTHONHASHSEED": "0", **of_backend, **project.config.env}
    env: dict[str, str | None] = {k: v for k, v in defaults.items() if not theirs.get(k)}
    flags = [part.get("XLA_FLAGS") for part in (of_backend, project.config.env, theirs)]
    if any(flags):
        env["XLA_FLAGS"] = " ".join(filter(None, flags))
    if "PYTHONPATH" in settings.exported:
        env["PYTHONPATH"] = settings.exported["PYTHONPATH"].value
    if settings.is_set(declared.ENABLE_X64):
        env["JAX_ENABLE_X64"] = str(int(settings[declared.ENABLE_X64]))
    env["JAX_PLATFORMS"] = ",".join(dict.fromkeys([platform, "cpu"]))
    env |= backend.forced_env
    return env | {name: None for name in _CLEARED if name in theirs}


def _of_backend(backend: Backend, jaxlib: str) -> dict[str, str]:
    env = dict(backend.env)
    for first in sorted(backend.env_before_jaxlib, key=Version, reverse=True):
        if jaxlib and Version(Version(jaxlib).base_version) < Version(first):
            env |= backend.env_before_jaxlib[first]
    return env


def worth_recording(
    environ: Mapping[str, str], changes: Mapping[str, str | None]
) -> dict[str, str]:
    inherited = {k: v for k, v in environ.items() if k.startswith(RECORDED_PREFIXES)}
    return {k: v for k, v in sorted({**inherited, **changes}.items()) if v is not None}
