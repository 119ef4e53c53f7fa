import os
import platform

import pytest

from jaxci.config import declared
from jaxci.config.settings import envfile, values
from jaxci.config.settings.envfile import Assignment
from jaxci.system.errors import SettingsError
from support.running import write


@pytest.fixture
def load(tmp_path):
    def load(files, *names, configured=None, **environ):
        write(tmp_path, files)
        return values.load(
            home=tmp_path,
            start=tmp_path,
            environ={"PATH": os.environ["PATH"], "HOME": "/home/someone", **environ},
            configured=configured,
            env_flags=names or list(files)[:1],
        )

    return load


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("A=plain", "plain"),
        ("  A = spaced  ", "spaced"),
        ("export A = spaced", "spaced"),
        ("A\t=\ttabs", "tabs"),
        ('A="two words" # note', "two words"),
        ("A='$literal \\n'", "$literal \\n"),
        ("A=--x --y  # note", "--x --y"),
        ("A=--x=1 --y=2", "--x=1 --y=2"),
        ("A=numpy>=2.0", "numpy>=2.0"),
        ("A = numpy<3 scipy", "numpy<3 scipy"),
        ("A=-n 4", "-n 4"),
        ("A= 4", "4"),
        ("A= # note\nA+=x", "x"),
        ("A=80;90", "80;90"),
        ("A=--x \\\n --y", "--x  --y"),
        ("A=$(env CC=clang printenv CC)", "clang"),
        ("A=a|b (c)", "a|b (c)"),
        ("A=http://example.invalid/?a=1&b=2#c", "http://example.invalid/?a=1&b=2#c"),
        ("A=$HOME/x --flag", "/home/someone/x --flag"),
        ("A=~/x", "/home/someone/x"),
        ("A=café", "café"),
        ('A="first\nB = second"', "first\nB = second"),
        ("A=one\\\ntwo", "onetwo"),
        ("export B=1 A=2", "2"),
        ("B=1; A=2", "2"),
        ("A=${UNSET:-$(echo 'x y' | awk '{print $2\".\"$1}')}", "y.x"),
        ('A="$(echo "in (brackets)")"', "in (brackets)"),
        ("A=$(cat <<END\nB = 1\nEND\n)", "B = 1"),
        ("read -r A <<END\nB = it's\nEND", "B = it's"),
        ("case x in\n  x) A=1 ;;\n  y)\n    A=2 ;;\nesac", "1"),
        ("list=(a b\n  c)\nA=${list[2]}", "c"),
        ("A=1\nA+=2", "12"),
        (": ${A:=fallback}", "fallback"),
    ],
)
def test_value(load, line, value):
    assert load({"a.env": f"# it's a comment\n{line}\n".encode()}).environ["A"] == value


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.rstrip().encode(),
    ],
)
def test_files_as_people_save_them(load, save):
    inner = save("JAXCI_TEST_TIMEOUT = 7\n\nJAXCI_ENABLE_X64=Yes\n")
    settings = load({"outer.env": save("source inner.env\n"), "inner.env": inner})
    assert settings[declared.TEST_TIMEOUT] == 7
    assert settings[declared.ENABLE_X64] is True
    assert settings.values["JAXCI_ENABLE_X64"].origin == "inner.env:3"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("JAXCI_ENABLE_X64=maybe", "cannot be 'maybe'"),
        ("JAXCI_TEST_TIMEOUT=-1", "cannot be '-1'"),
        ("A=it's", "not closed"),
        ('A="open', "not closed"),
        ("A=C:\\Users\\me", "backslash"),
        ("A=1 B=2", "second variable"),
        ("export A=1 B", "another variable"),
        ("A=1 source other.env", "start of a command"),
        ("CC=clang ./configure", "start of a command"),
        ("CC=clang CXX=clang++ make -j4", "start of a command"),
        ("CC=clang $MAKE", "start of a command"),
        ("CC=clang \\\n  ./configure", "start of a command"),
        ("CC=clang;make", "start of a command"),
        ("CC=clang&&make", "start of a command"),
        ("CC= ./configure", "start of a command"),
        ("A=numpy<3 scipy", "start of a command"),
        ("A=x > y", "start of a command"),
        ("A=x &", "start of a command"),
        ("A=~/my tools", "needs quotes"),
        ('A=-k "x y"', "quoted and unquoted"),
        ("A=--x\u00a0--y", "no-break space"),
        ("A=pa$$word", "$$"),
        ("A=pa$word", "unbound variable"),
        ("A=\u201ccurly\u201d", "curly"),
        ("A=numpy>=2; python_version<'4'", "start a command"),
        ("A: 1", "sets no variable"),
        ("set A=1", "sets no variable"),
        ("MY-NAME=1", "sets no variable"),
        ("just-some words", "command not found"),
        ("export A=$(false)", "exit status 1"),
        ("source missing.env", "no such file"),
        ("fi", "syntax error"),
        ("exit 0", "ended the file"),
    ],
)
def test_mistake_gives_file_line_and_cause(load, tmp_path, line, cause):
    with pytest.raises(SettingsError) as raised:
        load({"a.env": f"OK=1\n\n{line}\nLAST=1\n".encode()})
    assert raised.value.message.startswith("a.env:3: ")
    assert cause in raised.value.message
    assert [path.name for path in tmp_path.iterdir()] == ["a.env"]


def test_bash_in_the_manner_of_jaxs_files(load, tmp_path):
    files = {
        "ci/envs/jobs/gpu": """\
            source ci/envs/base
            machine=$(uname -m | tr -d '\\n')
            if [[ $machine =~ "no such" ]] && [[ $JAXCI_WORKERS == 3 ]]; then
              export PICKED="wrong"
            else
              export PICKED="$machine"
            fi
            """,
        "ci/envs/base": """\
            export JAXCI_JAX_GIT_DIR="${JAXCI_JAX_GIT_DIR:-$(pwd)}"
            export JAXCI_WORKERS=${JAXCI_WORKERS:-3}
            export JAXCI_TEST_RETRIES=${JAXCI_TEST_RETRIES:-1}
            export JAXCI_JAX_VERSION=${JAXCI_JAX_VERSION:-}
            """,
    }
    settings = load(files, "jobs/gpu", JAXCI_TEST_RETRIES="2")
    shown = settings.shown()
    assert shown["PICKED"] == {"value": platform.machine(), "origin": "ci/envs/jobs/gpu:6"}
    assert shown["JAXCI_WORKERS"] == {"value": "3", "origin": "ci/envs/base:2"}
    assert shown["JAXCI_TEST_RETRIES"] == {"value": "2", "origin": "environment"}
    assert shown["JAXCI_JAX_VERSION"]["origin"] == "default"
    assert shown["JAXCI_PROJECT_DIR"] == {"value": str(tmp_path), "origin": "ci/envs/base:1"}


def test_each_layer_beats_the_one_before(load):
    names = ("JAXCI_WORKERS", "JAXCI_TEST_RETRIES", "JAXCI_MAX_CRASHES", "JAXCI_TEST_TIMEOUT")
    settings = load(
        {
            "envs/first.env": "".join(f"{name}=2\n" for name in names[1:]),
            "envs/second.env": "".join(f"{name}=3\n" for name in names[2:]),
        },
        "second",
        configured={name: Assignment("1", "pyproject.toml") for name in names},
        JAXCI_ENV_FILES="first",
        JAXCI_TEST_TIMEOUT="4",
        JAXCI_WORKERS="",
    )
    assert [settings.values[name].value for name in names] == ["1", "2", "3", "4"]


def test_a_line_can_build_on_the_callers_value(load):
    settings = load({"a.env": "FLAGS=$FLAGS --b\nMODE=file\n"}, FLAGS="--a", MODE="caller")
    assert (settings.environ["FLAGS"], settings.environ["MODE"]) == ("--a --b", "caller")


def test_a_projects_file_is_laid_over_the_bundled_namesake(load):
    settings = load({"ci/envs/presubmit.env": "JAXCI_MAX_CRASHES=1\n"}, "presubmit")
    assert settings[declared.MAX_CRASHES] == 1
    assert settings.values["JAXCI_TEST_TIMEOUT"].origin.startswith("jaxci's envs/presubmit.env:")


def test_a_missing_file_names_the_nearest(load):
    with pytest.raises(SettingsError, match="no env file nighty") as raised:
        load({}, "nighty")
    assert "Did you mean nightly?" in raised.value.hint


def test_unknown_and_idle_names_warn(load):
    unknown, idle = load({"a.env": "JAXCI_TEST_TIMOUT=1\nJAXCI_RUN_AUDITWHEEL=0\n"}).warnings
    assert (
        unknown == "a.env:1: JAXCI_TEST_TIMOUT is not a setting. Did you mean JAXCI_TEST_TIMEOUT?"
    )
    assert idle.startswith("JAXCI_RUN_AUDITWHEEL has no effect here")


def test_secrets_are_not_shown(load):
    text = "MY_TOKEN=0123456789abcdef\nJAXCI_NIGHTLY_INDEX=https://me:pw@example.invalid/simple\n"
    shown = load({"a.env": text}).shown()
    assert shown["MY_TOKEN"]["value"] == "***"
    assert shown["JAXCI_NIGHTLY_INDEX"]["value"] == "https://***@example.invalid/simple"


def test_the_mark_of_jaxcis_children_is_not_taken_for_an_assignment(tmp_path):
    path = tmp_path / "one.env"
    path.write_text("ONE=1\n")
    assert list(envfile.evaluate(path, tmp_path, {"PATH": os.environ["PATH"]})) == ["ONE"]
