"""Runs a container as the caller, so that the caller owns all that it writes."""

import getpass
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .engines import Engine


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    gid: int
    groups: Sequence[int] = ()


def caller(devices: Sequence[Path]) -> User:
    name = ""
    with suppress(KeyError, OSError):
        name = getpass.getuser()
    groups = {*os.getgroups(), *(device.stat().st_gid for device in devices)}
    # Root's group opens more than a device.
    others = sorted(groups - {0, os.getgid()})
    return User(re.sub(r"[^\w.-]", "_", name) or "user", os.getuid(), os.getgid(), others)


def within(engine: Engine, user: User) -> User:
    """The user to be in the container. In rootless Docker, the caller is root there."""
    return User("root", 0, 0) if engine.rootless and engine.name == "docker" else user


def flags(engine: Engine, user: User) -> list[str]:
    found = [f"--user={user.uid}:{user.gid}"]
    if engine.rootless and engine.name == "podman":
        found.append("--userns=keep-id")
        # The host's group numbers mean nothing in its namespace.
        return [*found, "--group-add=keep-groups"] if user.groups else found
    if engine.remaps_users:
        found.append("--userns=host")
    return found + [f"--group-add={group}" for group in user.groups]


def accounts(user: User, home: Path) -> dict[str, str]:
    """Files for `/etc`. Bazel, Java and ssh look the user up there, whatever `USER` says."""
    passwd = [f"{user.name}:x:{user.uid}:{user.gid}::{home}:/bin/sh"]
    if user.uid:
        passwd.append("root:x:0:0::/root:/bin/sh")
    passwd.append("nobody:x:65534:65534::/nonexistent:/bin/false")
    groups = {0: "root", 65534: "nogroup"} | {gid: f"group{gid}" for gid in user.groups}
    groups.setdefault(user.gid, user.name)
    return {
        "passwd": "".join(f"{line}\n" for line in passwd),
        "group": "".join(f"{name}:x:{gid}:\n" for gid, name in groups.items()),
    }
