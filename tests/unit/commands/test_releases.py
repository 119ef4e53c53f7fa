"""What a release takes from the records, and what it refuses."""

import json
from datetime import date

import pytest

from jaxci.commands.publish import index, release
from jaxci.commands.report import verdict
from jaxci.config.settings import values
from jaxci.results.cases import Case
from jaxci.results.record import SourceRecord
from jaxci.system import Journal, Runner
from jaxci.system.errors import PublishError, SettingsError
from support.records import described, failing, leave, pushed
from support.running import BUILD, TEST
from support.wheels import make_wheel

INDEX = {"JAXCI_PUBLISH_INDEX": "http://127.0.0.1:1/"}
REGISTRY = {"JAXCI_PUBLISH_REGISTRY": "127.0.0.1:1/team"}
ONE, TWO = (f"127.0.0.1:1/staging@sha256:{digit * 64}" for digit in "12")


@pytest.fixture
def top(tmp_path):
    leave(tmp_path / "records")
    return tmp_path / "records"


def plan(top, environ, *more_rows):
    (top / "matrix.json").write_text(json.dumps({"include": [{"session": TEST}, *more_rows]}))
    settings = values.load(home=top.parent, start=top.parent, environ=environ)
    return release.plan(verdict.of_records(top, [top / "matrix.json"]), top, settings)


def refusal(top, environ):
    with pytest.raises(PublishError) as raised:
        plan(top, environ)
    return raised.value.message


@pytest.mark.parametrize("results", [[], [Case("t.py::t", "skipped")], [failing("test_x")], None])
def test_what_is_not_green_is_not_published(top, results):
    leave(top, BUILD, wheels=[described(make_wheel(top, "demo", "1.0"))])
    assert len(plan(top, INDEX).wheels) == 1
    record = leave(top, TEST, results)
    if results is None:
        record.unlink()
    assert refusal(top, INDEX).startswith("nothing is published, since")


def test_a_release_needs_its_matrix(top):
    leave(top, BUILD, wheels=[described(make_wheel(top, "demo", "1.0"))])
    settings = values.load(home=top.parent, start=top.parent, environ=INDEX)
    with pytest.raises(PublishError, match="without --expect"):
        release.plan(verdict.of_records(top), top, settings)


def test_only_wheels_that_a_build_made_from_its_own_sources(top):
    dist = top.parent / "dist"
    jax, jaxlib, sibling, demo, _stray = (
        make_wheel(dist, name, "1.0") for name in ("jax", "jaxlib", "sibling", "demo", "stray")
    )
    leave(top, TEST, wheels=[described(sibling), described(jaxlib, "release")])
    wheels, sdist = (
        [described(jax), described(jaxlib, "prebuilt")],
        SourceRecord("jax", "sdist", ""),
    )
    leave(top, BUILD, wheels=wheels, sources=[sdist])
    assert "nothing to publish" in refusal(top, INDEX)
    leave(top, BUILD, wheels=[*wheels, described(demo)], sources=[sdist])
    assert [upload.wheel.path for upload in plan(top, INDEX).wheels] == [demo]

    make_wheel(dist, "demo", "1.0", {"swapped.py": ""})
    assert "is not the file that its record names" in refusal(top, INDEX)
    demo.unlink()
    assert "was built, and is not in" in refusal(top, INDEX)
    assert plan(top, {}).wheels == [], "with no index, that stops nothing"


@pytest.mark.parametrize("has_started", [True, False])
def test_what_only_a_leg_that_does_not_block_was_to_test_is_left_out(top, has_started):
    sure, tried = (described(make_wheel(top, name, "1.0")) for name in ("sure", "tried"))
    leave(top, BUILD, wheels=[sure, tried], settings={"LEG": "builder"})
    leave(top, TEST, wheels=[sure])
    leave(top, "check-3.13-tpu", wheels=[sure, tried])
    leave(top, "images-cpu-amd64", images=[pushed(ONE)], wheels=[tried])
    if has_started:
        leave(top, "test-3.13-tpu", wheels=[sure, tried])
    row = {"session": "test-3.13-tpu", "blocking": False, "needs": ["builder"] * (not has_started)}
    made = plan(top, INDEX | REGISTRY, row)
    assert ([upload.wheel.name for upload in made.wheels], made.images) == (["sure"], [])


@pytest.mark.parametrize("has_started", [True, False])
def test_so_is_such_an_image_with_its_mealkit(top, has_started):
    pair = [pushed(ONE), pushed(TWO, target="mealkit")]
    leave(top, "images-cpu-amd64", images=pair, settings={"LEG": "builder"})
    if has_started:
        leave(top, "test-3.13-cpu", container={"digest": ONE})
    row = {"session": "test-3.13-cpu", "blocking": False, "needs": ["builder"] * (not has_started)}
    assert plan(top, {}, row).images == []
    leave(top, TEST, container={"digest": ONE})
    assert len(plan(top, {}, row).images) == 2


def test_a_local_version_goes_to_a_private_index_only(top):
    leave(top, BUILD, wheels=[described(make_wheel(top, "demo", "1.0+rocm7.2.0"))])
    assert len(plan(top, INDEX).wheels) == 1
    warehouse = {"JAXCI_PUBLISH_INDEX": "http://127.0.0.1:1/legacy/"}
    assert "1.0+rocm7.2.0-py3-none-any.whl has a local version" in refusal(top, warehouse)


def test_of_two_wheels_of_one_name_the_tested_one(top):
    one, two, three = (make_wheel(top / n, "demo", "1.0", {"demo.py": n}) for n in "123")
    leave(top, BUILD, wheels=[described(one)])
    leave(top, "build-3.13-cpu", wheels=[described(two)])
    assert len(plan(top, INDEX).wheels) == 1
    leave(top, "build-3.13-rocm", wheels=[described(three)], backend="rocm")
    assert "built different wheels" in refusal(top, INDEX)
    for tested in (one, two):
        leave(top, TEST, wheels=[described(tested, "prebuilt")])
        assert [upload.wheel.path for upload in plan(top, INDEX).wheels] == [tested]
    leave(top, TEST, wheels=[described(make_wheel(top / "own", "demo", "1.0"))])
    assert "tested another demo-1.0-py3-none-any.whl" in refusal(top, INDEX)


def test_wheels_that_need_each_other_still_have_an_order(top):
    needs = {"a": ["b[x]>=1", "a[y]"], "b": ["c", "a; extra == 'z'"], "c": ["numpy"]}
    made = [make_wheel(top, name, "1.0", requires=lines) for name, lines in needs.items()]
    leave(top, BUILD, wheels=[*map(described, made)])
    order = [upload.wheel.name for upload in plan(top, INDEX).wheels]
    assert sorted(order) == ["a", "b", "c"]
    assert order.index("c") < order.index("b")


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (pushed(TWO), "built different amd64 images"),
        (pushed(TWO, backend="rocm"), "cpu and rocm would have the same names"),
        (pushed("", "arm64"), "did not push"),
        (pushed("127.0.0.1:1/staging:moving", "arm64"), "cannot be published"),
        (pushed(f"--file={TWO}", "arm64"), "cannot be published"),
    ],
)
def test_images_that_cannot_be_published(top, other, words):
    leave(top, "images-cpu-amd64", images=[pushed(ONE)])
    leave(top, "images-cpu-other", images=[other])
    assert words in refusal(top, REGISTRY)


def test_an_image_holds_the_wheel_that_is_released(top):
    released = make_wheel(top, "demo", "1.0")
    leave(top, BUILD, wheels=[described(released)])
    for version in ("0.9", "1.0"):
        other = make_wheel(top.parent / "other", "demo", version, {"other.py": ""})
        leave(top, "images-cpu-amd64", images=[pushed(ONE)], wheels=[described(other)])
        assert "that no `build` leg made" in refusal(top, REGISTRY)
    leave(top, "images-cpu-amd64", images=[pushed(ONE)], wheels=[described(released, "prebuilt")])
    assert len(plan(top, REGISTRY).images) == 1


def test_a_nightly_does_not_take_a_releases_version(top):
    nightly = {"settings": {"ARTIFACT_TYPE": "nightly"}}
    leave(top, BUILD, wheels=[described(make_wheel(top, "demo", "1.0"))], **nightly)
    assert "is a nightly" in refusal(top, INDEX)
    leave(top, BUILD, wheels=[described(make_wheel(top, "demo", "1.0.dev1"))], **nightly)
    assert len(plan(top, INDEX).wheels) == 1


def test_an_image_that_was_built_again_after_its_tests(top):
    named = {"settings": {"LEG": "images", "BUILD_DATE": "2026-03-01"}}
    leave(top / "1", "images-cpu-amd64", images=[pushed(ONE)], **named)
    leave(top / "2", "images-cpu-amd64", images=[pushed(TWO)], started="2026-03-03", **named)
    leave(top, TEST, container={"digest": ONE})
    assert "has been built again" in refusal(top, REGISTRY)
    leave(top, TEST, container={"digest": ONE.replace("1" * 64, "3" * 64)})
    assert "has been built again" in refusal(top, REGISTRY), "though no record names the old one"
    leave(top, TEST, container={"digest": TWO})
    made = plan(top, REGISTRY)
    assert (made.day, made.images[0].sources) == (date(2026, 3, 1), {"amd64": TWO})


@pytest.mark.parametrize("prefix", ["team", "team/jax", "-x.y/team", "a.example/team:tag"])
def test_a_registry_is_named_with_its_host(top, prefix):
    with pytest.raises(SettingsError, match="JAXCI_PUBLISH_REGISTRY cannot be"):
        plan(top, {"JAXCI_PUBLISH_REGISTRY": prefix})


@pytest.mark.parametrize(
    ("given", "upload", "listing"),
    [
        ("h.example", "h.example", "h.example/simple/"),
        ("h.example/team/simple/", "h.example/team/", "h.example/team/simple/"),
        ("me:p%2Fw@h.example/team", "h.example/team", "me:p%2Fw@h.example/team/simple/"),
        ("h.example/legacy/", "h.example/legacy/", None),
    ],
)
def test_where_an_index_lists_its_files(tmp_path, given, upload, listing):
    found = index.at(f"https://{given}", tmp_path, Runner(Journal(), {}))
    assert found.url == f"https://{upload}"
    assert found.private.get("UV_PUBLISH_CHECK_URL") == (listing and f"https://{listing}")
