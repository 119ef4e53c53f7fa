import base64
import hashlib
import os
from types import SimpleNamespace

import pytest

from jaxci.cell.installation import Provenance
from jaxci.cell.sources.tree import SourceFile, Tree
from jaxci.cell.testing import compiled_programs
from jaxci.config.settings import values
from jaxci.results.record import DeviceRecord, WheelRecord
from support.running import write

RELEASE = {"jaxlib": "pypi.org"}


def key(
    *,
    jaxlib=("1.0", "aaa", "cp312"),
    publishers=RELEASE,
    demo="bbb",
    plugin="ccc",
    packages=(),
    environ=(),
    kind="cpu",
    toolkits="",
    processor="avx2",
):
    version, sha256, python = jaxlib
    wheels = [
        WheelRecord("jaxlib", version, "release", sha256, f"jaxlib-{python}-linux.whl"),
        WheelRecord("demo", "1.0", "source", demo, "demo-py3-none-any.whl"),
        WheelRecord("acme-pjrt", "1.0", "source", plugin, "acme_pjrt-py3-none-any.whl"),
    ]
    made = Provenance(wheels, dict(packages), publishers=publishers)
    devices = [DeviceRecord("cpu", kind)]
    return compiled_programs.key(made, dict(environ), devices, toolkits, processor)


@pytest.mark.parametrize(
    "change",
    [
        {"jaxlib": ("1.1", "aaa", "cp312")},
        {"publishers": {"jaxlib": "elsewhere.example"}},
        {"plugin": "rebuilt"},
        {"packages": {"nvidia-cudnn-cu12": "9.1"}},
        {"environ": {"XLA_FLAGS": "--xla_cpu_enable_fast_math=false"}},
        {"environ": {"LIBTPU_INIT_ARGS": "--other"}},
        {"environ": {"LD_LIBRARY_PATH": "/opt/lib"}},
        {"kind": "H100"},
        {"toolkits": "ROCm 7.2"},
        {"processor": "avx512"},
    ],
    ids=str,
)
def test_another_compiler_has_programs_of_its_own(change):
    assert key(**change) != key()


def test_an_edit_and_other_packages_and_variables_keep_the_programs():
    assert key(demo="edited", packages={"six": "1.0"}, environ={"HOME": "/other"}) == key()


def test_the_pythons_share_the_programs_of_a_release_and_of_no_other_build():
    other = ("1.0", "ddd", "cp311")
    assert key(jaxlib=other) == key()
    assert key(jaxlib=other, publishers={}) != key(publishers={})


@pytest.mark.parametrize(
    ("environ", "is_on"),
    [
        ({}, True),
        ({"JAXCI_COMPILE_CACHE": "0"}, False),
        ({"JAXCI_ARTIFACT_TYPE": "release"}, False),
        ({"XLA_FLAGS": "--xla_dump_to=hlo"}, False),
    ],
)
def test_which_runs_get_the_cache(tmp_path, environ, is_on):
    environ = {"PATH": os.defpath, **environ}
    settings = values.load(home=tmp_path, start=tmp_path, environ=environ)
    assert compiled_programs.is_on(settings, environ) == is_on


def test_a_pass_counts_for_the_same_variables_and_options_of_the_project():
    def scope(*args, **env):
        return compiled_programs.scope(SimpleNamespace(name="demo", suite_name=""), env, args)

    assert scope() == scope("-x", "-k", "one", "tests")
    assert len({scope(), scope("--check-more"), scope(JAX_ENABLE_X64="1")}) == 3


@pytest.mark.parametrize(
    ("edited", "changes_helpers"),
    [
        ("demo/__init__.py", False),
        ("README.md", False),
        ("tests/test_demo.py", False),
        ("tests/test_utils.py", True),
        ("tests/conftest.py", True),
        ("demo/conftest.py", True),
        ("pyproject.toml", True),
    ],
)
def test_which_edits_take_the_programs_from_every_test(tmp_path, edited, changes_helpers):
    def find(texts):
        write(tmp_path, texts)
        hashes = {name: hashlib.sha256(text.encode()) for name, text in texts.items()}
        tree = Tree(tmp_path, [SourceFile(n, h.hexdigest(), 0o644) for n, h in hashes.items()])
        shipped = [each.digest() for name, each in hashes.items() if name.startswith("demo/")]
        spelt = {f"sha256={base64.urlsafe_b64encode(each).decode()[:-1]}" for each in shipped}
        return compiled_programs.find_test_code(tree, spelt)

    texts = {edited: "# first", "tests/test_demo.py": "def test_it(): pass"}
    test_files, before = find(texts)
    _, after = find(texts | {edited: f"{texts[edited]}\n# edited"})
    assert list(test_files) == [str(tmp_path / "tests/test_demo.py")]
    assert (before != after) == changes_helpers
