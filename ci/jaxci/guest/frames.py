"""Runs pytest with room for its Python frames, which makes tracing about a seventh faster.

From 3.11, CPython keeps frames in chunks of 16 KiB. It maps a new chunk for a call that does not
fit, and unmaps it on return. Under pytest, JAX's calls cross such an edge thousands of times a
second. A chunk's size is a power of two, so one huge frame leaves as much room above itself.
"""

from collections.abc import Callable

import pytest

# Half a MiB, which holds more frames than Python's default limit on recursion allows.
_SLOTS = 1 << 16


def _in_huge_frame(function: Callable[..., object], **arguments: object) -> object:
    return function(**arguments)


_in_huge_frame.__code__ = _in_huge_frame.__code__.replace(co_stacksize=_SLOTS)


class LargeStackFrame:
    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> object:
        """Calls the rest of this hook. A wrapper would not do: its frame is not below theirs."""
        plugins = [each.plugin for each in config.hook.pytest_cmdline_main.get_hookimpls()]
        # They are listed from the last to be called to the first.
        called = plugins[plugins.index(self) :]
        rest = config.pluginmanager.subset_hook_caller("pytest_cmdline_main", called)
        return _in_huge_frame(rest, config=config)
