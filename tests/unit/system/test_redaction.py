import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from _pytest._io.saferepr import saferepr

from jaxci.results import record
from jaxci.results.record import CheckoutRecord, Record
from jaxci.system.redaction import Redactor

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def knowing(**variables):
    redact = Redactor()
    redact.add_environment(variables)
    return redact


@pytest.mark.parametrize(
    "name",
    [
        "PGPASSWORD",
        "SSHPASS",
        "MYSQL_PWD",
        "DB_PASS",
        "npm_config__authToken",
        "clientSecret",
        "HFTOKEN",
        "GPG_PASSPHRASE",
        *("DBPASS", "MYSQLPWD", "LICENSEKEY", "APITOKENS"),
    ],
)
def test_names_of_secrets(name):
    assert knowing(**{name: "/hunter22"})("is /hunter22") == "is ***"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZER_NAME", "bert-base"),
        ("MAX_TOKENS", "100000000"),
        ("OLDPWD", "/no/such/folder"),
        ("KEYBOARD", "us-english"),
        ("PROXY_BYPASS", "localhost"),
        ("TOKEN_FILE", "tests/token.txt"),
        ("SSH_KEY", "/dev/null"),
        ("SECRET_FILE", "/run/secrets/absent"),
    ],
)
def test_other_names_and_paths(name, value):
    assert knowing(**{name: value})(value) == value


@pytest.mark.parametrize(
    "secret", ["back\\slash-9", 'it\'s-a-"secret"', "pässwört+/= 1", "it's-mine"]
)
@pytest.mark.parametrize(
    "written",
    [
        *(repr, ascii, json.dumps, shlex.quote, quote, quote_plus),
        lambda text: repr(text.encode()),
        lambda text: repr(json.dumps([text])),
        lambda text: repr(f'"{text}'),
    ],
)
def test_forms(secret, written):
    shown = knowing(TOKEN=secret)(written(secret))
    assert "***" in shown
    assert not any(character.isalnum() for character in shown.removeprefix("b"))


@pytest.mark.parametrize("size", [20, 30, 60])
def test_both_ends_of_a_shortened_value(size):
    secret = "ghp_" + "".join(f"{n}Z" for n in range(40))
    assert knowing(TOKEN=secret)(saferepr(secret, size)) == "'***...***'"


def test_a_secret_that_is_cut_or_skipped_into():
    redact = knowing(TOKEN=COMMIT)
    assert redact(f"a {COMMIT[:20]}\n- {COMMIT[-22:]} b") == "a ***\n- *** b"
    assert redact("waiting... 0123 done") == "waiting... 0123 done"


def test_tokens_in_a_query():
    url = "https://host/a.whl?X-Amz-Signature={}&sig={}&access_token={}&design=kept#sha256=ab"
    assert Redactor()(url.format("0123abcd", "ab%2Fcd+ef==", COMMIT)) == url.format(*["***"] * 3)
    assert knowing(INDEX="https://host/?token=abcd%2Fefgh")("abcd/efgh") == "***"


@pytest.mark.parametrize(
    "text",
    [
        'f"/list?sort_key=created_at&token={t}"',
        "a&key==b",
        "test_u[/a?key=1]",
        "/w/p/p/p/p/p/p/p/tests",
    ],
)
def test_ordinary_text_stays(text):
    assert knowing(CREDENTIALS="/w/p/p/p/p/p/p/p/creds.json")(text) == text


def test_a_records_own_fields_stay_whole(tmp_path, monkeypatch):
    lookalikes = {"CACHE_KEY": f"linux-{COMMIT}", "MATRIX_KEY": "test-3.12-cpu"}
    monkeypatch.setattr(record, "redact", knowing(**lookalikes))
    made = Record(
        session="test-3.12-cpu",
        checkout=CheckoutRecord(COMMIT),
        direct_urls={"part": f"git+https://me:password@host/part@{COMMIT}"},
        notes=[f"linux-{COMMIT}"],
    )
    record.write(made, tmp_path / "record.json")
    found = record.read(tmp_path / "record.json")
    assert (found.session, found.checkout, found.notes) == (made.session, made.checkout, ["***"])
    assert found.direct_urls == {"part": f"git+https://***@host/part@{COMMIT}"}
