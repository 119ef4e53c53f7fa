"""Running on Slurm."""

from jaxci.config.settings import kinds
from jaxci.config.settings.setting import declare

SLURM = declare("JAXCI_SLURM", kinds.SWITCH, "0", "Runs a cell, or `perf`'s training, on Slurm.")
SLURM_ARGS = declare(
    "JAXCI_SLURM_ARGS", kinds.WORDS, "", "More arguments for `sbatch`, after jaxci's own."
)
SLURM_SHARDS = declare(
    "JAXCI_SLURM_SHARDS",
    kinds.COUNT,
    "1",
    "On Slurm, runs a `test` cell as a job array of this many shards.",
)
