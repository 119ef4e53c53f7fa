"""Which of the host's paths a container sees, and under what names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxci.cell.sources.packages import PinnedSources
from jaxci.config import Settings, declared
from jaxci.config.settings import kinds
from jaxci.system import ContainerError

OWN = Path("/.jaxci")
CACHE = OWN / "cache"
RUN = OWN / "run"
_WRITTEN = (declared.ARTIFACTS_DIR, declared.OUTPUT_DIR, declared.BAZEL_OUTPUT_BASE)
# These three get mounts of their own.
_APART = (declared.PROJECT_DIR, declared.CACHE_DIR, declared.DEVICE_LOCK_DIR)


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    writable: bool = False

    def as_flag(self) -> str:
        """Its `--mount` flag. `--volume` would have the daemon make a missing source, as root."""
        fields = ["type=bind", f"source={self.source}", f"target={self.target}"]
        if not self.writable:
            fields.append("readonly")
        return "--mount=" + ",".join(map(_as_csv, fields))


def of_settings(settings: Settings) -> list[Mount]:
    """The mounts for the paths in the settings. A missing input gets none."""
    mounts = []
    for setting in declared.SETTINGS.values():
        value = settings.values[setting.name].value
        if not setting.kind.is_path or setting in _APART or not value or kinds.is_pem(value):
            continue
        path = Path(value)
        writable = setting in _WRITTEN or path.is_dir()
        if writable or path.exists():
            mounts.append(Mount(path, path, writable))
    packages = PinnedSources(settings)
    needed = packages.manifest.patch_files if packages.manifest else []
    needed += filter(None, (packages.wanted(name).folder for name in packages.chosen))
    return mounts + [Mount(path, path) for path in needed if path.exists()]


def beside(project: Mount, wanted: Iterable[Mount]) -> list[Mount]:
    """Those of `wanted` that neither the project's mount nor one of the others covers."""
    kept: list[Mount] = []
    for mount in sorted(wanted, key=lambda mount: (mount.target, not mount.writable)):
        covered = any(
            mount.target.is_relative_to(other.target) and other.writable >= mount.writable
            for other in kept
        )
        if covered or mount.target == Path("/") or mount.source.is_relative_to(project.source):
            continue
        if mount.target.is_relative_to(project.target):
            raise ContainerError(
                f"{mount.source} is needed in the container, where {project.target} is the project",
                hint="Choose another place for the project with JAXCI_DOCKER_WORK_DIR.",
            )
        kept.append(mount)
    return kept


def translated(text: str, mounts: Sequence[Mount]) -> str:
    """`text` with the container's name for each path in it, as in `--rootdir=/home/me/jax`."""
    targets = {str(m.source): str(m.target) for m in mounts if m.source != Path("/")}
    if not targets:
        return text
    sources = "|".join(map(re.escape, sorted(targets, key=len, reverse=True)))
    pattern = rf"(?:^|(?<=[\s=,:'\"])|(?<=file://))({sources})(?=$|[/\s,:'\"])"
    return re.sub(pattern, lambda found: targets[found[1]], text)


def _as_csv(field: str) -> str:
    return '"' + field.replace('"', '""') + '"' if re.search(r'[,"\n]', field) else field
