"""Which versions a cell gets, and from where, against indexes on loopback."""

import json

import pytest

from support import JAX, PYTHON, machines
from support.index import serving
from support.resolving import install, install_by_command, resolve
from support.running import write
from support.wheels import make_wheel


@pytest.fixture
def usual(project, tmp_path):
    """The user's own extra index."""
    with serving(tmp_path / "usual") as server:
        project.env["UV_INDEX"] = server.url
        yield server


@pytest.mark.main_path
def test_the_newest_complete_set_is_taken(project, machine, index):
    machines.plugin_pair(index.folder, "jax-rocm7", "rocm", f"{JAX}.post1")
    make_wheel(index.folder, "jax-rocm7-plugin", "0.11.2", requires=["jax-rocm7-pjrt==0.11.2"])
    packages = resolve(project, backend="rocm", JAXCI_JAX_VERSION="").passed().record["packages"]
    assert {name: version for name, version in packages.items() if name.startswith("jax")} == {
        "jax": JAX,
        "jaxlib": JAX,
        "jax-rocm7-plugin": f"{JAX}.post1",
        "jax-rocm7-pjrt": f"{JAX}.post1",
    }


@pytest.mark.parametrize("is_vendors", [True, False])
def test_the_plugin_must_fit_the_machines_rocm(project, machine, index, is_vendors):
    if not is_vendors:
        project.env |= {"JAXCI_PLUGIN_INDEX": "", "UV_INDEX": index.url}
    machines.plugin_pair(index.folder, "jax-rocm7", "rocm", JAX, summary="(ROCm:unknown)")
    machines.plugin_pair(index.folder, "jax-rocm7", "rocm", "0.11.1+rocm7.10.0")
    machines.plugin_pair(index.folder, "jax-rocm7", "rocm", "0.11.2", summary="(ROCm:7.14.0)")
    write(machine, {"opt/rocm/.info/version": "7.2.0-43\n"})
    run = install_by_command(project, session=f"test-{PYTHON}-rocm", JAXCI_JAX_VERSION="").passed()
    assert {run.record["packages"][name] for name in ("jaxlib", "jax-rocm7-pjrt")} == {JAX}
    said = "jax-rocm7-plugin 0.11.2 is built for ROCm 7.14.0, and not ROCm 7.2.0"
    assert said in run.output
    loggers = {line.partition(" > ")[0] for line in run.stderr.splitlines() if " > " in line}
    assert loggers == {"nox"}
    resolve(project, backend="rocm", JAXCI_JAX_VERSION="0.11.2").failed(said)
    prebuilt = {"JAXCI_PLUGIN_FROM": "prebuilt", "JAXCI_JAX_VERSION": ""}
    machines.plugin_pair(project.path / "dist", "jax-rocm7", "rocm", f"{JAX}+rocm7.14")
    resolve(project, backend="rocm", **prebuilt).failed("is built for ROCm 7.14, and not")


@pytest.mark.parametrize("ending", ["flat", "flat/"])
def test_a_flat_listing_is_an_index_whatever_its_url(project, index, ending):
    make_wheel(index.folder, "libtpu", "0.0.2.dev20260101")
    project.env["JAXCI_LIBTPU_VERSION"] = "nightly"
    run = resolve(project, backend="tpu", JAXCI_LIBTPU_INDEX=index.url.replace("simple", ending))
    assert run.passed().wheel("libtpu")["version"] == "0.0.2.dev20260101"


def test_a_cell_with_no_wheels_says_so(project, machine, index):
    for name in ("jax-rocm7-plugin", "jax-rocm7-pjrt"):
        make_wheel(index.folder, name, JAX, tag="cp313-cp313-linux_x86_64")
    resolve(project, backend="rocm").failed(
        "has no complete set of wheels", "jax-rocm7-plugin", "cp313"
    )


def test_a_nightly_libtpu_brings_no_other_pre_release(project, usual, index):
    stable = resolve(project).passed().record["packages"]["numpy"]
    make_wheel(usual.folder, "helper", "1.0")
    make_wheel(usual.folder, "helper", "2.0rc1")
    make_wheel(index.folder, "numpy", "99.0.dev0")
    for version in ("0.0.1", "0.0.2.dev20260101"):
        make_wheel(index.folder, "libtpu", version, requires=["numpy", "helper"])
    run = resolve(
        project, backend="tpu", JAXCI_LIBTPU_VERSION="nightly", JAXCI_LIBTPU_INDEX=index.page
    ).passed()
    wanted = {"libtpu": "0.0.2.dev20260101", "numpy": stable, "helper": "1.0"}
    assert run.record["packages"].items() >= wanted.items()
    assert run.wheel("libtpu")["origin"] == "nightly"


def test_vendor_packages_come_from_the_vendor_and_nothing_else_does(project, usual, tmp_path):
    machines.plugin_pair(usual.folder, "jax-rocm7", "rocm", f"{JAX}.post9")
    make_wheel(usual.folder, "helper", "1.0")
    with serving(tmp_path / "vendor", login="me:vendor-password") as vendor:
        make_wheel(vendor.folder, "helper", "9.0")
        make_wheel(vendor.folder, "jax-rocm7-plugin", JAX, requires=["helper", "jax-rocm7-pjrt"])
        make_wheel(vendor.folder, "jax-rocm7-pjrt", JAX)
        run = install(project, backend="rocm", JAXCI_PLUGIN_INDEX=vendor.url).passed()
    wanted = {"jax-rocm7-plugin": JAX, "jax-rocm7-pjrt": JAX, "helper": "1.0"}
    assert run.record["packages"].items() >= wanted.items()
    assert all("rocm7" in path for path in vendor.asked)
    assert not any("rocm7" in path for path in usual.asked)
    assert "vendor-password" not in run.output + run.log + json.dumps(run.record)
