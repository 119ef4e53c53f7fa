"""What every test of a cell depends on, whether or not it can be seen to."""

import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxci.cell.testing import arguments, guest_files, variables
from jaxci.cell.testing.environment import TestEnvironment
from jaxci.cell.testing.pytest_command import PytestCall
from jaxci.config import declared
from jaxci.results.record import DeviceRecord
from jaxci.system import files
from .snapshot import Snapshot

# Native code, and Python as it starts, read these unseen.
_READ_UNSEEN = (
    *variables.RECORDED_PREFIXES,
    *("PYTHON", "LD_", "DYLD_", "LANG", "LC_", "TZ", "OMP_", "MKL_", "OPENBLAS_", "NPY_"),
    *("CUDA_", "CUDNN_", "CUBLAS_", "NVIDIA_", "HIP_", "HSA_", "ROCM_", "ZE_", "SYCL_"),
)
_OF_THIS_MACHINE = re.compile(r"PATH|_JAXCI_.*|\w*VISIBLE_\w*|PYTHONUNBUFFERED")
# These change only what pytest shows, in which order it runs, or when it stops.
_HARMLESS = {
    *("verbose", "quiet", "tbstyle", "reportchars", "durations", "durations_min", "color"),
    *("showlocals", "no_header", "disable_warnings", "maxfail", "numprocesses", "dist"),
    *("failedfirst", "lf"),
}


def of_cell(
    tests: TestEnvironment, call: PytestCall, devices: Sequence[DeviceRecord], now: Snapshot
) -> dict[str, str]:
    """A digest of each, by what a reason calls it."""
    installation = tests.installation
    made, own = installation.provenance, installation.own
    names = {name for name in now.environ if name.startswith(_READ_UNSEEN)}
    names = {name for name in {*names, *tests.variables} if not _OF_THIS_MACHINE.fullmatch(name)}
    own_code = [path.read_text() for path in sorted(Path(__file__).parent.glob("*.py"))]
    conditions = {
        "jaxci": [guest_files.for_site_packages(), own_code, sys.version_info[:2]],
        "the Python": [installation.python, platform.system(), platform.machine()],
        "the packages": [
            {name: version for name, version in made.packages.items() if name not in own},
            {wheel.name: wheel.sha256 for wheel in made.wheels if wheel.name not in own},
            [content for name, content in now.installed.items() if name.endswith("points.txt")],
            [made.direct_urls, made.installed],
        ],
        "the device": [(each.platform, each.kind, each.platform_version) for each in devices],
        "the variables": {name: now.without_paths(now.environ.get(name, "")) for name in names},
        "the check of portability": call.checks_portability,
        "the time limit": tests.context.settings[declared.TEST_TIMEOUT],
    }
    return {name: files.digest(value) for name, value in conditions.items()}


def of_arguments(call: PytestCall, now: Snapshot, paths: Sequence[str], *, but: str = "") -> str:
    """A digest of `paths`, and of pytest's options that can change a result, less `but`."""
    parsed = arguments.parse(call.args)
    options = {k: v for k, v in parsed.options.items() if k not in (*_HARMLESS, but)}
    words = [list(each) for each in (parsed.unknown, parsed.doubtful, call.tests)]
    stated = [options, words, list(paths), str(call.folder)]
    return files.digest([now.without_paths(repr(stated)), call.marker, call.without_marker])
