"""Where a cell runs, and stopping it so that someone can look inside."""

from jaxci.config.settings import kinds
from jaxci.config.settings.kinds import Kind, choice
from jaxci.config.settings.setting import declare

RUN_DOCKER_CONTAINER = declare(
    "JAXCI_RUN_DOCKER_CONTAINER",
    kinds.SWITCH,
    "Runs the whole cell in a container, unless this already is one.",
)
DOCKER_IMAGE = declare("JAXCI_DOCKER_IMAGE", kinds.TEXT, "The image. Default: the backend's.")
DOCKER_WORK_DIR = declare(
    "JAXCI_DOCKER_WORK_DIR",
    kinds.matching("an absolute path", r"/.+"),
    "Where the project is in the container.",
    default="/jax",
)
DOCKER_ARGS = declare("JAXCI_DOCKER_ARGS", kinds.WORDS, "More arguments for `docker run`.")
DOCKER_ENV = declare(
    "JAXCI_DOCKER_ENV", kinds.LIST, "More variables to forward, by name; `*` is a wildcard."
)
DOCKER_ENGINE = declare(
    "JAXCI_DOCKER_ENGINE", kinds.TEXT, "The engine to run. Default: `docker`, or else `podman`."
)
DOCKER_PULL = declare(
    "JAXCI_DOCKER_PULL", choice("missing", "always", "never"), "When to pull the image."
)

_WHEN = kinds.choice("never", "always", "on-error", "on-retry")
# What workflows pass for their `halt-for-connection` input.
_SPELLINGS = {
    **dict.fromkeys(("1", "true", "y", "yes", "on"), "always"),
    **dict.fromkeys(("0", "false", "n", "no", "off", "none", "null", "n/a"), "never"),
}

HALT = declare(
    "JAXCI_HALT",
    Kind(
        f"{_WHEN.expected} (also yes and no)",
        lambda text: _WHEN.parse(_SPELLINGS.get(text.lower(), text)),
    ),
    "When a cell [waits for `connect`](debugging.md#open-a-shell-in-a-ci-job).",
    default="never",
)
HALT_WAIT = declare(
    "JAXCI_HALT_WAIT",
    kinds.SECONDS,
    "How long a halted job waits for the first connection.",
    default="600",
)
HALT_IDLE = declare(
    "JAXCI_HALT_IDLE",
    kinds.SECONDS,
    "How long it waits after the last sign of life from a connection.",
    default="900",
)
SHELL = declare(
    "JAXCI_SHELL",
    kinds.SWITCH,
    "Opens a shell in the cell's venv in place of running its tests. It records as `install`.",
)

SLURM = declare("JAXCI_SLURM", kinds.SWITCH, "Runs a cell, or `perf`'s training, on Slurm.")
SLURM_ARGS = declare(
    "JAXCI_SLURM_ARGS", kinds.WORDS, "More arguments for `sbatch`, after jaxci's own."
)
SLURM_SHARDS = declare(
    "JAXCI_SLURM_SHARDS",
    kinds.COUNT,
    "On Slurm, runs a `test` cell as a job array of this many shards.",
    default="1",
)
