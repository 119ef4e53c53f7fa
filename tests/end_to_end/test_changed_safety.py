"""On generated projects, `--changed` misses no failure that running every file finds."""

import os
import subprocess
from functools import cache
from random import Random

import pytest

from jaxci.cell.venvs import interpreters
from jaxci.system import Journal, Runner
from support import PYTHON, mutations
from support.running import TEST

pytestmark = pytest.mark.xdist_group("changed")

MODULES, TEST_FILES, EDITS = 4, 10, 32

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
    # Reflection.
    ('def f{n}():\n    """{k}"""\ndef g{n}():\n    return len(f{n}.__doc__)', "g{n}()"),
    (
        "def f{n}(a):\n    return a + {k}  # Why\ng{n} = lambda: len(inspect.getsource(f{n}))",
        "g{n}()",
    ),
    ("def f{n}(a):\n    return a + {k}\ng{n} = lambda: sum(f{n}.__code__.co_code)", "g{n}()"),
    (
        "def f{n}(a: int = {k}):\n    pass\ng{n} = lambda: len(str(inspect.signature(f{n})))",
        "g{n}()",
    ),
    ("def f{n}():\n    pass\ng{n} = lambda: int(inspect.isgeneratorfunction(f{n}))", "g{n}()"),
    ("class A{n}:\n    size = {k}\ng{n} = lambda: len(A{n}.__subclasses__())", "g{n}()"),
    ("g{n} = lambda: len(vars(importlib.import_module('demo.' + 'base')))", "g{n}()"),
    (
        "P{n} = {k}\ng{n} = lambda: functools.reduce(getattr, ['P{n}'], sys.modules[__name__])",
        "g{n}()",
    ),
    ("E{n} = {k}\ng{n} = lambda: eval('E' + '{n}')", "g{n}()"),
    ("g{n} = lambda: len(pkgutil.get_data('demo', 'base.py'))", "g{n}()"),
    # Serialised objects.
    ("class S{n}:\n    size = {k}\ng{n} = lambda: unpickle(__name__, 'S{n}').size", "g{n}()"),
    ("def f{n}(a=1):\n    return a + {k}\ng{n} = lambda: unpickle(__name__, 'f{n}')()", "g{n}()"),
    ("def f{n}():\n    return {k} + 1\ng{n} = lambda: by_value(f{n})", "g{n}()"),
    # Native code, and a file's mode.
    ("g{n} = lambda: first_byte(b'data/%d.txt' % ({n} % 3))", "g{n}()"),
    ("g{n} = lambda: ctypes.CDLL(None).access(b'data/%d.txt' % ({n} % 3), os.X_OK)", "g{n}()"),
]
HEADER = """\
import ctypes, dataclasses, functools, importlib, inspect, os, pkgutil, sys
from demo.base import REGISTRY, register
from demo.tools import by_value, first_byte, unpickle
"""
TOOLS = """\
import ctypes, marshal, pickle
def unpickle(module, name): return pickle.loads(f"c{module}\\n{name}\\n.".encode())
def by_value(function):
    return eval(marshal.loads(marshal.dumps(function.__code__)).replace(co_filename="<sent>"))
def first_byte(path):
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    return libc.fgetc(ctypes.c_void_p(libc.fopen(path, b"r")))
"""
BASE = "REGISTRY = {}\ndef register(function):\n    REGISTRY[function.__name__] = function\n"


def generate(random):
    files, values = {"demo/__init__.py": "", "demo/base.py": BASE, "demo/tools.py": TOOLS}, []
    files |= {f"data/{n}.txt": str(n) for n in range(3)}
    for m in range(MODULES):
        lines, known = [HEADER], ["1"]
        for other, expression in random.sample(values, min(len(values), 2)):
            name = expression.partition("(")[0].partition("[")[0]
            style = random.choice([f"from demo.m{other} import {name}", f"from .m{other} import *"])
            lines.append(style)
            known.append(expression)
        for n, (code, use) in enumerate(random.sample(PARTS, 9), start=10 * m):
            lines.append(code.format(n=n, k=random.randint(2, 9), x=random.choice(known)))
            known.append(use.format(n=n))
            values.append((m, known[-1]))
        files[f"demo/m{m}.py"] = "\n".join(lines) + "\n"
    return files, random.sample(values, TEST_FILES)


@cache
def python():
    return interpreters.find(PYTHON, Runner(Journal(), os.environ)).executable


def by_itself(project, code):
    argv = [python(), "-B", "-c", code]
    return subprocess.run(argv, cwd=project.path, capture_output=True, text=True)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_no_failure_is_missed(project, seed):
    random = Random(seed)
    files, checked = generate(random)
    (project.path / "tests/test_demo.py").unlink()
    project.write(files)
    project.forget_passes()
    plugin = ""
    if seed % 2 == 0:
        plugin = "import demo.m0\n"
        project.configure('[tool.pytest.ini_options]\naddopts = "-p demo.m0"')
    tests = {}
    for n, (module, expression) in enumerate(checked):
        name = expression.partition("(")[0].partition("[")[0]
        start = f"from demo.m{module} import {name}\n"
        value = int(by_itself(project, f"{plugin}{start}print({expression})").stdout)
        tests[f"tests/test_{n}.py"] = f"{start}def test_it(): assert {expression} == {value}\n"
    project.write(tests)
    project.run(TEST, "--changed").passed()

    modules, broken, carried = list(project.path.glob("demo/[mb]*.py")), 0, 0
    sorts = [*mutations.SORTS, *mutations.SUBTLE_SORTS, mutations.body, "data", "mode"]
    for number in range(EDITS):
        sort = sorts[number % len(sorts)]
        path = project.path / f"data/{random.randrange(5 if sort == 'data' else 3)}.txt"
        before = path.read_text() if path.exists() else None
        if sort == "data":
            path.write_text(f"{number}")
        elif sort == "mode":
            path.chmod(0o755)
        else:
            path, before = mutations.mutate(modules, sort, random)
        failing = {
            n for n in tests if by_itself(project, f"{plugin}{tests[n]}test_it()").returncode
        }
        run = project.run(TEST, "--changed")
        found = {case["id"].partition("::")[0] for case in run.record["failures"]}
        if by_itself(project, plugin).returncode and run.status:
            # Pytest cannot start.
            found = set(tests)
        assert found == failing, f"edit {number}, of {path.name}:\n{path.read_text()}\n{run!r}"
        broken, carried = broken + bool(failing), carried + sum(run.record["carried_over"].values())
        # A harmless edit stays, so that later ones meet notes of different ages.
        if failing:
            path.chmod(0o644)
            path.write_text(before) if before is not None else path.unlink()
            project.run(TEST, "--changed").passed()
    assert broken > EDITS / 9
    assert carried > EDITS
