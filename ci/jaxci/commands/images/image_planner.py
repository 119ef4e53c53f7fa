"""Everything that the images are made of, gathered before any of them is built."""

import re
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs
from packaging.version import Version

from jaxci.cell import fixed_versions
from jaxci.cell.context import Context
from jaxci.cell.sources import repositories, tree
from jaxci.cell.sources.packages import PINNED, PinnedSources
from jaxci.cell.venvs.request import Wheel
from jaxci.cell.venvs.uv_project import find_uv
from jaxci.config import Project, Settings, declared, workloads
from jaxci.config.settings.urlref import without_login
from jaxci.results.record import SourceRecord
from jaxci.system import BuildError, ProjectError, files
from .build_context import BuildContext
from .chain import FOLDER, Chain, Link
from .mealkits import Mealkit, Packer

TARGETS = ("mealkit", "final")
_BUILT_FROM = {"jax": "jax", "jaxlib": "xla"}


@dataclass(frozen=True)
class Batch:
    """The links that are built on one `jax` mealkit."""

    names: Sequence[str]
    python: str
    settings: Settings
    has_project: bool = True
    """Whether the project's wheels are in it."""


def batches(
    chain: Chain, names: Sequence[str], python: str, project: Project, settings: Settings
) -> list[Batch]:
    """Unless the run has chosen a JAX, a workload's links get the versions that it works on.

    The other links come last, so that the tags without a key are theirs in the end.
    """
    is_fixed = not fixed_versions.has_chosen_jax(project, settings)
    by_workload: dict[str, list[str]] = {}
    for name in names:
        by_workload.setdefault(chain.workload_of(name) if is_fixed else "", []).append(name)
    usual = by_workload.pop("", [])
    found = []
    for workload, own in by_workload.items():
        chosen = workloads.choose(project, workload, "")
        its_python = "" if settings[declared.HERMETIC_PYTHON_VERSION] else chosen.workload.python
        fixed = fixed_versions.settings_for(chosen, settings)
        has_project = not project.profile.uses_bundled_suite
        found.append(Batch(own, its_python or python, fixed, has_project))
    return [*found, Batch(usual, python, settings)] if usual else found


def with_workloads(
    chain: Chain, project: Project, settings: Settings
) -> tuple[Chain, PinnedSources]:
    """The chain with its workloads' requirements in its links, and the sources with their pins."""
    chosen = {
        name: workloads.choose(project, link.workload, "")
        for name, link in chain.links.items()
        if link.workload
    }
    pins = [fixed_versions.source_pins(each, project.home) for each in chosen.values()]
    packages = PinnedSources(settings, dict(ChainMap(*pins)))
    links = dict(chain.links)
    for name, case in chosen.items():
        link, sources = links[name], []
        for spelt in link.sources:
            source = packages.name(spelt.partition("[")[0], f"tool.jaxci.images.{name}")
            if fixed_versions.is_checked_out(source, case, packages):
                sources.append(spelt)
        requirements = [*case.workload.requires, *link.requirements]
        links[name] = structs.replace(link, sources=sources, requirements=requirements)
    return Chain(links), packages


def without_mealkit(
    name: str, link: Link, home: Path, packages: PinnedSources, context: Context
) -> BuildContext:
    """A link's build context as far as it needs no download, to refuse a bad link early."""
    dockerfile = _dockerfile(Path(link.dockerfile))
    own_files = _own_files(name, link, home, context) if link.files else None
    for source in link.sources:
        packages.name(source.partition("[")[0], f"tool.jaxci.images.{name}")
    programs = {}
    if not link.parent:
        programs = {"uv": find_uv(context.runner.environ), "jaxci-finalize": FOLDER / "finalize.py"}
    return BuildContext(name, link, dockerfile, programs, own_files)


def with_mealkits(
    contexts: Sequence[BuildContext], packer: Packer, as_of: str = ""
) -> list[BuildContext]:
    """Fetches the links' sources. Parents come first in `contexts`."""
    kits = {"": Mealkit(as_of=as_of)}
    for each in contexts:
        kits[each.name] = packer.pack(each.link, kits[each.link.parent])
    return [replace(each, kit=kits[each.name]) for each in contexts]


def _own_files(name: str, link: Link, home: Path, context: Context) -> tree.Tree:
    whole = tree.read(home, context.runner, context.cache, context.settings.outputs)
    for path in link.files:
        try:
            whole.only([path])
        except ProjectError:
            raise ProjectError(
                f"tool.jaxci.images.{name}.files names {path}, which is not in the project",
                hint="Only files that git tracks or would add count.",
            ) from None
    return whole.only(link.files)


def _dockerfile(path: Path) -> str:
    text = files.read_text(path, ProjectError)
    stages = re.findall(r"(?im)^\s*FROM\s.*\sAS\s+(\S+)", re.sub(r"\\[ \t]*\n", " ", text))
    if missing := [target for target in TARGETS if target not in map(str.lower, stages)]:
        raise ProjectError(
            f"{path} has no stage named {missing[0]}",
            hint="A link needs `FROM ${BASE_IMAGE} AS mealkit` and `FROM mealkit AS final`.",
        )
    if not re.search(r"\$\{?BASE_IMAGE\b", text):
        raise ProjectError(
            f"{path} does not build on its parent",
            hint="Begin it with `ARG BASE_IMAGE` and `FROM ${BASE_IMAGE} AS mealkit`.",
        )
    return text


def prebuilt_sources(
    wheels: Sequence[Wheel], recorded: Sequence[SourceRecord], context: Context
) -> tuple[list[SourceRecord], list[str]]:
    """The commits behind wheels that an earlier job built, and what of that is unproved.

    Only the settings can name them. A wheel whose version names another commit is refused.
    """
    packages, cache, runner = PinnedSources(context.settings), context.cache, context.runner
    known = {source.name for source in recorded}
    found, unproved = [], []
    for wheel in wheels:
        name = _BUILT_FROM.get(wheel.name)
        if wheel.origin != "prebuilt" or not name or name in known:
            continue
        if not (packages.override(name) or packages.is_listed(name)):
            continue
        wanted = packages.wanted(name)
        commit = repositories.resolve(wanted, cache, runner)
        # Patches make another commit, and jaxlib's version has that of JAX.
        is_telling = name == wheel.name and not packages.patches(name) and not runner.dry_run
        stamp = re.fullmatch(r"g?([0-9a-f]{6,40})", Version(wheel.version).local or "")
        if not (is_telling and stamp):
            unproved.append(f"that {wheel.path.name} was built from {name} {commit}")
        # A version drops the zeros in front of a number.
        elif not commit.lstrip("0").startswith(stamp[1].lstrip("0")):
            raise BuildError(
                f"{wheel.path.name} was not built from {wanted}, which is {commit[:12]}",
                hint="Give this job the commit that the build had, or build the wheel again.",
            )
        found.append(SourceRecord(name, PINNED, commit, commit, url=without_login(wanted.url)))
    return found, unproved
