"""jaxci: build, audit and test JAX wheels. Every session answers `-- --help`."""

import jaxci
from jaxci.projects import discovery
from jaxci.sessions import start

jaxci.register(discovery.enclosing(start.folder()))
