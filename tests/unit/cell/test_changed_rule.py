"""The rule of `--changed`: a note is made from what a file has used, and then something changes."""

import shutil
from contextlib import contextmanager

import msgspec
import pytest

from jaxci import CellSpec
from jaxci.cell.context import Context
from jaxci.cell.installation import Installation, Provenance
from jaxci.cell.sources import tree
from jaxci.cell.testing import environment
from jaxci.cell.testing.changed import conditions, keywords
from jaxci.cell.testing.changed.note_builder import NoteBuilder
from jaxci.cell.testing.changed.notes import Store
from jaxci.cell.testing.changed.outlines import Outline, Outlines
from jaxci.cell.testing.changed.rule import Rule
from jaxci.cell.testing.changed.snapshot import Snapshot
from jaxci.cell.testing.pytest_command import PytestCall
from jaxci.cell.venvs.environments import Venv
from jaxci.guest.outline import outline
from jaxci.system import files
from support.running import PYPROJECT, TEST, write

LIBRARY = '''\
LIMIT = 3
UNUSED = 1
def one(start=0):
    """Gives 1."""
    return 1
def never():
    return 0
'''
MODULE = "demo/__init__.py"
FILES = {
    "pyproject.toml": f'{PYPROJECT}[tool.jaxci]\ndocuments = ["*.rst"]\n',
    MODULE: LIBRARY,
    "tests/test_demo.py": "import demo\ndef test_one(): assert demo.one() == 1\n",
    **dict.fromkeys(("meshes/arm.stl", "NEWS.rst", "docs/a.txt", "tool.py"), "1"),
}
NOTHING_ELSE = {
    **{kind: [] for kind in ("wheels", "read", "listed", "probed", "searched", "variables")},
    "sees_calls": True,
    "always_runs": "",
}


class OutlinesOnThisPython(Outlines):
    def read(self, paths):
        return [msgspec.convert(made, Outline) for made in map(outline, paths) if made]


class Checkout:
    """A project whose test file has imported `demo` from the venv, and has run `one`."""

    def __init__(self, folder):
        self.root, self._cache = folder / "project", folder / "cache"
        self._venv = Venv(folder / "venv", folder / "venv/site", reused=True)
        self.environ, self.packages = {}, {"demo": "1.0", "jax": "0.11.0"}
        write(self.root, FILES)

    def edit(self, old, new):
        assert old in LIBRARY
        write(self.root, {MODULE: LIBRARY.replace(old, new)})

    def call(self, *args):
        return PytestCall("pytest", self.root, self.root, [], args, workers=0)

    def note(self, meanwhile=lambda now: None, **used):
        usage = {"modules": {f"{self._venv.site}/{MODULE}": {"one": []}}, **NOTHING_ELSE, **used}
        with self.run() as (store, outlines, now, present):
            meanwhile(now)
            builder = NoteBuilder(store, outlines, now, present)
            return builder.build(usage, self.call(), f"{self.root}/tests/test_demo.py")

    def reason(self, note):
        with self.run() as parts:
            rule = Rule(*parts)
            rule.prepare([note])
            return rule.reason_to_run(note)

    @contextmanager
    def run(self):
        self._install()
        spec = CellSpec(project=self.root, settings={"JAXCI_CACHE_DIR": str(self._cache)})
        project, settings = spec.load()
        with Context.open(settings) as context:
            installation = Installation(
                venv=self._venv,
                env={},
                own=["demo"],
                provenance=Provenance(packages=self.packages),
                stated=[],
                offers=dict,
                tree=tree.read(self.root, context.runner, context.cache, [], use_git=False),
                python="3.12",
            )
            backend = project.backend("cpu", settings, "test")
            tests = environment.TestEnvironment(TEST, project, backend, None, installation, context)
            now, store = Snapshot(tests, self.environ), Store(self._cache / "notes")
            outlines = OutlinesOnThisPython(store, self._venv.python, context, "1")
            yield store, outlines, now, conditions.of_cell(tests, self.call(), [], now)

    def _install(self):
        site = self._venv.site
        shutil.copytree(self.root / "demo", site / "demo", dirs_exist_ok=True)
        rows = [f"demo/{path.name},{files.sha256(path)}," for path in site.glob("demo/*")]
        write(site, {"demo-1.0.dist-info/RECORD": "\n".join(rows)})


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("LIMIT = 3", "# A comment\n\nLIMIT = (3)", ""),
        ("return 1", "return 2 - 1", f"one changed, in {MODULE}"),
        ("return 0", "return 5", ""),
        ("return 0", "return 5 is 5", f"{MODULE} changed"),
        ("return 0", "yield 5", f"{MODULE} changed"),
        ("return 0", "break", f"{MODULE} changed"),
        ("UNUSED = 1", "OTHER = 1", f"{MODULE} changed"),
        ("start=0", "start=1", f"{MODULE} changed"),
        ("Gives 1", "Is one", f"{MODULE} changed"),
    ],
)
def test_each_sort_of_edit_to_a_module(checkout, old, new, reason):
    note = checkout.note()
    checkout.edit(old, new)
    assert checkout.reason(note) == reason


def test_a_module_that_compiled_with_a_warning_is_compared_with_nothing(checkout):
    checkout.edit("return 0", "return 5 is 5")
    note = checkout.note()
    checkout.edit("return 0", "return 5")
    assert checkout.reason(note) == f"{MODULE} changed"


def test_where_calls_are_unseen_every_body_and_every_new_file_counts(checkout):
    note = checkout.note(sees_calls=False)
    checkout.edit("LIMIT = 3", "LIMIT = 3  # A comment")
    assert not checkout.reason(note)
    checkout.edit("return 0", "return 5")
    assert checkout.reason(note) == f"never changed, in {MODULE}"
    write(checkout.root, {"README.md": ""})
    assert checkout.reason(note) == "README.md changed"


def test_modules_and_documents_that_it_did_not_use_do_not_count(checkout):
    note = checkout.note()
    new = ("demo/unused.py", "docs/index.html", ".github/CODEOWNERS", "README.md")
    write(checkout.root, dict.fromkeys((*new, "NEWS.rst", "tool.py", "tests/test_new.py"), "2"))
    assert not checkout.reason(note)


@pytest.mark.parametrize(
    "name",
    ["meshes/arm.stl", "demo/new.json", "tests/conftest.py", "pytest.ini", "tests/test_demo.py"],
)
def test_any_other_file_counts_and_so_does_what_pytest_reads(checkout, name):
    note = checkout.note()
    write(checkout.root, {name: "2"})
    assert checkout.reason(note) == f"{name} changed"


def test_a_mode_counts(checkout):
    note = checkout.note()
    (checkout.root / "tool.py").chmod(0o755)
    assert checkout.reason(note) == "tool.py changed"


@pytest.mark.parametrize(
    ("kind", "used", "written", "reason"),
    [
        ("read", "docs/a.txt", "docs/a.txt", "docs/a.txt changed"),
        ("listed", "docs", "docs/b.txt", "the files in docs changed"),
        ("probed", "flag.md", "flag.md", "flag.md changed"),
    ],
)
def test_a_document_counts_once_it_is_used(checkout, kind, used, written, reason):
    note = checkout.note(**{kind: [f"{checkout.root}/{used}"]})
    assert not checkout.reason(note)
    write(checkout.root, {written: "2"})
    assert checkout.reason(note) == reason


def test_a_new_module_counts_where_an_import_has_looked_for_it(checkout):
    note = checkout.note(searched=[(f"{checkout.root}/tests", "helper")])
    write(checkout.root, {"tests/other.py": ""})
    assert not checkout.reason(note)
    write(checkout.root, {"tests/helper.py": ""})
    assert checkout.reason(note) == "the files in tests changed"


@pytest.mark.parametrize(
    ("read", "name", "reason"),
    [
        ("FLAVOUR", "FLAVOUR", "$FLAVOUR changed"),
        ("FLAVOUR", "OTHER", ""),
        ("FLAVOUR", "XLA_FLAGS", "the variables changed"),
        ("*", "OTHER", "a variable changed, and it reads them all"),
        ("*", "SHLVL", ""),
    ],
)
def test_a_variable_counts_if_it_is_read_or_native_code_could_read_it(checkout, read, name, reason):
    note = checkout.note(variables=[read])
    checkout.environ[name] = "1"
    assert checkout.reason(note) == reason


def test_another_package_counts(checkout):
    note = checkout.note()
    checkout.packages["six"] = "1.17"
    assert checkout.reason(note) == "the packages changed"


def test_an_input_that_changed_during_the_run_leaves_no_pass(checkout):
    def edit_after_it_was_hashed(now):
        now.content("docs/a.txt")
        write(checkout.root, {"docs/a.txt": "longer"})

    note = checkout.note(edit_after_it_was_hashed, read=[f"{checkout.root}/docs/a.txt"])
    assert checkout.reason(note) == "docs/a.txt changed while it ran"


def test_only_options_that_can_change_a_result_count(checkout):
    with checkout.run() as (_, _, now, _):
        plain, shown, strict = (
            conditions.of_arguments(checkout.call(*args), now, [])
            for args in ([], ["-q", "-x", "-n2"], ["-W", "error"])
        )
    assert plain == shown != strict


@pytest.mark.parametrize(
    ("expression", "matching"),
    [
        ("ONE or n[2]", ["one", "both"]),
        ("not one", ["two", "both"]),
        ("one and two", []),
        ("not absent", ["one", "two", "both"]),
        ("one and", ["one", "two", "both", "empty"]),
    ],
)
def test_the_files_that_k_can_match(expression, matching):
    names = {"one": "test_one", "two": "test_two", "both": "test_one\ntest_two", "empty": ""}
    can_match = keywords.matcher(expression)
    assert [file for file, tests in names.items() if can_match(tests)] == matching
