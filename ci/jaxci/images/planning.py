"""Everything that the images are made of, gathered before any of them is built."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxci.backends.model import Backend
from jaxci.images import chain as chains
from jaxci.images import prebuilt
from jaxci.images.chain import Chain
from jaxci.images.contexts import Context
from jaxci.images.mealkits import Built, Mealkit, Packer
from jaxci.images.model import Link
from jaxci.projects.model import Project
from jaxci.results.record import Record
from jaxci.settings.values import Settings
from jaxci.sources import pinned, tree
from jaxci.sources.packages import Packages
from jaxci.system import files
from jaxci.system.cache import Cache
from jaxci.system.errors import InstallError, ProjectError
from jaxci.system.runner import Runner
from jaxci.venvs import toolchain
from jaxci.venvs.installer import find_uv
from jaxci.wheels.supply import Supply

TARGETS = ("mealkit", "final")


@dataclass
class Planner:
    project: Project
    settings: Settings
    cache: Cache
    runner: Runner
    record: Record

    def contexts(
        self, chain: Chain, names: Sequence[str], python: str, backend: Backend
    ) -> dict[str, Context]:
        """For these links and their ancestors, parents first."""
        links = {name: chain.links[name] for name in chain.with_ancestors(names)}
        # Whatever can refuse the run at once comes before any download.
        packages = Packages(self.settings)
        dockerfiles = {name: _dockerfile(Path(link.dockerfile)) for name, link in links.items()}
        own_files = {name: self._own_files(name, link) for name, link in links.items()}
        for name, link in links.items():
            for source in link.sources:
                packages.name(source.partition("[")[0], f"tool.jaxci.images.{name}")

        has_wheels = any(link.wheels for link in links.values())
        built = self._build(python, backend, packages) if has_wheels else None
        packer = Packer(packages, built, self.cache, self.runner)
        found: dict[str, Context] = {}
        for name, link in links.items():
            kit = packer.pack(link, found[link.parent].kit if link.parent else Mealkit())
            programs = {} if link.parent else self._programs()
            found[name] = Context(name, dockerfiles[name], kit, programs, own_files[name])
        self.record.sources += [source.record for source in packer.obtained.values()]
        used = {source.name for source in (*self.record.sources, *(built.sources if built else ()))}
        for name in packages.overrides:
            if name not in used and packages.mode(name) != "pip-vcs":
                self.runner.journal.note(f"no link is built from {name}, so its override is unused")
        return found

    def _build(self, python: str, backend: Backend, packages: Packages) -> Built:
        settings, cache, runner, record = self.settings, self.cache, self.runner, self.record
        project, jax = pinned.for_cell(self.project, settings, cache, runner)
        record.sources += [jax.record] if jax else []
        installer = toolchain.choose(python, project.home, settings, runner)
        record.interpreter = installer.interpreter.described() | {"installer": installer.name}
        supply = Supply(project, backend, settings, installer, cache, runner, record, jax)
        wheels, members = supply.complete(supply.gather())
        earlier = prebuilt.sources(wheels, packages, cache, runner, record)
        return Built(wheels, members, [*record.sources, *earlier])

    def _programs(self) -> dict[str, Path]:
        if not (uv := find_uv(self.runner.environ)):
            raise InstallError(
                "an image gets this machine's uv, and there is none", hint="Install uv."
            )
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
