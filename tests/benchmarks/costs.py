"""What large inputs cost a tiny project, in CPU time."""

import os
import resource
from statistics import median

from support.running import LIBRARY, TEST, Workspace, commit_all

_ROUNDS = 5
_GIB = 1 << 30


def measure(folder):
    plain, crowded, heavy = (_project(folder, name) for name in ("plain", "crowded", "heavy"))
    _add_files(crowded, 0, 5000)
    first = {5000: _seconds(crowded)}
    _compare("5,000 untracked files, nothing changed", plain, crowded, edit=False)

    (heavy.path / "data").mkdir()
    with (heavy.path / "data/weights.bin").open("wb") as file:
        for _ in range(2 * _GIB >> 24):
            file.write(os.urandom(1 << 24))
    _seconds(heavy)
    _compare("a 2 GiB untracked file, after an edit", plain, heavy, edit=True)

    _add_files(crowded, 5000, 50_000)
    first[50_000] = _seconds(crowded)
    times = f"{first[5000]:.1f} s and {first[50_000]:.1f} s"
    print(f"{'first run with 5,000 and 50,000':<42}{times}: {first[50_000] / first[5000]:.1f} ×")

    with (plain.path / f"test-artifacts/{TEST}/record.json").open("r+b") as record:
        record.truncate(5 * _GIB)
    seconds = _cpu_time(lambda: plain.run("report").failed("record.json"))
    print(f"{'report refuses a 5 GiB record':<42}{seconds:.2f} s")


def _project(folder, name):
    project = Workspace(folder / name, folder / "costs-cache")
    project.write(LIBRARY | {"pytest.ini": "[pytest]\ntestpaths = tests\n"})
    commit_all(project.path)
    _seconds(project)
    return project


def _add_files(project, start, end):
    project.write({f"data/{n // 500}/sample{n}.txt": f"sample {n}\n" for n in range(start, end)})


def _compare(title, plain, other, *, edit):
    seconds = {plain.path: [], other.path: []}
    for number in range(_ROUNDS):
        for project in (plain, other):
            if edit:
                project.write({"demo/__init__.py": f"ANSWER = 42  # {number} {project.path.name}"})
            seconds[project.path].append(_seconds(project))
    without, with_them = (median(found) for found in seconds.values())
    print(f"{title:<42}{with_them:.2f} s against {without:.2f} s: {with_them / without:.2f} ×")


def _seconds(project):
    return _cpu_time(lambda: project.run(TEST).passed())


def _cpu_time(run):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
