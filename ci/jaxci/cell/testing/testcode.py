"""Which of a project's files are test code, whose edit takes cached programs from a test."""

import base64
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from jaxci.cell.sources.tree import SourceFile, Tree
from jaxci.system import files
from .arguments import CONFIG_FILES


@dataclass(frozen=True)
class TestCode:
    test_files: dict[str, str]
    """The hash of each file that defines tests, by its path."""
    helpers: str
    """A digest of pytest's configuration, and of all other Python that is not under test."""


def find(tree: Tree, shipped: Collection[str]) -> TestCode:
    """`shipped` has the hashes of the files under test, as a wheel's RECORD spells them."""
    test_files, helpers = {}, []
    for file in tree.files:
        if not file.name.endswith((".py", *CONFIG_FILES)):
            continue
        path = tree.root / file.name
        if _defines_tests(path):
            test_files[str(path)] = file.content
        elif not _is_under_test(file, shipped):
            helpers.append(file)
    return TestCode(test_files, files.digest(helpers))


def _defines_tests(path: Path) -> bool:
    """A helper is often named like a test file, as `test_utils.py` is."""
    is_named = files.matches(path.name, "test_*.py", "*_test.py")
    return is_named and path.is_file() and b"def test" in path.read_bytes()


def _is_under_test(file: SourceFile, shipped: Collection[str]) -> bool:
    if not file.mode or {"conftest.py", "tests", "test"}.intersection(file.name.split("/")):
        return False
    encoded = base64.urlsafe_b64encode(bytes.fromhex(file.content)).decode().rstrip("=")
    return f"sha256={encoded}" in shipped
