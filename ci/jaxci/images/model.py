"""What `[tool.jaxci.images.NAME]` declares. docs/images.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta

from jaxci.backends.model import Variables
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
    sources: list[SourceName] = []
    requirements: list[Line] = []
    overrides: list[Line] = []
    files: list[str] = []
    args: Variables = {}
    smoke: list[str] = []
    mealkit_smoke: list[str] = []
