"""Training workloads and their gates."""

from jaxci.config.settings import kinds
from jaxci.config.settings.setting import declare

PERF_WORKLOAD = declare(
    "JAXCI_PERF_WORKLOAD", kinds.TEXT, "transformer", "The workload that `perf` trains."
)
PERF_CASE = declare("JAXCI_PERF_CASE", kinds.TEXT, "", "Its case. Default: the first.")
PERF_BACKEND = declare(
    "JAXCI_PERF_BACKEND",
    kinds.TEXT,
    "",
    "What it trains on. Default: the case's backend, or else the detected one.",
)
PERF_IMAGE = declare("JAXCI_PERF_IMAGE", kinds.TEXT, "", "An image to train in, instead of a venv.")
PERF_BASELINE = declare(
    "JAXCI_PERF_BASELINE",
    kinds.PATH,
    "perf-baselines",
    "The baseline's file, or a folder of them.",
)
PERF_REPEATS = declare(
    "JAXCI_PERF_REPEATS",
    kinds.COUNT,
    "0",
    "How many runs a majority is taken of, or `--update` averages. 0 is the workload's number.",
)
