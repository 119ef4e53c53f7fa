"""Made-up hardware: device trees, and plugin wheels that put JAX's CPU client in its place."""

from support import JAX
from support.running import write
from support.wheels import make_wheel

# FAKE_MODE: "works" also makes the client describe itself as the vendor's; "impostor" only takes
# the name; "broken" fails to start; "no-solver" has no linear algebra; "busy" finds a lock held.
_PLUGIN = """\
import os

def initialize():
    import jax
    from jax._src import hardware_utils, xla_bridge
    from jax._src.lib import xla_client

    mode = os.environ.get("FAKE_MODE", "works")
    if mode == "broken":
        raise OSError("libvendor.so.1: cannot open shared object file")

    def make_client():
        if os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR") == "unheard-of":
            raise ValueError("XLA_PYTHON_CLIENT_ALLOCATOR is not one that this jaxlib has")
        if mode == "busy":
            raise RuntimeError("The TPU is already in use by another process")
        listed = os.environ.get({variable!r})
        count = len(listed.split(",")) if listed else int(os.environ["FAKE_DEVICES"])
        return xla_client.make_cpu_client(num_devices=count)

    xla_bridge._backend_factories.pop({platform!r}, None)
    xla_bridge.register_backend_factory({platform!r}, make_client, priority=500)
    hardware_utils.has_visible_nvidia_gpu = lambda: True
    if mode != "impostor":
        xla_client.Device.device_kind = property(lambda _: {kind!r})
        xla_client.Client.platform_version = property(lambda _: {version!r})
    if mode == "no-solver":
        def cholesky(_):
            raise RuntimeError("no kernel image is available")
        jax.numpy.linalg.cholesky = cholesky
"""
_VENDORS = {
    "rocm": ("ROCR_VISIBLE_DEVICES", "Made-up MI300X", "rocm 70200"),
    "cuda": ("CUDA_VISIBLE_DEVICES", "Made-up H100", "cuda 12090"),
    "oneapi": ("ZE_AFFINITY_MASK", "Made-up Max", "oneapi 2025"),
    "tpu": ("TPU_VISIBLE_CHIPS", "Made-up TPU", "TFRT"),
    "acme": ("ACME_DEVICES", "Acme One", "acme 1"),
}


def plugin_code(platform):
    variable, kind, described = _VENDORS[platform]
    return _PLUGIN.format(variable=variable, platform=platform, kind=kind, version=described)


def plugin_wheel(folder, name, platform, version=JAX, **options):
    code = plugin_code(platform)
    entry_points = f"[jax_plugins]\n{platform} = fake_{platform}\n"
    return make_wheel(
        folder, name, version, {f"fake_{platform}.py": code}, entry_points=entry_points, **options
    )


def plugin_pair(folder, stem, platform, version=JAX, **options):
    make_wheel(folder, f"{stem}-plugin", version, requires=[f"{stem}-pjrt=={version}"], **options)
    plugin_wheel(folder, f"{stem}-pjrt", platform, version)


def amd_tree(root, count, gib=192):
    nodes = "sys/class/kfd/kfd/topology/nodes"
    files = {"dev/kfd": "", f"{nodes}/0/properties": "cpu_cores_count 64\nsimd_count 0\n"}
    for n in range(1, count + 1):
        facts = f"simd_count 1216\ngfx_target_version 90402\ndrm_render_minor {127 + n}\n"
        facts += f"unique_id {0xA0 + n << 56}\n"
        files |= {f"{nodes}/{n}/properties": facts, f"dev/dri/renderD{127 + n}": ""}
        files[f"{nodes}/{n}/mem_banks/0/properties"] = f"heap_type 1\nsize_in_bytes {gib << 30}\n"
    write(root, files)


def nvidia_tree(root, count):
    write(
        root,
        dict.fromkeys(
            ["dev/nvidiactl", "dev/nvidia-uvm", *(f"dev/nvidia{n}" for n in range(count))], ""
        ),
    )


def pci_card(root, address, vendor, device):
    folder = f"sys/bus/pci/devices/{address}"
    write(root, {f"{folder}/vendor": f"{vendor}\n", f"{folder}/device": f"{device}\n"})
    return root / folder


def tpu_tree(root, count):
    pci_card(root, "0000:00:03.0", "0x1ae0", "0x0042")
    for n in range(count):
        pci_card(root, f"0000:00:{n + 4:02x}.0", "0x1ae0", "0x0063")


def intel_tree(root, *addresses):
    for n, address in enumerate(addresses):
        node = root / f"sys/class/drm/renderD{128 + n}"
        node.mkdir(parents=True)
        (node / "device").symlink_to(pci_card(root, address, "0x8086", "0x0bda"))
        write(root, {f"dev/dri/{node.name}": ""})
