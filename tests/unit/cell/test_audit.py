"""What the audit adds to auditwheel."""

import struct
import sys
from pathlib import Path

import pytest

from jaxci.cell.venvs import metadata
from jaxci.cell.wheels import audit_contents, audit_policy
from jaxci.cell.wheels.audit import Auditor
from jaxci.cell.wheels.audit_policy import AuditwheelReport
from jaxci.config.projects.project import AuditPolicy
from jaxci.system import AuditError, Cache, Journal, Runner
from support.wheels import make_wheel, shared_library

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{7:064}\nsize 12345\n"
NATIVE = "py3-none-linux_x86_64"
GIVES = "int {0}(void) {{ return {1}; }}"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="auditwheel is for Linux")


@pytest.fixture
def audit(tmp_path):
    def audit(files):
        wheel = metadata.read(make_wheel(tmp_path, "demo", "1.0", files), "source")
        runner = Runner(Journal(), {})
        return Auditor([], Cache(tmp_path, runner.journal), runner).audit(wheel, AuditPolicy()).path

    return audit


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_git_lfs_pointer_is_refused_by_name(audit, end):
    with pytest.raises(AuditError, match=r"demo/weights\.npz in .* is a Git LFS pointer"):
        audit({"demo/weights.npz": POINTER.replace("\n", end)})


def test_a_file_that_only_quotes_a_pointer_passes(audit):
    assert audit({"demo.py": f"EXAMPLE = '''\n{POINTER}'''"}).exists()


@on_linux
@pytest.mark.parametrize(
    ("machine", "is_refused"), [(62, True), (224, False)], ids=["x86", "amdgpu"]
)
def test_a_library_that_says_nothing_of_its_stack(tmp_path, machine, is_refused):
    native = shared_library(tmp_path, "native.so", GIVES.format("answer", 1)).read_bytes()
    silent = bytearray(native.replace(struct.pack("<I", 0x6474E551), bytes(4), 1))
    struct.pack_into("<H", silent, 18, machine)
    wheel = make_wheel(tmp_path, "demo", "1.0", {"demo/native.so": bytes(silent)}, tag=NATIVE)
    try:
        audit_contents.check_binaries(wheel, tmp_path / "unpacked")
    except AuditError:
        assert is_refused
    else:
        assert not is_refused


def judged(tag, needs, libraries=(), linked=None, **policy):
    found = dict.fromkeys(libraries, "/lib/here.so")
    report = AuditwheelReport("linux_x86_64" if libraries else needs, needs, found)
    wheel = Path(f"demo-1.0-py3-none-{tag}_x86_64.whl")
    linked = libraries if linked is None else linked
    return audit_policy.judge(wheel, report, AuditPolicy(**policy), ["vendor"], linked)


def test_only_a_plain_tag_or_a_library_to_bundle_needs_a_repair():
    assert not judged("manylinux_2_28", "manylinux_2_17_x86_64").needs_repair
    assert judged("linux", "manylinux_2_17_x86_64").needs_repair
    verdict = judged("manylinux_2_28", "manylinux_2_17_x86_64", ["libhelp.so.3"], bundle=["help"])
    assert (verdict.needs_repair, verdict.bundle_paths) == (True, ["/lib/here.so"])


def test_only_a_library_that_the_wheel_itself_links_to_must_be_listed():
    libraries = ["libvendor.so.1", "libdeep.so.1"]
    verdict = judged("linux", "manylinux_2_17_x86_64", libraries, linked=libraries[:1])
    assert verdict.external == ["libvendor.so.1"]
    with pytest.raises(AuditError, match=r"needs libdeep\.so\.1"):
        judged("linux", "manylinux_2_17_x86_64", libraries)
