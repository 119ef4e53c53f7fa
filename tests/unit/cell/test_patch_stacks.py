"""Checkouts and patches, on real repositories."""

import pytest

from jaxci.cell.context import Context
from jaxci.cell.sources import manifest, repositories
from jaxci.cell.sources.packages import PinnedSources
from jaxci.commands.sources import manifest_update
from jaxci.config.settings import values
from jaxci.config.settings.urlref import UrlRef
from jaxci.system import Cache, Journal, Runner
from jaxci.system.errors import JaxciError
from support.repositories import Repository, contents, lines
from support.running import clean_environment, git, write


@pytest.fixture
def runner():
    allowed = {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}
    environ = clean_environment() | {f"GIT_CONFIG_{k}": value for k, value in allowed.items()}
    return Runner(Journal(), environ)


@pytest.fixture
def cache(tmp_path, runner):
    with Cache(tmp_path / "cache", runner.journal) as opened:
        yield opened


@pytest.fixture
def upstream(tmp_path):
    return Repository.create(tmp_path / "upstream", {"a": lines()})


@pytest.fixture
def stack(tmp_path, upstream, cache, runner):
    """Generates these patches on this pin, and gives the checkout's folder."""

    def patched(pin, *keys, generate=True):
        path = tmp_path / "manifest.yaml"
        if keys:
            listed = "".join(f"    {key}:\n" for key in keys)
            fields = f"url: {upstream.url}\n  tracking_ref: main\n  extra_dir: extra"
            path.write_text(f"lib:\n  {fields}\n  patches:\n{listed}")
        pinning = {("lib", "latest_verified_commit"): pin}
        manifest_update.Update(manifest.read(path), values=pinning).write(path)
        settings = values.load(home=tmp_path, start=tmp_path, environ={"JAXCI_MANIFEST": path.name})
        if generate:
            context = Context(settings, cache, runner)
            manifest_update.plan(PinnedSources(settings), ["lib"], context, bump=False).write(path)
        return PinnedSources(settings).obtain("lib", cache, runner).folder

    return patched


def subjects(folder, pin):
    return git(folder, "log", "--reverse", "--format=%s", f"{pin}..").splitlines()


def test_each_kind_of_ref_gives_its_own_commit(upstream, cache, runner):
    first = upstream.head()
    upstream.git("tag", "-am", "annotated", "v1")
    decoy = upstream.branch("heads/a/main", {"a": "decoy"})
    pull = upstream.branch("pull/1/head", {"a": "pull"})
    main = upstream.commit({"a": "main"})
    expected = {"": main, "main": main, "v1": first, "a/main": decoy, "pull/1/head": pull}
    expected |= {first[:7]: first, first.upper(): first, "refs/tags/v1": first}
    for ref, commit in expected.items():
        found = repositories.check_out(UrlRef(upstream.url, ref), cache, runner)
        assert found.commit == git(found.folder, "rev-parse", "HEAD").strip() == commit
    whole = repositories.check_out(UrlRef(upstream.url, pull), cache, runner, history=True)
    assert git(whole.folder, "describe").startswith("v1-1-")

    upstream.git("branch", "v1")
    for ref, message in {"v1": "ambiguous", "mian": "mean main", "f" * 40: "no commit"}.items():
        with pytest.raises(JaxciError) as raised:
            repositories.check_out(UrlRef(upstream.url, ref), cache, runner)
        assert message in raised.value.message + raised.value.hint


def test_a_cached_checkout_needs_no_server_and_is_put_back(tmp_path, upstream, cache, runner):
    inner = Repository.create(tmp_path / "inner", {"b": "inner"})
    upstream.git("submodule", "add", "-q", "../inner", "sub")
    wanted = UrlRef(upstream.url, upstream.commit({}, "Add a submodule"))
    folder = repositories.check_out(wanted, cache, runner).folder
    before = contents(folder)
    assert before["sub/b"] == b"inner"
    for repository in (upstream, inner):
        repository.path.rename(f"{repository.path}-gone")
    write(folder, {"a": "edited", "new": "", "sub/b": "edited"})
    assert repositories.check_out(wanted, cache, runner).cached
    assert contents(folder) == before


def test_a_branch_from_later_than_the_pin_brings_only_its_own_commits(upstream, stack):
    pin = upstream.head()
    upstream.commit({"a": lines(l8="later"), "later": ""})
    upstream.branch("pull/1/head", {"a": lines(l8="later", l10="pull")})
    assert contents(stack(pin, "pull/1/head")) == {"a": lines(l10="pull").encode()}


@pytest.mark.parametrize("how", ["--no-ff", "--ff-only", "--squash"])
def test_a_merged_pull_request(upstream, stack, runner, how):
    pin = upstream.head()
    tip = upstream.branch("pull/1/head", {"a": lines(l3="pull")}, {"b": "pull"})
    upstream.git("merge", "-q", how, "-m", "Merge", tip)
    later = upstream.commit({"later": ""})
    assert subjects(stack(pin, "pull/1/head"), pin) == ["Change a", "Change b"]
    assert runner.journal.notes == []
    if how != "--squash":
        later = upstream.commit({"a": lines(l3="changed again")})
    assert subjects(stack(later), later) == []
    assert runner.journal.notes == ["lib has the patch pull/1/head already, so that can be removed"]


@pytest.mark.parametrize("changes_in_merge", [False, True])
def test_a_branch_with_a_merge_is_flattened(tmp_path, upstream, stack, changes_in_merge):
    extra = upstream.clone(tmp_path / "extra")
    pin = upstream.commit({"a": lines(l20="main")})
    extra.git("checkout", "-qb", "fix")
    extra.commit({"a": lines(l3="fix")})
    extra.git("pull", "-q", "--no-rebase", "--no-commit", "origin", "main")
    extra.commit({"b": "in the merge"} if changes_in_merge else {}, "Merge")
    folder = stack(pin, "fix")
    assert contents(folder) == contents(extra.path)
    assert subjects(folder, pin) == ["Apply fix" if changes_in_merge else "Change a"]
    patch = (tmp_path / "patches/lib/fix.patch").read_bytes()
    assert (stack(pin), (tmp_path / "patches/lib/fix.patch").read_bytes()) == (folder, patch)


def test_branches_whose_files_would_have_one_name(tmp_path, upstream, stack):
    upstream.branch("heads/a/b", {"one": "1"})
    upstream.clone(tmp_path / "extra").branch("heads/a-b", {"two": "2"})
    assert contents(stack(upstream.head(), "a/b", "a-b")).keys() == {"a", "one", "two"}
    assert contents(tmp_path / "patches/lib").keys() == {"a-b.patch", "a-b-2.patch"}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("command", [["diff"], ["format-patch", "--stdout"]])
def test_a_patch_that_someone_wrote(tmp_path, upstream, stack, command, ending):
    pin = upstream.head()
    tip = upstream.branch("heads/mine", {"a": lines(l3="mine")})
    text = git(upstream.path, *command, f"{pin}..{tip}")
    (tmp_path / "mine.patch").write_bytes(text.replace("\n", ending).encode("utf-8-sig"))
    assert contents(stack(pin, "file://mine.patch")) == {"a": lines(l3="mine").encode()}


@pytest.mark.parametrize(
    ("key", "generate", "message"),
    [
        ("pull/9/head", True, "has no pull/9/head"),
        ("mirror/fix", True, "comes from its mirror_url, and it has none"),
        ("fix", True, "extra, does not exist"),
        ("pull/1/head", True, "has nothing that lib lacks"),
        ("pull/1/head", False, "has no file in"),
        ("file://absent.patch", False, "No such file"),
        ("file://manifest.yaml", False, "holds no changes"),
    ],
)
def test_what_a_patch_lacks_is_named(upstream, stack, key, generate, message):
    upstream.git("update-ref", "refs/pull/1/head", "HEAD")
    with pytest.raises(JaxciError, match=message):
        stack(upstream.head(), key, generate=generate)
