"""The measures of `--changed` and `watch`. Each returns whether no failure was missed."""

import ast
import re
import shutil
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import median

from support import mutations
from support.running import git, wait_for

EDITS, COMMITS, MUTATIONS = 20, 30, 100
_FOR_AN_ACCELERATOR = re.compile(r"gpu|tpu|cuda|cudnn|mosaic|rocm")
_QUICK = (
    *("_src/base", "_src/update", "_src/lookahead", "schedules/_join", "losses/_smoothing"),
    *("transforms/_adding", "transforms/_constraining", "transforms/_freezing"),
    *("transforms/_monitoring", "tree_utils/_casting", "contrib/_complex_valued"),
)
_DATA_TEST = """\
import json, pathlib

def test_data():
    assert json.loads(pathlib.Path(__file__).with_name("data.json").read_text()) < 50
"""


def edits(arena, tests, options):
    """First runs, and then a run after each edit to a function that is chosen at random."""
    tests = tests or _smallest(arena, "**/*_test.py", 30)
    first = _first_runs(arena, tests)
    random, seconds = Random(0), defaultdict(list)
    for _ in range(EDITS):
        trees = {path: ast.parse(path.read_text()) for path in _modules(arena)}
        functions = [(path, each) for path, tree in trees.items() for each in _functions(tree)]
        _add_statement(*random.choice(functions))
        for name, run in _selective(arena, tests).items():
            seconds[name].append(run.seconds)
    return _compare(seconds, [first, arena.peer("pytest", *tests)])


def commits(arena, tests, options):
    """A run after each of the last commits that change the package's Python.

    One jaxlib has to suit them all: UV_CONSTRAINT can choose it.
    """
    package = arena.edited.relative_to(arena.project).parts[0]
    log = ("log", "--first-parent", "--format=%H", f"-{COMMITS}", "--", f"{package}/*.py")
    chosen = git(arena.project, *log).split()[::-1]
    git(arena.project, "checkout", "-q", f"{chosen[0]}^")
    tests = tests or _smallest(arena, "tests/*_test.py", 40)
    seconds = defaultdict(list)
    _show("first run", _selective(arena, tests))
    for commit in chosen:
        git(arena.project, "checkout", "-q", commit)
        runs = _selective(arena, tests)
        for name, run in runs.items():
            seconds[name].append(run.seconds)
        ours = runs["--changed"]
        assert ours.record["tests"]["passed"], ours.record["error"]
        times = "".join(f"{run.seconds:7.1f} s" for run in runs.values())
        print(f"{commit[:10]}{times}  {_why(arena)}", flush=True)
    # Its venv has the jaxlib of the last commit, which an earlier one may refuse.
    last = arena.peer("pytest", *tests)
    # A file can need another's import, and `--changed` promises the verdict of `pytest FILE`.
    for file in sorted(_files(last.failing ^ ours.failing, tests)):
        alone = arena.peer("pytest", file)
        print(f"{file} differs among the others. Alone, under pytest: {alone.counts}")
        last.outcomes |= alone.outcomes
    return _compare(seconds, [last]) and _agree(last, ours)


def one_test(arena, tests, options):
    """`-k` for one test and `--lf` for one failure, in the whole suite, each after an edit."""
    tests = tests or ["tests"]
    path = arena.project / _smallest(arena, "tests/*_test.py", 1)[0]
    text, keyword, agreed = path.read_text(), ("-k", "test_the_one"), True

    def after_edit(passes, *args):
        check = f"{time.time_ns()} {'>' if passes else '<'} 0"
        path.write_text(f"{text}\ndef test_the_one():\n  assert {check}\n")
        return _selective(arena, args) | {"pytest": arena.peer("pytest", *args)}

    _show("the first -k", after_edit(True, *tests, *keyword))
    for passes, args in ((True, keyword), (False, ("--lf",))):
        if not passes:
            after_edit(passes, path, *keyword)
        rounds = [after_edit(passes, *tests, *args) for _ in range(options.rounds)]
        print(args[0], {name: run.counts for name, run in rounds[-1].items()})
        seconds = {name: [runs[name].seconds for runs in rounds] for name in rounds[0]}
        del seconds["pytest"]
        _compare(seconds, [runs["pytest"] for runs in rounds])
        agreed &= all(_agree(runs["pytest"], runs["--changed"]) for runs in rounds)
    path.write_text(text)
    return agreed


def first_failure(arena, tests, options):
    """From a save that breaks a function to the first failure: `watch`, and testmon with `-x`.

    The functions are drawn from the modules that the test files are named after.
    """
    tests = tests or [f"optax/{name}_test.py" for name in _QUICK]
    names = {Path(test).name.replace("_test", "").replace("test_", "") for test in tests}
    names |= {f"_{name}" for name in names}
    modules = [path for path in _modules(arena) if path.name in names]
    functions = [
        (path, each) for path in modules for each in _functions(ast.parse(path.read_text()))
    ]
    Random(0).shuffle(functions)
    arena.jaxci("--changed", *tests)
    arena.peer("testmon+cache", *tests, workers="0")

    seconds, breaking = defaultdict(list), []
    for path, function in functions:
        with _broken(path, function):
            run = arena.peer("testmon+cache", "-x", *tests, workers="0")
        arena.peer("testmon+cache", *tests, workers="0")
        if run.failing:
            seconds["testmon+cache"].append(run.seconds)
            breaking.append((path, function))
        if len(breaking) == max(options.rounds, 7):
            break
    with arena.watching(*tests) as screen:
        screen.expect("Waiting for a save")
        for path, function in breaking:
            screen.screen, began = "", time.perf_counter()
            with _broken(path, function):
                wait_for(lambda: screen.shows("failing:") or screen.shows("Waiting for a save"))
                seconds["watch"].append(time.perf_counter() - began)
                screen.expect("Waiting for a save")
                assert "failed" in screen.screen, screen.screen
                screen.screen = ""
            screen.expect("Waiting for a save")
    for name, each in seconds.items():
        ratio = median(seconds["testmon+cache"]) / median(each)
        print(f"{name:<14}{median(each):6.2f} s ({min(each):.2f} to {max(each):.2f}){ratio:6.2f} ×")
    return True


@contextmanager
def _broken(path, function):
    text = path.read_text()
    _add_statement(path, function, "assert not")
    try:
        yield
    finally:
        path.write_text(text)


def safety(arena, tests, options):
    """Each mutation meets the notes of a green run. Running every file says what must be found."""
    tests = tests or [f"optax/{name}_test.py" for name in _QUICK]
    data = (arena.project / tests[0]).with_name("data.json")
    data.write_text("1")
    data.with_name("data_test.py").write_text(_DATA_TEST)
    tests = [*tests, str(data.with_name("data_test.py").relative_to(arena.project)), "--tb=line"]
    assert not _selective(arena, tests)["--changed"].failing
    kept = [*arena.folder.glob("cache/*/changed"), *arena.folder.glob("cache/*/pytest")]
    kept = {path: arena.folder / f"kept-{path.name}" for path in (*kept, arena.folder / "testmon")}
    for path, copy in kept.items():
        shutil.copytree(path, copy)

    random, counts, agreed = Random(0), Counter(), True
    modules = _modules(arena)
    tested = [
        path
        for path in modules
        if f"{path.with_suffix('').relative_to(arena.project)}_test.py" in tests
    ]
    for number in range(MUTATIONS):
        for path, copy in kept.items():
            shutil.rmtree(path)
            shutil.copytree(copy, path)
        if sort := [*mutations.SORTS, None][number % 9]:
            # Two in three are in a module that the files are about, so that many break something.
            candidates = modules if random.random() < 1 / 3 else tested
            path, before = mutations.mutate(candidates, sort, random)
        else:
            path, before = data, data.read_text()
            path.write_text(str(random.randrange(100)))
        runs = _selective(arena, tests, workers="0")
        failing = _files(arena.peer("pytest+cache", *tests, workers="0").failing, tests)
        counts["broke a file"] += bool(failing)
        counts["files that ran"] += runs["--changed"].record["phases"][0]["files"]["ran"]
        for name, run in runs.items():
            if missed := failing - _files(run.failing, tests):
                counts[f"{name} missed a failing file"] += 1
                counts[f"{name} was green in spite of one"] += not run.failing
                agreed &= name != "--changed"
                print(f"{number}: {name} missed {sorted(missed)} after {path.name}", flush=True)
        path.write_text(before)
    print(f"of {MUTATIONS} mutations, over {len(tests) - 1} files:", dict(counts))
    return agreed


def _files(failing, tests):
    dotted = {test: test.removesuffix(".py").replace("/", ".") for test in tests}
    return {t for t in tests if any(name.startswith((t, dotted[t])) for name in failing)}


def _smallest(arena, pattern, count):
    paths = sorted(arena.project.glob(pattern), key=lambda path: (path.stat().st_size, path))
    names = (str(path.relative_to(arena.project)) for path in paths)
    return [name for name in names if not _FOR_AN_ACCELERATOR.search(name)][:count]


def _modules(arena):
    paths = sorted(arena.edited.parent.rglob("*.py"))
    return [path for path in paths if not path.name.endswith("_test.py")]


def _functions(tree):
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    nodes = [*tree.body, *(node for each in classes for node in each.body)]
    found = (node for node in nodes if isinstance(node, ast.FunctionDef))
    return [node for node in found if node.body[-1].lineno > node.lineno]


def _add_statement(path, function, start="assert"):
    lines, last = path.read_text().splitlines(keepends=True), function.body[-1]
    first = min(each.lineno for each in (last, *getattr(last, "decorator_list", ())))
    lines.insert(first - 1, f"{' ' * last.col_offset}{start} {time.time_ns()}\n")
    path.write_text("".join(lines))


def _first_runs(arena, tests):
    """Returns plain pytest's. The venvs and the bytecode are ready, and nothing else is."""
    arena.jaxci("--collect-only", *tests)
    arena.peer("pytest", "--collect-only", *tests, workers="0")
    runs = {"pytest": arena.peer("pytest", *tests)}
    arena.forget()
    runs["a plain cell"] = arena.jaxci(*tests)
    arena.forget()
    runs |= _selective(arena, tests)
    _show(f"first run of {len(tests)} files", runs)
    return runs["pytest"]


def _show(title, runs):
    for name, run in runs.items():
        print(f"{title}, {name:<14}{run.seconds:7.1f} s  {run.counts}", flush=True)


def _selective(arena, tests, workers=""):
    runs = {"--changed": arena.jaxci("--changed", *tests, workers=workers)}
    return runs | (
        {"testmon+cache": arena.peer("testmon+cache", *tests, workers=workers)}
        if "testmon" in arena.peers
        else {}
    )


def _why(arena):
    reasons = Counter(re.findall(r"(?m)^# run \S+: (.*)", arena.log()))
    return "; ".join(f"{count} × {reason}" for reason, count in reasons.most_common(3))


def _compare(seconds, plain_runs):
    plain = median(run.seconds for run in plain_runs)
    print("pytest:", *(f"{run.seconds:.1f} s" for run in plain_runs))
    for name, each in seconds.items():
        at_median, in_total = plain / median(each), plain * len(each) / sum(each)
        spread = f"{median(each):.1f} s ({min(each):.1f} to {max(each):.1f})"
        ratios = f"{at_median:5.1f} × at the median, {in_total:.1f} × in total"
        print(f"{name:<16}{spread:<24}{ratios} ({sum(each):.0f} s)")
    return True


def _agree(plain, ours):
    for test in sorted(plain.failing ^ ours.failing):
        print(f"  {test}: {ours.outcomes.get(test)}, and under pytest {plain.outcomes.get(test)}")
    return plain.failing == ours.failing
