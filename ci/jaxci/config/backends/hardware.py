"""The devices that a cell may use: those the machine has, within the caller's device list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jaxci.config.settings import declared
from jaxci.config.settings.values import Settings
from jaxci.system import DeviceError, console
from . import probes, registry
from .probes import Device, ProbeResult
from .schema import Backend


@dataclass(frozen=True)
class Hardware:
    devices: Sequence[Device] = ()
    """All that the cell could touch. Empty for a backend that has nothing to look for."""
    numbers: Sequence[str] = ()
    """What selects each one in the backend's variable. Empty where only JAX can count them."""
    restricted: bool = False
    driver: str = ""


def look(backend: Backend, settings: Settings) -> ProbeResult | None:
    root = settings[declared.DEVICE_ROOT]
    if backend.device_files:
        return probes.by_files(root, backend.device_files)
    return registry.function(backend.probe)(root) if backend.probe else None


def require(session: str, backend: Backend, settings: Settings) -> Hardware:
    found = look(backend, settings) or ProbeResult([Device(backend.name)], counted=False)
    if backend.platform == "cpu":
        return Hardware()
    need = f"{session} needs {backend.hardware}"
    if not found.devices:
        check = f"check-{session.partition('-')[2]}"
        hint = f"Without one, `nox -s {check}` builds, audits and installs the same wheels."
        raise DeviceError(f"{need}, and {found.lacking}", hint=hint)
    hardware = _visible(found, backend.visible_devices, settings.environ)
    if hardware.restricted and not hardware.numbers:
        preset = [name for name in backend.visible_devices if name in settings.environ]
        lists = " ".join(f"{name}={settings.environ[name]}" for name in preset)
        total = console.plural(len(found.devices), "device")
        hint = "Unset it, or list the devices to use."
        raise DeviceError(f"{need}, and {lists} shows none of {total}", hint=hint)
    if hardware.numbers:
        check_count(len(hardware.numbers), "this machine offers", backend, settings)
    return hardware


def check_count(count: int, source: str, backend: Backend, settings: Settings) -> None:
    """Refuses fewer devices than expected, with which multi-device tests would be skipped."""
    expected = max(settings[declared.ACCELERATOR_COUNT], backend.min_devices)
    if count < expected and backend.platform != "cpu":
        raise DeviceError(
            f"{console.plural(expected, 'device')} expected, and {source} {count}",
            hint="Check the runner and its device list, or the count in JAXCI_ACCELERATOR_COUNT "
            "or JAXCI_TPU_CORES.",
        )


def variables(backend: Backend, numbers: Sequence[str]) -> dict[str, str | None]:
    """What shows a process exactly these devices."""
    first, *others = backend.visible_devices
    return {first: ",".join(numbers), **dict.fromkeys(others)}


def _visible(found: ProbeResult, names: Sequence[str], environ: Mapping[str, str]) -> Hardware:
    numbers = [str(number) for number in range(len(found.devices))] if found.counted else None
    preset = [name for name in names if name in environ]
    # HIP reads CUDA's variable only where its own is not set.
    in_effect = preset[:2] if preset[:1] == names[:1] else preset[:1]
    for name in in_effect:
        listed = [word.strip() for word in environ[name].split(",") if word.strip()]
        if numbers is None or not all(word.lstrip("-").isdecimal() for word in listed):
            # UUIDs and tiles mean something to the driver only.
            numbers = [word for word in listed if not word.startswith("-")]
            continue
        chosen = [numbers[int(word)] for word in listed if 0 <= int(word) < len(numbers)]
        # CI hosts often repeat the first list in the second variable, where it is out of range.
        is_repeated = listed and not chosen and name != preset[0]
        if not is_repeated:
            numbers = chosen
    numbers = list(dict.fromkeys(numbers or ()))
    named = [_named(word, found) for word in numbers]
    devices = [*filter(None, named)] if all(named) and numbers else found.devices
    return Hardware(devices, numbers, bool(preset), found.driver)


def _named(word: str, found: ProbeResult) -> Device | None:
    """The device that one entry of a list means. None where only the driver can tell."""
    if word.startswith("MIG-"):
        # Slices of one GPU run side by side.
        return Device(word.replace("/", "-"), within=tuple(d.identity for d in found.devices))
    if word.isdecimal():
        is_known = found.counted and int(word) < len(found.devices)
        return found.devices[int(word)] if is_known else None
    # The start of a UUID is enough.
    matching = [device for device in found.devices if device.uuid.lower().startswith(word.lower())]
    return matching[0] if len(matching) == 1 else None
