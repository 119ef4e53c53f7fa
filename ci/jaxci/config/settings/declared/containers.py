"""Running a cell in a container."""

from jaxci.config.settings import kinds
from jaxci.config.settings.kinds import choice
from jaxci.config.settings.setting import declare

RUN_DOCKER_CONTAINER = declare(
    "JAXCI_RUN_DOCKER_CONTAINER",
    kinds.SWITCH,
    "0",
    "Runs the whole cell in a container, unless this already is one.",
)
DOCKER_IMAGE = declare("JAXCI_DOCKER_IMAGE", kinds.TEXT, "", "The image. Default: the backend's.")
DOCKER_WORK_DIR = declare(
    "JAXCI_DOCKER_WORK_DIR",
    kinds.matching("an absolute path", r"/.+"),
    "/jax",
    "Where the project is in the container.",
)
DOCKER_ARGS = declare("JAXCI_DOCKER_ARGS", kinds.WORDS, "", "More arguments for `docker run`.")
DOCKER_ENV = declare(
    "JAXCI_DOCKER_ENV", kinds.LIST, "", "More variables to forward, by name; `*` is a wildcard."
)
DOCKER_ENGINE = declare(
    "JAXCI_DOCKER_ENGINE", kinds.TEXT, "", "The engine to run. Default: `docker`, or else `podman`."
)
DOCKER_PULL = declare(
    "JAXCI_DOCKER_PULL", choice("missing", "always", "never"), "missing", "When to pull the image."
)
