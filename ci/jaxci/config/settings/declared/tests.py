"""How pytest is run."""

from jaxci.config.settings import kinds
from jaxci.config.settings.kinds import optional
from jaxci.config.settings.setting import declare

SUITE = declare(
    "JAXCI_SUITE",
    kinds.TEXT,
    "The [suite](configuration.md#suites) to run, as `--suite` chooses it.",
)
WITH = declare("JAXCI_WITH", kinds.WORDS, "More requirements for the tests, as `--with` adds them.")
EXTRAS = declare("JAXCI_EXTRAS", kinds.LIST, "More extras of the project, as `--extra` adds them.")
GROUPS = declare("JAXCI_GROUPS", kinds.LIST, "More dependency groups, as `--group` adds them.")
UNPIN = declare(
    "JAXCI_UNPIN",
    optional(kinds.REQUIREMENT),
    "One of the project's [pins](debugging.md#keep-the-pin), which this run does without.",
)
PROCESSES = declare(
    "JAXCI_PROCESSES",
    kinds.COUNT,
    "Runs the tests, or the command, in [this many processes](testing.md#several-processes).",
    default="1",
)
CHANGED = declare(
    "JAXCI_CHANGED",
    kinds.SWITCH,
    "Runs [only the affected test files](testing.md#running-only-what-changed), like `--changed`.",
)
WORKERS = declare(
    "JAXCI_WORKERS", kinds.COUNT, "Pytest workers. 0 leaves it to [jaxci](testing.md#workers)."
)
TEST_DIR = declare(
    "JAXCI_TEST_DIR",
    optional(kinds.PATH),
    "The folder that pytest runs in. Default: the project's, or the subfolder that you are in.",
)
ENABLE_X64 = declare("JAXCI_ENABLE_X64", kinds.SWITCH, "Sets `JAX_ENABLE_X64` for the tests.")
TEST_TIMEOUT = declare(
    "JAXCI_TEST_TIMEOUT",
    kinds.SECONDS,
    "How long one test, or the import of one test file, may take. 0 is no limit.",
    default="1800",
)
TEST_RETRIES = declare(
    "JAXCI_TEST_RETRIES",
    kinds.COUNT,
    "Further tries for a test that did not pass. One that then passes is reported as flaky.",
)
COMPILE_CACHE = declare(
    "JAXCI_COMPILE_CACHE",
    kinds.SWITCH,
    "Keeps compiled programs between runs. Never in a release.",
    default="1",
)
PORTABLE_TO = declare(
    "JAXCI_PORTABLE_TO",
    kinds.PLATFORM_LIST,
    "A [missing lowering rule](diagnostics.md#what-would-not-run-on-an-accelerator) for one of "
    "these fails the run. `none` switches the check off.",
)
MEMORY_LIMIT = declare(
    "JAXCI_MEMORY_LIMIT",
    optional(kinds.SIZE),
    "The [memory](diagnostics.md#long-suites) that the tests are kept within. Default: that of "
    "the control group or the machine. 0 is no limit.",
)
SHARD = declare(
    "JAXCI_SHARD", optional(kinds.SHARD), "Runs one part of the tests, as `--shard` does."
)
DURATIONS = declare(
    "JAXCI_DURATIONS",
    kinds.PATH,
    "The file of durations that shards are cut by.",
    default=".test_durations",
)
SAVE_DURATIONS = declare(
    "JAXCI_SAVE_DURATIONS",
    kinds.SWITCH,
    "Adds this run's to that file, as `--save-durations` does.",
)
MAX_CRASHES = declare(
    "JAXCI_MAX_CRASHES",
    kinds.COUNT,
    "Crashes and timeouts that a phase goes on after. One more ends it.",
    default="50",
)
