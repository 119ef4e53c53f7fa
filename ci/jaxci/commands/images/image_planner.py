"""Everything that the images are made of, gathered before any of them is built."""

import re
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from jaxci.cell.context import Context
from jaxci.cell.sources import repositories, tree
from jaxci.cell.sources.packages import PINNED, PinnedSources
from jaxci.cell.venvs.request import Wheel
from jaxci.cell.venvs.uv_project import find_uv
from jaxci.config import Project
from jaxci.config.settings.urlref import without_login
from jaxci.results.record import SourceRecord
from jaxci.system import BuildError, ProjectError, files
from . import chain as chains
from .build_context import BuildContext
from .chain import Chain, Link
from .mealkits import BuiltWheels, Mealkit, Packer

TARGETS = ("mealkit", "final")


class ImagePlanner:
    def __init__(
        self, project: Project, chain: Chain, names: Sequence[str], context: Context
    ) -> None:
        """Plans these links and their ancestors. It refuses what it can before any download."""
        self.project, self.settings = project, context.settings
        self.cache, self.runner = context.cache, context.runner
        self._links = links = {name: chain.links[name] for name in chain.with_ancestors(names)}
        self._packages = PinnedSources(self.settings)
        self._dockerfiles = {n: _dockerfile(Path(link.dockerfile)) for n, link in links.items()}
        self._files = {name: self._own_files(name, link) for name, link in links.items()}
        for name, link in links.items():
            for source in link.sources:
                self._packages.name(source.partition("[")[0], f"tool.jaxci.images.{name}")
        self.needs_wheels = any(link.wheels for link in links.values())

    def contexts(
        self, built: BuiltWheels | None
    ) -> tuple[dict[str, BuildContext], list[SourceRecord]]:
        """Each link's build context, parents first, and the sources that were fetched for them."""
        packer = Packer(self._packages, built, self.cache, self.runner)
        found: dict[str, BuildContext] = {}
        for name, link in self._links.items():
            kit = packer.pack(link, found[link.parent].kit if link.parent else Mealkit())
            programs = {} if link.parent else self._programs()
            found[name] = BuildContext(
                name, self._dockerfiles[name], kit, programs, self._files[name]
            )
        sources = [source.record for source in packer.obtained.values()]
        used = {source.name for source in (*sources, *(built.sources if built else ()))}
        for name in self._packages.overrides:
            if name not in used and self._packages.mode(name) != "pip-vcs":
                self.runner.journal.note(f"no link is built from {name}, so its override is unused")
        return found, sources

    def _programs(self) -> dict[str, Path]:
        uv = find_uv(self.runner.environ)
        return {"uv": uv, "jaxci-finalize": chains.FOLDER / "finalize.py"}

    def _own_files(self, name: str, link: Link) -> tree.Tree | None:
        if not link.files:
            return None
        whole = tree.read(self.project.home, self.runner, self.cache, self.settings.outputs)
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


_BUILT_FROM = {"jax": "jax", "jaxlib": "xla"}


def prebuilt_sources(
    wheels: Sequence[Wheel], recorded: Sequence[SourceRecord], context: Context
) -> tuple[list[SourceRecord], list[str]]:
    """The commits behind wheels that an earlier job built, and what of that is unproved.

    Only the settings can name them. A wheel whose version names another commit is refused.
    """
    packages, cache, runner = PinnedSources(context.settings), context.cache, context.runner
    known, found, unproved = {source.name for source in recorded}, [], []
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
