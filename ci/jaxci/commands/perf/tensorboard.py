"""Reads scalars from TensorBoard's event files.

TensorBoard's own reader would bring NumPy and gRPC into every jaxci, for a few fields.
A file is a row of records: length, its checksum, an `Event` message, and the message's checksum.
"""

import math
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, message, message_factory  # type: ignore[import-untyped]

from jaxci.system import PerfError

Scalars = dict[str, dict[int, float]]
"""By tag, then by step."""

# From event.proto, summary.proto and tensor.proto: each field's number and type.
# A field whose name ends in `s` is repeated.
_MESSAGES = {
    "Event": {"step": (2, "int64"), "summary": (5, "Summary")},
    "Summary": {"values": (1, "Value")},
    "Value": {"tag": (1, "bytes"), "simple_value": (2, "float"), "tensor": (8, "Tensor")},
    "Tensor": {
        "dtype": (1, "int32"),
        "content": (4, "bytes"),
        "floats": (5, "float"),
        "doubles": (6, "double"),
        "int32s": (7, "int32"),
        "int64s": (10, "int64"),
    },
}
# By dtype: the field for values that are not in `content`, and their format in there.
_DTYPES = {1: ("floats", "<f"), 2: ("doubles", "<d"), 3: ("int32s", "<i"), 9: ("int64s", "<q")}


def _event_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="event.proto")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            label = "LABEL_REPEATED" if key.endswith("s") else "LABEL_OPTIONAL"
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=key, number=number, label=label, **typed)
    return message_factory.GetMessages([file])["Event"]


def files_in(folder: Path) -> list[Path]:
    """The event files, in the order that they were written in, which their names give."""
    return sorted(path for path in folder.rglob("*tfevents*") if path.is_file())


def read(paths: Collection[Path], tags: Collection[str]) -> Scalars:
    """The values of `tags`. Every other tag is there too, with none, so that it can be named."""
    found: Scalars = {}
    folders: dict[str, Path] = {}
    for path in paths:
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
    return {tag: dict(sorted(values.items())) for tag, values in found.items()}


def _scalars(path: Path, tags: Collection[str]) -> Iterator[tuple[str, int, float | None]]:
    event_class = _event_class()
    try:
        for record in _records(path):
            _verify(record)
            event = event_class.FromString(record[:-4])
            for entry in event.summary.values:
                tag = entry.tag.decode()
                yield tag, event.step, _number(entry) if tag in tags else None
    except (ValueError, message.DecodeError):
        raise PerfError(f"{path} is damaged, or is not a TensorBoard event file") from None


def _records(path: Path) -> Iterator[bytes]:
    """A writer that was killed leaves half a record at the end, which is as good as none."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while len(head := file.read(12)) == 12:
            _verify(head)
            length = int.from_bytes(head[:8], "little")
            if file.tell() + length + 4 > size:
                return
            yield file.read(length + 4)


def _number(entry: Any) -> float | None:
    """None where it is not one number."""
    if entry.HasField("simple_value"):
        return float(entry.simple_value)
    tensor = entry.tensor
    if tensor.dtype not in _DTYPES:
        return None
    field, form = _DTYPES[tensor.dtype]
    numbers = getattr(tensor, field)
    if len(tensor.content) == struct.calcsize(form):
        numbers = struct.unpack(form, tensor.content)
    return float(numbers[0]) if len(numbers) == 1 else None


def _verify(data: bytes) -> None:
    """Its last four bytes must be the CRC-32C of the rest, masked as TensorFlow does."""
    crc = google_crc32c.value(data[:-4])
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    if masked != int.from_bytes(data[-4:], "little"):
        raise ValueError("the checksum differs")
