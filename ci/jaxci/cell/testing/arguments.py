"""What the user's pytest arguments mean for the way that jaxci runs pytest.

Pytest's own parser reads them. It knows xdist's options too, but not those of the project's other
plugins, so a word that follows an unknown option could be its value or a path.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from jaxci import guest
from jaxci.system import SettingsError, did_you_mean

_LISTING = (
    *("collectonly", "setuponly", "setupplan"),
    *("showfixtures", "show_fixtures_per_test", "markers"),
)
_FILTERING = ("keyword", "markexpr", "lf", "deselect", "ignore", "ignore_glob", "stepwise")
_REPORTING = ("reportchars", "durations", "durations_min", "setupshow", *_LISTING)
CONFIG_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)


@dataclass(frozen=True)
class Arguments:
    paths: Sequence[str] = ()
    """The words that are certainly files, folders or node ids."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those that are not at their defaults, by pytest's names for them."""
    unknown: Sequence[str] = ()
    doubtful: Sequence[str] = ()
    """The words that follow an unknown option."""

    @property
    def is_interactive(self) -> bool:
        return self._has("usepdb", "trace")

    @property
    def wants_output(self) -> bool:
        is_loud = self.options.get("verbose", 0) > 0 or self._is_uncaptured
        return is_loud or self._has(*_REPORTING) or self._has_unknown("--cov")

    @property
    def filters_tests(self) -> bool:
        return self._has(*_FILTERING) or self._has_unknown(guest.ONLY_OPTION)

    @property
    def only_lists(self) -> bool:
        return self._has(*_LISTING)

    @property
    def workers(self) -> int | str | None:
        """The workers asked for: a number (0 is none), "auto", "logical", or None if unsaid."""
        if self.is_interactive or self.disables("xdist"):
            return 0
        # A worker's output does not reach the terminal.
        default = 0 if self._is_uncaptured else None
        asked: int | str | None = self.options.get("numprocesses", default)
        return asked

    def disables(self, plugin: str) -> bool:
        return f"no:{plugin}" in self.options.get("plugins", ())

    @property
    def _is_uncaptured(self) -> bool:
        return self.options.get("capture") in ("no", "tee-sys")

    def _has(self, *names: str) -> bool:
        return any(name in self.options for name in names)

    def _has_unknown(self, prefix: str) -> bool:
        return any(option.startswith(prefix) for option in self.unknown)


def parse(args: Sequence[str]) -> Arguments:
    # Importing pytest is a good part of jaxci's own time.
    has_options = any(arg.startswith(("-", "@")) for arg in args)
    return _parse(tuple(args)) if has_options else Arguments(list(args))


@cache
def _parse(args: tuple[str, ...]) -> Arguments:
    import pytest

    parser = _parser()
    try:
        given, unknown = parser.parse_known_and_unknown_args(args)
    except pytest.UsageError:
        # The venv's pytest has the last word, and can be of another version.
        return Arguments(doubtful=args)
    defaults = vars(parser.parse_known_args([]))
    options = {name: value for name, value in vars(given).items() if value != defaults.get(name)}
    positional = [*options.pop("file_or_dir", ()), *(w for w in unknown if w[:1] != "-")]
    doubtful, option = [], ""
    for arg in args:
        if arg.startswith("-"):
            option = arg
        elif option in unknown and "=" not in option:
            doubtful.append(arg)
    paths = [word for word in positional if word not in doubtful]
    return Arguments(paths, options, unknown, doubtful)


@cache
def _parser() -> Any:
    import xdist.plugin  # type: ignore[import-untyped]
    from _pytest.config import get_config

    parser = get_config()._parser
    xdist.plugin.pytest_addoption(parser)
    return parser


def extended(args: Sequence[str], *options: str) -> list[str]:
    """`args` with `options` after the other options, where they win."""
    end = args.index("--") if "--" in args else len(args)
    return [*args[:end], *options, *args[end:]]


def without(args: Sequence[str], paths: Sequence[str]) -> list[str]:
    """`args` less these paths. An option's value can be the same word as one of them."""
    rest = list(args)
    for path in paths:
        places = [at for at, arg in enumerate(rest) if arg == path]
        bare = [at for at in places if at == 0 or not rest[at - 1].startswith("-")]
        if places:
            del rest[(bare or places)[-1]]
    return rest


def naming(file: str, paths: Sequence[str], folder: Path) -> list[str]:
    """The arguments that select as much of `file` as `paths` do."""
    covering = [p for p in paths if f"{file}/".startswith(f"{_place_of(p, folder)}/")]
    is_in_part = covering and all("::" in path for path in covering)
    return covering if is_in_part else [os.path.relpath(file, folder)]


def _place_of(path: str, folder: Path) -> str:
    return os.path.normpath(folder / path.partition("::")[0])


def anchored(args: Sequence[str], start: Path, folder: Path) -> list[str]:
    """`args` for a pytest in `folder`: a path that exists only from `start` is made absolute."""
    if start == folder:
        return list(args)
    options = parse(args).options
    texts = (options.get("keyword"), options.get("markexpr"), *options.get("plugins", ()))

    def moved(before: str, arg: str) -> str:
        option = "--ignore=" if arg.startswith("--ignore=") else ""
        path = arg.removeprefix(option)
        is_text = before.startswith("-") and arg in texts
        has_moved = not is_text and _exists(start, path) and not _exists(folder, path)
        return f"{option}{start}/{path}" if has_moved else arg

    return [moved(before, arg) for before, arg in zip(["", *args], args, strict=False)]


def check_paths(args: Sequence[str], folder: Path) -> None:
    """Refuses a path that is not in `folder`, which pytest would do only after the build."""
    parsed = parse(args)
    missing = next((path for path in parsed.paths if path and not _exists(folder, path)), None)
    if missing is None or "pyargs" in parsed.options or _configures_pyargs(folder):
        return
    name = Path(missing.partition("::")[0])
    beside = (str(name.parent / path.name) for path in (folder / name.parent).glob("*"))
    raise SettingsError(
        f"file or directory not found: {name}",
        hint=did_you_mean(str(name), beside) or f"Pytest runs in {folder}.",
    )


def _exists(folder: Path, arg: str) -> bool:
    name = arg.partition("::")[0]
    return bool(name) and os.path.lexists(folder / name)


def _configures_pyargs(folder: Path) -> bool:
    """Then an argument can be a module's name."""
    paths = (parent / name for parent in (folder, *folder.parents) for name in CONFIG_FILES)
    return any(b"--pyargs" in path.read_bytes() for path in paths if path.is_file())
