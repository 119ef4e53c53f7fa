"""A script for Bazel's `--run_under`, which gives each test one of the cell's devices."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxci.system import files

# A slot is a file of variables, and a test holds the lock on it. Its children do not.
_SCRIPT = """\
#!/usr/bin/env bash
while :; do
  for slot in "${0%/*}"/slot*; do
    exec 9<"$slot" || exit
    flock --nonblock --conflict-exit-code 75 9
    case $? in
      0) . "$slot"; "$@" 9<&-; exit ;;
      75) ;;
      *) exit 1 ;;
    esac
  done
  sleep 0.2
done
"""


def options(folder: Path) -> list[str]:
    # The sandbox has a /tmp of its own, and jaxci's cache can be under /tmp.
    return [f"--run_under={shlex.quote(str(folder / 'run'))}", f"--sandbox_add_mount_pair={folder}"]


def write(folder: Path, slots: Sequence[Mapping[str, str | None]]) -> None:
    """Writes the script, and the variables of each test that can run at once."""
    files.remove_tree(folder)
    folder.mkdir(parents=True)
    (folder / "run").write_text(_SCRIPT)
    (folder / "run").chmod(0o755)
    for number, variables in enumerate(slots):
        lines = (
            f"unset {name}\n" if value is None else f"export {name}={shlex.quote(value)}\n"
            for name, value in variables.items()
        )
        (folder / f"slot{number:05}").write_text("".join(lines))
