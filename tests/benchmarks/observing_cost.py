"""A pytest plugin that prints how much of a run's time jaxci's observers have taken.

Two runs differ by more than that from noise alone, so it times their functions directly.
"""

import time

from _jaxci.compilations import Compilations
from _jaxci.memory import MemoryWatch
from _jaxci.portability import PortabilityCheck
from _jaxci.setting_leaks import SettingLeaks

TIMED = {
    "portability": [(PortabilityCheck, "_check"), (PortabilityCheck, "_send_count")],
    "memory": [(MemoryWatch, "_after_test"), (Compilations, "_listen")],
    "settings": [(SettingLeaks, "_hand_to"), (SettingLeaks, "_note")],
}
began = time.perf_counter()
spent = dict.fromkeys(TIMED, 0.0)


def timed(function, part):
    def wrapper(*args, **named):
        start = time.perf_counter()
        try:
            return function(*args, **named)
        finally:
            spent[part] += time.perf_counter() - start

    return wrapper


for part, methods in TIMED.items():
    for owner, name in methods:
        setattr(owner, name, timed(getattr(owner, name), part))


def pytest_terminal_summary(terminalreporter):
    whole = time.perf_counter() - began
    shares = ", ".join(f"{part} {seconds / whole:.2%}" for part, seconds in spent.items())
    total = sum(spent.values()) / whole
    terminalreporter.line(f"observing: {total:.2%} of {whole:.1f} s ({shares})")
