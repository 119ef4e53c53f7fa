import pytest

from jaxci.system import ProjectError, files

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(tmp_path, encoding, end):
    path = tmp_path / "file"
    path.write_bytes(f"a = 1{end}{end}café{end}".encode(encoding))
    assert files.read_text(path, ProjectError) == files.read_or_empty(path) == "a = 1\n\ncafé\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a = 1\ncafé\n".encode("cp1252"), "file:2: this is not UTF-8 text"),
        ("a = 1".encode("utf-16")[:-1], "file:1: this is not UTF-8 text"),
        (b"a = 1\0", "holds NUL bytes"),
        (b"a" * 101, "is larger than"),
    ],
)
def test_what_is_no_text_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ProjectError, match=cause):
        files.read_text(tmp_path / "file", ProjectError, limit=100)
