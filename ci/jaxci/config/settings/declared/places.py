"""Where the project is, and where jaxci writes."""

from jaxci.config.settings import kinds
from jaxci.config.settings.setting import declare

PROJECT_DIR = declare(
    "JAXCI_PROJECT_DIR",
    kinds.PATH,
    "The project to build and test. JAX's name for it, `JAXCI_JAX_GIT_DIR`, works too.",
    default=".",
)
ENV_FILES = declare(
    "JAXCI_ENV_FILES", kinds.LIST, "Env files to load, by name or path, before any `--env`."
)
CACHE_DIR = declare(
    "JAXCI_CACHE_DIR",
    kinds.PATH,
    "Where wheels, venvs and resolutions are kept. Default: `jaxci` in the user's cache folder.",
)
CACHE_LIMIT = declare(
    "JAXCI_CACHE_LIMIT",
    kinds.SIZE,
    "Past it, what was used longest ago is removed. 0 is no limit.",
    default="20G",
)
ARTIFACTS_DIR = declare(
    "JAXCI_ARTIFACTS_DIR",
    kinds.PATH,
    "Where each run leaves its record, JUnit file and log, in a folder named for the session.",
    default="test-artifacts",
)
OUTPUT_DIR = declare(
    "JAXCI_OUTPUT_DIR",
    kinds.PATH,
    "Where `build` sessions write wheels, and where `prebuilt` looks for them.",
    default="dist",
)


LEG = declare(
    "JAXCI_LEG", kinds.TEXT, "The name of this job's row in the matrix, by which `report` knows it."
)
