"""Settings, projects and backends: env files and TOML, and the types that they load into."""

from jaxci.config.backends.schema import Backend
from jaxci.config.projects.project import CellName, Project
from jaxci.config.settings import declared
from jaxci.config.settings.values import Settings

__all__ = ["Backend", "CellName", "Project", "Settings", "declared"]
