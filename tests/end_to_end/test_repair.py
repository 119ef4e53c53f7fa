"""What the audit adds to auditwheel's repair, on real ELF files."""

import io
import os
import subprocess
import sys
import zipfile

import pytest

from jaxci.cell.venvs import metadata
from jaxci.cell.wheels.audit import Auditor
from jaxci.config.projects.project import AuditPolicy
from jaxci.system import AuditError, Cache, Journal, Runner
from support.wheels import make_wheel, shared_library

NATIVE = "py3-none-linux_x86_64"
GIVES = "int {0}(void) {{ return {1}; }}"
CALLS = "int {1}(void); int {0}(void) {{ return {1}(); }}"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="auditwheel is for Linux")


@pytest.fixture
def audit(tmp_path):
    """Audits a wheel of these files, with `libhelp` to bundle from `system`."""

    def audit(files):
        wheel = make_wheel(tmp_path, "demo", "1.0", files, tag=NATIVE)
        environ = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path / "system")}
        runner = Runner(Journal(io.StringIO()), environ)
        with Cache(tmp_path / "cache", runner.journal) as cache:
            auditor = Auditor(["vendor"], cache, runner)
            return auditor.audit(metadata.read(wheel, "source"), AuditPolicy(bundle=["help"])).path

    return audit


@pytest.mark.parametrize("culprit", ["native.so", "libhelp.so"])
def test_an_executable_stack_is_refused_by_name(audit, tmp_path, culprit):
    flags = {"native.so": "libhelp.so", "libhelp.so": ""}
    flags[culprit] += " -Wl,-z,execstack"
    system = tmp_path / "system"
    shared_library(system, "libhelp.so", GIVES.format("help", 1), flags["libhelp.so"])
    native = shared_library(system, "native.so", CALLS.format("answer", "help"), flags["native.so"])
    with pytest.raises(AuditError, match=rf"/{culprit[:-3]}\S* in .* executable stack"):
        audit({"demo/native.so": native.read_bytes()})


def answer_of(wheel, folder, **env):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    load = f"import ctypes; print(ctypes.CDLL({str(folder / 'demo/native.so')!r}).answer())"
    return int(subprocess.check_output([sys.executable, "-c", load], env=env))


@pytest.mark.parametrize(("tags", "overridden"), [("enable", 21), ("disable", 11)])
def test_repair_keeps_the_run_path_and_its_rank(audit, tmp_path, tags, overridden):
    vendor = shared_library(tmp_path / "vendor", "libvendor.so", GIVES.format("vendor", 10))
    shared_library(tmp_path / "other", "libvendor.so", GIVES.format("vendor", 20))
    helper = shared_library(tmp_path / "system", "libhelp.so", GIVES.format("help", 1))
    code = "int help(void), vendor(void); int answer(void) { return help() + vendor(); }"
    flags = f"{helper} {vendor} -Wl,--{tags}-new-dtags,-rpath,{vendor.parent}"
    native = shared_library(tmp_path, "native.so", code, flags)
    repaired = audit({"demo/native.so": native.read_bytes()})
    helper.unlink()
    assert answer_of(repaired, tmp_path / "site") == 11
    assert answer_of(repaired, tmp_path / "site", LD_LIBRARY_PATH=tmp_path / "other") == overridden


def test_a_bundled_library_still_finds_the_vendors(audit, tmp_path):
    vendor = shared_library(tmp_path / "vendor", "libvendor.so", GIVES.format("vendor", 10))
    flags = f"{vendor} -Wl,-rpath,$ORIGIN/../vendor"
    helper = shared_library(
        tmp_path / "system", "libhelp.so", CALLS.format("help", "vendor"), flags
    )
    native = shared_library(tmp_path, "native.so", CALLS.format("answer", "help"), str(helper))
    repaired = audit({"demo/native.so": native.read_bytes()})
    helper.unlink()
    assert answer_of(repaired, tmp_path / "site") == 10
