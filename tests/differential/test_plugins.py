"""Pytest's plugins work as they do without jaxci.

These are the ones that JAX libraries require for their tests, and the commonest of those that
change collection, order or the verdict. The type checkers and pytest-cov have files of their own.
"""

import json
from dataclasses import dataclass, field

import pytest

from support.running import LIBRARY

HEAD = "import demo, pytest\n"
IN_ORDER = """
ran = []
def test_a(): ran.append("a"); assert ran == ["b", "a"]
{mark}
def test_b(): ran.append("b")
"""
FLAKY = """
tries = []
{mark}
def test_second_time(): tries.append(1); assert len(tries) == 2
"""
NOTEBOOK = json.dumps(
    {
        "nbformat": 4,
        "nbformat_minor": 4,
        "metadata": {},
        "cells": [
            {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
            | {"source": "import demo\nassert demo.ANSWER == 42"}
        ],
    }
)
DOCTEST = {"demo/__init__.py": '"""\n>>> 6 * 7\n42\n"""\nANSWER = 42\n'}


@dataclass
class Use:
    tests: str = "def test_answer(): assert demo.ANSWER == 42"
    args: str = ""
    files: dict = field(default_factory=dict)
    passes: bool = True
    count: int = 1


USES = {
    "absl-py": Use(
        "from absl.testing import parameterized\n"
        "class Test(parameterized.TestCase):\n"
        "    @parameterized.parameters(1, 2)\n"
        "    def test_n(self, n):\n"
        "        with self.subTest(n): self.assertEqual(n, 1)",
        passes=False,
        count=2,
    ),
    "hypothesis": Use(
        "from hypothesis import given, strategies\n"
        "@given(strategies.integers())\n"
        "def test_small(n): assert n < demo.ANSWER",
        passes=False,
    ),
    "nbmake": Use(args="--nbmake", files={"use.ipynb": NOTEBOOK}, count=2),
    "pytest-asyncio": Use("@pytest.mark.asyncio\nasync def test_it(): assert demo.ANSWER"),
    "pytest-benchmark": Use(
        "def test_speed(benchmark): benchmark(int); assert not benchmark.disabled",
        "--benchmark-json=speed.json --benchmark-max-time=0.01",
    ),
    "pytest-custom-exit-code": Use(args="--suppress-no-test-exit-code"),
    "pytest-doctestplus": Use(
        args="--doctest-plus --import-mode=importlib", files=DOCTEST, count=2
    ),
    "pytest-env": Use(
        "import os\ndef test_it(): assert os.environ['JAX_ENABLE_X64'] == '1'",
        files={"pytest.ini": "[pytest]\nenv = JAX_ENABLE_X64=1"},
    ),
    "pytest-json-report": Use(args="--json-report"),
    "pytest-lazy-fixtures": Use(
        "from pytest_lazy_fixtures import lf\n"
        "@pytest.mark.parametrize('path', [lf('tmp_path')])\n"
        "def test_it(path): assert path.is_dir()"
    ),
    "pytest-memray": Use(
        "@pytest.mark.limit_memory('1 MB')\ndef test_it(): assert bytearray(1 << 24)",
        "--memray",
        passes=False,
    ),
    "pytest-mock": Use(
        "def test_it(mocker): mocker.patch('demo.ANSWER', 1); assert demo.ANSWER == 1"
    ),
    "pytest-order": Use(IN_ORDER.format(mark="@pytest.mark.order(0)"), count=2),
    "pytest-ordering": Use(IN_ORDER.format(mark="@pytest.mark.run(order=0)"), count=2),
    "pytest-randomly": Use(
        "ran = []\n@pytest.mark.parametrize('n', range(8))\n"
        "def test_n(n): ran.append(n); assert len(ran) % 2",
        "-p randomly --randomly-seed=7",
        passes=False,
        count=8,
    ),
    "pytest-regressions": Use(
        "def test_it(data_regression): data_regression.check({'answer': demo.ANSWER})",
        "--regen-all",
    ),
    "pytest-repeat": Use(args="--count=3", count=3),
    "pytest-rerunfailures": Use(FLAKY.format(mark="@pytest.mark.flaky(reruns=1)")),
    "pytest-split": Use(
        "@pytest.mark.parametrize('n', range(4))\ndef test_n(n): assert demo.ANSWER",
        "--splits 2 --group 2 --store-durations",
        count=2,
    ),
    "pytest-sugar": Use(args="--force-sugar"),
    "pytest-timeout": Use(
        "import time\n@pytest.mark.timeout(0.2)\ndef test_slow(): time.sleep(60)", passes=False
    ),
    "pytest-xdist": Use(
        "import random\n@pytest.mark.parametrize('n', random.SystemRandom().sample(range(8), 8))\n"
        "def test_n(n): assert demo.ANSWER",
        count=8,
    ),
    "sybil": Use(
        files={
            **DOCTEST,
            "conftest.py": "from sybil import Sybil\nfrom sybil.parsers.rest import DocTestParser\n"
            "pytest_collect_file = Sybil([DocTestParser()], patterns=['__init__.py']).pytest()",
        },
        count=2,
    ),
    "syrupy": Use(
        "def test_row(snapshot): assert demo.ANSWER == snapshot",
        "--snapshot-update -k test_row",
        {
            "tests/test_text.py": "def test_word(snapshot): assert 'a' == snapshot",
            "tests/__snapshots__/test_text.ambr": "# serializer version: 1\n"
            "# name: test_word\n  'a'\n# ---\n",
        },
    ),
    "xdoctest": Use(args="--xdoctest", files=DOCTEST, count=2),
}
# Each set needs a venv. Those in a set change different things, and have the same verdict.
TOGETHER = [
    "nbmake pytest-asyncio pytest-custom-exit-code pytest-env pytest-json-report"
    " pytest-lazy-fixtures pytest-mock pytest-ordering pytest-regressions pytest-rerunfailures"
    " xdoctest",
    "pytest-benchmark pytest-order pytest-sugar pytest-xdist sybil",
    "absl-py pytest-memray pytest-timeout",
    "hypothesis pytest-randomly",
]
SETS = [names.split() for names in TOGETHER]
SETS += [[plugin] for plugin in USES if not any(plugin in each for each in SETS)]


@pytest.mark.parametrize("plugins", SETS, ids=lambda plugins: plugins[0])
def test_plugins(both, plugins):
    uses = [USES[plugin] for plugin in plugins]
    both.project.write({name: LIBRARY[name] for name in ("pyproject.toml", "demo/__init__.py")})
    for plugin, use in zip(plugins, uses, strict=True):
        name = plugin.replace("-", "_")
        both.project.write({f"tests/test_{name}.py": HEAD + use.tests} | use.files)
    both.project.configure(f"[dependency-groups]\ntest = {plugins}")
    args = [word for use in uses for word in use.args.split()]
    [passes] = {use.passes for use in uses}
    assert len(both.check(*args, passes=passes)) == sum(use.count for use in uses)
