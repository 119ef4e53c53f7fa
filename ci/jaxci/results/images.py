"""What a record says of each container image that a run built."""

from msgspec import Struct


class ImageRecord(Struct):
    name: str
    """Its link in the chain, such as `jax`."""
    target: str
    """`mealkit` or `final`."""
    backend: str
    architecture: str
    """As Docker names it: `amd64` or `arm64`."""
    reference: str
    """Its tag on the machine that built it."""
    id: str
    pushed: str = ""
    """`REGISTRY/REPOSITORY@sha256:…`, where it was pushed for other jobs to take."""
    labels: dict[str, str] = {}
