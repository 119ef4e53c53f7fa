"""Turns legs into rows: their builds first, each under a name of its own."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from jaxci.config import CellName, Project, declared
from jaxci.system import ProjectError, console, did_you_mean, files
from . import builds, chain, checkout, combinations
from .builds import SharedBuild
from .schema import (
    DEFAULT_ARCH,
    DEFAULT_OS,
    MACOS,
    MAX_ROWS,
    STAGES,
    TOOLS,
    Combination,
    Host,
    Loader,
    Row,
    settings_of,
)
from .table_reader import WHERE

# GitHub's own limit for a job.
_MINUTES = 360
_LONGEST_NAME = 100
_BLANK = re.compile(r"\{(\w+)\}")
_GET_BAZELISK = (
    "command -v bazelisk || command -v bazel || { "
    'curl -fsSL --create-dirs -o "$RUNNER_TEMP/bin/bazelisk" '
    "https://github.com/bazelbuild/bazelisk/releases/download/v1.27.0/bazelisk-linux-"
    "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/') && "
    'chmod +x "$RUNNER_TEMP/bin/bazelisk" && echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"; }'
)
VERSIONS = {"cuda": declared.CUDA_VERSION, "rocm": declared.ROCM_VERSION}


def of(chosen: Sequence[Combination], project: Project, load: Loader) -> list[Row]:
    """The rows for these legs. Until all have their names, `needs` holds keys of `found`."""
    found: dict[str, tuple[Row, str]] = {}
    for_builds = Host(
        full_history=checkout.needs_history(project), submodules=checkout.needs_submodules(project)
    )
    for leg in chain.with_images(chosen, load):
        wanted, taking = builds.of(leg, project, settings_of(leg, load))
        for build in wanted:
            found.setdefault(build.key, (_build_row(build, for_builds), build.key[:6]))
        below = Host() if wanted else for_builds
        for row in _own_rows(leg, taking, below) if leg.cell.job != "build" else ():
            image = chain.image_key(leg)
            is_in_image = image and row.job == "perf"
            row.needs = [image] if is_in_image else [build.key for build in wanted]
            # Groups can overlap.
            found.setdefault(image if row.job == "images" else repr(row), (row, leg.group))
    if len(found) > MAX_ROWS:
        raise combinations.too_many(len(found))
    _disambiguate(list(found.values()))
    rows = [row for row, _ in found.values()]
    for row in rows:
        row.needs = [found[key][0].name for key in row.needs]
        _complete(row, load)
    stages = list(STAGES.values())
    return sorted(rows, key=lambda row: stages.index(STAGES[row.job]))


def make(
    name: str,
    cell: CellName,
    arch: str,
    host: Host,
    settings: Mapping[str, str],
    os: str = DEFAULT_OS,
) -> Row:
    return Row(
        name=name,
        job=cell.job,
        session=cell.job if cell.job in TOOLS else str(cell),
        python=cell.python,
        backend=cell.backend,
        arch=arch,
        os=MACOS if os == MACOS else DEFAULT_OS,
        runner=host.runner or "",
        container=host.container or "",
        container_options=host.container_options or "",
        setup=(host.setup or "").replace("{bazelisk}", _GET_BAZELISK),
        timeout_minutes=host.timeout_minutes or _MINUTES,
        full_history=bool(host.full_history),
        submodules=bool(host.submodules),
        settings={name: value for name, value in settings.items() if value},
    )


def fill_images(rows: Sequence[Row], registries: Mapping[str, str]) -> None:
    """Fills `{python}` and the registries' names in each row's container."""
    unset = set()
    for row in rows:
        blanks = {**registries, "python": row.python.rstrip("t")}
        for name in _BLANK.findall(row.container):
            if name not in blanks:
                raise ProjectError(
                    f"the container {row.container} names {name}, which is no registry",
                    hint=did_you_mean(name, blanks) or f"Declare it under [{WHERE}.registry].",
                )
            row.container = row.container.replace(f"{{{name}}}", blanks[name].rstrip("/"))
            if not blanks[name]:
                unset.add(name)
                row.container = ""
        row.container_options = row.container and row.container_options
    for name in sorted(unset):
        console.warn(f"{WHERE}.registry.{name} is not set, so its rows have no container")


def _own_rows(leg: Combination, taking: Mapping[str, str], below: Host) -> Iterator[Row]:
    arch, job = leg.choices["arch"], leg.layer.job
    has_arch = arch != DEFAULT_ARCH and leg.os != MACOS
    words = [str(leg.cell), *([arch] if has_arch else []), *chain.words(leg), *leg.words]
    settings = {**job.settings, **taking, **chain.settings(leg)}
    count = combinations.shards(leg)
    for index in range(1, count + 1):
        shard = {declared.SHARD.name: f"{index}/{count}"} if count > 1 else {}
        name = "-".join([*words, *([f"{index}of{count}"] if shard else [])])
        yield make(name, leg.cell, arch, below.under(job.host), settings | shard, leg.os)


def _build_row(build: SharedBuild, below: Host) -> Row:
    vendor = VERSIONS.get(build.cell.backend)
    words = [str(build.cell), build.part, build.settings.get(vendor.name, "") if vendor else ""]
    words += [MACOS if build.os == MACOS else "" if build.arch == DEFAULT_ARCH else build.arch]
    name, host = "-".join(filter(None, words)), below.under(build.host)
    return make(name, build.cell, build.arch, host, build.settings, build.os)


def _disambiguate(named: Sequence[tuple[Row, str]]) -> None:
    """Makes each name fit for a file or an artifact, and adds to those that are not unique."""

    def shared() -> list[tuple[Row, str]]:
        # Artifacts' names, like some file systems', ignore case.
        counts = Counter(row.name.lower() for row, _ in named)
        return [(row, word) for row, word in named if counts[row.name.lower()] > 1]

    for row, _ in named:
        row.name = _fit(row.name)
    for row, word in shared():
        row.name = _fit(f"{row.name}-{word}")
    for row, _ in shared():
        row.name += f"-{files.digest(repr(row))[:6]}"


def _fit(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", name).strip("-.")
    is_long = len(name) > _LONGEST_NAME
    return name[:_LONGEST_NAME] + (f"-{files.digest(name)[:6]}" if is_long else "")


def _complete(row: Row, load: Loader) -> None:
    if not row.runner:
        raise ProjectError(
            f"{row.name} has no runner",
            hint=f"Give one under [{WHERE}.axis.arch.{row.arch}] or [{WHERE}.runners].",
        )
    name = declared.ENV_FILES.name
    # The variable replaces the project's own list, so it has to repeat it.
    suite = row.settings.get(declared.SUITE.name, "")
    if env_files := load(row.settings.get(name, ""), suite)[declared.ENV_FILES]:
        row.settings[name] = ",".join(env_files)
    row.settings = dict(sorted({**row.settings, declared.LEG.name: row.name}.items()))
