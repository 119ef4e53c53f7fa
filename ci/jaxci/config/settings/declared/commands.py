"""The `images`, `perf` and `publish` sessions."""

import re
from datetime import UTC, date, datetime

from jaxci.config.settings import kinds
from jaxci.config.settings.kinds import Kind, optional
from jaxci.config.settings.setting import declare

ARCHITECTURES = {"amd64": "amd64", "x86_64": "amd64", "arm64": "arm64", "aarch64": "arm64"}
"""Docker's name for each of a processor's names."""


def _date(text: str) -> date:
    if text and not re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        raise ValueError(text)
    return date.fromisoformat(text) if text else datetime.now(UTC).date()


def _architecture(text: str) -> str:
    if not (found := ARCHITECTURES.get(text.lower().removeprefix("linux/"))):
        raise ValueError(text)
    return found


BUILD_DATE = declare(
    "JAXCI_BUILD_DATE",
    Kind("a date as YYYY-MM-DD", _date),
    "The date in nightly versions, images' labels and dated tags. Default: today in UTC.",
)
IMAGE_LINKS = declare(
    "JAXCI_IMAGE_LINKS",
    kinds.LIST,
    "The [images](releases.md#build-images) to build. Default: `base`, `jax` and your own.",
)
IMAGE_BACKEND = declare(
    "JAXCI_IMAGE_BACKEND", kinds.TEXT, "The backend that they are for.", default="cpu"
)
IMAGE_ARCH = declare(
    "JAXCI_IMAGE_ARCH",
    optional(Kind("amd64 or arm64", _architecture)),
    "The architecture that they are for. Default: this machine's.",
)
IMAGE_ROOT = declare(
    "JAXCI_IMAGE_ROOT", kinds.TEXT, "The image that the chain starts from. Default: the backend's."
)
IMAGE_REPOSITORY = declare(
    "JAXCI_IMAGE_REPOSITORY",
    optional(
        kinds.matching(
            "a repository without a tag, such as registry.example/team/staging",
            r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*",
        )
    ),
    "Where to push each image that has passed its smoke test. Default: nowhere.",
)

PERF_WORKLOAD = declare(
    "JAXCI_PERF_WORKLOAD", kinds.TEXT, "The workload that `perf` trains.", default="transformer"
)
PERF_CASE = declare("JAXCI_PERF_CASE", kinds.TEXT, "Its case. Default: the first.")
PERF_BACKEND = declare(
    "JAXCI_PERF_BACKEND",
    kinds.TEXT,
    "What it trains on. Default: the case's backend, or else the detected one.",
)
PERF_IMAGE = declare("JAXCI_PERF_IMAGE", kinds.TEXT, "An image to train in, instead of a venv.")
PERF_BUILD_IMAGE = declare(
    "JAXCI_PERF_BUILD_IMAGE", kinds.TEXT, "An image of the chain to build here, and to train in."
)
PERF_NEEDS_BASELINE = declare(
    "JAXCI_PERF_NEEDS_BASELINE",
    kinds.SWITCH,
    "With `0`, a case that has no baseline yet trains once, and says what was not compared.",
    default="1",
)
PERF_BASELINE = declare(
    "JAXCI_PERF_BASELINE",
    kinds.PATH,
    "The baseline's file, or a folder of them.",
    default="perf-baselines",
)
PERF_REPEATS = declare(
    "JAXCI_PERF_REPEATS",
    kinds.COUNT,
    "How many runs a majority is taken of, or `--update` averages. 0 is the workload's number.",
)

PUBLISH_INDEX = declare(
    "JAXCI_PUBLISH_INDEX",
    optional(
        kinds.matching(
            "an http or https URL",
            r"https?://([^\s/?#\[\]]*@)?([\w.-]+|\[::1\])(:\d{1,5})?(/[^\s?#@]*)?",
        )
    ),
    "The upload URL of the package index that `publish` sends wheels to.",
)
PUBLISH_REGISTRY = declare(
    "JAXCI_PUBLISH_REGISTRY",
    optional(
        kinds.matching(
            # Without a host, Docker would choose a public registry by itself.
            "a registry's host and a path in lower case, such as registry.example/team",
            r"(localhost|[a-z0-9][a-z0-9-]*(\.[a-z0-9-]+)+|[a-z0-9][a-z0-9-]*(?=:))(:\d{1,5})?"
            r"(/([a-z0-9]|\{backend\})([a-z0-9._-]|\{backend\})*)*/?",
        )
    ),
    "What the names of published images begin with. `{backend}` in it stands for theirs.",
)
