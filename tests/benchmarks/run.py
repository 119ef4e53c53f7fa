"""Times jaxci beside its peers, in turns, and prints medians and ratios."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import changed, costs, measures, scaling
from benchmarks.peers import Arena
from support import PYTHON
from support.wheels import published, unpack

OPTAX = "0.2.9"
OPTAX_TESTS = [
    "optax/transforms/_clipping_test.py",
    "optax/transforms/_masking_test.py",
    "optax/schedules/_schedule_test.py",
    "optax/losses/_regression_test.py",
    "optax/losses/_classification_test.py",
    "optax/tree_utils/_tree_math_test.py",
    "optax/projections/_projections_test.py",
]
MEASURES = ("speed", "overhead", "observing", "shards", "scaling", "costs")
# These are long, or need a certain project, so each runs only when it is named.
OF_CHANGED = ("edits", "commits", "one_test", "first_failure", "safety")
# These make their own projects.
STANDALONE = {"scaling": scaling, "costs": costs}


def parse():
    parser = argparse.ArgumentParser(prog="nox -s benchmark --", description=__doc__)
    parser.add_argument("tests", nargs="*", help="the selection; default: seven files of optax")
    parser.add_argument("--project", type=Path, help="a project, which is copied; default: optax")
    parser.add_argument(
        "--edit", help="the source file to add a line to; default: the first __init__.py"
    )
    parser.add_argument("-n", default=str(os.cpu_count()), help="workers, for every runner")
    parser.add_argument("--pythons", nargs="+", default=["3.11", PYTHON], help="for `pythons`")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--only", nargs="+", choices=(*MEASURES, *OF_CHANGED, "pythons"), default=MEASURES
    )
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=("nox", "tox", "testmon"),
        default=("nox", "tox", "testmon"),
        help="besides bare pytest",
    )
    return parser.parse_args()


def main():
    options = parse()
    with tempfile.TemporaryDirectory(prefix="jaxci-benchmark-") as name:
        folder = Path(name)
        if {*options.only} - {*STANDALONE}:
            source = options.project and Path(
                os.environ.get("BENCHMARK_START", "."), options.project
            )
            if not source:
                source = folder / "optax"
                unpack(published(folder / "cache", "optax", OPTAX, sdist=True), source)
            tests = options.tests or ([] if options.project else OPTAX_TESTS)
            arena = Arena(source.resolve(), folder, options.edit, options.peers, options.n)
            print(json.dumps(arena.described()), flush=True)
        agreed = True
        for measure in options.only:
            print(f"\n== {measure}", flush=True)
            if measure in STANDALONE:
                STANDALONE[measure].measure(folder)
            elif measure in OF_CHANGED:
                agreed &= getattr(changed, measure)(arena, options.tests, options)
            else:
                agreed &= getattr(measures, measure)(arena, tests, options)
    sys.exit(0 if agreed else "the outcomes differ")


if __name__ == "__main__":
    main()
