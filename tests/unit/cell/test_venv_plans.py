"""What is in a venv's key, and the commands that resolve for it and fill it."""

import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from jaxci.cell.venvs import venv_plan
from jaxci.cell.venvs.indexes import Indexes
from jaxci.cell.venvs.installed import InstalledPackage
from jaxci.cell.venvs.installer import Installer, PipInstaller
from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.request import Download, Pin, Request, Wheel
from jaxci.cell.venvs.uv_project import UvProject
from jaxci.system import files

ROOT, SCRATCH = Path("/project"), Path("/scratch")
PYTHON = Interpreter(Path("/bin/python"), "3.12.1", False, "linux-x86_64", "")
SIX = Pin("six", "1.16", wheel=Download("https://index.invalid/six.whl", "hash"))
DEMO = Wheel(Path("/demo-1-py3-none-any.whl"), "demo", "1", "hash", "source", extras=("test",))
SETTINGS = {"constraint-dependencies": ["six<2"], "exclude-newer": "2030-01-01"}
INDEXES = Indexes(
    UvProject(ROOT, ROOT, {}, SETTINGS),
    uv_env={"UV_DEFAULT_INDEX": "https://mirror.invalid"},
    no_index=False,
    urls=("https://me:made-up@own.invalid",),
    searched=(),
    fingerprint="",
    constraints=("file:///users.txt",),
    build_constraints=("file:///builds.txt",),
)
ENVIRON = {"UV_CONSTRAINT": "users.txt", "UV_INDEX": "https://extra.invalid"}
UV = Installer(Path("uv"), PYTHON, INDEXES, ENVIRON)


def key(pins=(SIX,), wheels=(DEMO,), owner=ROOT, installed=None, **more):
    return files.digest(venv_plan.of(installed or {}, owner, pins, wheels, **more).key)


def test_a_venv_is_named_by_all_but_the_content_of_its_local_wheels():
    assert key(wheels=[replace(DEMO, sha256="edited", version="2")]) == key()
    assert key([SIX, Pin("demo", "1", DEMO.path.as_uri())]) == key()
    keys = [
        key(),
        key([]),
        key([Pin("six", "1.17", wheel=SIX.wheel)]),
        key([Pin("six", "1.16", wheel=Download(SIX.url, "rebuilt"))]),
        key([Pin("six", "1.16", wheel=SIX.wheel, state="edited in its folder")]),
        key([Pin("six", "", "git+https://git.invalid/six@one")]),
        key([Pin("six", "", "git+https://git.invalid/six@two")]),
        key(wheels=[]),
        key(owner="build"),
        key(files={"_jaxci/plugin.py": ""}),
    ]
    assert len({*keys}) == len(keys)


def test_one_installed_package_brings_links_to_them_all():
    theirs = {name: InstalledPackage(name, "1", (), "", Path(f"/one/{name}")) for name in "ab"}
    plan = venv_plan.of(theirs, ROOT, [SIX, theirs["a"].pin], [])
    assert (plan.linked, plan.requirements) == (theirs, [f"six @ {SIX.url}#sha256=hash"])
    assert not venv_plan.of(theirs, ROOT, [SIX], []).linked
    reinstalled = theirs | {"b": replace(theirs["b"], stub=Path("/two/b"))}
    assert key([theirs["a"].pin], installed=theirs) != key([theirs["a"].pin], installed=reinstalled)


def compiled(request, installer=UV, **options):
    """uv's words, its variables, and its files by name."""
    planned = installer.compile(request, SCRATCH, **options)
    inputs = {str(path.relative_to(SCRATCH)): text for path, text in planned.inputs.items()}
    return [*map(str, planned.command.argv)], planned.command.env, inputs


def test_uvs_command_for_a_project():
    request = Request(
        ["jax"],
        ["jax<1"],
        [(DEMO, ["test"])],
        only_binary=["jax"],
        folders={"demo": ROOT},
        extras=["test"],
        groups=["/project/pyproject.toml:dev"],
        for_project=True,
    )
    argv, env, inputs = compiled(request)
    assert " ".join(argv) == (
        "uv pip compile /scratch/requirements.in /project/pyproject.toml --extra=test "
        "--group=/project/pyproject.toml:dev --constraints=file:///scratch/constraints.txt "
        "--overrides=file:///scratch/overrides.txt --constraints=file:///users.txt "
        "--format=pylock.toml -o /scratch/pylock.toml --python /bin/python --resolution=highest "
        "--only-binary=jax --refresh-package=demo --project=/scratch"
    )
    assert env == INDEXES.uv_env
    assert (inputs["requirements.in"], inputs["constraints.txt"]) == ("jax\n", "jax<1\n")
    assert inputs["overrides.txt"] == "demo[test] @ file:///scratch/demo-1-py3-none-any.whl\n"
    assert b"Provides-Extra: test" in inputs["demo-1-py3-none-any.whl"]
    assert tomllib.loads(inputs["uv.toml"]) == SETTINGS


@pytest.mark.parametrize(("for_build", "limits"), [(False, []), (True, ["file:///builds.txt"])])
def test_the_projects_constraints_steer_neither_tools_nor_builds(for_build, limits):
    argv, env, inputs = compiled(Request(["pytest"], for_build=for_build))
    assert [word.partition("=")[2] for word in argv if "constraints" in word] == limits
    assert env["UV_CONSTRAINT"] is None
    assert tomllib.loads(inputs["uv.toml"]) == {"exclude-newer": "2030-01-01"}


def test_a_vendors_index_takes_the_place_of_all_others_and_of_the_day():
    dated = replace(UV, as_of="2025-06-01")
    assert "--exclude-newer=2025-06-01" in compiled(Request(["a"]), dated)[0]
    request = Request(["a"], index="https://vendor.invalid", dependencies=False, prerelease=True)
    argv, env, _ = compiled(request, dated, refresh=True)
    assert argv[-4:] == ["--no-deps", "--prerelease=allow", "--refresh", "--no-config"]
    assert (env["UV_DEFAULT_INDEX"], env["UV_INDEX"]) == (request.index, None)
    argv, env, _ = compiled(replace(request, is_flat=True))
    assert (argv[-1], env["UV_FIND_LINKS"]) == ("--no-index", request.index)
    assert "UV_DEFAULT_INDEX" not in env


def test_a_requirement_with_a_source_goes_into_a_project_of_its_own():
    index = {"name": "own", "url": "https://own.invalid"}
    request = Request(["six", "kit>1"], sources={"kit": [{"index": "own", "declared": index}]})
    _, _, inputs = compiled(request)
    made = tomllib.loads(inputs["request/pyproject.toml"])
    assert (inputs["requirements.in"], made["project"]["dependencies"]) == ("six\n", ["kit>1"])
    assert made["tool"]["uv"] == {"sources": {"kit": [{"index": "own"}]}, "index": [index]}


def test_pip_resolves_with_uv_and_gets_its_logins_unseen():
    pip = PipInstaller(**vars(UV))
    assert compiled(Request(["six"]), pip) == compiled(Request(["six"]))
    command = pip.install_pins(Path("/venv"), ["six"], SCRATCH, refresh=False).command
    assert command.unshown_env == {"PIP_EXTRA_INDEX_URL": INDEXES.urls[0]}
    assert "made-up" not in command.as_shell({})


def test_an_edit_to_a_local_wheel_asks_uv_nothing_new():
    def asked(**changes):
        return Request(["demo"], wheels=[(replace(DEMO, **changes), ())]).key()

    assert asked() == asked(sha256="edited", version="1.dev5") != asked(requires=("six",))
