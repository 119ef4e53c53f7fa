"""Releases to a real package index and a real image registry."""

import signal
from pathlib import Path
from urllib.parse import quote

import pytest

from support import docker, registry as image_registry, stack, uploads
from support.records import described, leave, matrix, pushed
from support.running import BUILD, TEST
from support.wheels import make_wheel

pytestmark = pytest.mark.xdist_group("publishing")
engine, registry = docker.engine, image_registry.registry

DATED = ["mealkit-2026-03-02", "nightly-2026-03-02"]
ALL_TAGS = sorted(["latest", "mealkit", *DATED])


@pytest.fixture(scope="module")
def stage(engine, registry, tmp_path_factory):
    """Pushes an image that holds one file, as an `images` job would, and returns its digest."""
    if engine.run("buildx", "version", check=False).returncode:
        stack.missing("docker-buildx")
    known = {}

    def push(content, architecture):
        if (tag := f"{content}-{architecture}") not in known:
            folder = tmp_path_factory.mktemp("image")
            (folder / "content").write_text(tag)
            (folder / "Dockerfile").write_text("FROM scratch\nCOPY content /\n")
            name = f"{registry.address}/staging"
            platform = f"--platform=linux/{architecture}"
            engine.run("buildx", "build", platform, "--push", "--tag", f"{name}:{tag}", folder)
            known[tag] = f"{name}@{registry.digest('staging', tag)}"
        return known[tag]

    return push


@pytest.fixture
def release(empty, engine, registry, stage, tmp_path, request):
    """The artifacts of a nightly that has passed, and the places that it goes to."""
    top = empty.path / "artifacts [1]"
    wheels = [
        make_wheel(top / "wheels", "a-front", "1.0", requires=["z_kernels>=1"]),
        make_wheel(top / "wheels", "z-kernels", "1.0+rocm7.2"),
    ]
    downloaded = make_wheel(top / "wheels", "jaxlib", "0.11.0")
    leave(top, BUILD, wheels=[*map(described, wheels), described(downloaded, "prebuilt")])
    leave(top, TEST, wheels=[described(wheel, "prebuilt") for wheel in (*wheels, downloaded)])
    for arch in ("amd64", "arm64"):
        images = [pushed(stage(target, arch), arch, target) for target in ("mealkit", "final")]
        leave(top, f"images-cpu-{arch}", images=images, settings={"LEG": arch})
    rows = [BUILD, TEST, ("images", {"LEG": "amd64"}), ("images", {"LEG": "arm64"})]
    empty.env |= engine.env
    with uploads.pypiserver(tmp_path / "packages") as index:
        index.top, index.wheels = top, wheels
        index.repository = f"{request.node.name[:20]}x/cpu/jax"
        index.prefix = f"{registry.address}/{request.node.name[:20]}x/{{backend}}"
        index.args = [top, "--expect", matrix(empty.path / "matrix.json", *rows)]
        index.targets = ["--index", index.url, "--registry", index.prefix]
        yield index


def test_a_release_is_published_whole_and_an_older_one_moves_no_tag_back(
    empty, engine, registry, release, stage
):
    empty.env |= uploads.LOGIN | {"UV_PUBLISH_TOKEN": ""}
    plan = empty.run("publish", *release.args).passed()
    assert "REGISTRY/jax:nightly-2026-03-02, and last REGISTRY/jax:latest" in plan.stdout
    assert f"tested in {TEST}" in plan.stdout
    dry = empty.run("publish", *release.args, *release.targets, "--dry-run").passed()
    assert "imagetools create --tag" in dry.stdout
    assert (release.uploads, registry.tags(release.repository)) == (0, [])

    summary = empty.path / "summary.md"
    run = empty.run("publish", *release.args, *release.targets, GITHUB_STEP_SUMMARY=summary)
    assert "Published 2 wheels and 2 images" in run.passed().stdout
    assert release.files() == {wheel.name: wheel.read_bytes() for wheel in release.wheels}
    assert registry.tags(release.repository) == ALL_TAGS
    assert "jax:latest" in summary.read_text()
    for tag, target in zip(ALL_TAGS, ("final", "mealkit", "mealkit", "final"), strict=True):
        assert {
            entry["platform"]["architecture"]: entry["digest"]
            for entry in registry.manifest(release.repository, tag)["manifests"]
        } == {arch: registry.digest("staging", f"{target}-{arch}") for arch in ("amd64", "arm64")}
    name = f"{registry.address}/{release.repository}:latest"
    engine.run("image", "prune", "--all", "--force")
    engine.run("pull", "--platform=linux/arm64", name)
    container = engine.run("create", "--pull=never", name, "none").stdout.strip()
    engine.run("cp", f"{container}:/content", empty.path / "content")
    assert (empty.path / "content").read_text() == "final-arm64"
    assert "s3cret" not in plan.output + dry.output + run.output + summary.read_text()

    newest, uploaded = registry.digest(release.repository, "latest"), release.uploads
    older = [pushed(stage("mealkit", "amd64"))]
    leave(release.top, "images-cpu-amd64", images=older, settings={"LEG": "amd64"})
    run = empty.run("publish", *release.args, "--registry", release.prefix, "--date", "2026-02-28")
    assert "nightly-2026-03-02 is newer" in run.passed().stdout
    assert registry.digest(release.repository, "latest") == newest
    assert registry.digest(release.repository, "nightly-2026-02-28") != newest
    assert release.uploads == uploaded


def test_a_refusal_publishes_nothing(empty, registry, release, stage):
    def refused(*phrases, **env):
        run = empty.run("publish", *release.args, *release.targets, **uploads.LOGIN | env)
        run.failed(*phrases)
        assert (release.uploads, registry.tags(release.repository)) == (0, [])

    arm = release.top / "images-cpu-arm64"
    arm.rename(empty.path / "lost")
    refused("nothing is published, since 1 of 4 legs did not pass (1 missing)")

    named = {"settings": {"LEG": "arm64"}}
    leave(release.top, arm.name, images=[pushed(stage("final", "amd64"), "arm64")], **named)
    refused("as amd64, arm64, and the images that they name are amd64")
    gone = f"{registry.address}/staging@sha256:{'0' * 64}"
    leave(release.top, arm.name, images=[pushed(gone, "arm64")], **named)
    refused("not found", "Nothing was published")

    leave(release.top, arm.name, images=[pushed(stage("final", "arm64"), "arm64")], **named)
    refused("refuses to list its files", UV_PUBLISH_PASSWORD="wrong")
    make_wheel(release.folder, "a-front", "1.0", {"other.py": ""})
    refused("do not match", "cannot be replaced")


def test_a_rerun_completes_an_interrupted_release(empty, registry, release):
    url = release.url.replace("//", f"//{uploads.USER}:{quote(uploads.PASSWORD, safe='')}@")
    empty.env |= {"JAXCI_PUBLISH_INDEX": f"{url}simple", "JAXCI_PUBLISH_REGISTRY": release.prefix}
    process, commands = empty.start("publish", *release.args), []

    def interrupt_the_second():
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        commands.extend(Path(f"/proc/{pid}/cmdline").read_text() for pid in children)
        if release.uploads == 2:
            process.send_signal(signal.SIGTERM)
            process.wait()
            return True
        return False

    release.before_upload = interrupt_the_second
    first = empty.finish(process, "publish")
    assert first.status == 130
    assert list(release.files()) == [release.wheels[1].name], "a dependency goes first"
    assert registry.tags(release.repository) == DATED
    assert sum("jaxci-watchdog" not in command for command in commands) == 2
    assert "s3cret" not in first.output + "".join(commands)

    release.before_upload = lambda: None
    wrong = empty.run("publish", *release.args, "--index", release.url, UV_PUBLISH_TOKEN="wrong")
    wrong.failed("refuses to list its files", "UV_PUBLISH_TOKEN")
    assert registry.tags(release.repository) == DATED

    before = release.uploads
    second = empty.run("publish", *release.args).passed()
    assert (release.uploads - before, second.stdout.count("cached")) == (1, 3)
    assert (len(release.files()), registry.tags(release.repository)) == (2, ALL_TAGS)
    token = {"UV_PUBLISH_TOKEN": uploads.PASSWORD, "JAXCI_PUBLISH_INDEX": release.url}
    assert empty.run("publish", *release.args, **token).passed().stdout.count("cached") == 6
