import os

import pytest

from jaxci.cell.sources import hashes, tree
from jaxci.system import Cache, Journal, Runner
from support.running import commit_all, git, snapshot, write


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "root", {"a.py": "1", "pkg/b.py": "2", ".gitignore": "*.log\n"})
    return tmp_path / "root"


@pytest.fixture
def read(tmp_path):
    with Cache(tmp_path / "cache", Journal()) as cache:
        yield lambda root: tree.read(root, Runner(Journal(), os.environ), cache, [root / "dist"])


def names(found):
    return [file.name for file in found.files]


LEFTOVERS = ("build/lib/old.py", "x.egg-info/S", "dist/x.whl", "env/pyvenv.cfg", "pkg/b.pyc")


def test_a_checkout_as_it_is_now(root, read):
    commit_all(root)
    (root / "a.py").unlink()
    write(root, dict.fromkeys(("new.py", "run.log", *LEFTOVERS), ""))
    assert names(read(root)) == [".gitignore", "new.py", "pkg/b.py"]


def test_a_folder_without_git(root, read):
    write(root, dict.fromkeys(("build/build.py", *LEFTOVERS), ""))
    assert names(read(root)) == [".gitignore", "a.py", "build/build.py", "pkg/b.py"]


def test_a_folder_that_a_repository_around_it_ignores(root, read):
    write(root, {"x.log/setup.py": ""})
    commit_all(root)
    found = read(root / "x.log")
    assert (names(found), found.checkout) == (["setup.py"], None)


def test_the_digest_follows_content_and_mode_but_not_time(root, read, monkeypatch):
    monkeypatch.setattr(hashes, "_SETTLED_SECONDS", -60)
    first, was = read(root).digest, (root / "a.py").stat()
    (root / "pkg/b.py").touch()
    assert read(root).digest == first
    (root / "a.py").unlink()
    (root / "keeps-the-inode-taken").mkdir()
    (root / "a.py").write_text("9")
    os.utime(root / "a.py", ns=(was.st_atime_ns, was.st_mtime_ns))
    edited = read(root).digest
    (root / "a.py").chmod(0o755)
    assert len({first, edited, read(root).digest}) == 3


def with_history(found, folder):
    copy = found.copy_to(folder)
    found.copy_history(folder, Runner(Journal(), os.environ))
    return copy


def test_submodules_and_links(root, read, tmp_path):
    write(tmp_path, {"sub/c.py": "3", "outside/d.py": "4"})
    commit_all(tmp_path / "sub")
    (root / "inner").symlink_to("pkg")
    (root / "outer").symlink_to(tmp_path / "outside")
    (root / "loop").symlink_to(tmp_path)
    commit_all(root)
    git(root, "submodule", "add", str(tmp_path / "sub"), "vendor")
    copy = read(root).copy_to(tmp_path / "copy")
    assert (copy / "vendor/c.py").read_text() == "3"
    assert (copy / "inner").is_symlink()
    assert not (copy / "outer").is_symlink()
    assert (copy / "outer/d.py").read_text() == "4"


@pytest.mark.parametrize("kind", ["plain", "worktree", "shallow"])
def test_the_copy_has_the_history_and_leaves_it_alone(root, read, tmp_path, kind):
    commit_all(root)
    git(root, "tag", "v1")
    checkout = root if kind == "plain" else tmp_path / kind
    if kind == "worktree":
        git(root, "worktree", "add", str(checkout))
    elif kind == "shallow":
        git(root, "clone", "--depth=1", root.as_uri(), str(checkout))
    before = snapshot(root) | snapshot(checkout)
    copy = with_history(read(checkout), tmp_path / "copy")
    assert git(copy, "describe", "--tags", "--dirty") == "v1\n"
    (copy / "a.py").write_text("changed")
    assert git(copy, "describe", "--tags", "--dirty") == "v1-dirty\n"
    git(copy, "tag", "v2")
    git(copy, "config", "build.was", "here")
    assert snapshot(root) | snapshot(checkout) == before


def test_a_build_can_update_its_submodules_and_leaves_the_users_alone(root, read, tmp_path):
    write(tmp_path, {"inner/i.h": "1", "outer/o.h": "2"})
    commit_all(tmp_path / "inner")
    for parent, child in ((tmp_path / "outer", "inner"), (root, "outer")):
        commit_all(parent)
        git(parent, "submodule", "add", str(tmp_path / child), child)
        commit_all(parent)
    git(root, "submodule", "update", "--init", "--recursive")
    write(root, {"outer/inner/i.h": "edited"})
    before = snapshot(root)
    copy = with_history(read(root), tmp_path / "copy")
    git(copy, "submodule", "update", "--init", "--recursive")
    assert (copy / "outer/inner/i.h").read_text() == "edited"
    assert git(copy / "outer", "rev-parse", "HEAD") == git(root / "outer", "rev-parse", "HEAD")
    assert snapshot(root) == before

    identity = read(root).identity
    git(root / "outer", "commit", "--allow-empty", "-m", "The same files")
    assert read(root).identity != identity


def test_the_identity_has_all_that_a_build_can_ask_git(root, read):
    commit_all(root)
    git(root, "tag", "-am", "the nearest", "deployed")
    write(root, {"data.txt": ""})
    seen = [read(root).identity]
    for argv in (("tag", "v2.0"), ("checkout", "-qb", "release/2"), ("add", "data.txt")):
        git(root, *argv)
        seen.append(read(root).identity)
    assert len(set(seen)) == 4


def test_a_large_file_is_copied_once_and_a_build_cannot_spoil_it(root, read, tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "_LARGE", 1000)
    write(root, {"weights.bin": b"w" * 1000})
    with Cache(tmp_path / "cache", Journal()) as cache:
        first, second = (read(root).copy_to(tmp_path / n, cache) / "weights.bin" for n in "ab")
        assert first.samefile(second)
        assert not first.samefile(root / "weights.bin")
        first.write_bytes(b"x" * 1000)
        assert (read(root).copy_to(tmp_path / "c", cache) / "weights.bin").read_text() == "w" * 1000
