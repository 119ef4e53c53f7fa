import io
import subprocess
import sys

import pytest

from jaxci.results import github_summary, summary
from jaxci.results.cases import Case
from jaxci.results.record import Record
from jaxci.system import Journal, console, github
from jaxci.system.errors import JaxciError
from jaxci.system.journal import FOLDED_LINES
from support import REPOSITORY
from support.github import Command, commands
from support.running import write

LOUD = "::error::a\n \t::warning file=x::b\nc\r::endgroup::\nd ##[error]e ###[group]"


@pytest.fixture(autouse=True)
def step_summary(monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    return tmp_path / "summary.md"


def test_output_that_looks_like_a_command_stays_text(capsys, monkeypatch):
    assert len(commands(LOUD)) == 4
    console.say(LOUD)
    console.show_error(JaxciError(LOUD, hint=LOUD, output=LOUD))
    console.say("tests/a.py::Test::test_b")
    out, err = capsys.readouterr()
    assert commands(out + err) == []
    assert ": :error::a" in out
    assert "tests/a.py::Test::test_b" in out

    monkeypatch.delenv("GITHUB_ACTIONS")
    console.say(LOUD)
    assert capsys.readouterr().out == f"{LOUD}\n"


def test_a_command_is_one_line_whatever_it_holds():
    line = github.command("error", "100%0A\nsure", title="a::b[1,2]\nline=3", file="", line=0)
    assert commands(line) == [Command("error", {"title": "a::b[1,2]\nline=3"}, "100%0A\nsure")]


def test_a_step_folds_the_end_of_its_own_log(capsys):
    journal = Journal(io.StringIO())
    with journal.step("outer"):
        with journal.step("inner"):
            journal.log(LOUD)
        journal.log("".join(f"line {number}\n" for number in range(FOLDED_LINES + 1)))
    with journal.step("silent"):
        pass
    out = capsys.readouterr().out
    assert [c.name for c in commands(out)] == ["group", "endgroup"] * 2
    inner, outer, rest = out.split("::endgroup::\n")
    assert ": :error::a" in inner
    assert "line 0\n" not in outer
    assert f"line {FOLDED_LINES}\n" in outer
    assert "silent" in rest


def test_a_secret_is_masked_once_and_never_written_to_a_file(tmp_path):
    code = (
        "from jaxci.system import console; console.redact.add('hunter2%hunter2');"
        "console.mask_on_github(); console.mask_on_github()"
    )
    argv, folder = [sys.executable, "-c", code], REPOSITORY / "ci"
    piped = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=True)
    assert (piped.stdout, piped.stderr) == ("", "::add-mask::hunter2%25hunter2\n")
    with (tmp_path / "log").open("w") as log:
        subprocess.run(argv, cwd=folder, stderr=log, check=True)
    assert (tmp_path / "log").read_text() == ""


@pytest.mark.parametrize(
    ("words", "markdown"),
    [
        ("<img src=x> &amp;", "&lt;img src=x&gt; &amp;amp;"),
        ("a|b\n# c", r"a\|b \# c"),
        ("![x](http://y) `z` **w**", r"\!\[x\](http\://y) \`z\` \*\*w\*\*"),
        ("- \x1b[31mred\\", "\\- red\\\\"),
        ("jax-0.11.0, 1.5 s", "jax-0.11.0, 1.5 s"),
    ],
)
def test_text_is_not_markdown(words, markdown):
    assert github.text(words) == markdown


def test_a_summary_never_outgrows_what_github_takes(step_summary):
    for _ in range(3):
        github.add_summary("é line\n" * 100_000)
    assert 0.99 < step_summary.stat().st_size / github.LARGEST_SUMMARY <= 1
    assert step_summary.read_text().count("is left out") == 1


def test_annotations_name_files_as_the_repository_does(tmp_path, capsys):
    source = "def test_b(): ...\n\nclass TestA:\n    def test_b(self): ...\n"
    write(tmp_path, {".git/HEAD": "", "python/tests/test_a.py": source})
    record = Record(session="test-3.12-cpu", project={"folder": str(tmp_path / "python")})
    record.failures = [
        Case("tests/test_a.py::TestA::test_b[x::y]", "crashed", message="SIGSEGV"),
        Case("//tests:bazel_test", "failed"),
    ]
    tried = Case("tests/test_a.py::test_b", "failed", message="once", line=1)
    record.flaky = [Case(tried.id, "passed", earlier=(tried,))]
    github_summary.show(record, None, "")
    found = [
        (c.name, c.properties.get("file"), c.properties.get("line"), c.message)
        for c in commands(capsys.readouterr().out)
    ]
    assert found == [
        ("error", "python/tests/test_a.py", "4", "crashed: SIGSEGV"),
        ("error", None, None, "failed"),
        ("warning", "python/tests/test_a.py", "1", "flaky: once"),
    ]


def test_a_containers_log_is_folded_and_an_error_is_annotated(tmp_path, capsys, step_summary):
    (tmp_path / "log.txt").write_text(LOUD)
    record = Record(session="test-3.12-cpu", outcome="error", container={"image": "x"})
    summary.show(record, JaxciError("no <b>GPU</b>", hint="Get one."), tmp_path / "log.txt")
    found = commands(capsys.readouterr().out)
    assert [c.name for c in found] == ["group", "endgroup", "error"]
    assert found[-1].message == "no <b>GPU</b>\nGet one."
    assert "no &lt;b&gt;GPU" in step_summary.read_text()
