"""jaxci: build, audit and test JAX wheels. Every session answers `-- --help`."""

import jaxci
from jaxci.cli import startup
from jaxci.config.projects import discovery

jaxci.register(discovery.enclosing(startup.folder()))
