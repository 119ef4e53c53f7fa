"""The links of the chain: the bundled ones, with the project's laid over them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from jaxci.config import Project
from jaxci.config.backends.schema import Variables
from jaxci.system import ProjectError, SettingsError, bundled, did_you_mean, tables
from jaxci.system.tables import Declaration

SourceName = Annotated[str, Meta(pattern=r"^[\w.-]+(\[[\w., -]*\])?$")]
Line = Annotated[str, Meta(pattern=r"^[^\n]+$")]


class Link(Declaration, frozen=True):
    parent: str = "jax"
    """The link whose mealkit it is built on. Empty for the root image."""
    dockerfile: str = ""
    default: bool = True
    """It is built when no link is named."""
    architectures: tuple[Literal["amd64", "arm64"], ...] = ("amd64", "arm64")
    wheels: bool = False
    """It holds those of the `build` cell."""
    workload: str = ""
    """The one whose packages and versions it has."""
    sources: list[SourceName] = []
    requirements: list[Line] = []
    overrides: list[Line] = []
    files: list[str] = []
    args: Variables = {}
    smoke: list[str] = []
    mealkit_smoke: list[str] = []


FOLDER = bundled.BUILD / "images"
_WHERE = "tool.jaxci.images"
# It becomes part of an image's name and of a tag.
_NAME = re.compile(r"(?=.{1,40}$)[a-z0-9]+([._-][a-z0-9]+)*")


@dataclass(frozen=True)
class Chain:
    links: Mapping[str, Link]
    """Each with the whole path of its Dockerfile."""

    def lineage(self, name: str) -> list[str]:
        """The links from the first one down to `name`."""
        names = [name]
        while parent := self.links[names[0]].parent:
            if parent not in self.links:
                raise ProjectError(
                    f"{_WHERE}.{names[0]} has the parent {parent}, which is no link",
                    hint=did_you_mean(parent, self.links) or self._listed,
                )
            if parent in names:
                circle = " → ".join([parent, *names[: names.index(parent) + 1]])
                raise ProjectError(f"{_WHERE}: the parents go round in a circle: {circle}")
            names.insert(0, parent)
        return names

    def workload_of(self, name: str) -> str:
        """The link's own, or else its nearest ancestor's."""
        named = (self.links[link].workload for link in reversed(self.lineage(name)))
        return next(filter(None, named), "")

    def select(self, asked: Sequence[str], architecture: str) -> list[str]:
        for name in asked:
            if name not in self.links:
                hint = did_you_mean(name, self.links) or self._listed
                raise SettingsError(f"the chain has no link {name}", hint=hint)
            if not self._is_for(name, architecture):
                raise SettingsError(
                    f"the image {name} is not built for {architecture}",
                    hint=f"Leave it out, or set `architectures` under [{_WHERE}.{name}].",
                )
        default = [name for name, link in self.links.items() if link.default]
        names = list(asked) or [name for name in default if self._is_for(name, architecture)]
        if not names:
            raise SettingsError(
                f"no link is built by default for {architecture}", hint=self._listed
            )
        return names

    def with_ancestors(self, names: Sequence[str]) -> list[str]:
        """These links and their ancestors, in an order to build them in."""
        return list(dict.fromkeys(link for name in names for link in self.lineage(name)))

    def smoke_tests(self, name: str, target: str) -> list[str]:
        """A link's smoke tests and its ancestors', since each image is resolved anew."""
        commands = []
        for link in map(self.links.__getitem__, self.lineage(name)):
            commands += link.smoke if target == "final" else link.mealkit_smoke
        return commands

    def _is_for(self, name: str, architecture: str) -> bool:
        return all(architecture in self.links[link].architectures for link in self.lineage(name))

    @property
    def _listed(self) -> str:
        return f"The links are {', '.join(self.links)}."


def load(project: Project) -> Chain:
    own = project.config.images
    links = {}
    for name, table in tables.overlay(tables.read(FOLDER / "chain.toml"), own).items():
        if not _NAME.fullmatch(name):
            hint = "Use up to 40 lower-case letters and digits, with single dashes between them."
            raise ProjectError(f"{_WHERE}: {name!r} cannot be the name of an image", hint=hint)
        link = tables.convert(table, Link, f"{_WHERE}.{name}")
        folder = project.home if own.get(name, {}).get("dockerfile") else FOLDER
        links[name] = replace(link, dockerfile=str(folder / (link.dockerfile or "Dockerfile.jax")))
    chain = Chain(links)
    chain.with_ancestors(list(links))  # It refuses a missing parent, and a circle.
    return chain
