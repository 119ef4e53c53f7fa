"""A workload in an image on Slurm, where Pyxis has Enroot start it. Paths are the same inside."""

import os
from collections.abc import Callable, Sequence

from jaxci.containers.mounts import Mount
from jaxci.results.record import Record
from jaxci.system.errors import PerfError
from jaxci.system.runner import Command


def options(image: str, mounts: Sequence[Mount], record: Record) -> Callable[[Command], list[str]]:
    """srun's, for a command. The container has a name, so that only one step pulls the image."""
    for mount in mounts:
        if set(str(mount.source)) & set(",:"):
            raise PerfError(
                f"Pyxis cannot mount {mount.source}", hint="Use a path without `,` and `:`."
            )
    digest = image if "@" in image else ""
    record.container = {"engine": "pyxis", "image": image, "id": "", "digest": digest}
    listed = [f"{m.source}:{m.target}{'' if m.writable else ':ro'}" for m in mounts]
    shared = [
        f"--container-image={for_enroot(image)}",
        f"--container-name=jaxci-{os.urandom(4).hex()}",
        f"--container-mounts={','.join(listed)}",
        "--no-container-mount-home",
    ]

    def of(command: Command) -> list[str]:
        # Without these two, the image's own variables and its WORKDIR win.
        names = sorted(name for name, value in command.env.items() if value is not None)
        return [*shared, f"--container-env={','.join(names)}", f"--container-workdir={command.cwd}"]

    return of


def for_enroot(image: str) -> str:
    """`REGISTRY#IMAGE:TAG`, from Docker's spelling. A file or a URI stays as it is."""
    if image.startswith(("/", ".")) or "://" in image:
        return image
    name, pinned, digest = image.partition("@sha256:")
    host, slash, rest = name.partition("/")
    if slash and "#" not in name and (host == "localhost" or set(host) & set(".:")):
        name = f"{host}#{rest}"
    if not pinned:
        return name
    # To older Enroots an @ ends a user's name. Every one takes a digest in the place of the tag.
    registry, mark, tagged = name.rpartition("#")
    return f"{registry}{mark}{tagged.partition(':')[0]}:sha256:{digest}"
