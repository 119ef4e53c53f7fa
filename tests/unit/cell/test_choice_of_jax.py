"""Which JAX a cell takes, and from where, as far as values decide it."""

from pathlib import Path

import pytest

from jaxci.cell.dependencies import jax_set, jax_solver, origins, preferences
from jaxci.cell.venvs.request import Pin, Wheel
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.results.record import Record
from jaxci.system import RecordError
from support.running import LIBRARY, write

CHECKOUT = dict.fromkeys(("jax/version.py", "build/build.py", "jaxlib/a.cc"), "")
PLUGIN = ("jax-cuda12-plugin", "jax-cuda12-pjrt")


@pytest.fixture
def load(tmp_path):
    def load(files=LIBRARY, **environ):
        write(tmp_path, files)
        environ = {f"JAXCI_{name}": value for name, value in environ.items()}
        return discovery.load(tmp_path), values.load(home=tmp_path, start=tmp_path, environ=environ)

    return load


@pytest.fixture
def members(load):
    def members(backend="cpu", files=LIBRARY, **environ):
        project, settings = load(files, **environ)
        found = jax_set.of_cell(project, project.backend(backend, settings, "test"), settings)
        return {member.name: member for member in found}

    return members


@pytest.mark.parametrize(
    ("files", "environ", "expected"),
    [
        (LIBRARY, {}, "release release release"),
        (LIBRARY, {"JAX_FROM": "nightly"}, "nightly nightly nightly"),
        (LIBRARY, {"JAX_FROM": "installed"}, "installed installed installed"),
        (LIBRARY, {"JAX_FROM": "source"}, "source release release"),
        (LIBRARY, {"JAXLIB_FROM": "prebuilt"}, "release prebuilt prebuilt"),
        (LIBRARY, {"PLUGIN_FROM": "prebuilt"}, "release release prebuilt"),
        (CHECKOUT, {}, "source auto auto"),
        (CHECKOUT, {"BUILD_ARTIFACT_WITH_RBE": "1"}, "source source source"),
        (CHECKOUT, {"JAX_FROM": "release"}, "release release release"),
    ],
)
def test_origins(load, files, environ, expected):
    assert " ".join(origins.from_settings(*load(files, **environ))) == expected


def test_the_set_is_jax_then_jaxlib_then_the_backends(members):
    found = members("cuda", JAX_VERSION="0.11.0")
    assert (list(found)[:2], {*PLUGIN} <= found.keys()) == (["jax", "jaxlib"], True)
    assert (found["jax"].specifier, found["jaxlib"].specifier) == ("==0.11.0", "")
    assert [name for name in found if not found[name].follows_jaxlib] == ["jax"]


def test_a_jax_that_requires_no_jaxlib_gets_none_that_is_later(members):
    assert members(JAX_VERSION="0.4.20")["jaxlib"].requirement == "jaxlib<=0.4.20"


def test_a_checkouts_own_jax_takes_no_version(members):
    assert members(files=CHECKOUT, JAX_VERSION="0.9.0")["jax"].specifier == ""


def test_only_a_nightly_has_another_index_and_pre_releases(members):
    found = members(JAXLIB_FROM="nightly", NIGHTLY_INDEX="https://nightly.invalid")
    assert (found["jaxlib"].index, found["jaxlib"].prerelease) == ("https://nightly.invalid", True)
    assert (found["jax"].index, found["jax"].prerelease) == ("", False)


@pytest.mark.parametrize(
    ("environ", "kept"),
    [
        ({}, {"jax", "jaxlib", *PLUGIN, "six"}),
        ({"JAX_VERSION": "0.11.0"}, {"six"}),
        ({"JAXLIB_FROM": "prebuilt"}, {"six"}),
        ({"PLUGIN_FROM": "prebuilt"}, {"jax", "jaxlib", "six"}),
    ],
)
def test_a_lock_gives_way_to_what_the_settings_choose(members, environ, kept):
    locked = {name: Pin(name, "1") for name in ("jax", "jaxlib", *PLUGIN, "six")}
    chosen = [*members("cuda", **environ).values()]
    assert preferences.of_lock(locked, chosen, environ.get("JAX_VERSION")).pins.keys() == kept


def test_a_replay_prefers_its_records_versions_and_commits():
    run = Record(session="test", job="test", backend="cpu")
    run.packages, run.build_packages = {"jax": "0.9.0", "kit": "1", "file": "1"}, {"build": "1.2"}
    run.direct_urls = {"kit": f"git+https://git.invalid/kit@{'a' * 40}", "file": "file:///a.whl"}
    found = preferences.of_record(run)
    assert [*map(str, found.pins.values())] == ["jax==0.9.0"]
    assert [*map(str, found.for_builds.values())] == ["build==1.2"]
    assert [(pin.name, pin.commit) for pin in found.commits] == [("kit", "a" * 40)]
    run.packages["jax"] = "newest"
    with pytest.raises(RecordError, match="which is no version"):
        preferences.of_record(run)


def test_a_local_jaxlib_decides_the_release_of_the_others():
    built = Wheel(Path(), "jaxlib", "0.11.0.dev1+selfbuilt", "hash", "source")
    release = jax_solver.release_of([built])
    assert jax_solver.limits_on(["jax", "plugin"], release, ["0.11.0+rocm9"]) == {
        "jax": "==0.11.0.*",
        "plugin": "==0.11.0.*,!=0.11.0+rocm9",
    }
    assert jax_solver.limits_on(["jax", "plugin"], jax_solver.release_of([]), []) == {}


@pytest.mark.parametrize(
    ("jaxlib", "fixed", "limit"),
    [("0.11.0", [], ""), ("0.11.2", [], "<0.11.0.1"), ("0.11.2", ["jaxlib"], "")],
)
def test_the_set_steps_back_to_its_oldest_member(jaxlib, fixed, limit):
    assert jax_solver.step_back({"jaxlib": jaxlib, "plugin": "0.11.0.post1"}, fixed) == limit
