"""The commands that build jaxlib and the plugin wheels, for each repository that has them."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from jaxci.cell.sources import version_stamp
from jaxci.cell.sources.git import Checkout
from jaxci.config import Settings, declared
from jaxci.system import Command
from . import options


@dataclass(frozen=True)
class WheelRequest:
    """One wheel to build."""

    package: str
    python_version: str
    workspace: Path
    output: Path
    bazel: Path
    configs: Sequence[str]
    flags: Sequence[str]
    xla: Path | None
    checkout: Checkout | None

    @property
    def wheel(self) -> str:
        """The package as `build.py` names it: jax-cuda-pjrt for jax-cuda13-pjrt."""
        return re.sub(r"(?<=[a-z])\d+(?=-)", "", self.package)

    def argv(self, more: Sequence[str], bazel_options: Sequence[str]) -> list[str]:
        argv = [sys.executable, "-B", "build/build.py", "build", f"--wheels={self.wheel}"]
        argv += [f"--python_version={self.python_version}", f"--bazel_path={self.bazel}"]
        argv += [f"--output_path={self.output}", "--verbose", *self.flags, *more]
        return argv + [f"--bazel_options={option}" for option in bazel_options]


def jax(request: WheelRequest, settings: Settings) -> Command:
    """The command that builds a wheel with a JAX checkout's `build/build.py`."""
    kind = settings[declared.ARTIFACT_TYPE]
    commit = request.checkout and request.checkout.commit
    stamp = {"TYPE": kind}
    if kind == "default" and request.checkout and commit:
        authored = datetime.fromtimestamp(request.checkout.authored, UTC).strftime("%Y-%m-%d")
        stamp = {"TYPE": "custom", "BUILD_DATE": authored, "GIT_HASH": commit}
    elif kind != "release":
        stamp = {"TYPE": "nightly", "BUILD_DATE": version_stamp.nightly_date(settings)}
    vendor = settings[declared.WHEEL_VERSION_SUFFIX] if request.package != "jaxlib" else ""
    if suffix := version_stamp.release_candidate(settings) + (vendor or ""):
        stamp["VERSION_SUFFIX"] = suffix
    bazel_options = [*request.configs, *(f"--repo_env=ML_WHEEL_{k}={v}" for k, v in stamp.items())]
    if commit:
        bazel_options.append(f"--//jaxlib/tools:jaxlib_git_hash={commit}")
    more = [f"--local_xla_path={request.xla}"] if request.xla else []
    # build.py reads this variable too, and would use it against JAXCI_XLA_TRACK=pinned.
    return Command(
        request.argv(more, bazel_options), request.workspace, {"JAXCI_XLA_GIT_DIR": None}
    )


def amd(request: WheelRequest, settings: Settings) -> Command:
    """The command that builds a wheel with the `build/build.py` of AMD's plugin repository."""
    more = [f"--rocm_path={settings.environ.get('ROCM_PATH') or '/opt/rocm'}"]
    xla = options.override_xla(request.xla)[:1] if request.xla else []
    post = re.match(r"\.post(\d+)", settings[declared.WHEEL_VERSION_SUFFIX] or "")
    # Its wheels take their version from the JAX that it pins, and AMD always builds them plain.
    env = {"JAX_RELEASE": "1", "JAXLIB_RELEASE": "1", "WHEEL_POST_RELEASE": post and post[1]}
    return Command(request.argv(more, [*request.configs, *xla]), request.workspace, env)
