"""When a cell halts: what the setting says, and what the pull request's labels say."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.config.settings.envfile import Assignment
from jaxci.system import console, files

LABELS = {
    "ci connection halt - always": "always",
    "ci connection halt - on retry": "on-retry",
    "ci connection halt - on error": "on-error",
}
_TRIES = 3
_TIMEOUT_SECONDS = 10


def settled(settings: Settings) -> Settings:
    """The settings with JAXCI_HALT as `always`, `on-error` or `never`, given the labels."""
    environ, given = settings.environ, settings.values[declared.HALT.name]
    asked = {LABELS[n.lower()]: f"label {n}" for n in _labels(environ) if n.lower() in LABELS}
    asked[settings[declared.HALT]] = given.origin
    if "on-retry" in asked and environ.get("GITHUB_RUN_ATTEMPT", "1") not in ("", "1"):
        asked["always"] = asked["on-retry"]
    when = next((when for when in ("always", "on-error") if when in asked), "never")
    found = Assignment(when, asked.get(when, given.origin))
    return replace(settings, values={**settings.values, declared.HALT.name: found})


def _labels(environ: Mapping[str, str]) -> list[str]:
    path = environ.get("GITHUB_EVENT_PATH")
    request = files.read_json_object(Path(path)).get("pull_request") if path else None
    if not isinstance(request, dict):
        return []
    # A job that is run again gets the first attempt's event, without the labels added since.
    current = _ask_github(request.get("number"), environ)
    labels = request.get("labels") if current is None else current
    listed = labels if isinstance(labels, list) else []
    return [str(label.get("name")) for label in listed if isinstance(label, dict)]


def _ask_github(number: object, environ: Mapping[str, str]) -> object:
    names = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN")
    api, repository, token = (environ.get(name, "") for name in names)
    if not (re.match("https?://", api) and repository and token and isinstance(number, int)):
        return None
    import http.client
    import urllib.request

    request = urllib.request.Request(
        f"{api}/repos/{repository}/issues/{number}/labels?per_page=100"
    )
    request.add_unredirected_header("Authorization", f"Bearer {token}")
    for _ in range(_TRIES):
        with (
            suppress(OSError, ValueError, http.client.HTTPException),
            urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response,
        ):
            return json.load(response)
    console.warn(
        "GitHub did not give the pull request's labels, so those of the event are used. In a "
        "private repository, the job needs the permission `pull-requests: read`."
    )
    return None
