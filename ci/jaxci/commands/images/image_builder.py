"""What is done with one image: finding or building it, its smoke test, and pushing it."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.executors.container import engines
from jaxci.executors.container.engines import Engine, Image
from jaxci.system import Cache, Command, ContainerError, Runner, files
from .build_context import BuildContext
from .index_access import IndexAccess

_SMOKE_SECONDS = 600
# An image for an accelerator is built where there is none, and libtpu would ask a server for one.
_SMOKE_FLAGS = ("--network=none", "--env=JAX_PLATFORMS=cpu", "--env=TPU_SKIP_MDS_QUERY=1")
_NETWORK_FLAG = re.compile(r"(?:^| )--(network|net|add-host)[= ](\S+)")
_HINTS = {
    "network bridge not found": "The engine has no bridge: set JAXCI_DOCKER_ARGS=--network=host.",
    "buildx component is missing": "Install Docker's buildx plugin.",
    "No interpreter found": "Set JAXCI_IMAGE_ROOT to an image that has this Python.",
    "No solution found": "See the conflict above. A link's `overrides` replace a requirement.",
}


@dataclass(frozen=True)
class ImageSpec:
    """All that decides what is in an image."""

    context: BuildContext
    target: str
    variant: str
    """`BACKEND-ARCH`."""
    parent: Image
    args: Mapping[str, str]
    labels: Mapping[str, str]

    @property
    def title(self) -> str:
        return f"{self.context.link} {self.target}"

    @property
    def tag(self) -> str:
        key = [self.context.key, self.parent.id, self.args, self.labels]
        return f"{self.target}-{self.variant}-{files.digest(key)}"

    def named(self, tag: str) -> str:
        # A name under localhost is never looked for in a public registry.
        return f"localhost/jaxci/{self.context.link}:{tag}"

    def staged(self, repository: str) -> str:
        return f"{repository}:{self.context.link}-{self.tag}"


@dataclass
class ImageBuilder:
    engine: Engine
    access: IndexAccess
    settings: Settings
    scratch: Path
    cache: Cache
    runner: Runner

    def obtain(self, spec: ImageSpec) -> Image:
        """Finds the image in the engine, or pulls an earlier run's, or else builds it."""
        name = spec.named(spec.tag)
        with self.runner.journal.step(spec.title) as step:
            step.detail = name
            image = None if self.cache.fresh else self._inspect(name) or self._pull(spec, name)
            step.cached = bool(image)
            if not image:
                self._build(spec, name)
                image = Image(name) if self.runner.dry_run else self._inspect(name)
            if not image:
                raise ContainerError(f"building {spec.title} succeeded, and left no image {name}")
            return image

    def smoke_test(self, spec: ImageSpec, image: Image, commands: Sequence[str]) -> None:
        def try_all(_: Path) -> None:
            for command in commands:
                self._try(spec, image, command)

        with self.runner.journal.step(f"smoke {spec.title}") as step:
            step.cached = self.cache.entry("smoke-tests", [image.id, commands]).ensure(try_all)
        # For people. Nothing here goes by it, since another run can move it.
        latest = spec.named(f"{spec.target}-{spec.variant}")
        self._run(f"tagging {spec.title}", "tag", image.name, latest)

    def push(self, spec: ImageSpec, image: Image, repository: str) -> str:
        """Pushes the image, and returns `REPOSITORY@sha256:…`."""
        name, note = spec.staged(repository), self.scratch / "digest"
        with self.runner.journal.step(f"push {spec.title}") as step:
            self._run(f"tagging {spec.title}", "tag", image.id or image.name, name)
            flags = [f"--digestfile={note}"] if self.engine.name == "podman" else []
            finished = self.runner.run(self.engine.command("push", *flags, name))
            hint = f"Check the repository's name, and `{self.engine.program} login`."
            finished.check(ContainerError, f"pushing {name}", hint)
            if self.runner.dry_run:
                return ""
            said = f"digest: {note.read_text()}" if flags else finished.tail
            if not (digests := re.findall(r"digest: (sha256:[0-9a-f]{64})", said)):
                raise ContainerError(f"pushing {name} told no digest", output=finished.tail)
            step.detail = f"{repository}@{digests[-1]}"
            return step.detail

    def _command(self, spec: ImageSpec, name: str, context: Path, secret: Path) -> Command:
        network = _NETWORK_FLAG.findall(" ".join(self.settings[declared.DOCKER_ARGS]))
        flags = [f"--{'network' if flag == 'net' else flag}={value}" for flag, value in network]
        if self.access.needs_loopback and not any(f.startswith("--network") for f in flags):
            flags.append("--network=host")
        flags += ["--no-cache"] if self.cache.fresh else []
        flags += ["--progress=plain"] if self.engine.name == "docker" else []
        # Not in the key, so an image keeps the date of the run that built it.
        created = f"{self.settings[declared.BUILD_DATE]}T00:00:00Z"
        labels = {**spec.labels, "org.opencontainers.image.created": created}
        flags += [f"--label={key}={value}" for key, value in labels.items()]
        args = {**spec.args, "BASE_IMAGE": spec.parent.name}
        flags += [f"--build-arg={key}={value}" for key, value in args.items()]
        flags += [f"--secret=id=indexes,src={secret.name}", f"--target={spec.target}"]
        # Another builder does not see the engine's images, and an attestation makes one a list.
        env = {"DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        unset = dict.fromkeys(
            {"BUILDX_BUILDER", "DOCKER_DEFAULT_PLATFORM"} & {*self.runner.environ}
        )
        argv = [self.engine.program, "build", *flags, f"--tag={name}", str(context)]
        return Command(argv, secret.parent, {**env, **unset})

    def _build(self, spec: ImageSpec, name: str) -> None:
        context = self.scratch / "contexts" / spec.context.link
        spec.context.write(context, self.cache, self.runner)
        # Not in the cache, which a CI service may store.
        with tempfile.TemporaryDirectory(prefix="jaxci-image-") as private:
            secret = self.runner.write(Path(private, "indexes"), self.access.script)
            finished = self.runner.run(self._command(spec, name, context, secret))
        hint = next((hint for sign, hint in _HINTS.items() if sign in finished.tail), "")
        finished.check(ContainerError, f"building {spec.title}", hint)

    def _pull(self, spec: ImageSpec, name: str) -> Image | None:
        repository = self.settings[declared.IMAGE_REPOSITORY]
        if not repository or self.settings[declared.DOCKER_PULL] == "never":
            return None
        staged = spec.staged(repository)
        if self.runner.run(self.engine.command("pull", staged)).status != 0:
            return None
        self._run(f"tagging {spec.title}", "tag", staged, name)
        return self._inspect(name)

    def _try(self, spec: ImageSpec, image: Image, command: str) -> None:
        container = f"jaxci-smoke-{os.urandom(4).hex()}"
        flags = ("--rm", "--init", "--pull=never", f"--name={container}", *_SMOKE_FLAGS)
        argv = ("run", *flags, "--entrypoint=/bin/sh", image.id or image.name, "-ec", command)
        ended = False
        try:
            finished = self.runner.run(self.engine.command(*argv), timeout=_SMOKE_SECONDS)
            ended = not finished.timed_out
        finally:
            if not ended:
                engines.remove(self.engine, container, self.runner)
        hint = f"To look inside: {self.engine.program} run --rm -it {image.name} sh"
        finished.check(ContainerError, f"the smoke test `{command}` of {spec.title}", hint)

    def _inspect(self, name: str) -> Image | None:
        return engines.inspect(self.engine, name, self.runner)

    def _run(self, doing: str, *argv: str) -> None:
        self.runner.run(self.engine.command(*argv)).check(ContainerError, doing)
