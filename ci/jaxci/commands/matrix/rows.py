"""Turns legs into rows: their builds first, each under a name of its own."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from jaxci.config import CellName, Project, declared
from jaxci.system import ProjectError, console, did_you_mean, files
from . import builds, chain, checkout, combinations
from .builds import SharedBuild
from .schema import (
    DEFAULT_ARCH,
    DEFAULT_OS,
    MACOS,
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

    def add(key: str, row: Row, word: str, leg: Combination) -> None:
        """A row decides the verdict if any leg that needs it does."""
        row.blocking = False
        kept, _ = found.setdefault(key, (row, word))
        kept.blocking |= leg.layer.blocking is not False

    for leg in chain.with_images(chosen, load):
        wanted, taking = builds.of(leg, project, settings_of(leg, load))
        for build in wanted:
            add(build.key, _build_row(build, for_builds), build.key[:6], leg)
        if leg.cell.job == "build":
            continue
        image = chain.image_key(leg)
        for row in _own_rows(leg, taking, Host() if wanted else for_builds):
            is_in_image = image and row.job == "perf"
            row.needs = [image] if is_in_image else [build.key for build in wanted]
            # Groups can overlap.
            add(image if row.job == "images" else repr(row), row, leg.group, leg)
    combinations.refuse_too_many(len(found))
    _disambiguate(list(found.values()))
    rows = [row for row, _ in found.values()]
    for row in rows:
        row.needs = [found[key][0].name for key in row.needs]
        _complete(row, load)
    stages = list(STAGES.values())
    return sorted(rows, key=lambda row: stages.index(STAGES[row.job]))


def make(
    leg: Combination, cell: CellName, name: str, host: Host, settings: Mapping[str, str]
) -> Row:
    return Row(
        name=name,
        job=cell.job,
        session=cell.job if cell.job in TOOLS else str(cell),
        python=cell.python,
        backend=cell.backend,
        arch=leg.arch,
        os=MACOS if leg.os == MACOS else DEFAULT_OS,
        runner=host.runner or "",
        container=host.container or "",
        container_options=host.container_options or "",
        setup=(host.setup or "").replace("{bazelisk}", _GET_BAZELISK),
        timeout_minutes=host.timeout_minutes or _MINUTES,
        full_history=bool(host.full_history),
        submodules=bool(host.submodules),
        settings={name: value for name, value in settings.items() if value},
    )


def with_containers(rows: Sequence[Row], registries: Mapping[str, str]) -> list[Row]:
    """The rows with `{python}` and the registries' names filled in their containers."""
    unset: set[str] = set()
    filled = []
    for row in rows:
        blanks = {**registries, "python": row.python.rstrip("t")}
        image = row.container
        for name in _BLANK.findall(image):
            if name not in blanks:
                raise ProjectError(
                    f"the container {image} names {name}, which is no registry",
                    hint=did_you_mean(name, blanks) or f"Declare it under [{WHERE}.registry].",
                )
            image = image.replace(f"{{{name}}}", blanks[name].rstrip("/"))
            if not blanks[name]:
                unset.add(name)
                image = ""
        options = row.container_options if image else ""
        filled.append(structs.replace(row, container=image, container_options=options))
    for name in sorted(unset):
        console.warn(f"{WHERE}.registry.{name} is not set, so its rows have no container")
    return filled


def _own_rows(leg: Combination, taking: Mapping[str, str], below: Host) -> Iterator[Row]:
    arch = "" if leg.arch == DEFAULT_ARCH or leg.os == MACOS else leg.arch
    name = "-".join(filter(None, [str(leg.cell), arch, *chain.words(leg), *leg.words]))
    host = below.under(leg.layer.job.host)
    settings = {**leg.settings, **taking, **chain.settings(leg)}
    if leg.shards == 1:
        yield make(leg, leg.cell, name, host, settings)
        return
    for index in range(1, leg.shards + 1):
        shard = {declared.SHARD.name: f"{index}/{leg.shards}"}
        yield make(leg, leg.cell, f"{name}-{index}of{leg.shards}", host, settings | shard)


def _build_row(build: SharedBuild, below: Host) -> Row:
    leg = build.leg
    cell = CellName("build", leg.cell.python, build.backend)
    words = [str(cell), build.part]
    if vendor := VERSIONS.get(build.backend):
        words.append(build.settings.get(vendor.name, ""))
    if leg.os == MACOS:
        words.append(MACOS)
    elif leg.arch != DEFAULT_ARCH:
        words.append(leg.arch)
    return make(leg, cell, "-".join(filter(None, words)), below.under(build.host), build.settings)


def _disambiguate(named: Sequence[tuple[Row, str]]) -> None:
    """Makes each name fit for a file or an artifact, and adds to those that are not unique."""

    def shared() -> list[tuple[Row, str]]:
        # Artifacts' names, like some file systems', ignore case.
        counts = Counter(row.name.lower() for row, _ in named)
        return [(row, word) for row, word in named if counts[row.name.lower()] > 1]

    for row, _ in named:
        row.name = _fit(row.name)
    for row, word in shared():
        # The group that is named after the backend keeps the plain name.
        if word != row.backend:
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
