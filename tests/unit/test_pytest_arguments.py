import pytest

from jaxci.testing import arguments


@pytest.mark.parametrize(
    ("args", "workers", "rest"),
    [
        ("-k slow", None, "-k slow"),
        ("-n 3 -x", 3, "-x"),
        ("-n4 --numprocesses=2", 2, ""),
        ("-n auto a.py", None, "a.py"),
        ("-xsv", 0, "-xsv"),
        ("--pdb -n 2", 0, "--pdb"),
        ("-p no:xdist", 0, "-p no:xdist"),
    ],
)
def test_workers(args, workers, rest):
    assert arguments.workers_asked(args.split()) == workers
    assert arguments.without_workers(args.split()) == rest.split()


def test_a_path_typed_elsewhere_follows(tmp_path):
    (tmp_path / "root/tests").mkdir(parents=True)
    args = ["root/tests::x", "tests", "-k", "root"]
    assert arguments.anchored(args, tmp_path, tmp_path / "root") == [
        f"{tmp_path}/root/tests::x",
        *args[1:],
    ]
