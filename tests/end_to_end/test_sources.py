"""The `sources` session, on real repositories."""

import json

import pytest

from support.repositories import Repository, contents, lines
from support.running import git, snapshot

MANIFEST = """\
# Our pins
lib:
  url: {upstream.url}
  mirror_url: {mirror.url}
  extra_dir: {extra.path}
  tracking_ref: main
  latest_verified_commit: {pin}  # keep this
  mode: git-clone
  patches:
    pull/1/head: null  # upstream's
    mirror/pull/1/head:
    mirror/patch/fix:
    private:
numpy:
  version: 2.0
  mode: pip-constraint
"""
PATCHED = {
    "a": lines(l3="upstream", l10="mirror", l20="private").encode(),
    "windows.txt": b"one\r\ntwo \r\n",
    "blob": bytes(range(256)),
    "sub/né w": b"from the mirror's pull request",
}
PERSONAL = "[user]\nname = Other\n[commit]\ngpgsign = true\n[core]\nautocrlf = true\n"


@pytest.fixture
def upstream(empty, tmp_path):
    upstream = Repository.create(tmp_path / "upstream", {"a": lines()})
    mirror, extra = (upstream.clone(tmp_path / name) for name in ("mirror", "extra"))
    upstream.branch("pull/1/head", {"a": lines(l3="upstream")}, {"blob": PATCHED["blob"]})
    mirror.commit({"only-the-mirrors": ""})
    mirror.branch("pull/1/head", {"sub/né w": PATCHED["sub/né w"]})
    mirror.branch("heads/patch/fix", {"a": lines(l10="mirror")})
    extra.branch("heads/private", {"a": lines(l20="private"), "windows.txt": b"one\r\ntwo \r\n"})
    text = MANIFEST.format(upstream=upstream, mirror=mirror, extra=extra, pin=upstream.head())
    empty.write({"pins/manifest.yaml": text})
    empty.env |= {"JAXCI_MANIFEST": "pins/manifest.yaml", "JAXCI_CACHE_DIR": str(tmp_path / "c")}
    empty.env["GIT_ALLOW_PROTOCOL"] = "file"
    return upstream


def answer(workspace, *args, **env):
    return json.loads(workspace.run("sources", "--json", *args, **env).passed().stdout)["lib"]


@pytest.mark.main_path
def test_the_three_kinds_of_patch_give_the_same_commit_anywhere(empty, upstream, tmp_path):
    pin, extra = upstream.head(), snapshot(tmp_path / "extra")
    upstream.commit({"later": ""})
    empty.run("sources", "--generate").passed()
    assert snapshot(tmp_path / "extra") == extra
    names = ["PR-1.patch", "mirror-PR-1.patch", "mirror-patch-fix.patch", "private.patch"]
    assert sorted(contents(empty.path / "pins/patches/lib")) == names
    text = (empty.path / "pins/manifest.yaml").read_text()
    assert "    pull/1/head: file://patches/lib/PR-1.patch  # upstream's\n" in text

    first = answer(empty)
    assert (first["url"], first["commit"]) == (upstream.url, pin)
    assert contents(first["folder"]) == PATCHED

    # Applying needs the files alone, and takes nothing from the user's git or the clock.
    for name in ("mirror", "extra"):
        (tmp_path / name).rename(tmp_path / f"{name}-gone")
    (tmp_path / "gitconfig").write_text(PERSONAL)
    elsewhere = {"JAXCI_CACHE_DIR": tmp_path / "d", "GIT_CONFIG_GLOBAL": tmp_path / "gitconfig"}
    second = answer(empty, "--into", "src", TZ="Asia/Tokyo", GIT_COMMITTER_NAME="X", **elsewhere)
    assert second["patched"] == first["patched"] != pin
    assert contents(empty.path / "src/lib") == PATCHED

    overridden = answer(empty, "LIB", "--into=src", SOURCE_OVERRIDES="LIB=#main")
    assert overridden["commit"] == upstream.head()
    assert contents(empty.path / "src/lib") == PATCHED | {"later": b""}
    empty.write({"src/lib/a": "my work"})
    empty.run("sources", "--into=src").failed("src/lib has changes or commits of its own")
    assert (empty.path / "src/lib/a").read_text() == "my work"


def test_a_bump_is_written_whole_or_not_at_all(empty, upstream, tmp_path):
    manifest, old = empty.path / "pins/manifest.yaml", upstream.head()
    empty.run("sources", "--generate").passed()
    before, new = manifest.read_text(), upstream.commit({"a": lines(l27="later")})
    files = snapshot(empty.path)
    planned = empty.run("sources", "--bump", "--dry-run").passed().stdout
    assert f"{new[:12]}, was {old[:12]}" in planned
    assert planned.endswith("Would write pins/manifest.yaml\n")
    empty.run("sources", "--bump", "--output-manifest", tmp_path / "out/new.yaml").passed()
    assert snapshot(empty.path) == files
    assert answer(empty, "--manifest", tmp_path / "out/new.yaml")["commit"] == new

    assert answer(empty, "--bump")["commit"] == new
    assert manifest.read_text() == before.replace(old, new)

    files, checkouts = snapshot(empty.path), sorted(tmp_path.glob("c/*/checkouts/*"))
    upstream.commit({"a": lines(l10="theirs", l27="later")})
    upstream.branch("pull/1/head", {"changed-too": ""})
    conflict = "the patch mirror/patch/fix (mirror-patch-fix.patch) does not apply to lib"
    empty.run("sources", "--bump").failed(conflict, "it conflicts in a\n")
    empty.run("sources", "--into=src", SOURCE_OVERRIDES="lib=#main").failed(conflict)
    assert snapshot(empty.path) == files
    assert sorted(tmp_path.glob("c/*/checkouts/*")) == checkouts
    assert git(answer(empty)["folder"], "status", "--porcelain") == ""


def test_a_misspelt_package_and_a_dry_run_fetch_nothing(empty, upstream, tmp_path):
    empty.run("sources", "libs").failed("names libs", "Did you mean lib?")
    planned = empty.run("sources", "t5x", "--dry-run", T5X_SRC_REF=f"{upstream.url}#main").passed()
    assert f"ls-remote -- {upstream.url} main" in planned.stdout
    assert not (tmp_path / "c").exists()
