"""Every setting. Parsing, `nox -s settings`, docs/settings.md and redaction all come from here."""

# In the order that they are shown in.
# isort: off
# ruff: noqa: F403, F405
from jaxci.settings.declaring import SETTINGS as SETTINGS, Setting as Setting
from jaxci.settings.declared.places import *
from jaxci.settings.declared.packages import *
from jaxci.settings.declared.backends import *
from jaxci.settings.declared.tests import *
from jaxci.settings.declared.bazel import *
from jaxci.settings.declared.containers import *
from jaxci.settings.declared.jobs import *
from jaxci.settings.declared.halting import *
from jaxci.settings.declared.sources import *
from jaxci.settings.declared.images import *
from jaxci.settings.declared.perf import *
from jaxci.settings.declared.slurm import *
from jaxci.settings.declared.publishing import *

ALIASES = {"JAXCI_JAX_GIT_DIR": PROJECT_DIR}
