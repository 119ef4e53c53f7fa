"""What is made of missing lowering rules, and of a process that nears or hits a limit."""

import signal

import pytest
from msgspec.structs import replace

from jaxci.cell.testing import memory_limits, portability_gate
from jaxci.config import declared
from jaxci.guest.memory import Amounts, fullness
from jaxci.results import portability
from jaxci.results.cases import Case
from jaxci.results.portability import Portability, Site
from jaxci.results.usage import FileUsage, Usage
from jaxci.system import TestsFailedError

EIG = Site("eig", ("tpu",), "src/mine/spectra.py", 41, "mine.spectra.radius.inner", tests=("a",))
GIB = 2**30


def of_run(*sites, allowed=(), promised=()):
    return portability_gate.of_run([Portability(1, [site]) for site in sites], allowed, promised)


def test_a_line_is_a_finding_if_any_test_reaches_it_with_no_excuse():
    found = of_run(replace(EIG, excuse="pinned", tests=("c",)), EIG, replace(EIG, tests=("b",)))
    assert list(portability.lines(found, 5)) == [
        "cuda, rocm: no missing rule in 3 programs",
        "tpu: eig at src/mine/spectra.py:41, reached by 2 tests",
    ]


def test_only_a_promised_platform_fails_the_run():
    portability_gate.judge(of_run(EIG, promised=["cuda", "rocm"]))
    portability_gate.judge(of_run(replace(EIG, excuse="test"), promised=["tpu"]))
    with pytest.raises(TestsFailedError, match="no rule on tpu for 1 line"):
        portability_gate.judge(of_run(EIG, promised=["cuda", "tpu"]))


@pytest.mark.parametrize(
    ("entry", "excuse"),
    [
        ("eig in mine.spectra.radius.inner", "allowed"),
        ("eig in mine.spectra.radius", "allowed"),
        ("eig in mine.spectra.rad", ""),
        ("schur in mine.spectra.radius", ""),
    ],
)
def test_an_allowance_is_for_one_primitive_in_one_function(entry, excuse):
    assert of_run(EIG, allowed=[entry]).sites[0].excuse == excuse


def test_a_promise_that_could_not_be_checked_is_unproved():
    found = Portability(0, [], "AttributeError: _lowerings", ["tpu"])
    assert "internals differ" in portability_gate.unproved(found)[0]
    assert next(portability.lines(found, 5)).startswith("not checked")
    assert not portability_gate.unproved(of_run(EIG, promised=["cuda"]))


def test_platforms_are_read_as_people_type_them():
    parse = declared.PORTABLE_TO.kind.parse
    assert (parse("TPU, cuda"), parse(""), parse("None")) == (["cuda", "tpu"], [], None)
    with pytest.raises(ValueError, match="gpu"):
        parse("gpu")


def test_fullness_is_of_the_room_that_was_left_by_the_nearer_limit():
    start, limits = Amounts(GIB, 60_000), Amounts(5 * GIB, 65_000)
    assert fullness(Amounts(2 * GIB, 60_000), start, limits) == 0.25
    assert fullness(Amounts(2 * GIB, 64_000), start, limits) == 0.8
    assert fullness(Amounts(9 * GIB, 99_000), start, Amounts(0, 0)) == 0


def test_a_limit_is_named_only_where_it_was_hit():
    usage = Usage(files={"a.py": FileUsage(0, GIB, 7), "b.py": FileUsage(0, 2 * GIB, 5)})
    killed, refused = Case("t", "crashed"), Case("t", "crashed", output="Cannot allocate memory")
    said = memory_limits.diagnose(killed, -signal.SIGKILL, True, usage)
    assert said.endswith("grew most: b.py (2.0 GiB), a.py (1.0 GiB)")
    said = memory_limits.diagnose(refused, -signal.SIGSEGV, False, usage)
    assert "vm.max_map_count" in said
    assert said.endswith("a.py (7 programs), b.py (5 programs)")
    assert not memory_limits.diagnose(killed, -signal.SIGKILL, False, usage)
    assert not memory_limits.diagnose(killed, -signal.SIGSEGV, True, usage)
