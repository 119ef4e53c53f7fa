"""Joins pushed images under one tag, with `docker buildx imagetools`, which needs no daemon."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import msgspec

from jaxci.system import Command, PublishError, Runner
from .images import ReleaseImage

# A registry's tags cannot be listed through Docker, so this many later days are asked for.
_DAYS_AHEAD = 7
_ASKING_SECONDS = 300
_LOGIN_HINT = "Check the registry's name, and `docker login`."

Digests = frozenset[str]


class _Entry(msgspec.Struct):
    digest: str
    platform: dict[str, object] = {}


class _Manifest(msgspec.Struct):
    manifests: list[_Entry] = []


@dataclass(frozen=True)
class Registry:
    program: str
    runner: Runner

    def require_buildx(self) -> None:
        self.runner.query(Command([self.program, "buildx", "version"], Path.cwd())).check(
            PublishError,
            f"asking {self.program} for its buildx plugin",
            "Images are published with Docker's client and its buildx plugin. Install both.",
        )

    def resolve(self, image: ReleaseImage) -> Digests:
        """What its tags are to hold. Fails unless each source is there, for its architecture."""
        command = self._command("create", "--dry-run", *_sources(image))
        finished = self.runner.query(command, timeout=_ASKING_SECONDS).check(
            PublishError,
            f"looking up the images for {image.moving}",
            f"Nothing was published. {_LOGIN_HINT}",
        )
        entries = _entries(finished.stdout)
        # An attestation comes as an image for the architecture "unknown".
        found = {str(entry.platform.get("architecture")) for entry in entries} - {"unknown"}
        if found != image.sources.keys():
            raise PublishError(
                f"the records give {image.moving} as {image.architectures}, and the images "
                f"that they name are {', '.join(sorted(found)) or 'for no architecture'}",
                hint="Nothing was published. Check that each was built from a base for its own.",
            )
        return frozenset(entry.digest for entry in entries)

    def tag(self, image: ReleaseImage, tag: str, wanted: Digests) -> None:
        with self.runner.journal.step("tag") as step:
            held = self._held(tag)
            step.cached = held == wanted
            step.detail = f"{tag} ({image.architectures})"
            if step.cached:
                return
            if held is not None and tag != image.moving:
                self.runner.journal.note(f"{tag} was another image, which this replaces")
            again = f"{_LOGIN_HINT} The same command then completes the release."
            self.runner.run(self._command("create", "--tag", tag, *_sources(image))).check(
                PublishError, f"writing {tag}", again
            )
            if not self.runner.dry_run and self._held(tag) != wanted:
                raise PublishError(f"{tag} was written, and does not hold its images", hint=again)

    def later_release(self, image: ReleaseImage, day: date) -> str:
        """The dated tag of one, if there is one: yesterday's job can be run again after today's."""
        if self._held(image.moving) is None:
            return ""
        # Tomorrow has begun in some time zones.
        last = (datetime.now(UTC).date() - day).days + 1
        days = (day + timedelta(ahead) for ahead in range(1, min(last, _DAYS_AHEAD) + 1))
        return next((tag for tag in map(image.dated, days) if self._held(tag) is not None), "")

    def _held(self, tag: str) -> Digests | None:
        """Registries deny a repository that does not exist yet, so no refusal is an error here."""
        finished = self.runner.query(
            self._command("inspect", "--raw", tag), timeout=_ASKING_SECONDS
        )
        if finished.status != 0:
            return None
        return frozenset(entry.digest for entry in _entries(finished.stdout))

    def _command(self, *argv: str) -> Command:
        return Command([self.program, "buildx", "imagetools", *argv], Path.cwd())


def _sources(image: ReleaseImage) -> list[str]:
    return [image.sources[architecture] for architecture in sorted(image.sources)]


def _entries(manifest: str) -> list[_Entry]:
    try:
        return msgspec.json.decode(manifest, type=_Manifest).manifests
    except msgspec.DecodeError as error:
        raise PublishError(f"buildx printed no manifest: {error}", output=manifest[:2000]) from None
