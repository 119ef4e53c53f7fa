import random
import string
import subprocess

import pytest

from jaxci.config.settings import urlref
from jaxci.config.settings.urlref import UrlRef

URLS = [
    *(
        "https://git.invalid/a/b.git",
        "https://me:p%40ss=x@git.invalid:8443/b",
        "git@git.invalid:a/b",
    ),
    *("ssh://git@git.invalid/~me/b", "file:///srv/my repos/b", "../b", "/srv/b=c", ""),
]


def random_ref(chance):
    alphabet = string.ascii_letters[:4] * 6 + "/.#@{=-_+é" * 2 + " ~^:?*[\\\t"
    return "".join(chance.choices(alphabet, k=chance.randint(1, 8))) + chance.choice(
        ["", "", "", ".lock"]
    )


def test_a_ref_is_what_git_takes_for_one_and_comes_back_as_it_was_written():
    chance, accepted = random.Random(4), 0
    for _ in range(300):
        url, ref = chance.choice(URLS), random_ref(chance).strip() or "a"
        by_git = subprocess.run(["git", "check-ref-format", f"refs/heads/{ref}"]).returncode == 0
        if by_git and not ref.startswith("-"):
            accepted += 1
            assert urlref.parse(f"{url}#{ref}") == urlref.parse(f" {url} # {ref}\r") == (url, ref)
            assert str(UrlRef(url, ref)) == f"{url}#{ref}"
        else:
            with pytest.raises(ValueError, match="#"):
                urlref.parse(f"{url}#{ref}")
    assert 50 < accepted < 250


def test_overrides_come_back_whatever_their_spelling_and_layout():
    chance = random.Random(5)
    for _ in range(300):
        names = chance.sample(["jax", "t5x", "transformer-engine", "a-b-c"], chance.randint(1, 4))
        refs = ["main", "pull/1/head", "a=b", "v1#2"]
        wanted = {name: UrlRef(chance.choice(URLS), chance.choice(refs)) for name in names}
        spell = chance.choice([str, lambda name: name.upper().replace("-", "_")])
        items = [f"{spell(name)}{chance.choice(['=', ' = '])}{to}" for name, to in wanted.items()]
        text = chance.choice([",", ", ", "\n", ",\r\n"]).join(items) + chance.choice(["", ","])
        assert urlref.parse_overrides(text) == wanted


@pytest.mark.parametrize("url", URLS[:-1])
def test_a_url_alone_is_not_taken_for_the_ref(url):
    assert urlref.parse(url) == urlref.parse(f"{url}#") == (url, "")


@pytest.mark.parametrize(
    "text", ["jax", "=a#b", "jax=", "jax=#", "jax=a#b,JAX=a#c", "jax=a xla=b#c", "jax=--bare#a"]
)
def test_bad_overrides(text):
    with pytest.raises(ValueError, match=r".?"):
        urlref.parse_overrides(text)


def test_only_a_relative_path_is_anchored(tmp_path):
    anchored = [UrlRef(url).anchored(tmp_path / "a").url for url in URLS]
    assert anchored == [str(tmp_path / "b") if url == "../b" else url for url in URLS]
