"""Reads scalars from TensorBoard's event files.

TensorBoard's own reader would bring NumPy, gRPC and protobuf into every jaxci, for six fields.
A file is a row of records: length, its checksum, an `Event` message, and the message's checksum.
"""

import math
import struct
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from jaxci.system import PerfError

Scalars = dict[str, dict[int, float]]
"""By tag, then by step."""

# Field numbers, from event.proto, summary.proto and tensor.proto.
_STEP, _SUMMARY = 2, 5
_VALUE = 1
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _CONTENT = 1, 4
# By dtype: the field for values that are not in `tensor_content`, and their format in there.
_DTYPES = {1: (5, "<f"), 2: (6, "<d"), 3: (7, "<i"), 9: (10, "<q")}
_FIXED_SIZES = {1: 8, 5: 4}


def files_in(folder: Path) -> list[Path]:
    """The event files, in the order that they were written in, which their names give."""
    return sorted(path for path in folder.rglob("*tfevents*") if path.is_file())


def read(paths: Collection[Path], tags: Collection[str]) -> Scalars:
    """The values of `tags`. Every other tag is there too, with none, so that it can be named."""
    found: Scalars = {}
    folders: dict[str, Path] = {}
    for path in paths:
        try:
            for tag, step, value in _scalars(path, tags):
                values = found.setdefault(tag, {})
                if value is None:
                    continue
                if folders.setdefault(tag, path.parent) != path.parent:
                    raise PerfError(
                        f"{tag} is logged both in {folders[tag]} and in {path.parent}",
                        hint="Name the folder to read in the workload's `events`.",
                    )
                # After a restart a step is logged again, and must not hide a NaN.
                if math.isfinite(values.get(step, 0)):
                    values[step] = value
        except (ValueError, IndexError, KeyError, struct.error):
            raise PerfError(f"{path} is damaged, or is not a TensorBoard event file") from None
    return {tag: dict(sorted(values.items())) for tag, values in found.items()}


def _scalars(path: Path, tags: Collection[str]) -> Iterator[tuple[str, int, float | None]]:
    for message, checksum in _records(path):
        event = dict(_fields(message))
        entries = [dict(_fields(v)) for n, v in _fields(event.get(_SUMMARY, b"")) if n == _VALUE]
        named = [(entry.get(_TAG, b"").decode(), entry) for entry in entries]
        # In Python, checking every image and histogram too would take minutes.
        if any(tag in tags for tag, _ in named) and _checksum(message) != checksum:
            raise ValueError(path)
        step = _varint(event.get(_STEP, b"\0"), 0)[0]
        for tag, entry in named:
            yield tag, step, _number(entry) if tag in tags else None


def _records(path: Path) -> Iterator[tuple[bytes, int]]:
    """A writer that was killed leaves half a record at the end, which is as good as none."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while len(head := file.read(12)) == 12:
            length, checksum = struct.unpack("<QI", head)
            if _checksum(head[:8]) != checksum:
                raise ValueError(path)
            if file.tell() + length + 4 > size:
                return
            yield file.read(length), int.from_bytes(file.read(4), "little")


def _number(entry: dict[int, bytes]) -> float | None:
    if _SIMPLE_VALUE in entry:
        return float(struct.unpack("<f", entry[_SIMPLE_VALUE])[0])
    tensor = dict(_fields(entry.get(_TENSOR, b"")))
    field, form = _DTYPES.get(_varint(tensor.get(_DTYPE, b"\0"), 0)[0], (0, ""))
    if not form:
        return None
    if _CONTENT not in tensor and form in ("<i", "<q"):
        return float(_varint(tensor.get(field, b"\0"), 0)[0])
    raw = tensor.get(_CONTENT) or tensor.get(field, b"")
    return float(struct.unpack(form, raw)[0]) if len(raw) == struct.calcsize(form) else None


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's number and its bytes, in protobuf's wire format."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 0:
            size = _varint(message, at)[1] - at
        elif key & 7 == 2:
            size, at = _varint(message, at)
        else:
            size = _FIXED_SIZES[key & 7]
        if not 0 <= size <= len(message) - at:
            raise ValueError(size)
        yield key >> 3, message[at : at + size]
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A signed 64-bit number, and where the next thing starts."""
    value = 0
    for place in range(10):
        value |= (data[at + place] & 0x7F) << 7 * place
        if data[at + place] < 0x80:
            return value - (value >> 63 << 64), at + place + 1
    raise ValueError(at)


def _checksum(data: bytes) -> int:
    """CRC-32C, masked as TensorFlow does."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ 0x82F63B78 * (crc & 1) for crc in table]
    return table
