"""Puts native wheels through auditwheel, and repairs or retags them where the policy says so."""

import os
import sys
import sysconfig
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import structs

from jaxci.cell.venvs import metadata
from jaxci.cell.venvs.request import Wheel
from jaxci.config.projects.project import AuditPolicy
from jaxci.system import AuditError, Cache, Command, Finished, Runner, files
from . import audit_contents, audit_excluding, audit_policy, audit_run_paths
from .audit_policy import AuditVerdict, AuditwheelReport

_VERDICT = "verdict.json"
# Raise it with any change to the checks or the repair, so that cached results are made again.
_REVISION = "3"


@dataclass(frozen=True)
class Auditor:
    vendor_libraries: Collection[str]
    cache: Cache
    runner: Runner

    def audit(self, wheel: Wheel, policy: AuditPolicy) -> Wheel:
        """The wheel to use from here on: this one, or its repaired copy."""
        if not wheel.sha256:
            self.runner.journal.note("a wheel with native code then goes through auditwheel")
            return wheel
        audit_contents.check_lfs_pointers(wheel.path)
        if sys.platform != "linux":
            if any(tag.platform != "any" for tag in metadata.tags(wheel.path)):
                self.runner.journal.note(f"{wheel.name} is not audited: auditwheel is for Linux")
            return wheel
        if not metadata.is_native(wheel.path):
            return wheel
        with self.runner.journal.step(f"audit {wheel.name}") as step:
            if all(tag.platform == "any" for tag in metadata.tags(wheel.path)):
                raise AuditError(
                    f"{wheel.path.name} holds native code, and is tagged for any platform",
                    hint="Have the build backend make a platform wheel.",
                )
            key = [wheel.sha256, wheel.path.name, policy, self.vendor_libraries, _version()]
            entry = self.cache.entry("audits", key)
            step.cached = entry.ensure(lambda folder: self._examine(wheel.path, policy, folder))
            if self.runner.dry_run and not step.cached:
                return wheel
            verdict = msgspec.json.decode((entry.path / _VERDICT).read_bytes(), type=AuditVerdict)
            if verdict.needs_repair:
                # The libraries that go into the wheel are inputs as much as the wheel is.
                copied = filter(Path.is_file, map(Path, verdict.bundle_paths))
                entry = self.cache.entry("wheels", [key, [*map(files.sha256, copied)]])
                step.cached &= entry.ensure(
                    lambda to: self._repair(wheel.path, verdict, policy, to)
                )
                if self.runner.dry_run and not step.cached:
                    return wheel
                [(path, sha256)] = entry.hashes().items()
                wheel = metadata.read(path, wheel.origin, sha256)
            step.detail = _describe(wheel.path, verdict)
            return wheel

    def _examine(self, wheel: Path, policy: AuditPolicy, folder: Path) -> None:
        finished = self._ask("-m", "auditwheel", "show", "--json", wheel)
        if self.runner.dry_run:
            return
        metadata.verify_record(wheel)
        finished.check(AuditError, f"auditing {wheel.name}", finished.stdout.strip())
        self._check_stable_abi(wheel)
        linked = self._check_binaries(wheel)
        report = msgspec.json.decode(finished.stdout, type=AuditwheelReport)
        report = self._without_external_needs(wheel, report, policy)
        verdict = audit_policy.judge(wheel, report, policy, self.vendor_libraries, linked)
        (folder / _VERDICT).write_bytes(msgspec.json.encode(verdict))

    def _without_external_needs(
        self, wheel: Path, report: AuditwheelReport, policy: AuditPolicy
    ) -> AuditwheelReport:
        """The report, less the needs of libraries that only happen to be on this machine."""
        found = (name for name, path in report.external_libs.items() if path)
        outside = [name for name in found if not audit_policy.is_listed(name, policy.bundle)]
        if not outside:
            return report
        finished = self._ask(audit_excluding.__file__, wheel, *outside)
        finished.check(AuditError, f"auditing {wheel.name}")
        return structs.replace(report, **msgspec.json.decode(finished.stdout))

    def _check_stable_abi(self, wheel: Path) -> None:
        """An `abi3` wheel gets installed on later Pythons, which need not have what it uses."""
        if all(tag.abi != "abi3" for tag in metadata.tags(wheel)):
            return
        finished = self._ask("-m", "abi3audit", "--strict", "--report", wheel)
        if finished.stdout.startswith("{"):
            audit_policy.check_stable_abi(wheel, msgspec.json.decode(finished.stdout))
        finished.check(AuditError, f"checking the abi3 tag of {wheel.name}")

    def _check_binaries(self, wheel: Path) -> set[str]:
        with self.cache.scratch("audit") as scratch:
            return audit_contents.check_binaries(wheel, scratch)

    def _repair(self, wheel: Path, verdict: AuditVerdict, policy: AuditPolicy, to: Path) -> None:
        excludes = [f"--exclude={name}" for name in verdict.external]
        command = self._python(
            "-m", "auditwheel", "repair", "--plat=auto", *excludes, "-w", to, wheel
        )
        hint = "A library to bundle must be installed here, or be on LD_LIBRARY_PATH."
        self.runner.run(command).check(AuditError, f"repairing {wheel.name}", hint)
        if self.runner.dry_run:
            return
        [repaired] = to.glob("*.whl")
        if verdict.bundle:
            # A bundled library can need its own run path only to reach an external one.
            libraries = verdict.bundle_paths if verdict.external else []
            command = self._python(audit_run_paths.__file__, wheel, repaired, *libraries)
            self.runner.run(command).check(AuditError, f"repairing {wheel.name}")
            self._check_binaries(repaired)
        metadata.verify_record(repaired)
        with zipfile.ZipFile(wheel) as before, zipfile.ZipFile(repaired) as after:
            added = {*after.namelist()} - {*before.namelist()}
        audit_policy.judge_repair(wheel, repaired, added, policy)

    def _ask(self, *argv: str | Path) -> Finished:
        """Captures a tool's report, and logs it too."""
        finished = self.runner.run(self._python(*argv), capture=True)
        self.runner.journal.log(finished.stdout)
        return finished

    def _python(self, *argv: str | Path) -> Command:
        # patchelf lies beside jaxci's own scripts, which need not be on PATH.
        search = [sysconfig.get_path("scripts"), self.runner.environ.get("PATH", "")]
        env = {"PATH": os.pathsep.join(search), "SOURCE_DATE_EPOCH": str(files.YEAR_1980)}
        return Command([sys.executable, "-P", *argv], Path.cwd(), env, umask=0o022)


def _version() -> list[str]:
    from importlib.metadata import version

    return [_REVISION, version("auditwheel"), version("abi3audit")]


def _describe(wheel: Path, verdict: AuditVerdict) -> str:
    parts = [wheel.stem.rpartition("-")[2]]
    if verdict.bundle:
        parts.append(f"bundles {', '.join(verdict.bundle)}")
    if verdict.external:
        parts.append(f"external: {', '.join(verdict.external)}")
    return "; ".join(parts)
