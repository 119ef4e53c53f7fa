"""Every setting. Parsing, `nox -s settings`, docs/settings.md and redaction all come from here."""

# In the order that they are shown in.
# isort: off
# ruff: noqa: F403, F405
from jaxci.config.settings.setting import SETTINGS as SETTINGS
from jaxci.config.settings.setting import Setting as Setting
from jaxci.config.settings.declared.places import *
from jaxci.config.settings.declared.packages import *
from jaxci.config.settings.declared.backends import *
from jaxci.config.settings.declared.tests import *
from jaxci.config.settings.declared.bazel import *
from jaxci.config.settings.declared.containers import *
from jaxci.config.settings.declared.places import *
from jaxci.config.settings.declared.halt import *
from jaxci.config.settings.declared.sources import *
from jaxci.config.settings.declared.images import *
from jaxci.config.settings.declared.perf import *
from jaxci.config.settings.declared.slurm import *
from jaxci.config.settings.declared.publish import *

ALIASES = {"JAXCI_JAX_GIT_DIR": PROJECT_DIR}
