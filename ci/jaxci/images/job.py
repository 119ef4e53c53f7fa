"""The images of one backend and architecture, from start to finish."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from jaxci.containers import engines
from jaxci.containers.engines import Engine, Image
from jaxci.images import access, planning
from jaxci.images import chain as chains
from jaxci.images.building import Builder, Order
from jaxci.images.chain import Chain
from jaxci.images.contexts import Context
from jaxci.projects.model import Cell, Project
from jaxci.results.images import ImageRecord
from jaxci.results.record import Record
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.system.cache import Cache
from jaxci.system.errors import ContainerError
from jaxci.system.runner import Runner
from jaxci.venvs import cache_cleanup, indexes


def native_architecture() -> str:
    return declared.ARCHITECTURES.get(platform.machine().lower(), platform.machine())


def run(
    cell: Cell, project: Project, settings: Settings, record: Record, runner: Runner, *, fresh: bool
) -> None:
    chain, native = chains.load(project), native_architecture()
    arch = settings[declared.IMAGE_ARCH] or native
    names = chain.select(settings[declared.IMAGE_LINKS], arch)
    backend = project.backend(cell.backend, settings, cell.job)
    root_name = settings[declared.IMAGE_ROOT] or backend.container.image
    if not root_name:
        raise ContainerError(
            f"the backend {backend.name} has no image to start from",
            hint="Set JAXCI_IMAGE_ROOT, or container.image in the backend's table.",
        )
    engine = Engine(settings[declared.DOCKER_ENGINE] or "docker")
    root = Image(root_name.replace("{python}", cell.python.rstrip("t")))
    with runner.journal.unless_dry_run(ContainerError):
        if arch != native:
            raise ContainerError(
                f"images for {arch} cannot be built on this {native} machine",
                hint="Their wheels and tests run natively, so use a runner of that kind.",
            )
        engine = engines.find(settings, runner)
        pull = settings[declared.DOCKER_PULL]
        root = engines.obtain(engine, root.name, pull, runner, setting=declared.IMAGE_ROOT.name)
        if root.architecture not in ("", arch):
            raise ContainerError(
                f"the image {root.name} is for {root.architecture}, not {arch}",
                hint="Pull it again with JAXCI_DOCKER_PULL=always, or set JAXCI_IMAGE_ROOT.",
            )
    record.container = engines.for_record(engine, root)
    if backend.platform != "cpu":
        record.unproved.append(f"that the images compute on {backend.hardware}")

    with (
        Cache(settings[declared.CACHE_DIR], runner.journal, fresh=fresh) as cache,
        cache_cleanup.around(cache, settings[declared.CACHE_LIMIT]),
    ):
        planner = planning.Planner(project, settings, cache, runner, record)
        contexts = planner.contexts(chain, names, cell.python, backend)
        with cache.scratch("images") as scratch, access.granted(project, runner.environ) as granted:
            builder = Builder(engine, granted, settings, scratch, cache, runner)
            fingerprint = indexes.configured(runner.environ, project.home).fingerprint
            _Walk(chain, cell, arch, fingerprint, builder, record, {"": root}).run(contexts, names)


@dataclass
class _Walk:
    chain: Chain
    cell: Cell
    architecture: str
    indexes: str
    """Their fingerprint. The engine's own cache does not see a change in a secret."""
    builder: Builder
    record: Record
    mealkits: dict[str, Image]
    """Those that have passed, for their children to be built on."""
    failures: list[ContainerError] = field(default_factory=list)

    def run(self, contexts: Mapping[str, Context], names: Sequence[str]) -> None:
        """A link that fails stops its descendants, and no others."""
        for name, context in contexts.items():
            if self.chain.links[name].parent not in self.mealkits:
                self.builder.runner.journal.note(f"{name} is not built, since its parent failed")
                continue
            with self._noting_failure():
                orders = [self._order(context, target) for target in planning.TARGETS]
                made = [(o, self._tested(o)) for o in (orders if name in names else orders[:1])]
                self.mealkits[name] = made[0][1]
                for order, image in made if name in names else ():
                    self._deliver(order, image)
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

    def _order(self, context: Context, target: str) -> Order:
        link, cell = self.chain.links[context.link], self.cell
        facts = {"link": context.link, "target": target, "backend": cell.backend}
        labels = {f"jaxci.{key}": value for key, value in (facts | {"python": cell.python}).items()}
        args = {"PYTHON_VERSION": cell.python, "BACKEND": cell.backend, **link.args}
        args |= {"INDEXES": self.indexes} if target == "final" else {}
        variant, parent = f"{cell.backend}-{self.architecture}", self.mealkits[link.parent]
        return Order(context, target, variant, parent, args, labels | context.kit.labels)

    def _tested(self, order: Order) -> Image:
        image = self.builder.obtain(order)
        commands = self.chain.smoke_tests(order.context.link, order.target)
        # An image that nothing has been run in has not been tested at all.
        self.builder.smoke_test(order, image, commands or [":"])
        return image

    def _deliver(self, order: Order, image: Image) -> None:
        link, backend = order.context.link, self.cell.backend
        made = ImageRecord(link, order.target, backend, self.architecture, image.name, image.id)
        made.labels = dict(image.labels)
        self.record.images.append(made)
        if repository := self.builder.settings[declared.IMAGE_REPOSITORY]:
            made.pushed = self.builder.push(order, image, repository)
