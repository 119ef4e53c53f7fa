"""jaxci: build, audit and test JAX wheels. Every session answers `-- --help`."""

import jaxci
from jaxci.sessions import start

jaxci.register(start.folder())
