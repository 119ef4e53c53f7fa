"""Which lines count as kept from some backends."""

import textwrap

import pytest

from jaxci.guest.backend_checks import Source

EXCUSED = {
    "guarded": [
        "def f(a):\n if jax.default_backend() == 'cpu':\n  return HERE(a)",
        "def f(a):\n return HERE(a) if a.device.platform == 'cpu' else a",
        "def f(a):\n if jax.default_backend() == 'gpu':\n  return a\n return HERE(a)",
        "ON: bool = jax.default_backend() == 'cpu'\ndef f(a):\n if ON:\n  HERE(a)",
        "from .platforms import on_cpu\ndef f(a):\n if on_cpu():\n  HERE(a)",
        "pytestmark = skipif(jax.default_backend() != 'cpu')\ndef test():\n HERE()",
        "ON_CPU = jax.default_backend() == 'cpu'\ndef f(a):\n if ON_CPU:\n  HERE(a)",
        "def fast():\n return default_backend() == 'gpu'\ndef f(a):\n if not fast():\n  HERE()",
        "if jax.default_backend() == 'cpu':\n def f(a):\n  return HERE(a)",
        "def _f(a):\n return HERE(a)\nf = _f if jax.default_backend() == 'cpu' else g",
        "def f(a):\n match jax.default_backend():\n  case 'cpu':\n   HERE(a)",
        "def f(a):\n try:\n  return HERE(a)\n except NotImplementedError:\n  return a",
        "@pytest.mark.skipif(jax.default_backend() != 'cpu', reason='')\ndef test():\n HERE()",
        "def test():\n if jax.default_backend() != 'cpu':\n  pytest.skip()\n HERE()",
    ],
    "pinned": [
        "def f(a):\n with jax.default_device(devices.CPU):\n  return HERE(a)",
        "def f(a):\n return HERE(\n jax.device_put(a, jax.devices('cpu')[0]))",
        "def f(a):\n a = jax.device_put(a, jax.devices('cpu')[0])\n return HERE(a)",
        "CPU = jax.devices('cpu')[0]\ndef f(a):\n return HERE(jax.device_put(a, CPU))",
        "@partial(jax.jit, backend='cpu')\ndef f(a):\n return HERE(a)",
    ],
    "": [
        "def f(a):\n if jax.default_backend() == 'tpu':\n  return a\n return HERE(a)",
        "def fast():\n return default_backend() == 'tpu'\ndef f(a):\n if not fast():\n  HERE()",
        "def f(a):\n b = HERE(a)\n return jax.device_put(b, jax.devices('cpu')[0])",
        "def f(a, device):\n with jax.default_device(device):\n  return HERE(a)",
        "def f(a):\n return HERE(a)",
        "def f(a):\n if sys.platform == 'linux':\n  return HERE(a)",
        "def f(a):\n if jax.default_backend() == 'gpu':\n  a = a + 1\n return HERE(a)",
        "def f(a):\n b = HERE(a)\n if jax.default_backend() == 'gpu':\n  return b",
        "def g(a):\n return jax.devices('cpu')\ndef f(a):\n return HERE(a)",
        "def f(a):\n try:\n  return HERE(a)\n except NotImplementedError:\n  raise ValueError",
        "def f(a):\n try:\n  g()\n except NotImplementedError:\n  HERE(a)",
        "def _f(a):\n return HERE(a)\nf = _f if jax.default_backend() == 'cpu' else g\nh = _f",
        "def g():\n x = jax.default_backend()\ndef f(a, x):\n if x:\n  return HERE(a)",
    ],
}


@pytest.mark.parametrize(
    ("excuse", "text"), [(excuse, text) for excuse, texts in EXCUSED.items() for text in texts]
)
def test_a_line_is_excused_for_cuda_only_where_cuda_may_not_reach_it(excuse, text):
    line = text.partition("HERE")[0].count("\n") + 1
    source = Source(text.encode())
    assert source.is_pinned(line) == (excuse == "pinned")
    kept_from = source.kept_from(line, "cpu")
    assert ("cuda" in kept_from) == (excuse == "guarded")
    if excuse != "guarded":
        assert kept_from == ({"tpu"} if "'tpu'" in text else set())


def test_a_line_is_named_by_the_definitions_around_it():
    text = """
        class Matrix:
            def radius(self):
                def inner():
                    return 1
                return inner
    """
    source = Source(textwrap.dedent(text).encode())
    assert source.names_around(5) == ["Matrix", "radius", "inner"]
    assert source.names_around(6) == ["Matrix", "radius"]
