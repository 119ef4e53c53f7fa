"""Building container images."""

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
    "",
    "The date in nightly versions, images' labels and dated tags. Default: today in UTC.",
)
IMAGE_LINKS = declare(
    "JAXCI_IMAGE_LINKS",
    kinds.LIST,
    "",
    "The links of the [chain](images.md) to build. Default: `base`, `jax` and the project's own.",
)
IMAGE_BACKEND = declare("JAXCI_IMAGE_BACKEND", kinds.TEXT, "cpu", "The backend that they are for.")
IMAGE_ARCH = declare(
    "JAXCI_IMAGE_ARCH",
    optional(Kind("amd64 or arm64", _architecture)),
    "",
    "The architecture that they are for. Default: this machine's.",
)
IMAGE_ROOT = declare(
    "JAXCI_IMAGE_ROOT",
    kinds.TEXT,
    "",
    "The image that the chain starts from. Default: the backend's.",
)
IMAGE_REPOSITORY = declare(
    "JAXCI_IMAGE_REPOSITORY",
    optional(
        kinds.matching(
            "a repository without a tag, such as registry.example/team/staging",
            r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*",
        )
    ),
    "",
    "Where to push each image that has passed its smoke test. Default: nowhere.",
)
