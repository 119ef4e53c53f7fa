"""Trains a small decoder-only transformer on made-up text. It needs JAX and nothing else.

The data and the first weights come from fixed seeds, so the loss is the same in every run.
"""

import argparse
import math
import struct
from functools import partial
from pathlib import Path
from time import perf_counter, time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

HEAD_SIZE = 32
Tree = Any


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    numbers = {"processes": 1, "steps": 60, "layers": 2, "width": 128, "length": 64}
    for name, default in (numbers | {"vocabulary": 256}).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--batch", type=int, default=8, help="for each device")
    parser.add_argument("--rate", type=float, default=1e-3)
    parser.add_argument("--dtype", default="float32")
    return parser.parse_args()


def first_weights(options: argparse.Namespace) -> Tree:
    random, width = np.random.RandomState(0), options.width

    def matrix(*shape: int) -> Any:
        return (0.02 * random.standard_normal(shape)).astype("float32")

    shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    return {
        "tokens": matrix(options.vocabulary, width),
        "places": matrix(options.length, width),
        "layers": {
            name: matrix(options.layers, rows * width, columns * width)
            for name, (rows, columns) in shapes.items()
        },
    }


def text(step: int, rows: int, options: argparse.Namespace) -> Any:
    """Each token is 1 to 4 more than the last, so the loss falls towards ln 4 and never to 0."""
    random = np.random.RandomState(step)
    moves = random.randint(1, 5, (rows, options.length + 1))
    moves[:, 0] = random.randint(options.vocabulary, size=rows)
    return (moves.cumsum(axis=1) % options.vocabulary).astype("int32")


def normalised(x: Any) -> Any:
    square = jnp.mean(jnp.square(x.astype("float32")), axis=-1, keepdims=True)
    return x * jax.lax.rsqrt(square + 1e-6).astype(x.dtype)


def layer(x: Any, weights: Tree) -> tuple[Any, None]:
    rows, length, _ = x.shape
    heads = (normalised(x) @ weights["qkv"]).reshape(rows, length, -1, HEAD_SIZE)
    query, key, value = jnp.split(heads, 3, axis=2)
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) / math.sqrt(HEAD_SIZE)
    attention = jax.nn.softmax(jnp.where(np.tri(length, dtype=bool), scores, -1e9))
    x = x + jnp.einsum("bhqk,bkhd->bqhd", attention, value).reshape(x.shape) @ weights["out"]
    return x + jax.nn.gelu(normalised(x) @ weights["up"]) @ weights["down"], None


def loss_of(weights: Tree, tokens: Any, dtype: str) -> Any:
    weights = jax.tree_util.tree_map(lambda w: w.astype(dtype), weights)
    x = weights["tokens"][tokens[:, :-1]] + weights["places"]
    x, _ = jax.lax.scan(layer, x, weights["layers"])
    odds = jax.nn.log_softmax((normalised(x) @ weights["tokens"].T).astype("float32"))
    return -jnp.take_along_axis(odds, tokens[:, 1:, None], axis=-1).mean()


def adam_step(state: Tree, tokens: Any, step: Any, options: argparse.Namespace) -> tuple[Tree, Any]:
    each = jax.tree_util.tree_map
    weights, mean, square = state
    loss, gradient = jax.value_and_grad(loss_of)(weights, tokens, options.dtype)
    mean = each(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
    square = each(lambda s, g: 0.99 * s + 0.01 * g * g, square, gradient)
    rate = options.rate * jnp.sqrt(1 - 0.99**step) / (1 - 0.9**step)
    weights = each(lambda w, m, s: w - rate * m / (jnp.sqrt(s) + 1e-8), weights, mean, square)
    return (weights, mean, square), loss


def train(options: argparse.Namespace) -> list[dict[str, float]]:
    mesh = Mesh(np.array(jax.devices()), ("data",))

    def placed(array: Any, *axes: str) -> Any:
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

    weights = first_weights(options)
    zeros = jax.tree_util.tree_map(np.zeros_like, weights)
    state = jax.tree_util.tree_map(placed, (weights, zeros, zeros))
    advance = jax.jit(partial(adam_step, options=options), donate_argnums=0)
    logged, last = [], perf_counter()
    for step in range(1, options.steps + 1):
        tokens = placed(text(step, options.batch * jax.device_count(), options), "data")
        state, loss = jax.block_until_ready(advance(state, tokens, np.float32(step)))
        now = perf_counter()
        logged.append({"loss": float(loss), "steps_per_second": 1 / (now - last)})
        last = now
    return logged


def write_events(folder: Path, logged: list[dict[str, float]]) -> None:
    """In TensorBoard's format, by hand, since an image with JAX alone has no writer for it."""

    def varint(number: int) -> bytes:
        return (
            bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])
        )

    def nested(field: int, content: bytes) -> bytes:
        return bytes([field << 3 | 2]) + varint(len(content)) + content

    def with_checksum(content: bytes) -> bytes:
        crc = 0xFFFFFFFF
        for byte in content:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        crc ^= 0xFFFFFFFF
        return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    events = [nested(3, b"brain.Event:2")]
    for step, scalars in enumerate(logged, 1):
        values = (
            nested(1, t.encode()) + b"\x15" + struct.pack("<f", v) for t, v in scalars.items()
        )
        events.append(b"\x10" + varint(step) + nested(5, b"".join(nested(1, v) for v in values)))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"events.out.tfevents.{int(time())}.transformer").open("wb") as file:
        for event in (b"\x09" + struct.pack("<d", time()) + event for event in events):
            file.write(with_checksum(struct.pack("<Q", len(event))) + with_checksum(event))


def main() -> None:
    options = parse()
    if options.processes > 1:
        jax.distributed.initialize()
    logged = train(options)
    if jax.process_index() == 0:
        write_events(options.output, logged)
        print(f"loss {logged[0]['loss']:.3f} at step 1, and {logged[-1]['loss']:.3f} at the end")


if __name__ == "__main__":
    main()
