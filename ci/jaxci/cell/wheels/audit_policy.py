"""Judges a native wheel from auditwheel's report. Nothing here runs a process."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from jaxci.cell.venvs import metadata
from jaxci.config.projects.project import AuditPolicy
from jaxci.system import AuditError
from jaxci.system.tables import Table

_LEGACY_LEVELS = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}

# Like a driver, it has to be that of the machine, whose launcher starts the processes.
_MPI = "libmpi"


class Upgrade(msgspec.Struct):
    libs_to_eliminate: list[str] = []


class AuditwheelReport(msgspec.Struct):
    """The output of `auditwheel show --json`."""

    overall_tag: str
    sym_tag: str
    external_libs: dict[str, str | None]
    unsupported_isa: bool = False
    policy_upgrades: dict[str, Upgrade] = {}


@dataclass(frozen=True)
class AuditVerdict:
    external: list[str]
    bundle: list[str]
    bundle_paths: list[str]
    """Where those are on this machine."""
    needs_repair: bool


def level(platform_tag: str) -> tuple[int, int] | None:
    """The oldest C library that a tag promises to work with. Plain `linux` promises nothing."""
    if found := re.match(r"(?:many|musl)linux_(\d+)_(\d+)", platform_tag):
        return int(found[1]), int(found[2])
    return _LEGACY_LEVELS.get(platform_tag.partition("_")[0])


def is_listed(library: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern matches: `foo`, `libfoo.so.6` and `fo*` all match `libfoo.so.7`."""

    def stem(name: str) -> str:
        return re.sub(r"(-[0-9a-f]{8})?(-[\d.]+)?\.so($|[.*].*)", "", name).removeprefix("lib")

    return any(fnmatchcase(stem(library), stem(pattern)) for pattern in patterns)


def judge(
    wheel: Path,
    report: AuditwheelReport,
    policy: AuditPolicy,
    vendor_libraries: Collection[str],
    linked_directly: Collection[str],
) -> AuditVerdict:
    platforms = sorted({tag.platform for tag in metadata.tags(wheel)})
    claimed = min(filter(None, map(level, platforms)), default=None)
    needed = level(report.sym_tag)
    if claimed and (needed is None or needed > claimed):
        raise AuditError(
            f"{wheel.name} is mis-tagged: its symbols need {report.sym_tag}",
            hint="Build it on an older system, or tag it `linux` and let jaxci choose the tag.",
        )
    if report.unsupported_isa:
        raise AuditError(
            f"{wheel.name} needs CPU extensions that its tag does not promise",
            hint="Build it without -march=native and the like.",
        )
    _check_ceiling(wheel, report.sym_tag, policy)

    outside = _outside_libraries(report, claimed or needed)
    bundle = [name for name in outside if is_listed(name, policy.bundle)]
    allowed = [*policy.external, *vendor_libraries, _MPI]
    external = [name for name in outside if name not in bundle and is_listed(name, allowed)]
    unlisted = {*outside} - {*bundle, *external}
    # Where a vendor's library is installed, auditwheel also reports what that one needs.
    if stray := sorted(unlisted.intersection(linked_directly)):
        raise _unlisted_error(wheel, stray)
    needs_tag = bool(needed and not claimed)
    paths = [path for name in bundle if (path := report.external_libs.get(name))]
    return AuditVerdict(external, bundle, paths, needs_repair=bool(bundle) or needs_tag)


def judge_repair(built: Path, repaired: Path, added: Iterable[str], policy: AuditPolicy) -> None:
    """`added` are the files that the repair has put into the wheel."""
    grafted = [Path(name).name for name in sorted(added) if ".libs/lib" in name]
    if stray := [name for name in grafted if not is_listed(name, policy.bundle)]:
        raise _unlisted_error(built, stray)
    platforms = [tag.platform for tag in metadata.tags(repaired)]
    oldest = min(platforms, key=lambda platform: level(platform) or (99, 0))
    _check_ceiling(repaired, oldest, policy)


def check_stable_abi(wheel: Path, report: Table) -> None:
    """`report` is the output of `abi3audit --report`."""
    for library in (each for spec in report["specs"].values() for each in spec.get("wheel", ())):
        result = library["result"]
        wrong = [f"{name}, which is not in the stable ABI" for name in result["non_abi3_symbols"]]
        for name, since in result["future_abi3_objects"].items():
            wrong.append(f"{name}, which is stable only from Python {since}")
        if said := "; ".join(sorted(wrong)[:5]):
            raise AuditError(
                f"{wheel.name} is tagged abi3, and {library['name']} uses {said}",
                hint="Compile it with Py_LIMITED_API, raise the tag's Python, or drop `abi3`.",
            )


def _check_ceiling(wheel: Path, needs: str, policy: AuditPolicy) -> None:
    ceiling, needed = level(policy.ceiling), level(needs)
    if ceiling and (needed is None or needed > ceiling):
        raise AuditError(
            f"{wheel.name} needs {needs}, which is past the project's ceiling of {policy.ceiling}",
            hint=f"Build it in a {policy.ceiling} image, or raise [tool.jaxci.audit] ceiling.",
        )


def _unlisted_error(wheel: Path, libraries: Iterable[str]) -> AuditError:
    return AuditError(
        f"{wheel.name} needs {', '.join(libraries)}, which its users may not have",
        hint="Under [tool.jaxci.audit], list each as `bundle` to ship it in the wheel, or as "
        "`external` if users install it themselves.",
    )


def _outside_libraries(report: AuditwheelReport, target: tuple[int, int] | None) -> list[str]:
    """`external_libs` is by the oldest policy, and later ones allow a few more libraries."""
    reached = level(report.overall_tag)
    if reached and target and reached <= target:
        return []
    for name, upgrade in report.policy_upgrades.items():
        if level(name) == target:
            return upgrade.libs_to_eliminate
    return sorted(report.external_libs)
