"""What was written against a release keeps working.

Each file in `released/` has the interface of one commit, less the breaks that CHANGELOG.md lists.
These tests know jaxci only as a user does, so that they hold whatever becomes of its modules.
"""

import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import jaxci
from support import REPOSITORY, machines
from support.repositories import Repository
from support.running import JAXCI, commit_all, without_network

RELEASES = {
    path.stem: tomllib.loads(path.read_text())
    for path in sorted(Path(__file__).with_name("released").glob("*.toml"))
}
assert RELEASES, "without a file, every test here would be skipped"
# The breaks that CHANGELOG.md has listed since that file was written, each with its new value.
for trigger in ("workflow_call", "workflow_dispatch"):
    chain = RELEASES["09f0b30"]["callable"][f".github/workflows/chain.yml on {trigger}"]
    chain["inputs"]["WORKLOADS"]["default"] = "maxtext"
RELEASES["09f0b30"]["runs"]["init"][0]["writes"][".github/workflows/jaxci.yml"] = ["team/jaxci@v1"]
NOX = [sys.executable, "-P", "-m", "nox"]
OFFLINE = without_network()
EVERY_SESSION = ("-k", "not no_such_session")
JSON_TYPES = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "any": (str, int, float, bool, list, dict, type(None)),
}

each_release = pytest.mark.parametrize("released", RELEASES.values(), ids=list(RELEASES))


def each_of(section):
    cases = [
        pytest.param(released, name, id=f"{commit}-{name}")
        for commit, released in RELEASES.items()
        for name in released[section]
    ]
    return pytest.mark.parametrize(("released", "name"), cases)


def call(workspace, *args, command=JAXCI, env=None, status=0, online=False):
    argv = [*([] if online else OFFLINE), *command, *args]
    env = workspace.env | (env or {})
    done = subprocess.run(
        argv, cwd=workspace.path, env=env, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == status, f"{shlex.join(args)}\n{done.stdout}{done.stderr}"
    return done


def listed(workspace, *args, **options):
    found = json.loads(call(workspace, "-l", "--json", *args, **options).stdout)
    return {one["session"]: (one["python"], set(one["tags"])) for one in found}


def assert_has_sessions(found, sessions, pythons):
    wanted = dict.fromkeys(sessions["others"], (None, set()))
    for job, python, backend in itertools.product(sessions["jobs"], pythons, sessions["backends"]):
        tags = {job} if job in sessions["without-backend-tag"] else {job, backend}
        wanted[f"{job}-{python}-{backend}"] = python, tags
    assert not wanted.keys() - found.keys()
    for name, (python, tags) in wanted.items():
        assert found[name][0] == python, name
        assert found[name][1] >= tags, name


@each_release
def test_sessions_keep_their_names_pythons_and_tags(empty, released):
    sessions = released["sessions"]
    assert_has_sessions(listed(empty, *EVERY_SESSION), sessions, sessions["pythons"])
    assert list(listed(empty)) == sessions["default"]


@each_release
@pytest.mark.parametrize("argument", ["", "'sub'", "project_dir=pathlib.Path('sub')"])
def test_a_noxfile_registers_them_for_its_project(empty, released, argument):
    empty.write(
        {
            "noxfile.py": f"import pathlib, jaxci\njaxci.register({argument})\n",
            "pyproject.toml": '[tool.jaxci]\npythons = ["3.12"]\n',
            "sub/pyproject.toml": '[tool.jaxci]\npythons = ["3.13"]\n',
        }
    )
    found = listed(empty, *EVERY_SESSION, command=NOX)
    assert_has_sessions(found, released["sessions"], ["3.13" if argument else "3.12"])


@each_release
def test_sessions_are_selectable_and_keep_their_flags(empty, released):
    printed = call(empty, "-s", *released["flags"], "--", "--help").stdout
    helps = dict(re.findall(r"(?s)usage: jaxci -s (\S+)(.*?)(?=usage: |\Z)", printed))
    for session, flags in released["flags"].items():
        assert set(flags.split()) <= set(re.findall(r"--[\w-]+", helps[session])), session


@each_release
def test_the_python_interface_keeps_its_names_and_defaults(released):
    assert [name for name in released["python"]["names"] if not hasattr(jaxci, name)] == []
    fields = released["python"]["spec"]
    for spec in (jaxci.CellSpec(), jaxci.CellSpec(**fields)):
        assert fields.items() <= json.loads(spec.to_json()).items()


def shown_settings(workspace, variables):
    workspace.env = {k: v for k, v in workspace.env.items() if not k.startswith("JAXCI_")}
    env = variables | {"XDG_CACHE_HOME": str(workspace.path / ".cache")}
    return json.loads(call(workspace, "-s", "settings", "--", "--json", env=env).stdout)


def as_shown(setting, value, workspace):
    return str((workspace.path / value).resolve()) if setting.get("path") and value else value


@each_release
def test_settings_keep_their_defaults(empty, released):
    shown = shown_settings(empty, {})
    for name, setting in released["settings"].items():
        if "default" not in setting:
            continue
        default = as_shown(setting, setting["default"], empty)
        assert (shown[name]["value"], shown[name]["origin"]) == (default, "default"), name


@each_release
@pytest.mark.parametrize("origin", ["environment", "pyproject.toml"])
def test_settings_take_their_values(empty, released, origin):
    settings = released["settings"]
    takes = {
        name: released["values"][setting["takes"]]
        for name, setting in settings.items()
        if origin == "environment" or setting.get("key", True)
    }
    # A value means the same wherever it is given, so one of each is enough for the keys.
    turns = max(map(len, takes.values())) if origin == "environment" else 1
    for turn in range(turns):
        given = {name: values[turn] for name, values in takes.items() if turn < len(values)}
        if origin == "pyproject.toml":
            keys = (name.removeprefix("JAXCI_").lower().replace("_", "-") for name in given)
            lines = map("{} = {}".format, keys, map(json.dumps, given.values()))
            empty.write({"pyproject.toml": "\n".join(["[tool.jaxci]", *lines])})
        shown = shown_settings(empty, given if origin == "environment" else {})
        for name, value in given.items():
            assert shown[name]["origin"].startswith(origin), name
            if not settings[name].get("secret"):
                assert shown[name]["value"] == as_shown(settings[name], value, empty), name


def at(document, path):
    """The values at a dotted path, in which `*` is every item of an array or an object."""
    found = [document]
    for key in path.split("."):
        if key == "*":
            found = [v for one in found for v in (one.values() if isinstance(one, dict) else one)]
        else:
            assert all(key in one for one in found), f"{path} is gone"
            found = [one[key] for one in found]
    assert found, f"nothing is at {path}"
    return found


def assert_has_shape(document, shape):
    for kinds, paths in shape.items():
        allowed = {one for kind in kinds.split("-or-") for one in JSON_TYPES[kind]}
        for path in paths.split():
            types = {type(value) for value in at(document, path)}
            assert types <= allowed, f"{path} is no longer of the type {kinds}"


@pytest.fixture
def user(empty, released, tmp_path):
    """The release's project, with a repository to pin and two made-up devices of each vendor."""
    root = tmp_path / "root"
    for make in (machines.amd_tree, machines.nvidia_tree, machines.tpu_tree):
        make(root, 2)
    machines.intel_tree(root, "0000:18:00.0", "0000:19:00.0")
    upstream = Repository.create(tmp_path / "upstream", {"model.py": ""})
    pin = upstream.head()
    upstream.commit({"later.py": ""})
    for name, text in released["files"].items():
        empty.write({name: text.replace("@UPSTREAM@", upstream.url).replace("@PIN@", pin)})
    commit_all(empty.path)
    del empty.env["JAXCI_WORKERS"]
    empty.env |= {
        "PYTHONPATH": os.pathsep.join([empty.env["PYTHONPATH"], str(empty.path / "ci")]),
        "JAXCI_DEVICE_ROOT": str(root),
        "JAXCI_DEVICE_LOCK_DIR": str(tmp_path / "locks"),
        "JAXCI_DOCKER_ENGINE": "no-such-engine",
        "JAXCI_BAZEL_PATH": "false",
        "_JAXCI_HALT_ROOT": str(tmp_path),
    }
    return empty


def perform(workspace, step):
    words = shlex.split(step["command"])
    start = words.index("jaxci")
    env = dict(word.split("=", 1) for word in words[:start])
    options = {key: step[key] for key in ("status", "online") if key in step}
    return call(workspace, *words[start + 1 :], env=env, **options)


@each_of("runs")
def test_commands_keep_their_effects(user, released, name):
    for step in released["runs"][name]:
        done = perform(user, step)
        printed = done.stdout + done.stderr
        context = f"{step['command']}\n{printed}"
        assert [text for text in step.get("says", ()) if text not in printed] == [], context
        assert [one for one in step.get("omits", ()) if re.search(one, printed)] == [], context
        for path, phrases in step.get("writes", {}).items():
            written = (user.path / path).read_text()
            assert [text for text in phrases if text not in written] == [], f"{path}\n{context}"
        for path, shape in step.get("json", {}).items():
            document = json.loads(done.stdout if path == "-" else (user.path / path).read_text())
            assert_has_shape(document, released["json"][shape])
            for place, values in step.get("holds", {}).get(shape, {}).items():
                found = at(document, place)
                assert [value for value in values if value not in found] == [], (place, found)


@each_of("callable")
def test_the_action_and_the_workflows_take_the_same_calls(released, name):
    file, _, trigger = name.partition(" on ")
    now = YAML(typ="safe").load(REPOSITORY / file)
    now = (now["on"][trigger] or {}) if trigger else now
    for section in ("inputs", "secrets", "outputs"):
        before, found = released["callable"][name].get(section, {}), now.get(section) or {}
        assert not before.keys() - found.keys(), section
        for key, declared in found.items():
            declared, was = declared or {}, before.get(key, {})
            assert was.get("required") or not declared.get("required"), f"{key} is now required"
            for field in was.keys() & {"type", "default"}:
                assert declared.get(field) == was[field], f"the {field} of {key}"
            assert set(declared.get("options", ())) >= set(was.get("options", ())), key
