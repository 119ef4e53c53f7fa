"""Stopping a cell so that someone can look inside it."""

from jaxci.config.settings import kinds
from jaxci.config.settings.kinds import Kind
from jaxci.config.settings.setting import declare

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
    "never",
    "When a cell [waits for `connect`](reproducing.md#halting-a-job).",
)
HALT_WAIT = declare(
    "JAXCI_HALT_WAIT", kinds.SECONDS, "600", "How long a halted job waits for the first connection."
)
HALT_IDLE = declare(
    "JAXCI_HALT_IDLE",
    kinds.SECONDS,
    "900",
    "How long it waits after the last sign of life from a connection.",
)
SHELL = declare(
    "JAXCI_SHELL",
    kinds.SWITCH,
    "0",
    "Opens a shell in the cell's venv in place of running its tests. It records as `install`.",
)
