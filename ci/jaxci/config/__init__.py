"""Settings, projects and backends: env files and TOML, and the types that they load into."""

from .backends.schema import Backend
from .projects.project import CellName, Project
from .settings import declared
from .settings.values import Settings

__all__ = ["Backend", "CellName", "Project", "Settings", "declared"]
