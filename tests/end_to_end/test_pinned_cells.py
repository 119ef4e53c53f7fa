"""Cells whose JAX and XLA come from `url#ref` or from a manifest."""

import json
import zipfile

import pytest

from support import JAX
from support.repositories import Repository
from support.running import BUILD, PYPROJECT, TEST, commit_all
from support.wheels import make_wheel, published, unpack

# In place of hours of Bazel: its jaxlib is the wheel that lies in the XLA that it is given.
BUILD_SCRIPT = """\
import glob, shutil, sys
flags = dict(arg.split("=", 1) for arg in sys.argv if "=" in arg)
shutil.copy(*glob.glob(flags["--local_xla_path"] + "/*.whl"), flags["--output_path"])
"""
SMALL_JAX = {
    "pyproject.toml": PYPROJECT.replace("demo", "jax"),
    "jax/__init__.py": "",
    "jax/version.py": "",
    "build/build.py": BUILD_SCRIPT,
}
MANIFEST = """\
jax:
  url: {url}
  latest_verified_commit: {pin}
  patches:
    pull/1/head:
"""


def sources(run):
    return {source["name"]: source for source in run.record["sources"]}


def member(workspace, wheel, name):
    [path] = workspace.path.glob(f"dist/{wheel}-*.whl")
    with zipfile.ZipFile(path) as archive:
        return archive.read(name).decode()


@pytest.fixture
def small_jax(tmp_path):
    return Repository.create(tmp_path / "jax", SMALL_JAX)


def test_a_library_is_tested_on_the_pinned_and_patched_jax(project, shared_cache, tmp_path):
    unpack(published(shared_cache, "jax", JAX, sdist=True), tmp_path / "jax")
    jax = Repository.create(tmp_path / "jax", {"build/build.py": ""})
    jax.branch("pull/1/head", {"jax/patched.py": ""})
    project.write({"m.yaml": MANIFEST.format(url=jax.url, pin=jax.head())})
    project.write({"tests/test_patch.py": "def test_it():\n    import jax.patched\n"})
    project.env |= {"JAXCI_MANIFEST": "m.yaml", "JAXCI_JAX_VERSION": ""}
    project.run("sources", "--generate").passed()

    run = project.run(TEST).passed()
    assert run.counts == {"passed": 2}
    assert (run.wheel("jax")["origin"], run.wheel("jaxlib")["origin"]) == ("source", "release")
    found = sources(run)["jax"]
    assert list(sources(run)) == ["demo", "jax"]
    assert (found["kind"], found["url"], found["commit"]) == ("pinned", jax.url, jax.head())
    assert found["digest"] != found["commit"]


def test_bisect_finds_a_commit_of_the_pinned_jax(project, shared_cache, tmp_path):
    unpack(published(shared_cache, "jax", JAX, sdist=True), tmp_path / "jax")
    jax = Repository.create(tmp_path / "jax", {"build/build.py": ""})
    # Importing JAX would take most of each trial's time.
    test = """\
        import demo, importlib.metadata
        def test_it():
            assert not importlib.metadata.distribution("jax").locate_file("jax/extra.py").exists()
        """
    project.write({"tests/test_demo.py": test})
    commit_all(project.path)
    project.env |= {"JAX_SRC_REF": jax.url, "JAXCI_JAX_VERSION": ""}
    project.run(TEST).passed()
    commits = [jax.head(), jax.commit({"jax/extra.py": ""})]
    run = project.run("bisect", project.run(TEST).failed().folder, "--json").passed()
    answer = json.loads(run.stdout)
    assert answer["culprits"] == [
        {"kind": "commit", "name": "jax", "good": commits[0], "bad": commits[1]}
    ]
    assert answer["pins"][0].startswith("JAX_SRC_REF=")


@pytest.mark.main_path
def test_a_checkout_gives_way_to_an_override_and_not_to_the_manifest(empty, small_jax):
    pin = small_jax.head()
    other = small_jax.branch("heads/other", {"jax/__init__.py": "# other"})
    small_jax.git("clone", "-q", ".", str(empty.path))
    empty.write({"jax/__init__.py": "# mine", "m.yaml": MANIFEST.format(url="gone", pin=pin)})
    assert sources(empty.run(BUILD, JAXCI_MANIFEST="m.yaml").passed())["jax"]["dirty"]
    assert member(empty, "jax", "jax/__init__.py") == "# mine"

    run = empty.run(BUILD, JAX_SRC_REF=f"{small_jax.url}#other").passed()
    assert member(empty, "jax", "jax/__init__.py") == "# other"
    assert [(s["url"], s["commit"]) for s in run.record["sources"]] == [(small_jax.url, other)]
    assert run.record["settings"]["JAX_SRC_REF"]["value"] == f"{small_jax.url}#other"


def test_jaxlib_is_built_with_the_xla_that_is_named_or_the_run_fails(project, small_jax, tmp_path):
    make_wheel(tmp_path / "xla", "jaxlib", "1.0", {"jaxlib.py": "# of this XLA"})
    xla = Repository.create(tmp_path / "xla", {})
    project.env |= {"SOURCE_OVERRIDES": f"XLA={xla.url}", "JAXCI_BAZEL_PATH": "true"}
    project.run(BUILD).failed("SOURCE_OVERRIDES names XLA's sources, and this cell builds nothing")
    project.run(BUILD, JAX_SRC_REF=xla.url).failed("is not JAX")

    project.env["JAX_SRC_REF"] = small_jax.url
    project.run(BUILD, JAXCI_JAX_FROM="release").failed("JAX_SRC_REF names JAX's sources")
    run = project.run(BUILD).passed()
    assert member(project, "jaxlib", "jaxlib.py") == "# of this XLA"
    commits = {name: source["commit"] for name, source in sources(run).items()}
    assert commits == {"demo": "", "jax": small_jax.head(), "xla": xla.head()}
