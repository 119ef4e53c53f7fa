"""A cell has the packages that `uv sync` gives, each from the same place, on seeded projects."""

import os
import random
import subprocess

import pytest
import tomli_w
from uv import find_uv_bin

from jaxci.cell.venvs import interpreters
from jaxci.system import Journal, Runner
from support import PYTHON
from support.index import serving
from support.resolving import LOCKED, install, resolve, use_empty_jax, venv_of
from support.running import commit_all, git, snapshot, write
from support.wheels import make_wheel

SEEDS = range(int(os.environ.get("SELFTEST_PROJECTS", "24")))
KINDS = ("index", "private", "git", "url", "wheel", "folder", "member", "virtual")
NAMES = [f"jaxci-test-{letter}" for letter in "abcdef"]
DEEP = "jaxci-test-deep"
BACKEND = {"requires": ["flit_core>=3.9,<4"], "build-backend": "flit_core.buildapi"}
OF_JAX = {"jax", "jaxlib", "ml-dtypes", "numpy", "opt-einsum", "scipy"}
OF_TOOLS = {"execnet", "iniconfig", "packaging", "pluggy", "pygments", "pytest", "pytest-xdist"}


def module(name, origin):
    return {f"{name.replace('-', '_')}.py": f"ORIGIN = {origin!r}\n"}


def pyproject(name, version="1.0", dependencies=()):
    table = {"name": name, "version": version, "description": "A package"}
    table |= {"requires-python": f">={PYTHON}", "dependencies": list(dependencies)}
    return {"build-system": BACKEND, "project": table, "tool": {"uv": {}}}


def write_project(folder, table, origin):
    files = module(table["project"]["name"], origin)
    write(folder, {"pyproject.toml": tomli_w.dumps(table), **files})


class Drawn:
    """A project or a workspace in `root`. The public index has a namesake of every package."""

    def __init__(self, seed, root, outside, public, private):
        self.draw, self.root, self.outside = random.Random(seed), root, outside
        self.public, self.private = public, private
        self.lock = self.draw.choice(["none", "fresh", "fresh", "stale"])
        self.is_member = self.draw.random() < 0.3
        self.folder = root / "libs/demo" if self.is_member else root
        self.table = pyproject("demo")
        self.table["project"]["optional-dependencies"] = {"test": [], "more": []}
        self.table["dependency-groups"] = {"test": [], "shared": [], "docs": []}
        self.table["dependency-groups"]["test"].append({"include-group": "shared"})
        self.top = pyproject("top") if self.is_member else self.table
        self.top["tool"]["uv"] |= {
            "workspace": {"members": ["libs/*"]},
            "index": [
                {"name": "private", "url": private.url, "explicit": True},
                {"name": "public", "url": public.url},
            ],
        }
        self.publish("1.0")
        self.kinds = {name: self.draw.choice(KINDS) for name in NAMES}
        for name in NAMES:
            self.add(name)
        self.add_settings()
        self.save()

    def publish(self, version):
        for name in (*NAMES, DEEP):
            for origin, server in (("public", self.public), ("private", self.private)):
                make_wheel(server.folder, name, version, module(name, f"{origin} {version}"))

    def add(self, name):
        draw, table = self.draw, self.table
        owner = draw.choice([table, self.top])
        if source := self.source(name, self.folder if owner is table else self.root):
            owner["tool"]["uv"].setdefault("sources", {})[name] = source
        marker = draw.choice(["", "", "; os_name == 'posix'", "; python_version < '3'"])
        extras, groups = table["project"]["optional-dependencies"], table["dependency-groups"]
        places = [table["project"]["dependencies"]] * 2 + [*extras.values(), *groups.values()]
        draw.choice(places).append(f"{name}>=1{marker}")

    def source(self, name, start):
        kind, folder = self.kinds[name], self.outside / name
        table = pyproject(name, self.draw.choice(["0.5", "1.0"]), [DEEP] * self.draw.randrange(2))
        if kind == "git":
            for tag in ("v1", "v2"):
                write_project(folder, table, f"git {tag}")
                commit_all(folder)
                git(folder, "tag", tag)
            return {"git": folder.as_uri(), **self.draw.choice([{"tag": "v1"}, {}])}
        if kind == "url":
            wheel = make_wheel(self.private.folder, name, "1.5", module(name, "url"))
            return {"url": self.private.url.replace("/simple", f"/files/{wheel.name}")}
        if kind == "wheel":
            wheel = make_wheel(self.root / "wheels", name, "1.0", module(name, "wheel"))
            return {"path": os.path.relpath(wheel, start)}
        if kind in ("folder", "virtual"):
            table["tool"]["uv"]["package"] = kind == "folder"
            write_project(self.root / "vendored" / name, table, kind)
            return {"path": os.path.relpath(self.root / "vendored" / name, start)}
        if kind == "member":
            if self.draw.random() < 0.5:
                table["project"]["dependencies"].append("demo[more]")
                table["tool"]["uv"]["sources"] = {"demo": {"workspace": True}}
            write_project(self.root / "libs" / name, table, kind)
            return {"workspace": True}
        return {"index": "private"} if kind == "private" else None

    def add_settings(self):
        settings = self.top["tool"]["uv"]
        setting = self.draw.choice(["", "", "constraint", "override", "resolution", "conflict"])
        if setting in ("constraint", "override"):
            settings[f"{setting}-dependencies"] = [f"{DEEP}<2"]
        elif setting == "resolution":
            settings["resolution"] = "lowest-direct"
        elif setting == "conflict":
            groups = self.table["dependency-groups"]
            groups["test"].append(f"{DEEP}==1.0")
            groups["docs"].append(f"{DEEP}==1.1")
            settings["conflicts"] = [[{"package": "demo", "group": g} for g in ("test", "docs")]]
            make_wheel(self.public.folder, DEEP, "1.1", module(DEEP, "public 1.1"))

    def save(self):
        write_project(self.folder, self.table, "own")
        if self.is_member:
            write_project(self.root, self.top, "top")

    def move_on(self):
        """New releases and commits, and for a stale lock, edits to the project."""
        self.publish("2.0")
        for name in (name for name in NAMES if self.kinds[name] == "git"):
            write(self.outside / name, module(name, "git head"))
            commit_all(self.outside / name)
        if self.lock == "stale":
            self.table["project"]["dependencies"].append(f"{self.draw.choice(NAMES)}>=2")
            self.table["dependency-groups"]["shared"].append(self.draw.choice(NAMES))
            for owner in (self.table, self.top):
                for source in owner["tool"]["uv"].get("sources", {}).values():
                    source |= {"tag": "v2"} if "tag" in source else {}
            self.save()


def installed(venv):
    """Each package's version, and what its module says of its origin."""
    site, found = venv / f"lib/python{PYTHON}/site-packages", {}
    for info in site.glob("*.dist-info"):
        name, _, version = info.stem.partition("-")
        path = site / f"{name}.py"
        found[name.replace("_", "-").lower()] = version, path.exists() and path.read_text()
    return found


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cell_has_uvs_packages(empty, tmp_path, seed):
    python = interpreters.find(PYTHON, Runner(Journal(), empty.env)).executable

    def uv(*args):
        env = empty.env | {"UV_PROJECT_ENVIRONMENT": str(tmp_path / "venv")}
        argv = [find_uv_bin(), *args, "--python", python]
        subprocess.run(argv, cwd=drawn.folder, env=env, check=True)

    # The project's packages are the matter, so only a few get the index's JAX beside them.
    if seed % 6:
        use_empty_jax(empty, tmp_path / "jax")
    with serving(tmp_path / "public") as public, serving(tmp_path / "private") as private:
        drawn = Drawn(seed, empty.path, tmp_path / "outside", public, private)
        if drawn.lock != "none":
            uv("lock")
        drawn.move_on()
        before = snapshot(empty.path)
        run = install(empty, cwd=drawn.folder).passed()
        ours = installed(venv_of(run))
        assert ("uv.lock is out of date" in run.stdout) == (drawn.lock == "stale")
        strict = resolve(empty, cwd=drawn.folder, **LOCKED)
        assert (strict.status == 0) == (drawn.lock == "fresh")
        after = snapshot(empty.path)
        assert {path: after[path] for path in after if "test-artifacts" not in path.parts} == before
        uv("sync", "--no-editable", "--no-default-groups", "--group=test", "--extra=test")
    theirs = installed(tmp_path / "venv")
    assert {name: ours[name] for name in ours.keys() - OF_JAX - OF_TOOLS} == theirs
