"""Runs inside the test venv, where it is installed as `_jaxci`.

It imports nothing else of jaxci, and works on Python 3.10. jaxci hands it JSON files through the
variables below, and `protocol` declares every message.
"""

IMPORTS_VARIABLE = "_JAXCI_IMPORTS"
PLACES_VARIABLE = "_JAXCI_PLACES"
"""For `--changed`: folders that end in a slash, and whether to note the use of their files."""
PLAN_VARIABLE = "_JAXCI_PLAN"
WORKER_VARIABLE = "_JAXCI_WORKER"
REPORT = "jaxci report: "
"""Starts the one line of JSON that a module prints when it is run with `-m`."""
UNCACHED_MARKER = "jaxci_uncached"
COMPILE_MARKER = "jaxci_compile"
ONLY_OPTION = "--jaxci-only"
