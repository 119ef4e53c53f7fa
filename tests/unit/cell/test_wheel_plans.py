"""Which wheels a cell builds or picks, and what is in a build's key."""

from dataclasses import replace
from pathlib import Path

import pytest

from jaxci.cell.dependencies.jax_set import JaxPackage
from jaxci.cell.sources.tree import SourceFile, Tree
from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.request import Download, Pin, Wheel
from jaxci.cell.venvs.uv_project import UvProject
from jaxci.cell.wheels import output_dir, plan
from jaxci.cell.wheels.build_plan import BuildJax, BuildPlanner, BuildSource
from jaxci.cell.wheels.buildenv import BuildEnvironment
from jaxci.config.projects.project import WheelSource
from jaxci.config.settings import values
from jaxci.system import BuildError, files
from support.running import write
from support.wheels import make_wheel

NOWHERE = Path("/nonexistent")
PYTHON = Interpreter(NOWHERE / "python", "3.12.1", False, "linux-x86_64", "")
PLANNER = BuildPlanner(PYTHON, UvProject(NOWHERE, NOWHERE, {}, {}), BuildEnvironment({}, "key"))
SOURCE = BuildSource("demo", Tree(NOWHERE, [SourceFile("demo.py", "hash", 0o644)]))
FLIT = Pin("flit-core", "3.9", wheel=Download("https://index.invalid/flit.whl", "hash"))


def wheel_plan(origins, names, in_output=None):
    """`names` has the package in each of the project's folders."""
    members = [
        JaxPackage(name, frozenset(), "", origin, "", name != "jax")
        for name, origin in zip(("jax", "jaxlib", "plugin"), origins.split(), strict=True)
    ]
    found = plan.of_cell(members, [*map(WheelSource, names)], names, in_output)
    of_jax_set = [member.name for member in found.of_jax_set]
    return of_jax_set, [source.path for source in found.to_build], [*found.to_pick]


def test_a_library_builds_only_itself():
    assert wheel_plan("release nightly installed", {".": "demo"}) == ([], ["."], [])


def test_jax_comes_after_the_rest_of_its_set():
    assert wheel_plan("source source prebuilt", {})[0] == ["jaxlib", "plugin", "jax"]


def test_a_plugin_that_is_the_project_is_made_once():
    assert wheel_plan("release release source", {".": "plugin"}) == ([], ["."], [])
    assert wheel_plan("release release prebuilt", {".": "plugin"}) == (["plugin"], [], [])


@pytest.mark.parametrize(("name", "picked"), [("demo", ["demo"]), ("", ["demo", "other"])])
def test_without_a_stated_name_every_prebuilt_wheel_but_jaxs_is_the_projects(name, picked):
    there = {"demo", "other", "jaxlib"}
    assert wheel_plan("release release release", {".": name}, there) == ([], [], picked)


def test_prebuilt_wheels_are_picked_by_tag_and_never_guessed(tmp_path):
    make_wheel(tmp_path, "demo", "3.0", tag="cp311-cp311-linux_x86_64")
    with pytest.raises(BuildError, match=r"has no demo wheel .* only demo-3\.0-cp311"):
        output_dir.pick(tmp_path, "demo", PYTHON)
    make_wheel(tmp_path / "job-1", "demo", "2.0", tag="cp312-none-any")
    assert output_dir.pick(tmp_path, "demo", PYTHON).version == "2.0"
    make_wheel(tmp_path, "demo", "2.1")
    with pytest.raises(BuildError, match=r"2 demo wheels .*demo-2\.1.*demo-2\.0"):
        output_dir.pick(tmp_path, "demo", PYTHON)


def key(source=SOURCE, pin=FLIT, jax=None, uv=None, **changes):
    planner = replace(PLANNER, uv=replace(PLANNER.uv, settings=uv or {}), **changes)
    request = planner.request(source, [pin.name], jax)
    return files.digest(planner.plan(source, request, {pin.name: pin}).key)


def test_all_that_a_build_can_see_is_in_its_key():
    tree = SOURCE.files
    keys = [
        key(),
        key(replace(SOURCE, files=replace(tree, files=[SourceFile("demo.py", "edited", 0o644)]))),
        key(replace(SOURCE, files=replace(tree, history="a new tag"))),
        key(replace(SOURCE, files=replace(tree, untracked=frozenset({"demo.py"})))),
        key(replace(SOURCE, path="python")),
        key(replace(SOURCE, env={"VERSION": "2"})),
        key(pin=Pin("flit-core", "3.10", wheel=FLIT.wheel)),
        key(pin=Pin("flit-core", "3.9", wheel=Download(FLIT.url, "rebuilt"))),
        key(uv={"config-settings": {"mode": "fast"}}),
        key(uv={"config-settings-package": {"Demo": {"mode": "slow"}}}),
        key(uv={"extra-build-variables": {"demo": {"MODE": "fast"}}}),
        key(environment=BuildEnvironment({}, "another")),
        key(interpreter=replace(PYTHON, platform="linux-aarch64")),
        key(with_sdists=True),
        key(is_release=True),
    ]
    assert len({*keys}) == len(keys)


def test_a_clone_another_python_and_another_packages_settings_share_the_key():
    assert key(replace(SOURCE, files=replace(SOURCE.files, root=NOWHERE / "clone"))) == key()
    assert key(interpreter=replace(PYTHON, version="3.13.0")) == key()
    assert key(uv={"extra-build-variables": {"other": {"MODE": "fast"}}}) == key()


def test_a_local_wheel_in_the_builds_venv_counts_by_its_content():
    def with_jaxlib(path, sha256):
        wheel = Wheel(NOWHERE / path, "jaxlib", "1", sha256, "source")
        return key(pin=Pin("jaxlib", "1", wheel.path.as_uri()), jax=BuildJax(wheels=[wheel]))

    assert with_jaxlib("a", "one") == with_jaxlib("b", "one") != with_jaxlib("a", "two")


@pytest.mark.parametrize(
    ("line", "gets_it"),
    [("jax>=0.6,<2", True), ("jax<0.11.0", False), ("jax==0.10.2", False), ("jax==0.11.0", False)],
)
def test_a_build_gets_the_cells_jax_unless_it_pins_its_own(line, gets_it):
    jax = BuildJax([Pin("jax", "0.11.0")]) if PLANNER.takes_cells_jax([line]) else None
    request = PLANNER.request(SOURCE, [line], jax)
    assert (request.constraints == ["jax==0.11.0"], request.pins_jax) == (gets_it, not gets_it)


def environment(folder, wanted=(), **environ):
    settings = values.load(home=folder, start=folder, environ=environ)
    return BuildEnvironment.of(environ, wanted, settings)


def test_a_variable_is_either_hidden_from_a_build_or_in_its_key(tmp_path):
    plain = environment(tmp_path).key
    incidental = environment(tmp_path, OLDPWD="x", JAXCI_WORKERS="3")
    assert (incidental.key, [*incidental.hidden]) == (plain, ["JAXCI_WORKERS", "OLDPWD"])
    for seen in (
        environment(tmp_path, DEMO_VERSION="2"),
        environment(tmp_path, JAXCI_ARTIFACT_TYPE="nightly"),
        environment(tmp_path, ["OLD*"], OLDPWD="x"),
    ):
        assert (seen.key != plain, seen.hidden) == (True, {})


def test_the_systems_rocm_release_is_an_input_of_a_build(tmp_path):
    def key_with(release):
        write(tmp_path, {"rocm/.info/version": release})
        return environment(tmp_path, ROCM_PATH=str(tmp_path / "rocm")).key

    assert key_with("7.1.1") == key_with("7.1.1") != key_with("7.2.0")
