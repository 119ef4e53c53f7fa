"""The chain of images, in real Docker, with a real registry."""

import json
import subprocess

import pytest

from jaxci.commands.images.job import native_architecture
from support import docker, index as index_server, registry as registries
from support.docker import JAX, PYTHON
from support.repositories import Repository
from support.running import LIBRARY, PYPROJECT, Workspace, commit_all, git
from support.wheels import make_wheel

pytestmark = pytest.mark.xdist_group("images")
engine, image, registry = docker.engine, docker.image, registries.registry

ARCH = native_architecture()
PASSWORD = "a-password-for-the-index"
MANIFEST = """\
t5x:
  url: {t5x.url}
  tracking_ref: main
  patches:
    pull/1/head:
paxml:
  url: {paxml.url}
praxis:
  url: {praxis.url}
helper:
  url: {helper.url}
  mode: pip-vcs
flax:
  version: 1.0
  mode: pip-constraint
"""
# On `base`, since each final image with JAX would install it again.
WITHOUT_JAX = f"""\
[tool.jaxci.images.t5x]
parent = "base"
workload = ""
sources = ["t5x"]
architectures = ["{ARCH}"]
[tool.jaxci.images.pax]
workload = ""
parent = "base"
architectures = ["{ARCH}"]
"""
OWN_LINK = """\
[tool.jaxci.images.mine]
parent = "base"
dockerfile = "docker/Dockerfile"
files = ["docker/motd"]
requirements = ["private", "nearby"]
args = { GREETING = "hello" }
smoke = ["python -c 'import private, nearby'", "grep -q welcome /motd"]
[tool.jaxci.images.child]
parent = "mine"
[tool.jaxci.images.jax]
default = false
"""
OWN_DOCKERFILE = """\
ARG BASE_IMAGE
FROM ${BASE_IMAGE} AS mealkit
ARG GREETING
ENV GREETING=${GREETING}
COPY opt/ /opt/
COPY files/docker/motd /motd
FROM mealkit AS final
RUN --mount=type=secret,id=indexes . /run/secrets/indexes \\
    && grep -q "$PASSWORD" "$NETRC" && jaxci-finalize
"""
IN_THE_IMAGE = """\
import demo, pathlib

def test_it_is_the_image():
    assert list(pathlib.Path("/opt/jaxci-wheels").glob("demo-1.0-*.whl"))
"""


@pytest.fixture
def project(tmp_path, shared_cache, engine, image):
    made = Workspace(tmp_path / "my, projèct", shared_cache)
    made.write(LIBRARY)
    made.env |= engine.env | {
        "JAXCI_IMAGE_ROOT": image,
        "JAXCI_DOCKER_PULL": "never",
        "JAXCI_DOCKER_ARGS": "--network=host",
        "JAXCI_HERMETIC_PYTHON_VERSION": PYTHON,
        "JAXCI_JAX_VERSION": JAX,
        "UV_COMPILE_BYTECODE": "0",
        # A source that the manifest lacks would be fetched from its upstream.
        "GIT_ALLOW_PROTOCOL": "file",
    }
    yield made
    assert engine.containers() == []


def build(project, *args, **env):
    return project.finish(project.start("images", *args, **env), f"images-cpu-{ARCH}")


def images_of(run):
    return {(found["name"], found["target"]): found for found in run.record["images"]}


def inside(engine, found, script):
    flags = ["--rm", "--pull=never", "--network=none", "--user=4321"]
    return engine.run("run", *flags, found["id"], "sh", "-ec", script).stdout.strip()


def package(tmp_path, name, module, *requires):
    requires = f"dependencies = {json.dumps(requires)}\n"
    files = {"pyproject.toml": PYPROJECT.replace("demo", name) + requires}
    files |= {f"{name}/__init__.py": "", f"{name}/{module}.py": "FROM = 'main'\n"}
    return Repository.create(tmp_path / name, files)


def test_base_and_jax_hold_the_cells_wheels_and_run_a_cell(project, engine):
    project.write({"tests/test_image.py": IN_THE_IMAGE})
    commit_all(project.path)
    first = build(project, JAXCI_BUILD_DATE="2024-02-29").passed()
    made = images_of(first)
    assert list(made) == [(n, target) for n in ("base", "jax") for target in ("mealkit", "final")]
    assert (first.record["job"], first.record["container"]["engine"]) == ("images", "docker")
    final, wheel = made["jax", "final"], first.wheel("demo")
    assert (final["backend"], final["architecture"], final["pushed"]) == ("cpu", ARCH, "")
    expected = {
        "jaxci.source.demo.commit": git(project.path, "rev-parse", "HEAD").strip(),
        "jaxci.wheel.demo.sha256": wheel["sha256"],
        "org.opencontainers.image.created": "2024-02-29T00:00:00Z",
    }
    assert final["labels"].items() >= expected.items()
    digest = "import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())"
    script = (
        f"python -c '{digest}' </opt/jaxci-wheels/{wheel['filename']}; ls /opt/venv/lib/*/site-*"
    )
    held, *installed = inside(engine, made["jax", "mealkit"], script).split()
    assert (held, "jax" in installed) == (wheel["sha256"], False)
    versions = "python -c 'import demo, jaxlib; print(demo.ANSWER, jaxlib.__version__)'"
    assert inside(engine, final, versions) == f"42 {JAX}"

    second = build(project).passed()
    # The wheel's build can see the date, and the images do not depend on it.
    assert (second.worked, second.record["images"]) == (["build demo"], first.record["images"])
    spoil = 'for f in /opt/venv/lib/*/site-packages/demo/*.py; do echo "import absent" >$f; done'
    lacking = f"{spoil}; jaxci-finalize --check-imports"
    tried = engine.run("run", "--rm", "--pull=never", final["id"], "sh", "-c", lacking, check=False)
    assert (tried.returncode, "demo cannot be imported" in tried.stderr) == (1, True)

    cell = project.run(f"test-{PYTHON}-cpu", **engine.settings(final["reference"])).passed()
    assert (cell.counts, cell.record["container"]["id"]) == ({"passed": 2}, final["id"])


def test_t5x_and_pax_hold_their_pinned_and_patched_sources(project, engine, index, tmp_path):
    # Were either of these fetched, the build would fail: they are not there.
    at_head = [f"{name} @ git+file:///absent/{name}" for name in ("flax", "helper")]
    sources = {
        "t5x": package(tmp_path, "t5x", "train", *at_head),
        "paxml": package(tmp_path, "paxml", "main", "praxis>=2", "clu<2"),
        "praxis": package(tmp_path, "praxis", "layers"),
        "helper": package(tmp_path, "helper", "tools"),
    }
    sources["t5x"].branch("pull/1/head", {"t5x/train.py": "FROM = 'the patch'\n"})
    for version in ("1.0", "2.0"):
        for name in ("flax", "clu"):
            make_wheel(index.folder, name, version)
    project.write({"manifest.yaml": MANIFEST.format(**sources)})
    project.configure(WITHOUT_JAX)
    project.env |= {"JAXCI_MANIFEST": "manifest.yaml", "UV_INDEX": index.url}
    project.run("sources", "--bump").passed()

    first = build(project, "t5x", "pax").passed()
    t5x, pax = (images_of(first)[name, "final"] for name in ("t5x", "pax"))
    script = "import t5x.train, flax, helper; print(t5x.train.FROM, flax.VERSION, t5x.__file__)"
    assert inside(engine, t5x, f"python -c '{script}'") == "the patch 1.0 /opt/t5x/t5x/__init__.py"
    assert "clu==1.0" in inside(engine, pax, "cat /opt/pip-tools.d/requirements.txt")
    assert t5x["labels"]["jaxci.source.t5x.commit"] == sources["t5x"].head()
    assert t5x["labels"]["jaxci.source.t5x.patched"] != sources["t5x"].head()
    assert pax["labels"]["jaxci.source.praxis.url"] == sources["praxis"].url
    assert "jaxci.source.t5x.commit" not in pax["labels"]

    broken = sources["t5x"].branch("heads/broken", {"t5x/__init__.py": "raise OSError('bad')"})
    sources["praxis"].commit({"praxis/layers.py": "FROM = 'later'\n"})
    second = build(project, "t5x", "pax", T5X_SRC_REF="#broken", PRAXIS_SRC_REF="#main")
    second.failed("the smoke test", "of t5x final failed", "OSError: bad")
    assert [name for name, _ in images_of(second)] == ["pax", "pax"]
    assert not [step for step in second.worked if "base" in step]
    assert {s["name"]: s["commit"] for s in second.record["sources"]}["t5x"] == broken
    assert "later" in inside(engine, images_of(second)["pax", "final"], "cat /opt/praxis/*/l*.py")


def test_a_projects_link_uses_its_indexes_and_is_pushed_without_them(
    project, engine, registry, tmp_path
):
    project.configure(OWN_LINK)
    dockerfile = OWN_DOCKERFILE.replace("$PASSWORD", "machine elsewhere")
    project.write({"docker/Dockerfile": dockerfile, "docker/motd": "welcome"})
    make_wheel(tmp_path / "nearby wheels", "nearby", "1.0")
    (tmp_path / "netrc").write_text(f"machine elsewhere.invalid login me password {PASSWORD}\n")
    repository = f"{registry.address}/staging"
    with index_server.serving(tmp_path / "index", login=f"me:{PASSWORD}") as index:
        make_wheel(index.folder, "private", "1.0")
        project.env |= {
            "UV_DEFAULT_INDEX": index.url,
            "UV_FIND_LINKS": str(tmp_path / "nearby wheels"),
            "NETRC": str(tmp_path / "netrc"),
            "JAXCI_DOCKER_PULL": "missing",
        }
        del project.env["JAXCI_DOCKER_ARGS"]
        first = build(project, "mine", "--push", repository).passed()
    final = images_of(first)["mine", "final"]
    assert inside(engine, final, "echo $GREETING") == "hello"
    for found in first.record["images"]:
        name, _, digest = found["pushed"].partition("@")
        assert name == repository
        assert registry.manifest("staging", digest)["config"]["digest"] == found["id"]
    saved = tmp_path / "image.tar"
    engine.run("save", "--output", str(saved), final["id"])
    for text, is_there in {
        "welcome": True,
        PASSWORD: False,
        f":{index.server_port}/": False,
    }.items():
        assert (subprocess.run(["grep", "-qF", text, saved]).returncode == 0) == is_there
    assert PASSWORD not in first.output + first.log + str(first.record)

    # The index is gone too, so this image can only come from the registry.
    engine.run("rmi", "--force", *(found["id"] for found in first.record["images"]))
    second = build(project, "mine", "--push", repository).passed()
    assert second.worked == ["push mine mealkit", "push mine final"]
    assert second.record["images"] == first.record["images"]

    tags = registry.tags("staging")
    project.configure("[tool.jaxci.images.base]\nsmoke = []\nmealkit-smoke = ['exit 3']")
    failed = build(project, "child", "--push", repository).failed("`exit 3` of base mealkit")
    assert "child is not built, since its parent failed" in failed.record["notes"]
    assert (failed.record["images"], registry.tags("staging")) == ([], tags)
