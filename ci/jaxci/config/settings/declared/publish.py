"""Where releases go."""

from jaxci.config.settings import kinds
from jaxci.config.settings.kinds import optional
from jaxci.config.settings.setting import declare

PUBLISH_INDEX = declare(
    "JAXCI_PUBLISH_INDEX",
    optional(
        kinds.matching(
            "an http or https URL",
            r"https?://([^\s/?#\[\]]*@)?([\w.-]+|\[::1\])(:\d{1,5})?(/[^\s?#@]*)?",
        )
    ),
    "",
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
    "",
    "What the names of published images begin with. `{backend}` in it stands for theirs.",
)
