"""What a setting is. `declared/` has them all."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .kinds import Kind

T = TypeVar("T")


@dataclass(frozen=True)
class Setting(Generic[T]):
    name: str
    kind: Kind[T]
    default: str
    help: str
    secret: bool = False

    @property
    def key(self) -> str:
        """Its name in `[tool.jaxci]`."""
        return self.name.removeprefix("JAXCI_").lower().replace("_", "-")


SETTINGS: dict[str, Setting[Any]] = {}


def declare(
    name: str, kind: Kind[T], help: str, *, default: str = "", secret: bool = False
) -> Setting[T]:
    setting = SETTINGS[name] = Setting(name, kind, default or kind.default, help, secret)
    return setting
