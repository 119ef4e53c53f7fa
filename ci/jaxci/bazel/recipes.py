"""The commands that build jaxlib and the plugin wheels, for each repository that has them."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from jaxci.bazel import options
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.sources import stamping
from jaxci.sources.git import Checkout
from jaxci.system.runner import Command


@dataclass(frozen=True)
class Order:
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
        """`build.py` knows jax-cuda13-pjrt as jax-cuda-pjrt."""
        return re.sub(r"(?<=[a-z])\d+(?=-)", "", self.package)

    def argv(self, more: Sequence[str], bazel_options: Sequence[str]) -> list[str]:
        return [
            sys.executable,
            "-B",
            "build/build.py",
            "build",
            f"--wheels={self.wheel}",
            f"--python_version={self.python_version}",
            f"--bazel_path={self.bazel}",
            f"--output_path={self.output}",
            "--verbose",
            *self.flags,
            *more,
            *(f"--bazel_options={option}" for option in bazel_options),
        ]


def jax(order: Order, settings: Settings) -> Command:
    """Through a JAX checkout's `build/build.py`."""
    kind, commit = settings[declared.ARTIFACT_TYPE], order.checkout and order.checkout.commit
    stamp = {"TYPE": kind}
    if kind == "default" and order.checkout and commit:
        authored = datetime.fromtimestamp(order.checkout.authored, UTC).strftime("%Y-%m-%d")
        stamp = {"TYPE": "custom", "BUILD_DATE": authored, "GIT_HASH": commit}
    elif kind != "release":
        stamp = {"TYPE": "nightly", "BUILD_DATE": stamping.nightly_date(settings)}
    vendor = settings[declared.WHEEL_VERSION_SUFFIX] if order.package != "jaxlib" else ""
    if suffix := stamping.release_candidate(settings) + (vendor or ""):
        stamp["VERSION_SUFFIX"] = suffix
    bazel_options = [*order.configs, *(f"--repo_env=ML_WHEEL_{k}={v}" for k, v in stamp.items())]
    bazel_options += [f"--//jaxlib/tools:jaxlib_git_hash={commit}"] if commit else []
    more = [f"--local_xla_path={order.xla}"] if order.xla else []
    # build.py reads this variable too, and would use it against JAXCI_XLA_TRACK=pinned.
    return Command(order.argv(more, bazel_options), order.workspace, {"JAXCI_XLA_GIT_DIR": None})


def amd(order: Order, settings: Settings) -> Command:
    """Through the `build/build.py` of AMD's separate plugin repository."""
    more = [f"--rocm_path={settings.environ.get('ROCM_PATH') or '/opt/rocm'}"]
    more += ["--rbe"] if options.uses_own_rbe(settings) else []
    xla = options.override_xla(order.xla)[:1] if order.xla else []
    post = re.match(r"\.post(\d+)", settings[declared.WHEEL_VERSION_SUFFIX] or "")
    # Its wheels take their version from the JAX that it pins, and AMD always builds them plain.
    env = {"JAX_RELEASE": "1", "JAXLIB_RELEASE": "1", "WHEEL_POST_RELEASE": post and post[1]}
    return Command(order.argv(more, [*order.configs, *xla]), order.workspace, env)
