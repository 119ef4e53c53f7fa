"""All that decides what is in an image, and from that its tags and the flags of its build."""

import re
from dataclasses import dataclass

from jaxci.config import Settings, declared
from jaxci.executors.container.engines import Image
from jaxci.system import files
from .build_context import BuildContext

_NETWORK_FLAG = re.compile(r"(?:^| )--(network|net|add-host)[= ](\S+)")


@dataclass(frozen=True)
class Variant:
    """What all the images of a run have in common."""

    backend: str
    architecture: str
    python: str
    indexes: str
    """Their fingerprint. The engine's own cache does not see a change in a secret."""


@dataclass(frozen=True)
class ImageSpec:
    context: BuildContext
    target: str
    variant: Variant
    parent: Image

    @property
    def title(self) -> str:
        return f"{self.context.name} {self.target}"

    @property
    def args(self) -> dict[str, str]:
        args = {"PYTHON_VERSION": self.variant.python, "BACKEND": self.variant.backend}
        args |= self.context.link.args
        if self.target == "final":
            args["INDEXES"] = self.variant.indexes
        return args

    @property
    def labels(self) -> dict[str, str]:
        own = {"jaxci.link": self.context.name, "jaxci.target": self.target}
        own |= {"jaxci.backend": self.variant.backend, "jaxci.python": self.variant.python}
        return own | self.context.kit.labels

    @property
    def latest_name(self) -> str:
        """For people. Nothing here goes by it, since another run can move it."""
        # A name under localhost is never looked for in a public registry.
        tag = f"{self.target}-{self.variant.backend}-{self.variant.architecture}"
        return f"localhost/jaxci/{self.context.name}:{tag}"

    @property
    def name(self) -> str:
        key = [self.context.key, self.parent.id, self.args, self.labels]
        return f"{self.latest_name}-{files.digest(key)}"

    def name_in(self, repository: str) -> str:
        return f"{repository}:{self.context.name}-{self.name.partition(':')[2]}"

    def build_flags(self, settings: Settings, *, needs_loopback: bool) -> list[str]:
        network = _NETWORK_FLAG.findall(" ".join(settings[declared.DOCKER_ARGS]))
        flags = [f"--{'network' if flag == 'net' else flag}={value}" for flag, value in network]
        if needs_loopback and not any(flag.startswith("--network") for flag in flags):
            flags.append("--network=host")
        # Not in the key, so an image keeps the date of the run that built it.
        created = {"org.opencontainers.image.created": f"{settings[declared.BUILD_DATE]}T00:00:00Z"}
        flags += [f"--label={key}={value}" for key, value in (self.labels | created).items()]
        args = self.args | {"BASE_IMAGE": self.parent.name}
        flags += [f"--build-arg={key}={value}" for key, value in args.items()]
        return [*flags, f"--target={self.target}", f"--tag={self.name}"]
