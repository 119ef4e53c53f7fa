"""`check` sessions, with the real published plugins and no device."""

from pathlib import Path

import pytest

from support import PYTHON
from support.running import JAXCI, TEST, without_network
from support.vendors import require_on_index
from support.wheels import make_wheel, shared_library

PLUGINS = {"tpu": "libtpu", "cuda": "jax-cuda12-plugin", "rocm": "jax-rocm7-plugin"}

KERNEL = """\
    import jax, pytest
    import demo

    @pytest.mark.jaxci_compile
    @pytest.mark.parametrize("side", {sides})
    def test_kernel(jaxci_target, side):
        from jax.experimental import pallas

        def copy(source, result):
            result[...] = source[...] * demo.ANSWER

        kernel = pallas.pallas_call(copy, out_shape=jax.ShapeDtypeStruct((side, side), "float32"))
        compiled = jaxci_target.compile(kernel, jaxci_target.array((side, side)))
        assert "tpu_custom_call" in compiled.as_text()

    def test_that_needs_the_device():
        assert jax.default_backend() == "tpu"
    """


def check(project, backend, **env):
    """Downloads first, so that the plugin itself is loaded with no network."""
    session = f"check-{PYTHON}-{backend}"
    require_on_index(PLUGINS[backend], project.env)
    project.run(session, nox=["--install-only"], **env).passed()
    return project.run(session, command=[*without_network(), *JAXCI], UV_OFFLINE=1, **env)


def test_tpu_compiles_and_an_oversized_kernel_fails(project):
    project.write({"tests/test_demo.py": KERNEL.format(sides=[128])})
    record = check(project, "tpu").passed().record
    assert (record["job"], record["devices"], record["tests"]["passed"]) == ("check", [], 4)
    assert {
        "a sharded model compiles for v5e:2x4",
        "a Pallas kernel compiles for v5e:2x4",
        "1 compile-only test of the project passed",
    } <= {*record["proved"]}
    assert record["unproved"] == ["anything that runs on a TPU: a check only compiles"]

    project.write({"tests/test_demo.py": KERNEL.format(sides=[128, 8192])})
    run = check(project, "tpu", JAXCI_TPU_TOPOLOGY="v6e:2x2").failed(
        "RESOURCE_EXHAUSTED", "4 × TPU v6"
    )
    assert [case["id"] for case in run.record["failures"]] == [
        "tests/test_demo.py::test_kernel[8192]"
    ]
    assert "vmem" in run.record["failures"][0]["output"].lower()


def test_cuda_compiles_without_its_runtime_libraries(project):
    too_large = """\
        import pytest

        @pytest.mark.jaxci_compile
        def test_is_refused(jaxci_target):
            with pytest.raises(pytest.fail.Exception, match="needs 128.0 GiB on each device"):
                jaxci_target.compile(lambda x: x + 1, jaxci_target.array((1 << 17, 1 << 17)))
        """
    project.write({"tests/test_demo.py": too_large})
    run = check(project, "cuda").passed()
    assert run.counts == {"passed": 4}
    assert "a Pallas kernel compiles for h100" in run.record["proved"]
    assert not [name for name in run.record["packages"] if "cudnn" in name or "cublas" in name]


def test_rocm_7_2_gets_a_published_plugin(project):
    project.env["JAXCI_ROCM_VERSION"] = "7.2.0"
    run = check(project, "rocm", JAXCI_JAX_VERSION="").passed()
    plugin = run.wheel("jax-rocm7-pjrt")
    assert (plugin["origin"], plugin["version"][:6]) == ("release", "0.11.1")
    assert "a sharded model compiles for gfx942" in run.record["proved"]
    forced = project.run(f"check-{PYTHON}-rocm", JAXCI_JAX_VERSION="0.12.0")
    forced.failed("0.12.0 is built for ROCm 7.14.0")


@pytest.mark.skipif(Path("/opt/rocm").exists(), reason="this machine has ROCm")
@pytest.mark.parametrize(("target", "gib"), [("gfx942", 192), ("gfx950", 252)])
def test_rocm_compiles_with_no_rocm(project, target, gib):
    tests = """\
        import jax.numpy as jnp, pytest
        pytestmark = pytest.mark.jaxci_compile

        def test_too_large(jaxci_target):
            jaxci_target.compile(lambda x: 2 * x, jaxci_target.array((1 << 19, 1 << 18)))

        def test_solver(jaxci_target):
            jaxci_target.compile(jnp.linalg.qr, jaxci_target.array((8, 8)))
        """
    project.write({"tests/test_demo.py": tests})
    run = check(project, "rocm", JAXCI_JAX_VERSION="0.12.0", JAXCI_ROCM_TARGET=target)
    run.failed(f"needs 1024.0 GiB on each device, which has {gib}.0 GiB")
    assert run.counts == {"passed": 2, "failed": 1, "skipped": 2}
    assert f"a sharded model compiles for {target}" in run.record["proved"]
    assert any("were absent, and empty ones stood in" in line for line in run.record["unproved"])


@pytest.mark.parametrize(
    ("call", "settings", "error"),
    [
        ("acme_open()", "needs-runtime = true", ""),
        ("acme_open() + forgotten()", "needs-runtime = true", "undefined symbol: forgotten"),
        ("acme_open()", 'hint = "Install the driver."', "Install the driver."),
        ("acme_open()", "needs-runtime = true", "package cannot be imported"),
    ],
)
def test_a_plugin_that_does_not_load_is_not_green(project, index, tmp_path, call, settings, error):
    shared_library(tmp_path, "libacmert.so", "int acme_open(void) { return 0; }")
    code = "int acme_open(void), forgotten(void); static int api[16];"
    code += f"void *GetPjrtApi(void) {{ api[9] = {call}; return api; }}"
    plugin = shared_library(tmp_path, "plugin.so", code, f"-L{tmp_path} -lacmert")
    package = "import absent" if "imported" in error else ""
    files = {"acme/plugin.so": plugin.read_bytes(), "acme/__init__.py": package}
    make_wheel(index.folder, "acme-pjrt", "1", files)
    project.configure(f"""
        [tool.jaxci.backend.acme]
        packages = [{{ requirement = "acme-pjrt", index = "{index.url}" }}]
        vendor-libraries = ["acmert"]
        check = {{ library = "acme/plugin.so", vendor-symbols = ["acme_*"], {settings} }}
        """)
    run = project.run(f"check-{PYTHON}-acme")
    if error:
        run.failed(error)
    else:
        assert "plugin.so (PJRT 0.100) loads" in run.passed().record["proved"]


def test_the_bundled_suite_passes_on_the_last_jax_for_rocm_6(empty):
    env = {"JAXCI_JAX_VERSION": "0.5.0", "JAXCI_JAX_FROM": "release"}
    run = empty.run(TEST, XLA_FLAGS="--xla_force_host_platform_device_count=2", **env).passed()
    assert run.counts.keys() == {"passed"}


def test_a_wrong_target_fails_before_any_download(project):
    run = project.run(f"check-{PYTHON}-cuda", JAXCI_CUDA_TARGET="h1000").failed("a100, h100, b200")
    assert run.record["steps"] == []
