"""A lock file's hashes are checked, and its private packages never become public ones."""

import hashlib
import re
import shutil

import pytest
import tomli_w

from support import PYTHON
from support.index import serving
from support.resolving import (
    HIGHEST,
    LOCKED,
    OLDEST,
    depend,
    evaluate,
    install,
    resolve,
    use_empty_jax,
    uv,
    versions,
)
from support.running import PYPROJECT, commit_all, git, write
from support.wheels import make_wheel, published

NAME, MODULE = "jaxci-test-kit", "jaxci_test_kit"


@pytest.fixture
def private(project, index, tmp_path):
    """An index that wants a login, with our package. The public `index` has a namesake."""
    with serving(tmp_path / "private", login="me:made-up-secret") as server:
        server.wheel = make_wheel(server.folder, NAME, "1.0", {f"{MODULE}.py": "IS_OURS = True"})
        server.sha256 = hashlib.sha256(server.wheel.read_bytes()).hexdigest()
        server.url = server.url.replace("me:made-up-secret@", "")
        server.file = server.url.replace("/simple", f"/files/{server.wheel.name}")
        write(tmp_path, {"netrc": "machine 127.0.0.1 login me password made-up-secret"})
        for version in ("1.0", "2.0"):
            make_wheel(index.folder, NAME, version, {f"{MODULE}.py": "IS_OURS = False"})
        project.env |= {"UV_INDEX": index.url, "NETRC": str(tmp_path / "netrc")}
        use_empty_jax(project, tmp_path / "jax")
        depend(project, NAME)
        yield server


def gets_ours(project, **env):
    return evaluate(install(project, **env).passed(), MODULE, "IS_OURS") == "True"


def pylock(*packages, **more):
    table = {"lock-version": "1.0", "created-by": "test", "packages": packages}
    return tomli_w.dumps(table | more)


def poetry_lock(*packages):
    return tomli_w.dumps({"package": packages})


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("pylock-index", marks=pytest.mark.main_path),
        "pylock-archive",
        "poetry-index",
        "poetry-url",
    ],
)
def test_a_private_package_stays_private_and_is_checked(project, private, kind):
    def lock(sha256):
        package, file = {"name": NAME, "version": "1.0"}, {"url": private.file}
        file["hashes"] = {"sha256": sha256}
        if kind.startswith("pylock"):
            package |= {"archive": file} if "archive" in kind else {"wheels": [file]}
            return project.write({"pylock.test.toml": pylock(package)})
        package["files"] = [{"file": private.wheel.name, "hash": f"sha256:{sha256}"}]
        is_index = kind == "poetry-index"
        package["source"] = {"type": "legacy", "url": private.url}
        package["source"] |= {} if is_index else {"type": "url", "url": private.file}
        return project.write({"poetry.lock": poetry_lock(package)})

    lock(private.sha256)
    assert gets_ours(project, **LOCKED)
    assert gets_ours(project, **HIGHEST)
    lock("0" * 64)
    assert "mismatch" in install(project).failed().output.lower()


@pytest.mark.parametrize("installer", ["uv", "virtualenv"])
def test_an_explicit_index_with_a_login(project, private, installer):
    index = f'index = [{{ name = "own", url = "{private.url}", explicit = true }}]'
    project.configure(f'[tool.uv]\n{index}\nsources.{NAME}.index = "own"')
    project.env |= {"UV_INDEX_OWN_USERNAME": "me", "UV_INDEX_OWN_PASSWORD": "made-up-secret"}
    project.env |= {"NETRC": "/dev/null", "JAXCI_INSTALLER": installer}
    assert gets_ours(project)
    if installer == "uv":
        assert gets_ours(project, **OLDEST)
        private.wheel.unlink()
        resolve(project, fresh=True).failed(NAME)


def test_a_source_also_holds_for_a_line_that_the_project_does_not_have(project, private):
    depend(project)
    index = f'index = [{{ name = "own", url = "{private.url}", explicit = true }}]'
    project.configure(f'[tool.uv]\n{index}\nsources.{NAME}.index = "own"')
    project.write({"requirements-test.txt": NAME})
    assert gets_ours(project)


def test_an_index_that_only_the_lock_names(project, private):
    uv(project, "lock", f"--index={private.url}")
    assert gets_ours(project)


def test_a_lock_for_pypi_behind_a_mirror(project, index, tmp_path):
    use_empty_jax(project, tmp_path / "jax")
    depend(project, "six")
    uv(project, "lock", "-Psix==1.15.0")
    wheel = published(project.cache, "six", "1.15.0")
    shutil.copy(wheel, index.folder)
    project.env["UV_INDEX"] = index.url
    assert versions(install(project, **LOCKED).passed(), "six") == ["1.15.0"]
    assert any("/files/six" in path for path in index.asked)

    make_wheel(index.folder, "six", "1.15.0", tag="py2.py3-none-any")
    run = install(project, fresh=True, JAXCI_CACHE_DIR=tmp_path / "cache")
    assert "mismatch" in run.failed().output.lower()


def test_the_rules_of_a_pylock(project, index):
    def entry(version, marker):
        wheel = make_wheel(index.folder, NAME, version)
        url = index.url.replace("/simple", f"/files/{wheel.name}")
        hashes = {"sha256": hashlib.sha256(wheel.read_bytes()).hexdigest()}
        wheels = [{"url": url, "hashes": hashes}]
        return {"name": NAME, "version": version, "marker": marker, "wheels": wheels}

    groups = {"dependency-groups": ["test", "docs"]}
    entries = [
        entry("1.0", f"python_version == '{PYTHON}' and 'test' in dependency_groups"),
        entry("2.0", f"python_version != '{PYTHON}' and 'test' in dependency_groups"),
        entry("3.0", "'docs' in dependency_groups"),
    ]
    depend(project, more=f'[dependency-groups]\ntest = ["{NAME}"]')
    project.write({"pylock.toml": pylock(*entries, **groups)})
    assert versions(resolve(project, **LOCKED).passed(), NAME) == ["1.0"]
    for change, said in (
        ({"requires-python": ">=4"}, "does not satisfy the Python version"),
        ({"environments": ["os_name == 'nt'"]}, "does not satisfy any of the environments"),
        ({"lock-version": "2.0"}, "is not a valid lock file"),
    ):
        project.write({"pylock.toml": pylock(*entries, **groups, **change)})
        resolve(project, **LOCKED).failed(said)
    project.write({"pylock.toml": pylock()})
    depend(project, "six")
    resolve(project, **LOCKED).failed("pylock.toml lacks six")


def test_poetrys_markers_and_commits(project, tmp_path):
    write(tmp_path, {"pyproject.toml": PYPROJECT.replace("demo", NAME), f"{MODULE}.py": ""})
    commit_all(tmp_path)
    commit = git(tmp_path, "rev-parse", "HEAD").strip()
    git(tmp_path, "commit", "--allow-empty", "-m", "Later")
    source = {"type": "git", "url": tmp_path.as_uri(), "reference": "HEAD"}
    packages = [{"name": NAME, "version": "1.0", "source": source | {"resolved_reference": commit}}]
    for version, test in (("1.15.0", "=="), ("1.16.0", "!=")):
        markers = f'python_version {test} "{PYTHON}" and extra == "test"'
        packages.append({"name": "Six", "version": version, "markers": markers})
    extras = '[project.optional-dependencies]\ntest = ["six"]'
    depend(project, f"{NAME} @ git+{tmp_path.as_uri()}", more=extras)
    project.write({"poetry.lock": poetry_lock(*packages)})
    run = resolve(project, **LOCKED).passed()
    assert versions(run, "six") == ["1.15.0"]
    assert run.record["direct_urls"][NAME].endswith(commit)


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml", "poetry.lock"])
@pytest.mark.parametrize("text", ["package = 1", "<<<<<<< HEAD"])
def test_a_damaged_lock_file_is_named(project, name, text):
    project.write({name: text})
    assert re.search(rf"error: .*{name}", resolve(project).failed().output)


def test_a_large_lock_file(project):
    depend(project, "six")
    uv(project, "lock", "-Psix==1.15.0")
    with (project.path / "uv.lock").open("a") as file:
        file.write("# A comment\n" * 500_000)
    assert versions(resolve(project, **LOCKED).passed(), "six") == ["1.15.0"]


def test_an_extra_index_of_pips_with_only_part_of_a_release_hides_no_other_file(project, index):
    make_wheel(index.folder, "six", "1.15.0", tag="cp39-cp39-win_amd64")
    depend(project, "six==1.15.0")
    run = resolve(project, PIP_EXTRA_INDEX_URL=index.url).passed()
    assert versions(run, "six") == ["1.15.0"]
