import subprocess
import sys

from jaxci.system import Cache, Journal
from support import REPOSITORY

KILLED = """\
import os, pathlib, sys
from jaxci.system import Cache, Journal
with Cache(pathlib.Path(sys.argv[1]), Journal()) as cache, cache.scratch("build", "key") as path:
    print(path, end="", flush=True)
    os._exit(0)
"""


def test_a_keyed_folder_keeps_its_path_until_a_run_is_killed_in_it(tmp_path):
    def path_of_a_run():
        with Cache(tmp_path, Journal()) as cache, cache.scratch("build", "key") as path:
            return str(path)

    first = path_of_a_run()
    argv = [sys.executable, "-c", KILLED, tmp_path]
    assert subprocess.check_output(argv, cwd=REPOSITORY / "ci", text=True) == first
    assert first != path_of_a_run() == path_of_a_run()
