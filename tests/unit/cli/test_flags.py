import pytest

from jaxci.cli import flags, main


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("-s test-3.12-cpu --lf", "test-3.12-cpu -- --lf"),
        ("-s test-3.12-cpu -k answer", "test-3.12-cpu -- -k answer"),
        ("-s test-3.12-cpu tests/test_demo.py", "test-3.12-cpu -- tests/test_demo.py"),
        ("--pdb -- --fresh", "test -- --pdb --fresh"),
        ("-s tset -- -k answer", ""),
        ("-s", ""),
    ],
)
def test_pytests_arguments_are_moved_after_the_separator(typed, meant):
    assert main.with_separator(typed.split()) == meant


def test_a_cells_flags_give_settings_and_leave_the_rest_to_pytest():
    parser = flags.for_cell("test-3.12-cpu", "")
    options, rest = parser.parse_known_args(["--changed", "-k", "a", "--shard", "", "--suite=x"])
    given = {name: (found.value, found.origin) for name, found in parser.given(options).items()}
    assert rest == ["-k", "a"]
    assert given == {
        "JAXCI_CHANGED": ("1", "--changed"),
        "JAXCI_SHARD": ("''", "--shard"),
        "JAXCI_SUITE": ("x", "--suite"),
    }
