"""The images of one backend and architecture, from start to finish."""

import platform
from collections.abc import Sequence
from dataclasses import replace

from jaxci.cell import fixed_versions
from jaxci.cell.context import Context
from jaxci.cell.provision import provision
from jaxci.cell.sources.packages import PinnedSources
from jaxci.cell.venvs import indexes
from jaxci.config import Backend, Project, declared
from jaxci.executors.container import engines
from jaxci.executors.container.engines import Image
from jaxci.results.record import ImageRecord, Record
from jaxci.system import ContainerError, JaxciError, NoSolutionError
from . import chain as chains, image_planner, index_access
from .build_context import BuildContext
from .chain import Chain
from .image_builder import ImageBuilder
from .image_planner import Batch
from .image_spec import ImageSpec, Variant
from .mealkits import BuiltWheels, Packer


def native_architecture() -> str:
    return declared.ARCHITECTURES.get(platform.machine().lower(), platform.machine())


def run(python: str, project: Project, context: Context, record: Record) -> None:
    """Builds the images for the record's backend. A batch that fails stops no other."""
    settings, journal = context.settings, context.journal
    chain, packages = image_planner.with_workloads(chains.load(project), project, settings)
    native = native_architecture()
    arch = settings[declared.IMAGE_ARCH] or native
    names = chain.select(settings[declared.IMAGE_LINKS], arch)
    with journal.unless_dry_run(ContainerError):
        if arch != native:
            raise ContainerError(
                f"images for {arch} cannot be built on this {native} machine",
                hint="Their wheels and tests run natively, so use a runner of that kind.",
            )
    backend = project.backend(record.backend, settings, "build")
    if backend.platform != "cpu" and record.job == "images":
        record.unproved.append(f"that the images compute on {backend.hardware}")
    failures: list[JaxciError] = []
    with context.cleaning_cache():
        for batch in image_planner.batches(chain, names, python, project, settings):
            # Its own, since the labels of its images are made from it.
            part = Record(session=record.session, backend=record.backend)
            try:
                own = replace(context, settings=batch.settings)
                failures += _build_batch(batch, chain, packages, arch, project, own, part)
            except NoSolutionError as error:
                failures.append(error)
            finally:
                _add(part, record)
    used = {source.name for source in record.sources}
    for name in packages.overrides:
        if name not in used and packages.mode(name) != "pip-vcs":
            journal.note(f"no link is built from {name}, so its override is unused")
    if failures:
        message = "; ".join(failure.message for failure in failures)
        raise ContainerError(message, hint=failures[0].hint, output=failures[0].output)


def _add(part: Record, record: Record) -> None:
    for name in ("images", "wheels", "sources", "unproved", "bazel"):
        whole = getattr(record, name)
        whole += [each for each in getattr(part, name) if each not in whole]
    record.container, record.interpreter = part.container, part.interpreter
    record.build_packages |= part.build_packages


def _build_batch(
    batch: Batch,
    chain: Chain,
    packages: PinnedSources,
    arch: str,
    project: Project,
    context: Context,
    record: Record,
) -> list[ContainerError]:
    settings, runner = context.settings, context.runner
    backend = project.backend(record.backend, settings, "build")
    engine, root = engines.with_image(declared.IMAGE_ROOT, backend, batch.python, context)
    with runner.journal.unless_dry_run(ContainerError):
        if root.architecture not in ("", arch):
            raise ContainerError(
                f"the image {root.name} is for {root.architecture}, not {arch}",
                hint="Pull it again with JAXCI_DOCKER_PULL=always, or set JAXCI_IMAGE_ROOT.",
            )
    record.container = engines.for_record(engine, root)
    contexts = [
        image_planner.without_mealkit(name, chain.links[name], project.home, packages, context)
        for name in chain.with_ancestors(batch.names)
    ]
    built = None
    if any(each.link.wheels for each in contexts):
        of_wheels = project, backend
        if not batch.has_project:
            of_wheels = fixed_versions.without_the_project(project, backend)
        built = _build_wheels(batch.python, *of_wheels, context, record)
    packer, moment = Packer(packages, built, context.cache, runner), settings[declared.AS_OF]
    contexts = image_planner.with_mealkits(contexts, packer, moment.isoformat() if moment else "")
    record.sources += [source.record for source in packer.obtained.values()]
    with (
        context.cache.scratch("images") as scratch,
        index_access.granted(project, runner.environ) as access,
    ):
        fingerprint = indexes.configured(runner.environ, project.home).fingerprint
        variant = Variant(record.backend, arch, batch.python, fingerprint)
        builder = ImageBuilder(engine, access, settings, scratch, context.cache, runner)
        return _build_chain(chain, contexts, batch.names, variant, root, builder, record)


def _build_wheels(
    python: str, project: Project, backend: Backend, context: Context, record: Record
) -> BuiltWheels:
    with provision(project, backend, python, context, record) as provider:
        wheels, members = provider.complete(provider.collect())
    earlier, unproved = image_planner.prebuilt_sources(wheels, record.sources, context)
    record.unproved += unproved
    return BuiltWheels(wheels, members, [*record.sources, *earlier])


def _build_chain(
    chain: Chain,
    contexts: Sequence[BuildContext],
    asked: Sequence[str],
    variant: Variant,
    root: Image,
    builder: ImageBuilder,
    record: Record,
) -> list[ContainerError]:
    """Returns the failures. A link that fails stops its descendants, and no others."""
    passed_mealkits = {"": root}
    failures = []
    for context in contexts:
        name, parent = context.name, passed_mealkits.get(context.link.parent)
        if not parent:
            builder.runner.journal.note(f"{name} is not built, since its parent failed")
            continue
        targets = image_planner.TARGETS if name in asked else ["mealkit"]
        specs = [ImageSpec(context, target, variant, parent) for target in targets]
        try:
            images = [builder.tested(spec, chain.smoke_tests(name, spec.target)) for spec in specs]
            passed_mealkits[name] = images[0]
            if name in asked:
                for spec, image in zip(specs, images, strict=True):
                    _deliver(spec, image, builder, record)
        except ContainerError as error:
            failures.append(error)
    return failures


def _deliver(spec: ImageSpec, image: Image, builder: ImageBuilder, record: Record) -> None:
    backend, arch = spec.variant.backend, spec.variant.architecture
    made = ImageRecord(spec.context.name, spec.target, backend, arch, image.name, image.id)
    made.labels = dict(image.labels)
    record.images.append(made)
    if repository := builder.settings[declared.IMAGE_REPOSITORY]:
        made.pushed = builder.push(spec, image, repository)
