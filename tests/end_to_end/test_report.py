"""`report` and `publish` on the records of real cells."""

import json
import re
from xml.etree import ElementTree

from jaxci.commands.report import verdict
from support import uploads
from support.records import MARKUP, matrix
from support.running import BUILD, TEST, commit_all, git

TESTS = f"""\
import demo, pytest

@pytest.mark.parametrize("number", range(3))
def test_passes(number): assert demo.ANSWER

def test_answer():
    print({MARKUP!r})
    assert demo.ANSWER == 42, {MARKUP!r}
"""


def test_from_shards_to_a_release_and_then_a_regression(project, tmp_path):
    project.write({"tests/test_demo.py": TESTS})
    commit_all(project.path)
    jobs = tmp_path / "jobs"
    rows = [(BUILD, {"LEG": "build"})]
    rows += [
        (TEST, {"LEG": f"cpu-{n}", "SHARD": f"{n}/2", "WHEELS_FROM": "prebuilt"}) for n in "12"
    ]
    expected = matrix(tmp_path / "matrix.json", *rows)
    for session, settings in rows:
        assert settings["LEG"] in [leg.name for leg in verdict.of_records(jobs, [expected]).bad]
        env = {f"JAXCI_{name}": value for name, value in settings.items()}
        project.run(session, JAXCI_ARTIFACTS_DIR=jobs / settings["LEG"], **env).passed()
    reached = verdict.of_records(jobs, [expected])
    assert (reached.headline, reached.tests["passed"]) == ("all 3 legs passed", 4)
    with uploads.pypiserver(tmp_path / "index") as index:
        flags = ["--expect", expected, "--index", index.url]
        project.run("publish", jobs, *flags, **uploads.LOGIN).passed()
        [wheel] = project.path.glob("dist/*.whl")
        assert index.files() == {wheel.name: wheel.read_bytes()}

    project.write({"demo/__init__.py": "ANSWER = 41\n"})
    git(project.path, "commit", "-qam", "Lower the answer")
    project.run(TEST, JAXCI_LEG="cpu-1").failed()
    on_github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": tmp_path / "step.md"}
    run = project.run("report", "--against", jobs, **on_github)
    run.failed("new:     tests/test_demo.py::test_answer", "Lower the answer", "1 new failure")

    output = project.path / "test-artifacts/report"
    assert not re.search(r"(?m)^\s*::.*spoofed|##\[", run.output)
    assert "::error title=report::1 of 1 leg did not pass (1 failed): cpu-1\n" in run.stdout
    summary = (tmp_path / "step.md").read_text()
    assert summary.strip() == (output / "summary.md").read_text().strip()
    outside = re.sub(r"(?s)<pre>[^<]*</pre>", "", summary)
    assert "&lt;script&gt;" in summary
    assert set(re.findall(r"</?(\w+)", outside)) == {"details", "summary"}
    assert not re.search(r"# heading|```|[^\\]\[link|\*\*bold", outside)
    merged = ElementTree.parse(output / "junit.xml")
    assert MARKUP.partition("\n")[0] in merged.find("*[@name='cpu-1']/*/failure").text
    assert json.loads((output / "badge.json").read_text())["color"] == "red"
    assert git(project.path, "status", "--porcelain") == ""


def test_the_password_in_a_malformed_url_is_not_shown(empty):
    run = empty.run("publish", "--index", "https://me:pass/word/1@127.0.0.1:1/").failed("URL")
    assert "word" not in run.output
