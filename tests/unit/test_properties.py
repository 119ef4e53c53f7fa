"""Seeded random inputs for what reads people's text and hides their secrets."""

import os
import random
import shlex
import string

import pytest

from jaxci.config.settings import values
from jaxci.system.redaction import Redactor

ANY = string.ascii_letters + string.digits + string.punctuation + " \té€"
PLAIN = string.ascii_letters + string.digits + "-_./:,+@%é"


def text(rng, alphabet, least=1, most=30):
    return "".join(rng.choices(alphabet, k=rng.randint(least, most)))


@pytest.mark.parametrize("seed", range(20))
def test_an_env_file_gives_back_what_was_written(tmp_path, seed):
    rng, wanted, lines = random.Random(seed), {}, []
    for number in range(25):
        style = rng.choice(["bare", "single", "double"])
        value = wanted[f"V{number}"] = text(rng, PLAIN if style == "bare" else ANY).strip() or "x"
        escaped = "".join("\\" * (char in '\\"$`') + char for char in value)
        written = {"bare": value, "single": shlex.quote(value), "double": f'"{escaped}"'}[style]
        start, sign = rng.choice(["", "  ", "export "]), rng.choice(["=", " = ", "\t=\t"])
        lines.append(f"{start}V{number}{sign}{written}{rng.choice(['', '  ', ' # a note'])}")
        lines += rng.choice([[], [""], [f"# {text(rng, ANY)}"]])
    encoding, end = rng.choice(["utf-8", "utf-8-sig", "utf-16"]), rng.choice(["\n", "\r\n"])
    (tmp_path / "a.env").write_bytes((end.join(lines) + rng.choice(["", end])).encode(encoding))
    environ = {"PATH": os.environ["PATH"]}
    loaded = values.load(home=tmp_path, start=tmp_path, environ=environ, env_flags=["a.env"])
    assert {name: found.value for name, found in loaded.exported.items()} == wanted


@pytest.mark.parametrize("seed", range(50))
def test_no_secret_is_left_and_nothing_else_is_touched(seed):
    rng, redact = random.Random(seed), Redactor()
    secrets = [text(rng, PLAIN.replace("/", ""), 8) for _ in range(4)]
    # One that holds another must not be left half shown.
    tail = text(rng, string.ascii_letters, 8)
    secrets.append(secrets[0] + tail)
    names = ["GH_TOKEN", "api_key", "DB_PASSWORD", "SECRET", "MY_SECRET_2"]
    redact.add_environment(dict(zip(names, secrets, strict=True)))
    password = text(rng, string.ascii_letters + "%:@", 8)
    words = [text(rng, string.ascii_lowercase) for _ in range(20)]
    pieces = [*secrets, *words, f"https://me:{password}@host/simple"]
    rng.shuffle(pieces)
    shown = redact(rng.choice([" ", "\n", "'", '="']).join(pieces))
    assert [secret for secret in (*secrets, tail, password) if secret in shown] == []
    assert all(word in shown for word in [*words, "@host/simple"])
    assert redact(shown) == shown
