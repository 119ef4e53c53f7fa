"""How pytest is run."""

from jaxci.config.settings import kinds
from jaxci.config.settings.kinds import optional
from jaxci.config.settings.setting import declare

WORKERS = declare(
    "JAXCI_WORKERS",
    kinds.COUNT,
    "0",
    "Pytest workers. 0 leaves it to [jaxci](testing.md#workers).",
)
TEST_DIR = declare(
    "JAXCI_TEST_DIR",
    optional(kinds.PATH),
    "",
    "The folder that pytest runs in. Default: the project's, or the subfolder that you are in.",
)
ENABLE_X64 = declare("JAXCI_ENABLE_X64", kinds.SWITCH, "0", "Sets `JAX_ENABLE_X64` for the tests.")
TEST_TIMEOUT = declare(
    "JAXCI_TEST_TIMEOUT",
    kinds.SECONDS,
    "1800",
    "How long one test, or the import of one test file, may take. 0 is no limit.",
)
TEST_RETRIES = declare(
    "JAXCI_TEST_RETRIES",
    kinds.COUNT,
    "0",
    "Further tries for a test that did not pass. One that then passes is reported as flaky.",
)
COMPILE_CACHE = declare(
    "JAXCI_COMPILE_CACHE",
    kinds.SWITCH,
    "1",
    "Keeps compiled programs between runs. Never in a release.",
)
SHARD = declare(
    "JAXCI_SHARD", optional(kinds.SHARD), "", "Runs one part of the tests, as `--shard` does."
)
DURATIONS = declare(
    "JAXCI_DURATIONS",
    kinds.PATH,
    ".test_durations",
    "The file of durations that shards are cut by.",
)
SAVE_DURATIONS = declare(
    "JAXCI_SAVE_DURATIONS",
    kinds.SWITCH,
    "0",
    "Adds this run's to that file, as `--save-durations` does.",
)
MAX_CRASHES = declare(
    "JAXCI_MAX_CRASHES",
    kinds.COUNT,
    "50",
    "Crashes and timeouts that a phase goes on after. One more ends it.",
)
