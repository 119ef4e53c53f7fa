"""Puts native wheels through auditwheel, and repairs or retags them where the policy says so."""

import os
import sys
import sysconfig
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
from msgspec import structs

from jaxci.cell.venvs import metadata
from jaxci.cell.venvs.request import Wheel
from jaxci.config.projects.project import AuditPolicy
from jaxci.system import AuditError, Cache, Command, Runner, files
from . import audit_contents, audit_excluding, audit_policy, audit_run_paths
from .audit_policy import Abi3Report, AuditVerdict, AuditwheelReport

_VERDICT = "verdict.json"
# Raise it with any change to the checks or the repair, so that cached results are made again.
_REVISION = "2"


@dataclass
class Auditor:
    rules: AuditPolicy
    vendor_libraries: Collection[str]
    cache: Cache
    runner: Runner
    ceilings: Mapping[str, str] = field(default_factory=dict)
    """By package, where it has another one than `rules` gives."""

    def audit(self, wheel: Wheel) -> Wheel:
        """The wheel to use from here on: this one, or its repaired copy."""
        ceiling = self.ceilings.get(wheel.name) or self.rules.ceiling
        return replace(self, rules=structs.replace(self.rules, ceiling=ceiling))._audit(wheel)

    def _audit(self, wheel: Wheel) -> Wheel:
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
            key = [wheel.sha256, wheel.path.name, self.rules, self.vendor_libraries, _version()]
            entry = self.cache.entry("audits", key)
            step.cached = entry.ensure(lambda folder: self._examine(wheel.path, folder))
            if self.runner.dry_run and not step.cached:
                return wheel
            verdict, hosted = msgspec.json.decode(
                (entry.path / _VERDICT).read_bytes(), type=tuple[AuditVerdict, list[str]]
            )
            if verdict.needs_repair:
                # The libraries that go into the wheel are inputs as much as the wheel is.
                copied = [files.sha256(Path(path)) for path in hosted if Path(path).is_file()]
                repaired = self.cache.entry("wheels", [key, copied])
                step.cached &= repaired.ensure(
                    lambda to: self._repair(wheel.path, verdict, hosted, to)
                )
                if self.runner.dry_run and not step.cached:
                    return wheel
                [(path, sha256)] = repaired.hashes().items()
                wheel = metadata.read(path, wheel.origin, sha256)
            step.detail = _describe(wheel.path, verdict)
            return wheel

    def _examine(self, wheel: Path, folder: Path) -> None:
        finished = self.runner.run(self._auditwheel("show", "--json", wheel), capture=True)
        if self.runner.dry_run:
            return
        self.runner.journal.log(finished.stdout)
        metadata.verify_record(wheel)
        finished.check(AuditError, f"auditing {wheel.name}", finished.stdout.strip())
        self._check_stable_abi(wheel)
        self._check_stacks(wheel)
        report = msgspec.json.decode(finished.stdout, type=AuditwheelReport)
        report = self._without_external_needs(wheel, report)
        verdict = audit_policy.judge(
            wheel, report, self.rules, self.vendor_libraries, lambda: self._linked_by(wheel)
        )
        hosted = [path for name in verdict.bundle if (path := report.external_libs.get(name))]
        (folder / _VERDICT).write_bytes(msgspec.json.encode([verdict, hosted]))

    def _without_external_needs(self, wheel: Path, report: AuditwheelReport) -> AuditwheelReport:
        """The report, less the needs of libraries that only happen to be on this machine."""
        found = (name for name, path in report.external_libs.items() if path)
        outside = [name for name in found if not audit_policy.is_listed(name, self.rules.bundle)]
        if not outside:
            return report
        argv = [sys.executable, "-P", audit_excluding.__file__, str(wheel), *outside]
        finished = self.runner.run(Command(argv, Path.cwd()), capture=True)
        self.runner.journal.log(finished.stdout)
        finished.check(AuditError, f"auditing {wheel.name}")
        return structs.replace(report, **msgspec.json.decode(finished.stdout))

    def _check_stable_abi(self, wheel: Path) -> None:
        """An `abi3` wheel gets installed on later Pythons, which need not have what it uses."""
        if all(tag.abi != "abi3" for tag in metadata.tags(wheel)):
            return
        argv = [sys.executable, "-P", "-m", "abi3audit", "--strict", "--report", str(wheel)]
        finished = self.runner.run(Command(argv, Path.cwd()), capture=True)
        self.runner.journal.log(finished.stdout)
        if finished.stdout.startswith("{"):
            audit_policy.check_stable_abi(
                wheel, msgspec.json.decode(finished.stdout, type=Abi3Report)
            )
        finished.check(AuditError, f"checking the abi3 tag of {wheel.name}")

    def _check_stacks(self, wheel: Path) -> None:
        with self.cache.scratch("audit") as scratch:
            audit_contents.check_stacks(wheel, scratch)

    def _repair(self, wheel: Path, verdict: AuditVerdict, hosted: list[str], folder: Path) -> None:
        excludes = [f"--exclude={name}" for name in verdict.external]
        command = self._auditwheel("repair", "--plat=auto", *excludes, "-w", folder, wheel)
        hint = "A library to bundle must be installed here, or be on LD_LIBRARY_PATH."
        self.runner.run(command).check(AuditError, f"repairing {wheel.name}", hint)
        if self.runner.dry_run:
            return
        [repaired] = folder.glob("*.whl")
        if verdict.bundle:
            # A bundled library can need its own run path only to reach an external one.
            libraries = hosted if verdict.external else []
            command = self._python(audit_run_paths.__file__, wheel, repaired, *libraries)
            self.runner.run(command).check(AuditError, f"repairing {wheel.name}")
            self._check_stacks(repaired)
        metadata.verify_record(repaired)
        with zipfile.ZipFile(wheel) as before, zipfile.ZipFile(repaired) as after:
            added = {*after.namelist()} - {*before.namelist()}
        grafted = [Path(name).name for name in sorted(added) if ".libs/lib" in name]
        if stray := [
            name for name in grafted if not audit_policy.is_listed(name, self.rules.bundle)
        ]:
            raise audit_policy.unlisted_error(wheel, stray)
        platforms = [tag.platform for tag in metadata.tags(repaired)]
        oldest = min(platforms, key=lambda platform: audit_policy.level(platform) or (99, 0))
        audit_policy.check_ceiling(repaired, oldest, self.rules)

    def _linked_by(self, wheel: Path) -> set[str]:
        from auditwheel.elfutils import elf_file_filter, elf_read_dt_needed

        with self.cache.scratch("audit") as scratch:
            binaries = elf_file_filter(audit_contents.unpack(wheel, scratch))
            return {name for path, _ in binaries for name in elf_read_dt_needed(path)}

    def _auditwheel(self, *argv: str | Path) -> Command:
        return self._python("-m", "auditwheel", *argv)

    def _python(self, *argv: str | Path) -> Command:
        # patchelf lies beside jaxci's own scripts, which need not be on PATH.
        search = os.pathsep.join(
            [sysconfig.get_path("scripts"), self.runner.environ.get("PATH", "")]
        )
        env = {"PATH": search, "SOURCE_DATE_EPOCH": str(files.YEAR_1980)}
        return Command([sys.executable, "-P", *argv], Path.cwd(), env, umask=0o022)


def _version() -> list[str]:
    from importlib.metadata import version

    return [_REVISION, version("auditwheel"), version("abi3audit")]


def _describe(wheel: Path, verdict: AuditVerdict) -> str:
    parts = [wheel.stem.rpartition("-")[2]]
    parts += [f"bundles {', '.join(verdict.bundle)}"] if verdict.bundle else []
    parts += [f"external: {', '.join(verdict.external)}"] if verdict.external else []
    return "; ".join(parts)
