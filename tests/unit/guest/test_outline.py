import pytest

from jaxci.guest.outline import outline

MODULE = """\
LIMIT = 3
def free(a=1):
    "Doc"
    return a
if LIMIT:
    class Outer:
        class Inner:
            @property
            def size(self):
                def helper(): return 2
                return helper()
"""


@pytest.fixture
def outline_of(tmp_path):
    def outline_of(text):
        (tmp_path / "module.py").write_text(text)
        return outline(str(tmp_path / "module.py"))

    return outline_of


@pytest.mark.parametrize(
    ("old", "new", "is_rest", "functions"),
    [
        ("LIMIT = 3", "# Why\n\nLIMIT = (\n  3\n)", False, []),
        ('"Doc"', "'''Doc'''", False, []),
        ("return a", "return -a", False, ["free"]),
        ("return 2", "return 2.0", False, ["Outer.Inner.size"]),
        ("LIMIT = 3", "LIMIT = '3'", True, []),
        ("LIMIT = 3", "LIMIT = None", True, []),
        ("a=1", "a=True", True, ["free"]),
        ('"Doc"', '"Other"', True, ["free"]),
        ("return a", "yield a", True, ["free"]),
        ("@property", "@staticmethod", True, ["Outer.Inner.size"]),
    ],
)
def test_what_an_edit_changes(outline_of, old, new, is_rest, functions):
    before, after = outline_of(MODULE), outline_of(MODULE.replace(old, new))
    assert (before["rest"] != after["rest"]) == is_rest
    edited = before["functions"].items() ^ after["functions"].items()
    assert sorted({name for name, _ in edited}) == functions


@pytest.mark.parametrize("body", ["return a is 1", "return '\\d'", "break", "return (", "\0"])
def test_a_module_that_does_not_compile_cleanly_has_none(outline_of, body):
    assert outline_of(MODULE.replace("return a", body)) is None
