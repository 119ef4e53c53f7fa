import pytest

from jaxci.cell.venvs import indexes
from support.running import write


@pytest.fixture
def environ(tmp_path):
    write(tmp_path, {"pip.conf": "[global]\nindex-url = http://a.invalid\ncert = /ca.pem\n"})
    return {"HOME": str(tmp_path), "PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}


def test_pips_settings_reach_uv(tmp_path, environ):
    told = indexes.configured(
        environ | {"PIP_EXTRA_INDEX_URL": "http://b.invalid"}, tmp_path
    ).uv_env
    assert told["UV_DEFAULT_INDEX"] == "http://a.invalid"
    assert told["UV_EXTRA_INDEX_URL"] == "http://b.invalid"
    assert told["SSL_CERT_FILE"] == "/ca.pem"


def test_uvs_own_index_decides(tmp_path, environ):
    write(tmp_path, {"uv.toml": '[[index]]\nname = "my-own"\nurl = "http://c.invalid"\n'})
    found = indexes.configured(environ | {"UV_INDEX_MY_OWN_USERNAME": "me"}, tmp_path)
    assert "UV_DEFAULT_INDEX" not in found.uv_env
    assert found.urls == ("http://me:@c.invalid",)


def test_an_explicit_index_leaves_pips_mirror_in_place(tmp_path, environ):
    index = '[[index]]\nname = "own"\nurl = "http://c.invalid"\nexplicit = true'
    write(tmp_path, {"uv.toml": index})
    found = indexes.configured(environ, tmp_path)
    assert found.uv_env["UV_DEFAULT_INDEX"] == "http://a.invalid"
    assert "http://c.invalid" in {*found.urls} - {*found.searched}


def test_the_fingerprint_follows_the_index_but_not_its_password(tmp_path, environ):
    urls = ("http://u:one@a.invalid", "http://u:two@a.invalid", "http://u:one@b.invalid")
    first, renewed, other = (
        indexes.configured(environ | {"UV_DEFAULT_INDEX": url}, tmp_path).fingerprint
        for url in urls
    )
    assert first == renewed != other
