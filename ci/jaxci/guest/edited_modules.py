"""Has a few modules of the wheel take their code from the source tree, for `watch`'s first look."""

import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType


def install(sources: Mapping[str, str]) -> None:
    """`sources` has the path of the edited file, by that of the installed one."""

    class Loader(SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType:
            source = sources[self.path]
            return compile(Path(source).read_bytes(), source, "exec", dont_inherit=True)

    class Finder:
        @staticmethod
        def find_spec(
            name: str, path: Sequence[str] | None, target: object = None
        ) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path)
            if spec is None or spec.origin not in sources:
                return None
            spec.loader = Loader(name, str(spec.origin))
            return spec

    sys.meta_path.insert(0, Finder)
