import pytest

from jaxci.cell.sources import manifest
from jaxci.cell.sources.packages import PinnedSources
from jaxci.commands.sources import manifest_update
from jaxci.config.settings import values
from jaxci.system.errors import JaxciError

OLD, NEW = "1234e5", "ab" * 20
MANIFEST = f"""\
# Before the start
---
jax:   # odd spacing
    url: &home https://git.invalid/jax.git
    tracking_ref: 1.10
    latest_verified_commit: {OLD}    # why
    patches:
        pull/1/head:   # not yet
        pull/2/head: null
        mirror/a: 'file://old.patch'

flow: {{url: *home, tracking_ref: main}}
Transformer_Engine:
  url: ../engine
  # A comment within
  mode: pip-vcs
pydantic:
  version: 2.10
  mode: pip-constraint"""


def read(tmp_path, text):
    path = tmp_path / "manifest.yaml"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return manifest.read(path)


def packages(tmp_path, **environ):
    read(tmp_path, MANIFEST)
    environ["JAXCI_MANIFEST"] = "manifest.yaml"
    return PinnedSources(values.load(home=tmp_path, start=tmp_path, environ=environ))


def test_what_looks_like_a_number_stays_as_it_was_written(tmp_path):
    found = read(tmp_path, MANIFEST).packages
    assert (found["jax"].tracking_ref, found["jax"].pin.ref) == ("1.10", OLD)
    assert found["pydantic"].version == "2.10"
    assert found["Transformer_Engine"].url == str(tmp_path.parent / "engine")
    merged = read(tmp_path, "a: &a\n  url: x:y\n  mode: pip-vcs\nb:\n  <<: *a\n  url: x:z\n")
    assert (merged.packages["b"].url, merged.packages["b"].mode) == ("x:z", "pip-vcs")


@pytest.mark.parametrize(
    ("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_an_update_changes_its_values_and_no_other_byte(tmp_path, ending, encoding):
    found = read(tmp_path, MANIFEST.replace("\n", ending).encode(encoding))
    changes = {(name, "latest_verified_commit"): NEW for name in list(found.packages)[:3]}
    changes |= {
        ("jax", "patches", key): "file://new.patch" for key in found.packages["jax"].patches
    }
    expected = MANIFEST
    for old, new in {
        OLD: NEW,
        "head:   #": "head: file://new.patch   #",
        "null": "file://new.patch",
        "old.patch": "new.patch",
        "tracking_ref: main}": f"latest_verified_commit: {NEW}, tracking_ref: main}}",
        "  # A comment within": f"  latest_verified_commit: {NEW}\n  # A comment within",
    }.items():
        expected = expected.replace(old, new)
    written = manifest_update.Update(found, values=changes).changes(found.path)[found.path]
    assert written.decode(encoding) == expected.replace("\n", ending)
    assert written[:3] == found.path.read_bytes()[:3]


def test_a_pin_that_two_packages_share_is_not_bumped_for_both(tmp_path):
    found = read(tmp_path, "a: &a\n  url: x:y\n  latest_verified_commit: v1\nb: *a\n")
    with pytest.raises(JaxciError, match="changing more than was meant"):
        manifest_update.Update(found, values={("a", "latest_verified_commit"): NEW}).changes(
            found.path
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a mapping"),
        ("- jax", "is not a mapping"),
        ("jax:\n\turl: a", "manifest.yaml:2: this is not YAML"),
        ("jax: a#b", "jax must have keys"),
        ("jax:\n  url: a\njax:\n  url: b", ":3: jax is there already, in line 1"),
        ("a-b:\n  url: a\nA_B:\n  url: b", "in another spelling"),
        ("../up:\n  url: a", "cannot be the name"),
        ("jax:\n  url: a\n  tracking-ref: b", "has no key tracking-ref Did you mean tracking_ref?"),
        ("jax:\n  url: a\n  mode: clone", "jax.mode: Invalid enum value 'clone'"),
        ("jax:\n  url: a\n  patches: [pull/1/head]", "jax.patches: Expected `mapping`"),
        ("jax:\n  url: a#main", "url cannot be 'a#main'"),
        ("jax:\n  url: a\n  tracking_ref: my branch", "'my branch' is not a branch"),
        ("jax:\n  mode: pip-vcs", "has no url"),
        ("jax: &a\n  patches: *a", "jax.patches"),
    ],
)
def test_a_bad_manifest_is_explained(tmp_path, text, message):
    with pytest.raises(JaxciError) as raised:
        read(tmp_path, text)
    assert message in f"{raised.value.message} {raised.value.hint}"


def test_a_patch_lies_within_the_manifests_folder(tmp_path):
    found = read(tmp_path, "jax:\n  url: a\n  patches:\n    fix: file://../fix.patch")
    with pytest.raises(JaxciError, match="outside the manifest's folder"):
        found.patch_file("jax", "fix")


def test_what_overrides_what(tmp_path):
    listed = "JAX=x:listed#a, transformer-engine=#b, T5X=x:t5x"
    assert str(packages(tmp_path).wanted("jax")) == f"https://git.invalid/jax.git#{OLD}"
    found = packages(tmp_path, SOURCE_OVERRIDES=listed, JAX_SRC_REF="x:own#c", OTHER_SRC_REF="1")
    assert {name: str(found.wanted(name)) for name in found.overrides} == {
        "jax": "x:own#c",
        "Transformer_Engine": f"{tmp_path.parent}/engine#b",
        "t5x": "x:t5x",
    }


@pytest.mark.parametrize(
    ("environ", "message"),
    [
        ({"SOURCE_OVERRIDES": "paxlm=x:y#z"}, "manifest.yaml lacks Did you mean paxml?"),
        ({"SOURCE_OVERRIDES": "pydantic=x:y#z"}, "pinned by version"),
        ({"PAX_SRC_REF": "x:y#z"}, "Did you mean PAXML_SRC_REF?"),
        ({"FLOW_SRC_REF": "x:y#z"}, "Did you mean SOURCE_OVERRIDES=flow=URL#REF?"),
        ({"JAX_SRC_REF": "x:y#a b"}, "It takes URL#REF"),
    ],
)
def test_a_misspelt_override_is_an_error(tmp_path, environ, message):
    with pytest.raises(JaxciError) as raised:
        packages(tmp_path, **environ)
    assert message in f"{raised.value.message} {raised.value.hint}"
