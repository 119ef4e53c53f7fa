"""Every setting. Parsing, `nox -s settings`, docs/settings.md and redaction all come from here."""

# In the order that they are shown in.
# isort: off
# ruff: noqa: F403, F405
from jaxci.config.settings.setting import SETTINGS as SETTINGS, Setting as Setting
from .places import *
from .packages import *
from .backends import *
from .tests import *
from .bazel import *
from .executors import *
from .commands import *

ALIASES = {"JAXCI_JAX_GIT_DIR": PROJECT_DIR}
