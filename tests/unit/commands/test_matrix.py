"""The `matrix` session, called in this process."""

import json
import os

import pytest

from jaxci.commands.matrix import chain
from jaxci.config import workloads
from jaxci.config.projects import discovery
from jaxci.system.errors import JaxciError
from support.matrix import JAX, NATIVE, by_name
from support.running import PYPROJECT, commit_all, git, write


def test_a_pure_library_is_built_once_and_needs_no_runner_of_its_own(matrix):
    rows = matrix()
    [build] = by_name(rows, "build")
    assert list(by_name(rows, "test")) == [
        f"test-{python}-cpu" for python in ("3.11", "3.12", "3.13", "3.14", "3.14t", "3.15")
    ]
    assert [row["backend"] for row in by_name(rows, "check").values()] == ["tpu", "rocm", "cuda"]
    assert {row["runner"] for row in rows} == {"ubuntu-24.04"}
    for row in rows[1:]:
        assert (row["needs"], row["settings"]["JAXCI_WHEELS_FROM"]) == ([build], "prebuilt")
    assert list(by_name(matrix("--channel presubmit --job test"))) == [
        *("test-3.11-cpu", "test-3.15-cpu")
    ]


def test_a_native_wheel_is_built_for_each_python_and_machine_and_no_more(matrix):
    table = """
        backends = ["cpu"]
        pythons = ["3.12", "3.13"]
        [tool.jaxci.matrix]
        arch = ["amd64", "arm64"]
        enable-x64 = [false, true]
        shards = 2
        """
    rows = matrix("", table, NATIVE)
    assert len(by_name(rows, "test")) == 16
    assert len(by_name(rows, "build")) == 4
    row = by_name(rows)["test-3.13-cpu-arm64-enable-x64-1-2of2"]
    assert (row["settings"]["JAXCI_SHARD"], row["settings"]["JAXCI_ENABLE_X64"]) == ("2/2", "1")
    build = by_name(rows)[row["needs"][0]]
    assert (build["session"], build["runner"]) == ("build-3.13-cpu", "ubuntu-24.04-arm")
    assert not {"JAXCI_SHARD", "JAXCI_ENABLE_X64"} & build["settings"].keys()

    assert len(by_name(matrix("", f'{table}build.per = ["arch"]', NATIVE), "build")) == 2
    together = matrix("", f"{table}build = false", NATIVE)
    assert {(r["job"], r["settings"].get("JAXCI_WHEELS_FROM")) for r in together} == {
        ("test", None)
    }


@pytest.mark.parametrize(
    ("backend", "more", "builds"),
    [
        ("hatchling.build", "[tool.hatch.build.hooks.vcs]\nversion-file = 'v.py'", 1),
        ("hatchling.build", "[tool.hatch.build.targets.wheel.hooks.custom]", 2),
        ("setuptools.build_meta", "[[tool.setuptools.ext-modules]]\nname = 'x'", 2),
        ("scikit_build_core.build", "", 2),
    ],
)
def test_a_wheel_counts_as_pure_only_where_that_is_sure(matrix, backend, more, builds):
    files = {"pyproject.toml": f"{PYPROJECT.replace('flit_core.buildapi', backend)}\n{more}\n"}
    assert len(matrix("--channel presubmit --job build", "", files)) == builds


def test_axes_exclusions_and_filters(matrix):
    table = """
        env-files = "mine"
        [tool.jaxci.matrix.axis.tpu]
        v5e = { runner = ["big", "v5e"], tpu-cores = 8, container = "{team}/ci:{python}" }
        v4 = { tpu-cores = 4 }
        [tool.jaxci.matrix.registry]
        team = "localhost/team"
        [tool.jaxci.matrix.group.tpu]
        backend = "tpu"
        python = ["oldest", "3.14t"]
        tpu = ["v5e", "v4"]
        exclude = [{ tpu-cores = 4, python = "3.14t" }]
        [tool.jaxci.matrix.group.rocm]
        channel = "release"
        backend = "rocm"
        python = "3.12"
        rocm-version = ["6.4", "7.2.0"]
        """
    files = {"envs/mine.env": ""}
    rows = by_name(matrix("", table, files), "test")
    assert list(rows) == ["test-3.11-tpu-v5e", "test-3.11-tpu-v4", "test-3.14t-tpu-v5e"]
    big, small = rows["test-3.14t-tpu-v5e"], rows["test-3.11-tpu-v4"]
    assert (big["runner"], big["container"]) == (["big", "v5e"], "localhost/team/ci:3.14")
    assert (small["runner"], small["container"]) == (["self-hosted", "tpu"], "")
    assert big["settings"]["JAXCI_TPU_CORES"] == "8"
    assert big["settings"]["JAXCI_ENV_FILES"] == "mine,nightly"

    def tested(flags):
        return list(by_name(matrix(flags, table, files), "test"))

    assert tested("--only tpu=v4 --backend '' --with-cpu ''") == ["test-3.11-tpu-v4"]
    assert tested("--channel release --with-tpu disable --only rocm-version=6.4") == [
        "test-3.12-rocm-rocm-version-6.4"
    ]
    assert tested("--with-xpu enable --python 3.13") == ["test-3.13-xpu"]
    assert tested("--with-rocm enable --python 3.13") == ["test-3.13-rocm"]
    assert tested("--with-tpu enable") == list(rows)
    assert tested("--with-rocm enable --backend tpu") == list(rows)
    assert "--with-rocm enable adds nothing" in matrix.warnings


def test_in_jax_xpu_is_enabled_in_the_channels_that_lack_it(matrix):
    def jobs(channel):
        rows = matrix(f"--channel {channel} --with-xpu enable", "", JAX)
        return {row["job"] for row in rows if row["backend"] == "xpu"}

    assert (jobs("presubmit"), jobs("nightly")) == ({"build"}, {"build", "test"})


def test_jax_has_only_bazels_presubmits_for_rocm(matrix):
    assert {row["job"] for row in matrix("--channel presubmit --backend rocm", "", JAX)} == {
        "bazel"
    }


def test_amds_presubmit_has_bazel_a_sanitizer_and_an_image_of_its_wheels(matrix):
    files = {"jax_rocm_plugin/build/build.py": ""}
    rows = by_name(matrix("--channel presubmit", "", files))
    bazel = [row["settings"] for row in rows.values() if row["job"] == "bazel"]
    assert [each.get("JAXCI_BAZEL_OPTIONS") for each in bazel] == [None] * 4 + ["--config=asan"]
    assert rows["images-3.12-rocm"]["needs"] == rows["test-3.12-rocm-7.2.0-1gpu"]["needs"]


def test_rows_that_differ_get_names_that_differ(matrix):
    table = """
        [tool.jaxci.matrix]
        python = "3.12"
        [tool.jaxci.matrix.group]
        plain = {}
        again = {}
        "wide/é" = { enable-x64 = true }
        filters = { test-tag-filters = ["a/b", "a:b", "A B", "%s"] }
        """
    rows = by_name(matrix("", table % ("x" * 300)), "test")
    assert len(rows) == 6
    assert {"test-3.12-cpu-plain", "test-3.12-cpu-wide"} < rows.keys()


def test_jaxs_own_matrix(matrix):
    rows = matrix("", 'matrix.registry = { google = "localhost/g", amd = "" }', JAX)
    assert "registry.amd is not set" in matrix.warnings
    tests, builds = by_name(rows, "test"), by_name(rows, "build")
    on_tpus = {
        (row["python"], row["runner"], row["settings"]["JAXCI_TPU_CORES"])
        for row in tests.values()
        if row["backend"] == "tpu"
    }
    v5e, v6e, v7x = (f"linux-x86-{n}tpu" for n in ("ct5lp-224-8", "ct6e-180-8", "tpu7x-224-4"))
    assert on_tpus == {
        *((python, v5e, "8") for python in ("3.14", "3.14t", "3.15")),
        ("3.13", v6e, "8"),
        *((python, v7x, "4") for python in ("3.12", "3.14", "3.14t", "3.15")),
    }
    assert [row["backend"] for row in tests.values()].count("cuda") == 5 * 3 + 2 * 2 * 3

    def built(row):
        origins = row["settings"].items()
        [part] = [name for name, origin in origins if name.endswith("_FROM") and origin == "source"]
        return part

    parts = [built(row) for row in builds.values()]
    assert [parts.count(f"JAXCI_{part}_FROM") for part in ("JAX", "JAXLIB", "PLUGIN")] == [
        1,
        10,
        16,
    ]
    for row in tests.values():
        taken = {name for name, origin in row["settings"].items() if origin == "prebuilt"}
        assert {built(builds[name]) for name in row["needs"]} == taken
        assert len(taken) == 2 + (row["backend"] in ("cuda", "rocm"))
    old = tests["test-3.13-cuda-l4-12.1"]
    assert old["container"] == "localhost/g/ml-build-cuda12.1-cudnn9.8:latest"
    assert old["needs"] == tests["test-3.13-cuda-l4-12.9"]["needs"]


def test_a_fork_of_jax_narrows_its_matrix(matrix):
    table = """
        backends = ["rocm"]
        pythons = ["3.13"]
        jaxlib-from = "release"
        plugin-from = "source"
        matrix.group.rocm-bazel.channel = []
        matrix.group.rocm = { gpu = "gfx950x4", rocm = "7.14" }
        """
    jax, plugin, test = matrix("", table, JAX)
    assert [row["session"] for row in (jax, plugin, test)] == [
        *("build-3.13-rocm", "build-3.13-rocm", "test-3.13-rocm")
    ]
    assert (plugin["runner"], test["settings"]["JAXCI_JAXLIB_FROM"]) == (
        *("amd-do-linux.jax.cpu", "release"),
    )


def test_amds_repository_has_its_matrix(matrix):
    files = {"jax_rocm_plugin/build/build.py": ""}
    nightly, presubmit = (matrix(flags, "", files) for flags in ("", "--channel presubmit"))
    assert [
        len(by_name(rows, job)) for rows in (nightly, presubmit) for job in ("build", "test")
    ] == [*(8, 16, 4, 4)]
    assert nightly[-1]["settings"]["JAXCI_PLUGIN_FROM"] == "prebuilt"
    for row in by_name(nightly, "build").values():
        assert row["container"].startswith("ghcr.io/rocm/jax-manylinux")
        assert row["settings"]["JAXCI_BUILD_ARTIFACT_WITH_RBE"] == "1"
        assert "bazelisk-linux" in row["setup"]


def test_a_setup_command_is_for_the_rows_of_its_table(matrix):
    table = """
        [tool.jaxci.matrix.group]
        cpu = { python = "3.12", setup = "./prepare.sh" }
        rocm = { python = "3.12" }
        """
    assert [row["setup"] for row in matrix("", table)] == ["", "./prepare.sh", ""]


@pytest.mark.parametrize("channel", ["continuous", "nightly"])
def test_a_fork_runs_its_rows_on_its_own_runners_without_rbe(matrix, channel):
    table = """
        matrix.rbe = false
        [tool.jaxci.matrix.runners]
        "linux-x86-n4-*" = "ubuntu-24.04"
        "*.gfx950.1" = ["self-hosted", "amd"]
        "amd-*.cpu" = "big"
        "*" = []
        """
    rows = matrix(f"--channel {channel}", table, JAX)
    assert {str(row["runner"]) for row in rows} == {"ubuntu-24.04", "big", "['self-hosted', 'amd']"}
    assert {row["settings"].get("JAXCI_BUILD_ARTIFACT_WITH_RBE", "0") for row in rows} == {"0"}
    assert all(row["container"].startswith(("us-docker.pkg.dev/", "ghcr.io/")) for row in rows)


def test_pytorchs_fields(matrix):
    table = """
        nightly-index = "https://me:a-password@index.invalid/simple"
        [tool.jaxci.matrix]
        python = ["3.13", "3.12"]
        group.cpu = { arch = ["amd64", "arm64"], enable-x64 = [false, true] }
        group.cuda = { backend = "cuda", cuda-version = "12.6", runner = "g5" }
        """
    entries = matrix("--format pytorch --with-xpu enable", table)
    assert [entry["build_name"] for entry in entries[:5]] == [
        *("manywheel-py3_12-cpu", "wheel-py3_12-cpu-aarch64", "manywheel-py3_12-cuda12_6"),
        *("manywheel-py3_12-xpu", "manywheel-py3_13-cpu"),
    ]
    assert entries[2] == {
        "python_version": "3.12",
        "gpu_arch_type": "cuda",
        "gpu_arch_version": "12.6",
        "desired_cuda": "cu126",
        "container_image": "python:3.12-bookworm",
        "package_type": "manywheel",
        "build_name": "manywheel-py3_12-cuda12_6",
        "validation_runner": "g5",
        "installation": "pip3 install --pre demo jax 'jax-cuda12-plugin[with-cuda]' jax-cuda12-pjrt"
        " --extra-index-url https://index.invalid/simple",
        "channel": "nightly",
        "upload_to_base_bucket": "no",
        "stable_version": "1.0",
        "use_split_build": False,
    }
    [entry] = matrix("--format pytorch --channel release --backend tpu --python 3.13", "", JAX)
    assert (entry["installation"], entry["stable_version"]) == (
        *("pip3 install 'jax[tpu]' libtpu", "0.11.1"),
    )


def test_rows_of_one_session_get_commands_with_folders_of_their_own(matrix):
    table = 'matrix.group.cpu = { python = "3.12", enable-x64 = [false, true] }'
    names = list(by_name(matrix("", table)))
    commands = matrix("--format shell", table)
    sessions = [command.partition(" nox -s ")[2] for command in commands]
    assert sessions == ["build-3.12-cpu", "test-3.12-cpu", "test-3.12-cpu"]
    for name, command in zip(names, commands, strict=True):
        assert f" JAXCI_ARTIFACTS_DIR=test-artifacts/{name} " in command
    assert ["JAXCI_ENABLE_X64=1" in command for command in commands] == [False, False, True]


def test_outputs_and_the_saved_file(matrix, tmp_path):
    os.environ["GITHUB_OUTPUT"] = str(tmp_path / "output")
    (tmp_path / "output").write_text("earlier=1\n")
    rows = matrix("--output new/matrix.json --job test")
    outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
    saved = (tmp_path / "new/matrix.json").read_text().strip()
    assert json.loads(saved) == {"include": rows}
    empty = dict.fromkeys(["build", "images", "perf"], "")
    assert outputs == {"earlier": "1", "matrix": saved, "test": saved, **empty}


COUNTS = ("workers", "test-retries", "max-crashes", "tpu-cores", "accelerator-count")
ABSURD = "\n".join(f"matrix.{key} = {list(range(1000))}" for key in COUNTS)


@pytest.mark.parametrize(
    ("flags", "table", "said"),
    [
        ("--channel presubmit --with-cpu disable", "", "presubmit matrix has no rows"),
        ("--channel presubmit --with-cpu disable --format pytorch", "", "has no rows"),
        ("", "matrix.shards = 52", "315 rows"),
        ("--python 3.12 --backend cpu", "matrix.shards = 256", "257 rows"),
        pytest.param("", ABSURD, "too many combinations", id="absurd"),
        ("", "matrix.shards = 1000000000", "<= 256"),
        ("--channel nighty", "", "presubmit, nightly, release"),
        ("--python 3.9", "", "cannot be 3.9"),
        ("--channel chain --workloads paxml", "", "Did you mean pax?"),
        ("--only python", "", "python=3.12"),
        ("--only pyhton=3.12", "", "Did you mean python?"),
        ("", 'matrix.python = ["3.12", "3.9"]', "`pythons` under"),
        ("", "matrix.python = [3.10]", "in quotes"),
        ("", 'backends = ["cpu"]\nmatrix.group.a.backend = "tpu"', "group.a.backend cannot be tpu"),
        ("", "matrix.enable-x46 = true", "Did you mean enable-x64?"),
        ("", 'matrix.tpu-cores = ["many"]', "a whole number"),
        ("", 'matrix.gpu = "h100"', "axis.gpu"),
        ("", 'matrix.exclude = [{ arch = "x86" }]', "amd64, arm64"),
        ("", "matrix.exclude = [{}]", "every row"),
        ("", 'matrix.rbe-key = "x"', "is a secret"),
        ("", 'matrix.plugin-index = "https://me:hunter22@host/"', "is a secret"),
        ("", 'matrix.env-files = "nowhere"', "nowhere"),
        ("", 'matrix.container = "{nowhere}/image"', "no registry"),
        ("", 'matrix.build.per = ["os"]', "build.per"),
        ("", "matrix.axis.python.a = {}", "name of another key"),
        ("", 'matrix.axis.arch.riscv = {}\nmatrix.arch = "riscv"', "has no runner"),
        ("", "matrix.group = [{}]", "Expected `table`"),
    ],
)
def test_what_is_refused(matrix, tmp_path, flags, table, said):
    os.environ["GITHUB_OUTPUT"] = str(tmp_path / "output")
    with pytest.raises(JaxciError) as raised:
        matrix(flags, table)
    assert said in f"{raised.value.message} {raised.value.hint}"
    assert not (tmp_path / "output").exists()


STAGING = 'image-repository = "localhost/staging"'


def test_pax_is_trained_unless_the_project_rules_its_python_out(matrix):
    rows = by_name(matrix("--channel chain --workloads pax", STAGING))
    assert rows["perf-3.10-cpu-pax-cpu"]["needs"] == ["images-3.10-cpu-pax"]
    assert rows["images-3.10-cpu-pax"]["needs"] == []
    rows = by_name(matrix("--channel chain --workloads pax", f'pythons = ["3.12"]\n{STAGING}'))
    assert [row["job"] for row in rows.values()] == ["build", "test", "images"]
    assert "no row trains pax" in matrix.warnings
    assert all(row["settings"]["JAXCI_BUILD_DATE"] for row in rows.values())


def test_the_chain(matrix):
    os.environ["JAXCI_BUILD_DATE"] = "2026-01-02"
    rows = by_name(matrix("--channel chain --backend cuda --arch amd64,arm64", STAGING, JAX))
    images = {name: row for name, row in rows.items() if row["session"] == "images"}
    ends = ("", "-arm64", "-maxtext", "-arm64-maxtext", "-t5x")
    assert list(images) == [f"images-3.12-cuda{end}" for end in ends]
    for name, row in images.items():
        tested = rows["test-3.12-cuda" + "-arm64" * ("arm64" in name)]
        assert (row["needs"], row["container"]) == (tested["needs"], "")
        assert row["settings"]["JAXCI_BUILD_DATE"] == "2026-01-02"
        assert row["settings"]["JAXCI_IMAGE_ARCH"] == row["arch"]
    assert {name: row["needs"] for name, row in rows.items() if row["session"] == "perf"} == {
        "perf-3.12-cuda-transformer-small": ["images-3.12-cuda"],
        "perf-3.12-cuda-arm64-transformer-small": ["images-3.12-cuda-arm64"],
        "perf-3.12-cuda-maxtext-1DP1FSDP1TP1PP": ["images-3.12-cuda-maxtext"],
        "perf-3.12-cuda-arm64-maxtext-1DP1FSDP1TP1PP": ["images-3.12-cuda-arm64-maxtext"],
        "perf-3.12-cuda-t5x-1P1G": ["images-3.12-cuda-t5x"],
    }
    assert list(by_name(matrix("--channel chain --workloads t5x", STAGING, JAX))) == [
        *("build-3.12-cpu-jax", "build-3.12-cpu-jaxlib", "test-3.12-cpu"),
        *("images-3.12-cpu", "images-3.12-cpu-t5x", "perf-3.12-cpu-t5x-cpu"),
    ]
    assert matrix("--channel chain --workloads none", "", JAX)[-1]["name"] == "images-3.12-cpu"

    two = by_name(
        matrix("--channel chain --backend cuda", f"{STAGING}\nmatrix.cuda-version = [12, 13]")
    )
    for row in by_name(list(two.values()), "perf").values():
        [image] = row["needs"]
        assert two[image]["settings"]["JAXCI_CUDA_VERSION"] == row["settings"]["JAXCI_CUDA_VERSION"]


def test_with_no_repository_a_row_builds_the_image_that_it_trains_in(matrix):
    rows = by_name(matrix("--channel chain --workloads maxtext", "", JAX))
    row = rows["perf-3.12-cpu-maxtext-cpu"]
    assert row["needs"] == rows["test-3.12-cpu"]["needs"]
    assert "JAXCI_IMAGE_LINKS" not in row["settings"]
    wanted = {"PERF_BUILD_IMAGE": "maxtext", "PERF_NEEDS_BASELINE": "0", "JAXLIB_FROM": "prebuilt"}
    assert {key: row["settings"][f"JAXCI_{key}"] for key in wanted} == wanted
    lines = matrix("--channel chain --workloads maxtext --format shell", "", JAX)
    assert "JAXCI_PERF_IMAGE" not in lines[-1]


def test_every_job_gets_the_commit_that_a_ref_named_at_the_start(matrix, tmp_path_factory):
    upstream = tmp_path_factory.mktemp("upstream")
    write(upstream, {"file": ""})
    commit_all(upstream)
    pin = f"{upstream}#{git(upstream, 'rev-parse', 'HEAD').strip()}"
    os.environ["JAXCI_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ |= {"JAX_SRC_REF": f"{upstream}#HEAD", "SOURCE_OVERRIDES": f"T5X={upstream}"}
    flags = "--channel presubmit --backend cpu --python 3.15 --only job=test"

    [alone] = matrix(flags)
    assert (alone["settings"]["JAX_SRC_REF"], alone["settings"]["SOURCE_OVERRIDES"]) == (
        *(pin, f"t5x={pin}"),
    )
    os.environ["XLA_SRC_REF"] = str(upstream)
    for files in (None, JAX):
        build, test = matrix(flags, "", files)
        for name in ("JAXCI_JAX_FROM", "JAXCI_JAXLIB_FROM"):
            assert (build["settings"][name], test["settings"][name]) == ("source", "prebuilt")
        assert build["settings"]["XLA_SRC_REF"] == pin

    os.environ["XLA_SRC_REF"] = "https://me:a-password@127.0.0.1/xla"
    assert not any("XLA_SRC_REF" in row["settings"] for row in matrix(flags, "", JAX))
    assert "XLA_SRC_REF holds a login" in matrix.warnings


def test_the_chains_workloads_have_the_cases_that_it_names(tmp_path):
    for name, (_, *cases) in chain.WORKLOADS.items():
        assert set(cases) <= workloads.cases(discovery.load(tmp_path), name).keys()


def test_a_group_with_a_backends_name_tests_that_backend(matrix):
    table = 'backends = ["cpu", "tpu"]\nmatrix.group.tpu = { python = "3.12", runner = "mine" }'
    rows = by_name(matrix(table=table), "test")
    assert [(row["session"], row["runner"]) for row in rows.values()] == [("test-3.12-tpu", "mine")]
    assert "cpu has no rows" in matrix.warnings


def test_a_build_blocks_if_any_row_that_needs_it_does(matrix):
    table = """
        [tool.jaxci.matrix.group]
        cpu = { python = "3.12" }
        trial = { python = ["3.12", "3.13"], enable-x64 = true, blocking = false }
        """
    rows = matrix("", table, NATIVE)
    assert [row["name"] for row in rows if row["blocking"]] == ["build-3.12-cpu", "test-3.12-cpu"]
    assert len(rows) == 5


def test_each_pin_has_a_nightly_row_without_it(matrix):
    table = """
        matrix.group.cpu.python = "3.12"
        pin = [{ requirement = "jax<0.6", python = "3.13" }]
        """
    _, unpinned = by_name(matrix("", table), "test").values()
    assert (unpinned["python"], unpinned["blocking"]) == ("3.13", False)
    assert unpinned["settings"]["JAXCI_UNPIN"] == "jax<0.6"
    assert len(by_name(matrix("--channel presubmit", table), "test")) == 1
