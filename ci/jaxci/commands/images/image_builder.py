"""What is done with one image: finding or building it, its smoke test, and pushing it."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.executors.container import engines, run_command
from jaxci.executors.container.engines import Engine, Image
from jaxci.executors.container.run_command import ContainerPlan
from jaxci.system import Cache, Command, ContainerError, Runner
from .image_spec import ImageSpec
from .index_access import IndexAccess

_SMOKE_SECONDS = 600
# An image for an accelerator is built where there is none, and libtpu would ask a server for one.
_SMOKE_FLAGS = ("--network=none", "--env=JAX_PLATFORMS=cpu", "--env=TPU_SKIP_MDS_QUERY=1")
# Another builder does not see the engine's images, and an attestation makes one a list.
_BUILD_ENV = {"DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
_UNSET = ("BUILDX_BUILDER", "DOCKER_DEFAULT_PLATFORM")
_HINTS = {
    "network bridge not found": "The engine has no bridge: set JAXCI_DOCKER_ARGS=--network=host.",
    "buildx component is missing": "Install Docker's buildx plugin.",
    "No interpreter found": "Set JAXCI_IMAGE_ROOT to an image that has this Python.",
    "No solution found": "See the conflict above. A link's `overrides` replace a requirement.",
}


@dataclass
class ImageBuilder:
    engine: Engine
    access: IndexAccess
    settings: Settings
    scratch: Path
    cache: Cache
    runner: Runner

    def tested(self, spec: ImageSpec, smoke_tests: Sequence[str]) -> Image:
        """Finds the image in the engine, or pulls an earlier run's, or else builds it. Tests it."""
        with self.runner.journal.step(spec.title) as step:
            step.detail = spec.name
            known = None if self.cache.fresh else self._find(spec) or self._pull(spec)
            step.cached = bool(known)
            image = known or self._build(spec)
        # An image that nothing has been run in has not been tested at all.
        commands = smoke_tests or [":"]
        with self.runner.journal.step(f"smoke {spec.title}") as step:
            entry = self.cache.entry("smoke-tests", [image.id, commands])
            step.cached = entry.ensure(lambda _: self._smoke_test(spec, image, commands))
        self._tag(spec, image.name, spec.latest_name)
        return image

    def push(self, spec: ImageSpec, image: Image, repository: str) -> str:
        """Pushes the image, and returns `REPOSITORY@sha256:…`."""
        name = spec.name_in(repository)
        digest_file = self.scratch / "digest"
        with self.runner.journal.step(f"push {spec.title}") as step:
            self._tag(spec, image.reference, name)
            flags = [f"--digestfile={digest_file}"] if self.engine.name == "podman" else []
            finished = self.runner.run(self.engine.command("push", *flags, name))
            hint = f"Check the repository's name, and `{self.engine.program} login`."
            finished.check(ContainerError, f"pushing {name}", hint)
            if self.runner.dry_run:
                return ""
            said = f"digest: {digest_file.read_text()}" if flags else finished.tail
            if not (digests := re.findall(r"digest: (sha256:[0-9a-f]{64})", said)):
                raise ContainerError(f"pushing {name} told no digest", output=finished.tail)
            step.detail = f"{repository}@{digests[-1]}"
            return step.detail

    def _build(self, spec: ImageSpec) -> Image:
        folder = self.scratch / "contexts" / spec.context.name
        spec.context.write(folder, self.cache, self.runner)
        argv = [self.engine.program, "build"]
        argv += spec.build_flags(self.settings, needs_loopback=self.access.needs_loopback)
        if self.cache.fresh:
            argv.append("--no-cache")
        if self.engine.name == "docker":
            argv.append("--progress=plain")
        argv += ["--secret=id=indexes,src=indexes", str(folder)]
        unset = {name: None for name in _UNSET if name in self.runner.environ}
        # Not in the cache, which a CI service may store.
        with tempfile.TemporaryDirectory(prefix="jaxci-image-") as private:
            self.runner.write(Path(private, "indexes"), self.access.script)
            finished = self.runner.run(Command(argv, Path(private), {**_BUILD_ENV, **unset}))
        hint = next((hint for sign, hint in _HINTS.items() if sign in finished.tail), "")
        finished.check(ContainerError, f"building {spec.title}", hint)
        image = Image(spec.name) if self.runner.dry_run else self._find(spec)
        if not image:
            raise ContainerError(f"building {spec.title} succeeded, and left no image {spec.name}")
        return image

    def _pull(self, spec: ImageSpec) -> Image | None:
        repository = self.settings[declared.IMAGE_REPOSITORY]
        if not repository or self.settings[declared.DOCKER_PULL] == "never":
            return None
        staged = spec.name_in(repository)
        if self.runner.run(self.engine.command("pull", staged)).status != 0:
            return None
        self._tag(spec, staged, spec.name)
        return self._find(spec)

    def _smoke_test(self, spec: ImageSpec, image: Image, commands: Sequence[str]) -> None:
        hint = f"To look inside: {self.engine.program} run --rm -it {image.name} sh"
        for command in commands:
            plan = ContainerPlan(self.engine, image, run_command.unique_name("smoke"), _SMOKE_FLAGS)
            with run_command.removed_afterwards(plan, self.runner):
                shell = plan.command(["/bin/sh", "-ec", command])
                finished = self.runner.run(shell, timeout=_SMOKE_SECONDS)
            finished.check(ContainerError, f"the smoke test `{command}` of {spec.title}", hint)

    def _find(self, spec: ImageSpec) -> Image | None:
        return engines.inspect(self.engine, spec.name, self.runner)

    def _tag(self, spec: ImageSpec, source: str, name: str) -> None:
        finished = self.runner.run(self.engine.command("tag", source, name))
        finished.check(ContainerError, f"tagging {spec.title}")
