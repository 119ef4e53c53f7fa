import pytest

from jaxci.cell.testing import arguments
from jaxci.system.errors import SettingsError


@pytest.mark.parametrize(
    ("args", "workers"),
    [
        ("-k slow", None),
        ("-n 3 -x", 3),
        ("-xn4 --numprocesses=2", 2),
        ("-n auto a.py", "auto"),
        ("-xsv", 0),
        ("-ks", None),
        ("--capture no", 0),
        ("--pdb -n 2", 0),
        ("-p no:xdist", 0),
    ],
)
def test_workers(args, workers):
    assert arguments.parse(args.split()).workers == workers


@pytest.mark.parametrize(
    ("args", "paths"),
    [
        ("a.py b", "a.py b"),
        ("--deselect a.py::test -x b.py", "b.py"),
        ("a.py -k b.py --ignore c.py d.py", "a.py d.py"),
        ("--benchmark-json out.json -v --cov=demo a.py", "a.py"),
        ("-k", ""),
    ],
)
def test_which_words_are_paths(args, paths):
    assert list(arguments.parse(args.split()).paths) == paths.split()


def test_a_missing_path_is_refused_unless_it_can_be_a_module(tmp_path):
    (tmp_path / "test_layers.py").touch()
    arguments.check_paths(["-x", "test_layers.py::test_it[a/b]", "--html", "new.html"], tmp_path)
    with pytest.raises(SettingsError, match=r"not found: test_layer\.py") as raised:
        arguments.check_paths(["-x", "test_layer.py::test_it"], tmp_path)
    assert raised.value.hint == "Did you mean test_layers.py?"
    arguments.check_paths(["--pyargs", "demo.tests"], tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --pyargs")
    arguments.check_paths(["demo.tests"], tmp_path)


def test_a_path_typed_elsewhere_follows(tmp_path):
    (tmp_path / "root/tests").mkdir(parents=True)
    args = ["root/tests::x", "tests", "-k", "root"]
    assert arguments.anchored(args, tmp_path, tmp_path / "root") == [
        f"{tmp_path}/root/tests::x",
        *args[1:],
    ]
