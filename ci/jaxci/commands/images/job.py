"""The images of one backend and architecture, from start to finish."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from jaxci.cell.context import Context
from jaxci.cell.provision import provision
from jaxci.cell.venvs import indexes
from jaxci.config import CellName, Project, declared
from jaxci.executors.container import engines
from jaxci.executors.container.engines import Image
from jaxci.results.record import ImageRecord, Record
from jaxci.system import ContainerError
from . import chain as chains, image_planner, index_access
from .build_context import BuildContext
from .chain import Chain
from .image_builder import ImageBuilder, ImageSpec
from .mealkits import BuiltWheels


def native_architecture() -> str:
    return declared.ARCHITECTURES.get(platform.machine().lower(), platform.machine())


def run(cell: CellName, project: Project, context: Context, record: Record) -> None:
    settings, runner = context.settings, context.runner
    chain, native = chains.load(project), native_architecture()
    arch = settings[declared.IMAGE_ARCH] or native
    names = chain.select(settings[declared.IMAGE_LINKS], arch)
    backend = project.backend(cell.backend, settings, cell.job)
    with runner.journal.unless_dry_run(ContainerError):
        if arch != native:
            raise ContainerError(
                f"images for {arch} cannot be built on this {native} machine",
                hint="Their wheels and tests run natively, so use a runner of that kind.",
            )
    engine, root = engines.with_image(declared.IMAGE_ROOT, backend, cell.python, context)
    with runner.journal.unless_dry_run(ContainerError):
        if root.architecture not in ("", arch):
            raise ContainerError(
                f"the image {root.name} is for {root.architecture}, not {arch}",
                hint="Pull it again with JAXCI_DOCKER_PULL=always, or set JAXCI_IMAGE_ROOT.",
            )
    record.container = engines.for_record(engine, root)
    if backend.platform != "cpu":
        record.unproved.append(f"that the images compute on {backend.hardware}")
    with context.cleaning_cache():
        planner, built = image_planner.ImagePlanner(project, chain, names, context), None
        if planner.needs_wheels:
            with provision(project, backend, cell.python, context, record) as provider:
                wheels, members = provider.complete(provider.collect())
            earlier, unproved = image_planner.prebuilt_sources(wheels, record.sources, context)
            built = BuiltWheels(wheels, members, [*record.sources, *earlier])
            record.unproved += unproved
        contexts, sources = planner.contexts(built)
        record.sources += sources
        with (
            context.cache.scratch("images") as scratch,
            index_access.granted(project, runner.environ) as granted,
        ):
            builder = ImageBuilder(engine, granted, settings, scratch, context.cache, runner)
            fingerprint = indexes.configured(runner.environ, project.home).fingerprint
            walk = _ChainBuild(chain, cell, arch, fingerprint, builder, record.images, {"": root})
            walk.run(contexts, names)


@dataclass
class _ChainBuild:
    chain: Chain
    cell: CellName
    architecture: str
    indexes: str
    """Their fingerprint. The engine's own cache does not see a change in a secret."""
    builder: ImageBuilder
    delivered: list[ImageRecord]
    mealkits: dict[str, Image]
    """Those that have passed, for their children to be built on."""
    failures: list[ContainerError] = field(default_factory=list)

    def run(self, contexts: Mapping[str, BuildContext], names: Sequence[str]) -> None:
        """A link that fails stops its descendants, and no others."""
        for name, context in contexts.items():
            if self.chain.links[name].parent not in self.mealkits:
                self.builder.runner.journal.note(f"{name} is not built, since its parent failed")
                continue
            with self._noting_failure():
                specs = [self._spec(context, target) for target in image_planner.TARGETS]
                made = [(o, self._tested(o)) for o in (specs if name in names else specs[:1])]
                self.mealkits[name] = made[0][1]
                for spec, image in made if name in names else ():
                    self._deliver(spec, image)
        if self.failures:
            first = self.failures[0]
            message = "; ".join(failure.message for failure in self.failures)
            raise ContainerError(message, hint=first.hint, output=first.output)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except ContainerError as error:
            self.failures.append(error)

    def _spec(self, context: BuildContext, target: str) -> ImageSpec:
        link, cell = self.chain.links[context.link], self.cell
        facts = {"link": context.link, "target": target, "backend": cell.backend}
        labels = {f"jaxci.{key}": value for key, value in (facts | {"python": cell.python}).items()}
        args = {"PYTHON_VERSION": cell.python, "BACKEND": cell.backend, **link.args}
        args |= {"INDEXES": self.indexes} if target == "final" else {}
        variant, parent = f"{cell.backend}-{self.architecture}", self.mealkits[link.parent]
        return ImageSpec(context, target, variant, parent, args, labels | context.kit.labels)

    def _tested(self, spec: ImageSpec) -> Image:
        image = self.builder.obtain(spec)
        commands = self.chain.smoke_tests(spec.context.link, spec.target)
        # An image that nothing has been run in has not been tested at all.
        self.builder.smoke_test(spec, image, commands or [":"])
        return image

    def _deliver(self, spec: ImageSpec, image: Image) -> None:
        link, backend = spec.context.link, self.cell.backend
        made = ImageRecord(link, spec.target, backend, self.architecture, image.name, image.id)
        made.labels = dict(image.labels)
        self.delivered.append(made)
        if repository := self.builder.settings[declared.IMAGE_REPOSITORY]:
            made.pushed = self.builder.push(spec, image, repository)
