"""On generated projects, `--changed` misses no failure that running every file finds.

Three seeds have a test on every part, and each has every sort of edit. SELFTEST_SEEDS sets more.
"""

import os
import shutil
import subprocess
from pathlib import Path
from random import Random

import pytest

from jaxci import CellSpec, run_cell
from jaxci.cell.testing.changed import watching
from jaxci.cell.venvs import interpreters
from jaxci.system import Journal, Runner
from support import PYTHON, mutations

pytestmark = pytest.mark.xdist_group("changed")

SEEDS = range(1, int(os.environ.get("SELFTEST_SEEDS", "3")) + 1)
MODULES, PARTS_PER_MODULE = 4, 9
EDITS = [*mutations.SORTS, *mutations.SUBTLE_SORTS, mutations.body, "data", "mode"]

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
# Prints the files for which `pytest FILE` fails. It forks, so as to import pytest only once.
FAILING = """\
import os, sys, pytest
for name in sys.argv[1:]:
    if not os.fork():
        os.dup2(2, 1)
        os._exit(pytest.main([name, "--tb=no", "-p", "no:cacheprovider"]))
    if os.wait()[1]:
        print(name, flush=True)
"""


def import_of(module, expression):
    name = expression.partition("(")[0].partition("[")[0]
    return f"from demo.m{module} import {name}"


def generate(random, checked_parts):
    """The files, and for each of those parts a module and an expression that uses it."""
    files = {"demo/__init__.py": "", "demo/base.py": BASE, "demo/tools.py": TOOLS}
    files |= {f"data/{n}.txt": str(n) for n in range(3)}
    others = random.sample(PARTS, MODULES * PARTS_PER_MODULE - len(checked_parts))
    parts = [*checked_parts, *others]
    order = random.sample(range(len(parts)), len(parts))
    values = {}
    for m in range(MODULES):
        lines, known = [HEADER], ["1"]
        for other, expression in random.sample([*values.values()], min(len(values), 2)):
            lines.append(random.choice([import_of(other, expression), f"from .m{other} import *"]))
            known.append(expression)
        for n in order[m::MODULES]:
            code, use = parts[n]
            lines.append(code.format(n=n, k=random.randint(2, 9), x=random.choice(known)))
            known.append(use.format(n=n))
            values[n] = m, known[-1]
        files[f"demo/m{m}.py"] = "\n".join(lines) + "\n"
    return files, [values[n] for n in range(len(checked_parts))]


def make_edit(project, sort, random):
    """Returns the file, and its former text if it had any."""
    if sort not in ("data", "mode"):
        return mutations.mutate(list(project.path.glob("demo/[mb]*.py")), sort, random)
    path = project.path / f"data/{random.randrange(5 if sort == 'data' else 3)}.txt"
    before = path.read_text() if path.exists() else None
    if sort == "data":
        path.write_text(str(random.randrange(10, 100)))
    else:
        path.chmod(0o755)
    return path, before


def undo(path, before):
    if before is None:
        path.unlink()
    else:
        path.chmod(0o644)
        path.write_text(before)


@pytest.fixture
def by_itself(project, tmp_path_factory):
    """Runs code on the sources, without jaxci, and with the pytest that runs these tests."""
    python = interpreters.find(PYTHON, Runner(Journal(), os.environ)).executable
    bytecode = tmp_path_factory.getbasetemp() / "bytecode"
    env = {
        "PYTHONPATH": str(Path(pytest.__file__).parents[1]),
        "PYTHONPYCACHEPREFIX": str(bytecode),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }

    def by_itself(code, *args):
        # Python misses an edit that keeps a file's size, within the second of the last one.
        shutil.rmtree(bytecode / project.path.relative_to("/"), ignore_errors=True)
        argv = [python, "-c", code, *args]
        return subprocess.run(argv, cwd=project.path, env=env, capture_output=True, text=True)

    return by_itself


@pytest.fixture
def run_changed(project):
    """Runs the cell as `watch` does, which starts jaxci and imports JAX once for all the edits."""
    env = dict.fromkeys(os.environ) | project.env | {"JAXCI_CHANGED": "1"}
    with watching.session():
        yield lambda: run_cell(
            CellSpec(python=PYTHON, backend="cpu", project=project.path, env=env)
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_no_failure_is_missed(project, by_itself, run_changed, seed):
    random = Random(seed)
    files, checked = generate(random, PARTS[seed % 3 :: 3])
    (project.path / "tests/test_demo.py").unlink()
    project.write(files)
    project.forget_passes()
    plugin = ""
    if seed % 2 == 0:
        plugin = "import demo.m0\n"
        project.configure('[tool.pytest.ini_options]\naddopts = "-p demo.m0"')
    tests = {}
    for n, (module, expression) in enumerate(checked):
        start = f"{import_of(module, expression)}\n"
        value = int(by_itself(f"{plugin}{start}print({expression})").stdout)
        tests[f"tests/test_{n}.py"] = f"{start}def test_it(): assert {expression} == {value}\n"
    project.write(tests)
    assert run_changed().outcome == "passed"

    broken = carried = 0
    for number, sort in enumerate(EDITS):
        path, before = make_edit(project, sort, random)
        failing = set(by_itself(FAILING, *tests).stdout.split())
        record = run_changed()
        found = {case.id.partition("::")[0] for case in record.failures}
        if plugin and record.outcome != "passed" and by_itself(plugin).returncode:
            # Pytest cannot start.
            found = set(tests)
        assert found == failing, f"edit {number}, of {path.name}:\n{path.read_text()}"
        broken += bool(failing)
        carried += sum(record.carried_over.values())
        # A harmless edit stays, so that later ones meet notes of different ages.
        if failing:
            undo(path, before)
            assert run_changed().outcome == "passed"
    assert broken > len(EDITS) / 9
    assert carried > len(EDITS)
