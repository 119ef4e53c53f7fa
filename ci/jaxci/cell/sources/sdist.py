"""A published source distribution, as something to build from."""

import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from jaxci.system import BuildError


@dataclass(frozen=True)
class Sdist:
    archive: Path
    digest: str

    def copy_to(self, scratch: Path, cache: object = None) -> Path:
        for path, mode, content in self._files():
            target = scratch / path
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
            target.chmod(0o755 if mode & 0o100 else 0o644)
        return scratch

    def place_in(self, scratch: Path) -> Path:
        return scratch

    def read_top(self, names: Collection[str]) -> dict[str, str]:
        """The text of those of `names` that are at its top. Nothing before a dry run's download."""
        if not self.archive.exists():
            return {}
        return {
            path.name: content.read().decode(errors="replace")
            for path, _, content in self._files()
            if str(path) in names
        }

    def _files(self) -> Iterator[tuple[Path, int, IO[bytes]]]:
        import tarfile

        try:
            with tarfile.open(self.archive) as archive:
                for member in archive:
                    parts = Path(member.name).parts[1:]
                    content = archive.extractfile(member) if member.isfile() else None
                    if content and parts and ".." not in parts:
                        yield Path(*parts), member.mode, content
        except (tarfile.TarError, EOFError) as error:
            raise BuildError(f"cannot unpack {self.archive.name}: {error}") from None
