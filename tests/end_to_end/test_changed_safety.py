"""On generated projects, `--changed` misses no failure that running every file finds."""

import subprocess
import sys
from random import Random

import pytest

from support import mutations
from support.running import TEST

pytestmark = pytest.mark.xdist_group("changed")

MODULES, TEST_FILES, EDITS = 4, 8, 27

# Each gives a module some code, and an expression with a number's value. {x} is an earlier one.
PARTS = [
    ("C{n} = {k}", "C{n}"),
    ("B{n} = {k}\nD{n} = B{n} + 1", "D{n}"),
    ("def f{n}(a={k}):\n    return a + {x}", "f{n}()"),
    ("K{n} = {k}\ndef f{n}(a=K{n}):\n    return abs(a) * 3", "f{n}()"),
    ("def f{n}():\n    return {x} + {k}\nT{n} = f{n}()", "T{n}"),
    ("@functools.cache\ndef f{n}():\n    return {x} * {k}", "f{n}()"),
    ("@register\ndef r{n}():\n    return {k} + {x}", "REGISTRY['r{n}']()"),
    ("class A{n}:\n    size = {k}\n    def m(self):\n        return self.size + {x}", "A{n}().m()"),
    ("@dataclasses.dataclass\nclass A{n}:\n    size: int = {k}", "A{n}(2).size + A{n}().size"),
    ("G{n} = {k}\ndef f{n}():\n    return globals()['G' + str({n})]", "f{n}()"),
    ("H{n} = {k}\ndef f{n}():\n    return getattr(sys.modules[__name__], f'H{{{n}}}')", "f{n}()"),
    ("def f{n}():\n    return getattr(sys.modules[__name__], 'extra', {k})", "f{n}()"),
    ("L{n} = lambda: {x} - {k}", "L{n}()"),
    ("def f{n}():\n    return int(open(f'data/{{{n} % 3}}.txt').read())", "f{n}()"),
    ("def f{n}():\n    return len(os.listdir('data')) + {k}", "f{n}()"),
]
HEADER = "import dataclasses, functools, os, sys\nfrom demo.base import REGISTRY, register\n"
BASE = "REGISTRY = {}\ndef register(function):\n    REGISTRY[function.__name__] = function\n"


def generate(random):
    files, values = {"demo/__init__.py": "", "demo/base.py": BASE}, []
    files |= {f"data/{n}.txt": str(n) for n in range(3)}
    for m in range(MODULES):
        lines, known = [HEADER], ["1"]
        for other, expression in random.sample(values, min(len(values), 2)):
            name = expression.partition("(")[0].partition("[")[0]
            style = random.choice([f"from demo.m{other} import {name}", f"from .m{other} import *"])
            lines.append(style)
            known.append(expression)
        for n, (code, use) in enumerate(random.sample(PARTS, 7), start=10 * m):
            lines.append(code.format(n=n, k=random.randint(2, 9), x=random.choice(known)))
            known.append(use.format(n=n))
            values.append((m, known[-1]))
        files[f"demo/m{m}.py"] = "\n".join(lines) + "\n"
    return files, random.sample(values, TEST_FILES)


def by_itself(project, code):
    argv = [sys.executable, "-B", "-c", code]
    return subprocess.run(argv, cwd=project.path, capture_output=True, text=True)


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3))])
def test_no_failure_is_missed(project, seed):
    random = Random(seed)
    files, checked = generate(random)
    (project.path / "tests/test_demo.py").unlink()
    project.write(files)
    project.forget_passes()
    tests = {}
    for n, (module, expression) in enumerate(checked):
        name = expression.partition("(")[0].partition("[")[0]
        start = f"from demo.m{module} import {name}\n"
        value = int(by_itself(project, f"{start}print({expression})").stdout)
        tests[f"tests/test_{n}.py"] = f"{start}def test_it(): assert {expression} == {value}\n"
    project.write(tests)
    project.run(TEST, "--changed").passed()

    modules, broken, carried = list(project.path.glob("demo/[mb]*.py")), 0, 0
    for number in range(EDITS):
        if sort := [*mutations.SORTS, None][number % 9]:
            path, before = mutations.mutate(modules, sort, random)
        else:
            path = project.path / f"data/{random.randrange(5)}.txt"
            before = path.read_text() if path.exists() else None
            path.write_text(f"{number}")
        failing = {
            n for n, text in tests.items() if by_itself(project, f"{text}test_it()").returncode
        }
        run = project.run(TEST, "--changed")
        found = {case["id"].partition("::")[0] for case in run.record["failures"]}
        assert found == failing, f"edit {number}, of {path.name}:\n{path.read_text()}\n{run!r}"
        broken, carried = broken + bool(failing), carried + sum(run.record["carried_over"].values())
        # A harmless edit stays, so that later ones meet notes which have been brought up to date.
        if failing:
            path.write_text(before) if before is not None else path.unlink()
            project.run(TEST, "--changed").passed()
    assert broken > EDITS / 9
    assert carried > EDITS
