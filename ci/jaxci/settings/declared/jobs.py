"""A run as one job among many."""

from jaxci.settings import kinds
from jaxci.settings.declaring import declare

LEG = declare(
    "JAXCI_LEG",
    kinds.TEXT,
    "",
    "The name of this job's row in the matrix, by which `report` knows it.",
)
