"""Every command in the manual is run: as it stands where it can be, and else with --dry-run.

test_walkthroughs.py runs those of the walk-throughs.
"""

import json
import re
import shlex
import shutil
import sys

import pytest

from support import JAX, manual
from support.running import JAXCI, TEST, commit_all, without_network
from support.wheels import make_wheel

# test_installs.py and .ci/run run the first. The other two have test files of their own.
ELSEWHERE = r"^\./ci/nox|-s (watch|bisect)"
NEEDS_MORE = r"cuda|rocm|tpu|xpu|docker|_SRC_REF|-s (images|init|perf|sources|clean)|--index"
# These need a second process or a server, which the tests of their own sessions have.
REFUSALS = {
    "-s connect": "no job of this user is halted",
    "--failed": "no failed pytest test",
    "--index": "nothing to publish",
}
FIRST_TWO = manual.commands(manual.README)[:2]
NOX = [sys.executable, "-P", "-m", "nox"]


def run(workspace, command, *, rehearse, program=JAXCI):
    words = shlex.split(command.partition(" >> ")[0])
    env = dict(word.split("=", 1) for word in words[: words.index("-s") - 1])
    session, *rest = words[words.index("-s") + 1 :]
    nox, args = (
        (rest[: rest.index("--")], rest[rest.index("--") + 1 :]) if "--" in rest else (rest, [])
    )
    # The manual's hosts are made up, and must not be asked.
    program = [*without_network(), *program] if rehearse else program
    done = workspace.run(session, *args, *["--dry-run"] * rehearse, command=program, nox=nox, **env)
    said = next((said for mark, said in REFUSALS.items() if mark in command), "")
    is_right = said in done.stderr if said else done.status == 0
    return [] if is_right else [f"{command}\n{done.stderr}"]


@pytest.mark.main_path
def test_the_two_that_the_readme_starts_with(project):
    assert FIRST_TWO == ["jaxci -s test", "jaxci -s init"]
    project.run("test").passed()
    record = json.loads((project.path / "test-artifacts" / TEST / "record.json").read_text())
    assert record["tests"]["passed"] == 1
    project.run("init").passed()
    assert (project.path / ".github/workflows/jaxci.yml").is_file()


def test_those_for_a_library(project, tmp_path):
    tests = "import demo, pytest\n@pytest.mark.parametrize('n', range(8))\ndef test(n): assert demo"
    result = {"start_step": 100, "end_step": 200, "step_interval": 100, "e2e_time_seconds": 9}
    result = json.dumps(result | {"loss_values": [2, 1], "step_times": [5, 5]})
    baselines = [f"perf-baselines/{case}.json" for case in ("small", "8G2N", "8DP1FSDP1TP1PP")]
    project.write(dict.fromkeys(["1G1N.json", "1G1N_metrics.json", *baselines], result))
    project.write({"tests/test_demo.py": tests, "examples/train.py": "", "train.py": ""})
    project.write({"pylock.toml": 'lock-version = "1.0"\ncreated-by = "test"\npackages = []'})
    project.configure("[tool.jaxci.suite.x64]")
    project.write({"matrix.json": json.dumps({"include": [{"session": TEST}]})})
    project.write({"manifest.yaml": "t5x:\n  url: .\n"})
    project.env["_JAXCI_HALT_ROOT"] = str(tmp_path)
    commit_all(project.path)
    folder = project.run(TEST).passed().folder
    for name in ("artifacts/job", "last-night/job", "path/to"):
        shutil.copytree(folder, project.path / name)
    pages = [page for page in manual.PAGES if page not in (manual.WALKTHROUGHS, manual.JAX_GUIDE)]
    already_run = [*FIRST_TWO, f"jaxci -s {TEST}"]
    own = [command for command in manual.commands(*pages) if command not in already_run]
    own = [command for command in own if not re.search(ELSEWHERE, command)]
    # A lone shard's record would fail a later report.
    own.sort(key=lambda command: "--shard" in command)
    assert len(own) > 20
    wrong = [p for c in own for p in run(project, c, rehearse=bool(re.search(NEEDS_MORE, c)))]
    assert not wrong, "\n".join(wrong)


def test_those_for_a_jax_checkout(empty):
    names = ("jax/version.py", "setup.py", "build/test-requirements.txt", "tests/tree_util_test.py")
    empty.write({**dict.fromkeys(names, ""), "build/build.py": '"--wheels"'})
    configs = ("rbe_linux_x86_64", "rbe_linux_x86_64_cuda12", "rocm_rbe")
    empty.write({".bazelrc": "".join(f"build:{name} --jobs=1\n" for name in configs)})
    empty.write({f"tests/{name}_test.py": "" for name in ("pallas/ops", "pjit")})
    empty.write({"build/rocm/ci_test_targets.txt": "//tests:all\n"})
    empty.write({"WORKSPACE": "", "build/collect-profile-requirements.txt": ""})
    for name in ("jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt"):
        make_wheel(empty.path / "dist", name, JAX)
    commit_all(empty.path)

    [noxfile] = re.findall(r"(?s)```python\n(.*?)```", manual.JAX_GUIDE.read_text())
    assert noxfile in manual.README.read_text()
    empty.write({"noxfile.py": noxfile})
    own = manual.commands(manual.JAX_GUIDE)
    assert len(own) > 15
    assert "nox -s test-3.12-rocm" in own
    wrong = []
    for command in own:
        program = NOX if command.startswith("nox ") else JAXCI
        wrong += run(empty, command, rehearse="-s settings" not in command, program=program)
    assert not wrong, "\n".join(wrong)
