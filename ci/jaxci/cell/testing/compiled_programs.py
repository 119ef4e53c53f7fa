"""Decides the compilation cache: its key, whether a run gets it, and what counts as test code."""

import base64
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxci.cell.installation import Installation, Provenance
from jaxci.cell.sources.tree import SourceFile, Tree
from jaxci.cell.wheels import buildenv
from jaxci.config import Project, Settings, declared
from jaxci.guest.program_store import PassedPrograms
from jaxci.guest.protocol import CachePlan
from jaxci.results.cases import Case
from jaxci.results.record import DeviceRecord, Record
from jaxci.system import Command, Runner, files
from . import arguments
from .environment import TestEnvironment

_COMPILER_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "LD_LIBRARY_PATH")


def key(
    made: Provenance,
    environ: Mapping[str, str],
    devices: Sequence[DeviceRecord],
    toolkits: object,
    processor: str,
) -> object:
    """All that can change a compiled program, and that JAX's own key for it could miss."""
    compilers = []
    for wheel in made.wheels:
        if not wheel.filename.endswith("-any.whl") or wheel.name.endswith(("-pjrt", "-plugin")):
            # A release has one compiler for all Pythons. Other builds can share a version string.
            build = made.publishers.get(wheel.name, wheel.sha256)
            compilers.append((wheel.name, wheel.version, build))
    tools = {name: version for name, version in made.packages.items() if name.startswith("nvidia")}
    flags = {name: environ.get(name, "") for name in _COMPILER_VARIABLES}
    kinds = sorted({(device.kind, device.platform_version) for device in devices})
    return [compilers, made.installed, tools, toolkits, flags, kinds, processor]


def scope(project: Project, test_env: Mapping[str, str], args: Sequence[str]) -> str:
    """A test's pass counts only for runs that have the same."""
    # The project's own options can switch on what a test checks.
    options = [word for word in arguments.parse(args).unknown if word.startswith("-")]
    return files.digest([project.name, project.suite_name, test_env, options])


def is_on(settings: Settings, environ: Mapping[str, str]) -> bool:
    """A release is tested as users will run it, and a cached program would not be dumped."""
    is_release = settings[declared.ARTIFACT_TYPE] == "release"
    dumps = "_dump_" in environ.get("XLA_FLAGS", "")
    return settings[declared.COMPILE_CACHE] and not is_release and not dumps


@dataclass(frozen=True)
class Programs:
    folder: Path
    scope: str
    plan: CachePlan | None
    """None where the cache is off."""

    def forget_failures(self, results: Collection[Case]) -> None:
        """Also where the cache is off, since a failure there counts too."""
        for case in results:
            if case.has_failed or case.earlier:
                PassedPrograms(self.folder, self.scope, case.id).forget()


def of_cell(
    tests: TestEnvironment, record: Record, args: Sequence[str], failed_with_it: Collection[str]
) -> Programs:
    """`record` has the devices that were proved, and the tests' variables."""
    context, installation = tests.context, tests.installation
    environ = {**context.settings.environ, **record.test_env}
    machine = buildenv.toolkits(context.settings), _processor(context.runner)
    folder = context.cache.folder(
        "compiled", key(installation.provenance, environ, record.devices, *machine)
    )
    passes = scope(tests.project, record.test_env, args)
    if not is_on(context.settings, environ):
        return Programs(folder, passes, None)
    test_files, helpers = find_test_code(installation.tree, _under_test(installation))
    plan = CachePlan(
        folder=str(folder),
        reads=not context.cache.fresh,
        writes=True,
        uncached=tests.project.config.uncached,
        failed_with_it=sorted(failed_with_it),
        scope=passes,
        test_files=test_files,
        helpers=helpers,
    )
    return Programs(folder, passes, plan)


def find_test_code(tree: Tree, under_test: Collection[str]) -> tuple[dict[str, str], str]:
    """A plan's `test_files` and `helpers`. `under_test` has hashes as a RECORD spells them."""
    test_files, helpers = {}, []
    for file in tree.files:
        if not file.name.endswith((".py", *arguments.CONFIG_FILES)):
            continue
        path = tree.root / file.name
        if _defines_tests(path):
            test_files[str(path)] = file.content
        elif not _is_among(file, under_test):
            helpers.append(file)
    return test_files, files.digest(helpers)


def _under_test(installation: Installation) -> set[str]:
    hashes: set[str] = set()
    for wheel in installation.provenance.wheels:
        if wheel.name in installation.own or wheel.origin == "source":
            hashes.update(installation.venv.files_of(wheel.name).values())
    return hashes


def _defines_tests(path: Path) -> bool:
    """A helper is often named like a test file, as `test_utils.py` is."""
    is_named = files.matches(path.name, "test_*.py", "*_test.py")
    return is_named and path.is_file() and b"def test" in path.read_bytes()


def _is_among(file: SourceFile, under_test: Collection[str]) -> bool:
    if not file.mode or {"conftest.py", "tests", "test"}.intersection(file.name.split("/")):
        return False
    encoded = base64.urlsafe_b64encode(bytes.fromhex(file.content)).decode().rstrip("=")
    return f"sha256={encoded}" in under_test


def _processor(runner: Runner) -> str:
    """XLA compiles for this CPU's instructions, and a CI cache moves between machines."""
    try:
        with Path("/proc/cpuinfo").open() as file:
            text = file.read(1 << 14).partition("\n\n")[0]
    except OSError:
        return runner.query(Command(["sysctl", "-n", "machdep.cpu.brand_string"], Path("/"))).stdout
    return " ".join(re.findall(r"(?m)^(?:model name|flags|Features|CPU part)\s*:(.*)", text))
