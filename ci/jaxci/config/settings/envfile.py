"""Finds env files, and evaluates them in Bash, noting the line that set each variable."""

import re
import shlex
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxci.system import (
    Command,
    Finished,
    JaxciError,
    Journal,
    Runner,
    SettingsError,
    bundled,
    did_you_mean,
    files,
)
from .envsyntax import normalise

DEEPEST_SOURCE = 16
_TIMEOUT_SECONDS = 60
_BASH_OWN = re.compile(r"_|PWD|OLDPWD|SHLVL|BASH.*|SHELLOPTS|__jaxci.*|_JAXCI_OWNER_.*")
_ASSIGNS = re.compile(r"(?:^|\s)([A-Za-z_]\w*)\+?=|\$\{([A-Za-z_]\w*):?=")

# The DEBUG trap writes file, line and command before each command runs. A sourced file goes
# through `prepare` like the first one, and its copy is named so that the trace leads back to it.
_DRIVER = r"""
__jaxci_dir=$1
__jaxci_depth=0
exec 9>"$__jaxci_dir/trace"
source() {
  local __jaxci_copy __jaxci_depth=$((__jaxci_depth + 1))
  __jaxci_copy=$(@PREPARE@ "$__jaxci_dir" "$__jaxci_depth" "$1" "$__jaxci_from") || exit
  shift
  builtin source "$__jaxci_copy" "$@"
}
function . { source "$@"; }
__jaxci_trace() {
  [[ $1 == *.env ]] || return 0
  __jaxci_from=$1
  printf '%s\0' "$@" >&9
}
set -aeuT -o pipefail
trap '__jaxci_trace "${BASH_SOURCE[0]-}" "$LINENO" "$BASH_COMMAND"' DEBUG
builtin source "$2"
trap - DEBUG
set +u
for __jaxci_name in $(compgen -e); do
  printf '%s\0' "$__jaxci_name" "${!__jaxci_name}"
done >"$__jaxci_dir/result"
"""
_PREPARE = (
    "import sys; sys.path[0] = sys.argv[1]; "
    "from jaxci.config.settings.envfile import prepare_sourced; prepare_sourced(*sys.argv[2:])"
)


@dataclass(frozen=True)
class Assignment:
    value: str
    origin: str
    extends: bool = False
    """The line builds on the variable's earlier value, as `PATH=$PATH:/opt/bin` does."""


def find(name: str, homes: Sequence[Path], start: Path) -> list[Path]:
    """The files that `--env NAME` stands for. A project's file is laid over a bundled namesake."""
    folders = [bundled.ENVS, *(home / sub for home in homes for sub in ("envs", "ci/envs"))]
    given = Path(name).expanduser()
    places = [base / given for base in (start, *homes)]
    by_path = [path for path in places if path.exists() and not path.is_dir()]
    by_name: list[Path] = []
    if not given.is_absolute():
        for folder in folders:
            by_name += filter(Path.is_file, (folder / f"{name}.env", folder / name))
    if by_path and ("/" in name or name.endswith(".env") or not by_name):
        return [by_path[0].absolute()]
    if by_name:
        return list(dict.fromkeys(path.absolute() for path in by_name))
    known = sorted({path.stem for folder in folders for path in folder.glob("*.env")})
    raise SettingsError(
        f"there is no env file {name}",
        hint=f"{did_you_mean(name, known)} Give a path, or one of: {', '.join(known)}.".lstrip(),
    )


def evaluate(path: Path, home: Path, environ: Mapping[str, str]) -> dict[str, Assignment]:
    """The variables that `path` sets or unsets, run in the folder `home` with `environ`."""
    with tempfile.TemporaryDirectory(prefix="jaxci-env-") as name:
        folder = Path(name)
        copy = _prepare(folder, path, home)
        prepare = [sys.executable, "-B", "-c", _PREPARE, str(bundled.PACKAGE.parent), str(home)]
        driver = folder / "driver"
        driver.write_text(_DRIVER.replace("@PREPARE@", shlex.join(prepare)))
        argv: list[str | Path] = ["bash", "--noprofile", "--norc", driver, folder, copy]
        command = Command(argv, home, {**environ, "BASH_ENV": None})
        finished = Runner(Journal(), {}).query(command, timeout=_TIMEOUT_SECONDS)
        trace = _read_trace(folder, home)
        if not (folder / "result").exists():
            if error := files.read_json_object(folder / "error"):
                raise SettingsError(str(error["message"]), hint=str(error["hint"]))
            raise _failure(finished, trace[-1][0] if trace else _shown(path, home), home)
        result = _fields(folder / "result")
    after = dict(zip(result[::2], result[1::2], strict=True))
    return _changes(environ, after, trace, _shown(path, home))


def prepare_sourced(home: str, folder: str, depth: str, name: str, sourced_by: str) -> None:
    """Prepares a sourced file, and prints the name of its copy. Bash calls this."""
    beside = _original(sourced_by).parent / name
    path = next((p for p in (Path(name).absolute(), beside) if p.exists()), None)
    try:
        if path is None:
            sys.exit(f"cannot source {name}: there is no such file in the project or beside it")
        if int(depth) > DEEPEST_SOURCE:
            sys.exit(f"files source each other more than {DEEPEST_SOURCE} deep")
        print(_prepare(Path(folder), path, Path(home)))
    except JaxciError as error:
        files.write_json(Path(folder, "error"), {"message": error.message, "hint": error.hint})
        sys.exit(1)


def _prepare(folder: Path, path: Path, home: Path) -> Path:
    """Writes the copy of `path` that Bash runs."""
    text = normalise(files.read_text(path, SettingsError), _shown(path, home))
    # A file finds its neighbours through BASH_SOURCE, which would now name the copy.
    text = re.sub(r"\$\{BASH_SOURCE(\[0\])?\}|\$BASH_SOURCE\b", lambda _: str(path), text)
    copy = folder / f"{files.digest(str(path))}.env"
    copy.write_text(text, encoding="utf-8")
    Path(f"{copy}.path").write_text(str(path))
    return copy


def _original(copy: str) -> Path:
    return Path(Path(f"{copy}.path").read_text())


def _shown(path: Path, home: Path) -> str:
    for base, owner in ((home, ""), (bundled.ENVS.parent, "jaxci's ")):
        if path.is_relative_to(base):
            return f"{owner}{path.relative_to(base)}"
    return str(path)


def _fields(path: Path) -> list[str]:
    text = path.read_text(errors="surrogateescape") if path.exists() else ""
    return text.split("\0")[:-1]


def _read_trace(folder: Path, home: Path) -> list[tuple[str, str]]:
    """Each command that ran, after its place."""
    fields = _fields(folder / "trace")
    shown = {copy: _shown(_original(copy), home) for copy in set(fields[::3])}
    steps = zip(fields[::3], fields[1::3], fields[2::3], strict=False)
    return [(f"{shown[copy]}:{line}", command) for copy, line, command in steps]


def _failure(finished: Finished, where: str, home: Path) -> SettingsError:
    # Bash's own message has the better line, for a syntax error above all.
    if located := re.search(r"^(.*\.env): line (\d+): (.*)", finished.tail, re.MULTILINE):
        where = f"{_shown(_original(located[1]), home)}:{located[2]}"
        cause = located[3]
    elif finished.tail:
        cause = finished.tail.splitlines()[-1]
    else:
        cause = f"the command ended the file ({finished.ending})"
    hint = ""
    if cause.endswith("unbound variable"):
        hint = "Write ${NAME:-} where it may be unset, or use single quotes for a literal $."
    elif cause.endswith("command not found"):
        hint = "A line is NAME=value, a # comment, or Bash."
    return SettingsError(f"{where}: {cause}", hint=hint)


def _changes(
    before: Mapping[str, str], after: dict[str, str], trace: list[tuple[str, str]], shown: str
) -> dict[str, Assignment]:
    """The variables that differ from `before`, and those that a line gave the value they had."""
    origins: dict[str, str] = {}
    replaced: set[str] = set()
    for place, command in trace:
        if command.startswith("unset "):
            for name in command.split()[1:]:
                origins[name] = place
                if name in before:
                    after.setdefault(name, "")
        for match in _ASSIGNS.finditer(command):
            name = match[1] or match[2]
            origins[name] = place
            if not re.search(rf"\$\{{?{name}\b|\b{name}\+=", command):
                replaced.add(name)
    extended = origins.keys() - replaced
    return {
        name: Assignment(value, origins.get(name, shown), extends=name in extended)
        for name, value in after.items()
        if not _BASH_OWN.fullmatch(name) and (name in replaced or value != before.get(name))
    }
