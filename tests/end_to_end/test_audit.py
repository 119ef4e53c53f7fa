"""Real auditwheel, on wheels with real ELF files."""

import shutil
import zipfile

import pytest

from jaxci.cell.venvs import metadata
from support import JAX
from support.resolving import build
from support.running import TEST
from support.wheels import make_wheel, published, shared_library

USES = "int {0}(void);\nint answer(void) {{ return {0}(); }}"
# reallocarray came with glibc 2.26.
MODERN = "#include <stdlib.h>\nvoid *answer(void) { return reallocarray(0, 1, 1); }"
LOADER = "import ctypes\nANSWER = ctypes.CDLL(__path__[0] + '/native.so').answer()"


@pytest.fixture
def native(project, tmp_path):
    """Puts a wheel in dist/ whose library links to the named ones, which are installed in `lib`."""
    lib = tmp_path / "lib"
    project.env |= {"JAXCI_WHEELS_FROM": "prebuilt", "LD_LIBRARY_PATH": str(lib)}

    def native(code, *libraries, tag="py3-none-linux_x86_64"):
        shared_library(lib, "libdeep.so.1", "int deep(void) { return 42; }")
        shared_library(lib, "libhelp.so.3.1", "int help(void) { return 42; }")
        shared_library(
            lib,
            "libamdhip64.so.99",
            "int deep(void);\nint hip(void) { return deep(); }",
            "libdeep.so.1",
        )
        built = shared_library(lib, "native.so", code, " ".join(libraries)).read_bytes()
        files = {"demo/__init__.py": LOADER, "demo/native.so": built}
        return make_wheel(project.path / "dist", "demo", "1.0", files, tag=tag)

    return native


@pytest.mark.main_path
def test_mpi_is_the_machines_own(project, native, tmp_path):
    shared_library(tmp_path / "lib", "libmpi.so.40", "int help(void) { return 1; }")
    native(USES.format("help"), "libmpi.so.40")
    assert "external: libmpi.so.40" in build(project).passed().stdout


def test_an_unlisted_library_fails_by_name(project, native):
    native(USES.format("help"), "libhelp.so.3.1")
    build(project).failed("needs libhelp.so.3.1", "`bundle`", "`external`")


def test_an_abi3_tag_must_be_true(project, native):
    native(USES.format("PyErr_Clear"), tag="cp311-abi3-linux_x86_64")
    build(project).passed()
    shutil.rmtree(project.path / "dist")
    later = USES.format("PyErr_GetRaisedException").replace("answer", "other")
    native(USES.format("PyRun_SimpleStringFlags") + later, tag="cp311-abi3-linux_x86_64")
    build(project).failed(
        "PyRun_SimpleStringFlags, which is not in the stable ABI",
        "PyErr_GetRaisedException, which is stable only from Python",
    )


def test_a_bundled_library_goes_into_the_one_wheel_that_is_tested(project, native, tmp_path):
    native(USES.format("help"), "libhelp.so.3.1")
    project.configure('[tool.jaxci.audit]\nbundle = ["help"]')
    given = tmp_path / "given.whl"
    next(project.path.glob("dist/*.whl")).rename(given)
    copy = ["cp", str(given), "{output}/demo-1.0-py3-none-linux_x86_64.whl"]
    project.configure(f"[[tool.jaxci.wheels]]\ncommand = {copy}")
    del project.env["JAXCI_WHEELS_FROM"]
    for _ in range(2):
        build(project, fresh=True, JAXCI_CACHE_DIR=tmp_path / "cache").passed()
    [wheel] = project.path.glob("dist/*.whl")
    metadata.verify_record(wheel)
    with zipfile.ZipFile(wheel) as archive:
        assert sum("libhelp" in name for name in archive.namelist()) == 1
    assert (
        project.run(TEST, LD_LIBRARY_PATH="", JAXCI_WHEELS_FROM="prebuilt")
        .passed()
        .wheel("demo")["filename"]
        == wheel.name
    )


@pytest.mark.parametrize(("backend", "listed"), [("rocm", []), ("cpu", ["libamdhip64.so.6"])])
def test_a_vendors_library_stays_outside_whatever_its_version(project, native, backend, listed):
    native(USES.format("hip"), "libamdhip64.so.99")
    project.configure(f"[tool.jaxci.audit]\nexternal = {listed}")
    run = build(project, backend=backend).passed()
    with zipfile.ZipFile(project.path / "dist" / run.wheel("demo")["filename"]) as archive:
        assert [name for name in archive.namelist() if ".so" in name] == ["demo/native.so"]
    assert "external: libamdhip64.so.99" in run.stdout
    assert "manylinux" in run.wheel("demo")["filename"]


def test_native_code_must_not_be_tagged_for_any_platform(project, native):
    native(MODERN, tag="py3-none-any")
    build(project).failed("tagged for any platform")


def test_a_tag_must_fit_the_symbols_and_the_ceiling(project, native):
    wheel = native(MODERN, tag="py3-none-manylinux_2_5_x86_64")
    build(project).failed("mis-tagged: its symbols need manylinux_2_26")
    wheel.unlink()
    native(MODERN)
    project.configure('[tool.jaxci.audit]\nceiling = "manylinux_2_17"')
    build(project).failed("past the project's ceiling of manylinux_2_17")


@pytest.mark.parametrize("kind", ["external", "bundle"])
def test_a_library_on_this_machine_counts_only_if_the_wheel_ships_it(
    project, native, tmp_path, kind
):
    native(USES.format("help"), "libhelp.so.3.1", tag="py3-none-manylinux_2_17_x86_64")
    shared_library(tmp_path / "lib", "libhelp.so.3.1", MODERN.replace("answer", "help"))
    project.configure(f'[tool.jaxci.audit]\nceiling = "manylinux_2_17"\n{kind} = ["help"]')
    run = build(project)
    run.passed() if kind == "external" else run.failed("its symbols need manylinux_2_26")


def test_a_file_that_is_not_in_the_record_fails(project, native):
    with zipfile.ZipFile(native(MODERN), "a") as archive:
        archive.writestr("demo/added.py", "")
    build(project).failed("demo/added.py does not match its RECORD")


def test_the_published_jaxlib_and_rocm_wheels_pass(project, shared_cache):
    (project.path / "dist").mkdir()
    names = ("jaxlib", "jax-rocm7-plugin", "jax-rocm7-pjrt")
    for wheel in (published(shared_cache, name, JAX) for name in names):
        (project.path / "dist" / wheel.name).hardlink_to(wheel)
    project.configure('[tool.jaxci.audit]\nceiling = "manylinux_2_28"')
    options = {"backend": "rocm", "JAXCI_JAXLIB_FROM": "prebuilt"}
    run = build(project, **options).passed()
    assert {f"audit {name}" for name in names} <= {step["name"] for step in run.record["steps"]}
    assert "libamdhip64" in run.stdout
    assert not [name for name in build(project, **options).passed().worked if "audit" in name]
