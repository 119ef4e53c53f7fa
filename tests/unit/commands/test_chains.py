import json
import runpy
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import replace

import pytest

from jaxci.cell.context import Context
from jaxci.cell.dependencies import jax_set
from jaxci.cell.sources.packages import PinnedSources
from jaxci.cell.venvs.request import Wheel
from jaxci.commands.images import chain, image_planner, index_access
from jaxci.commands.images.build_context import BuildContext
from jaxci.commands.images.chain import Link
from jaxci.commands.images.image_spec import ImageSpec, Variant
from jaxci.commands.images.mealkits import BuiltWheels, Mealkit, Packer
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.executors.container.engines import Image
from jaxci.system import Journal, Runner
from jaxci.system.errors import JaxciError
from support.running import PYPROJECT, write

COMMIT = "ab" * 20


def project_with(tmp_path, text=""):
    write(tmp_path, {"pyproject.toml": f"{PYPROJECT}\n[tool.jaxci.images]\n{text}"})
    return discovery.load(tmp_path)


def test_what_is_built_and_in_which_order(tmp_path):
    links = chain.load(project_with(tmp_path, 'mine = { parent = "t5x", smoke = ["true"] }'))
    assert links.select([], "amd64") == ["base", "jax", "mine"]
    assert links.select([], "arm64") == ["base", "jax"]
    assert links.with_ancestors(["pax", "mine"]) == ["base", "jax", "pax", "t5x", "mine"]
    assert links.smoke_tests("mine", "final") == [*links.smoke_tests("t5x", "final"), "true"]


@pytest.mark.parametrize(
    ("text", "asked", "message"),
    [
        ("", "paxx", "no link paxx Did you mean pax?"),
        ("", "t5x", "t5x is not built for arm64"),
        ('a.parent = "jaxx"', "", "Did you mean jax?"),
        ('a.parent = "b"\nb.parent = "a"', "", "a → b → a"),
        ("a.smoke-tests = []", "", "images.a has no key smoke-tests"),
        ('a.architectures = ["x86"]', "", "images.a.architectures[0]"),
        ("Mine = {}", "", "cannot be the name of an image"),
        ('jax = "text"', "", "images.jax: Expected `table`"),
    ],
)
def test_a_bad_chain_is_explained(tmp_path, text, asked, message):
    with pytest.raises(JaxciError) as raised:
        chain.load(project_with(tmp_path, text)).select(asked.split(), "arm64")
    assert message in f"{raised.value.message} {raised.value.hint}"


def test_the_cells_wheels_come_before_pins_and_pins_before_a_links_overrides(tmp_path):
    entry = "{}:\n  url: https://git.invalid/r\n  latest_verified_commit: {}\n  mode: pip-vcs\n"
    listed = entry.format("jax", COMMIT) + entry.format("flax", COMMIT)
    write(tmp_path, {"m.yaml": listed + "pydantic:\n  version: X.Y.Z\n  mode: pip-constraint"})
    project, runner = project_with(tmp_path), Runner(Journal(), {})
    settings = values.load(home=tmp_path, start=tmp_path, environ={"JAXCI_MANIFEST": "m.yaml"})
    wanted = jax_set.of_cell(project, project.backend("tpu", settings, "build"), settings)
    wheel = Wheel(tmp_path / "jax-1.dev0+a-py3-none-any.whl", "jax", "1.dev0+a", "0", "source")
    packer = Packer(PinnedSources(settings), BuiltWheels([wheel], wanted, []), None, runner)
    parent = packer.pack(Link(wheels=True), Mealkit())
    assert "flax" not in parent.lists("jax")["overrides.txt"]
    child = packer.pack(Link(requirements=["a"], overrides=["jax", "Flax<1", "clu"]), parent)
    assert child.lists("mine")["overrides.txt"].splitlines() == [
        "jax[tpu] @ file:///opt/jaxci-wheels/jax-1.dev0%2Ba-py3-none-any.whl",
        f"flax @ git+https://git.invalid/r@{COMMIT}",
    ]
    assert child.lists("mine")["overrides-for-urls.txt"].split() == ["clu", "jaxlib", "libtpu"]
    assert runner.journal.notes == ["pydantic is not constrained, since X.Y.Z is no version"]


def image_spec(target):
    context = BuildContext("mine", Link(args={"A": "1"}), "a Dockerfile", {}, None)
    return ImageSpec(context, target, Variant("cpu", "amd64", "3.12", "one"), Image("root", "id"))


def test_an_images_name_changes_with_its_parent_and_a_final_ones_with_the_indexes():
    mealkit, final = image_spec("mealkit"), image_spec("final")
    key = final.name.removeprefix("localhost/jaxci/mine:final-cpu-amd64-")
    assert final.name_in("team/staging") == f"team/staging:mine-final-cpu-amd64-{key}"
    assert replace(final, parent=Image("root", "another id")).name != final.name
    other_indexes = replace(final.variant, indexes="two")
    assert replace(final, variant=other_indexes).name != final.name
    assert replace(mealkit, variant=other_indexes).name == mealkit.name


@pytest.mark.parametrize(
    ("args", "needs_loopback", "expected"),
    [
        ("--memory=1g", False, []),
        ("", True, ["--network=host"]),
        ("--net mine --add-host=a:b", True, ["--network=mine", "--add-host=a:b"]),
    ],
)
def test_a_build_gets_only_the_network_of_the_run_flags(tmp_path, args, needs_loopback, expected):
    settings = values.load(home=tmp_path, start=tmp_path, environ={"JAXCI_DOCKER_ARGS": args})
    flags = image_spec("final").build_flags(settings, needs_loopback=needs_loopback)
    assert flags[: flags.index("--label=jaxci.link=mine")] == expected
    assert {"--build-arg=A=1", "--build-arg=BASE_IMAGE=root", "--target=final"} <= set(flags)


def test_a_build_is_lent_the_files_of_its_indexes_and_no_others(tmp_path, monkeypatch):
    files = {"pypi/simple/a/index.html": "page", "pypi/files/a.whl": "wheel", "other": ""}
    write(tmp_path, files | {"ca.pem": "it's\na certificate\n"})
    monkeypatch.setattr(index_access, "_FILES", tmp_path)
    environ = {
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_CERT": str(tmp_path / "ca.pem"),
        "UV_INDEX": f"https://index.invalid/simple mine=file://{tmp_path}/pypi/simple",
    }
    with index_access.granted(project_with(tmp_path), environ) as granted:
        script = granted.script + 'echo "$UV_INDEX"; echo "$SSL_CERT_FILE"; cat "$PIP_CERT"'
        said = subprocess.check_output(["/bin/sh", "-ec", script], text=True, env={})
        indexes, certificate, text = said.split("\n", 2)
        assert (certificate != environ["PIP_CERT"], text) == (True, "it's\na certificate\n")
        remote, _, own = indexes.partition(" mine=")
        assert (remote, granted.needs_loopback) == ("https://index.invalid/simple", True)
        get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        assert [get(own + path).read() for path in ("a/", "../files/a.whl")] == [b"page", b"wheel"]
        with pytest.raises(urllib.error.HTTPError, match="404"):
            get(f"{own}../../other")


def test_a_prebuilt_wheel_is_labelled_with_its_commit_unless_it_names_another(tmp_path):
    environ = {"JAX_SRC_REF": f"https://me:secret@git.invalid/jax#{COMMIT}"}
    settings = values.load(home=tmp_path, start=tmp_path, environ=environ)
    context = Context(settings, None, Runner(Journal(), {}))

    def sources(version):
        wheel = Wheel(tmp_path / "jax.whl", "jax", version, "0", "prebuilt")
        found, unproved = image_planner.prebuilt_sources([wheel], [], context)
        return [(source.url, source.commit) for source in found], unproved

    labelled = [("https://git.invalid/jax", COMMIT)]
    assert sources("1.dev1+abababa") == (labelled, [])
    assert sources("1.dev1") == (labelled, [f"that jax.whl was built from jax {COMMIT}"])
    with pytest.raises(JaxciError, match="was not built from"):
        sources("1.dev1+abababc")


def test_an_image_refuses_a_moving_git_requirement_and_a_replaced_wheel(tmp_path, monkeypatch):
    finalize = runpy.run_path(str(chain.FOLDER / "finalize.py"))["unpinned"].__globals__
    origins = {
        "fixed": {"vcs_info": {"commit_id": COMMIT, "requested_revision": COMMIT}},
        "moving": {"vcs_info": {"commit_id": COMMIT, "requested_revision": "main"}},
        "built": {"url": "file:///opt/built-1+a.whl"},
        "released": {},
    }
    for name, origin in origins.items():
        info = {"METADATA": f"Name: {name}\n", "direct_url.json": json.dumps(origin)}
        write(tmp_path / f"{name}-1.dist-info", info)
    lines = [f"{name} @ file:///opt/{name}-1%2Ba.whl\n" for name in ("built", "released", "lost")]
    write(tmp_path, {"overrides": "".join(lines), "none": ""})
    finalize |= {"OVERRIDES": tmp_path / "overrides", "FOR_URLS": tmp_path / "none"}
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert [problem.split()[0] for problem in finalize["unpinned"]()] == ["moving"]
    assert [problem.split()[0] for problem in finalize["replaced"]()] == ["released", "lost"]
