"""What CHANGELOG.md says has been renamed is refused, and never ignored."""

import pytest

from jaxci import JaxciError
from jaxci.config import workloads
from jaxci.config.backends import hardware, registry
from jaxci.config.projects import discovery
from jaxci.config.settings import values


@pytest.fixture
def settings(tmp_path):
    return values.load(home=tmp_path, start=tmp_path, environ={})


@pytest.mark.parametrize(
    ("table", "place", "current"),
    [
        ({"least-devices": 2}, "rocm has no key least-devices", "min-devices"),
        ({"workers": {"most": 3}}, "rocm.workers has no key most", "max"),
        ({"workers": {"per-device-least": 4}}, "no key per-device-least", "min-per-device"),
        ({"workers": {"per-device-most": 5}}, "no key per-device-most", "max-per-device"),
    ],
)
def test_an_old_key_of_a_backend(settings, table, place, current):
    with pytest.raises(JaxciError, match=place) as raised:
        registry.load("rocm", table, settings, "test")
    assert raised.value.hint == f"It is now called {current}."


@pytest.mark.parametrize(("old", "current"), [("least", "min"), ("most", "max")])
def test_an_old_key_of_a_metric(tmp_path, old, current):
    (tmp_path / "pyproject.toml").write_text(f"tool.jaxci.perf.transformer.metrics.loss.{old} = 1")
    with pytest.raises(JaxciError, match=f"has no key {old}") as raised:
        workloads.choose(discovery.load(tmp_path), "transformer", "")
    assert raised.value.hint == f"It is now called {current}."


def test_an_old_module(settings):
    backend = registry.load("rocm", {"probe": "jaxci.backends.probes:amd"}, settings, "test")
    with pytest.raises(JaxciError, match=r"names the function jaxci\.backends\.probes:amd: "):
        hardware.look(backend, settings)
