import pytest

from jaxci import JaxciError
from jaxci.config.backends import registry
from jaxci.config.settings import values


def load(folder, table):
    return registry.load("rocm", table, values.load(home=folder, start=folder, environ={}), "test")


def test_both_spellings_of_a_key_mean_the_same(tmp_path):
    old = {"least-devices": 2, "workers": {"most": 3, "per-device-least": 4, "per-device-most": 5}}
    new = {"min-devices": 2, "workers": {"max": 3, "min-per-device": 4, "max-per-device": 5}}
    assert load(tmp_path, old) == load(tmp_path, new) != load(tmp_path, {})


def test_both_at_once_are_refused(tmp_path):
    with pytest.raises(JaxciError, match="both max and its earlier name, most"):
        load(tmp_path, {"workers": {"most": 3, "max": 4}})
