"""What a container or a Slurm job runs: the spec that it has been handed."""

import os
import signal
import sys

from jaxci.cell import spec
from jaxci.system import JaxciError, signals
from .dispatch import run_cell
from .slurm import job_array

given = spec.CellSpec.from_json(os.environ.pop(spec.VARIABLE))
try:
    with signals.as_interrupts():
        record = run_cell(given if given.container else job_array.on_this_node(given))
except JaxciError as error:
    sys.exit(error.message)
except KeyboardInterrupt:
    sys.exit(128 + signal.SIGINT)
sys.exit(record.outcome != "passed")
