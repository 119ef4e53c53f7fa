"""What every run tells a library: missing lowering rules, leaked settings, and memory."""

import pytest

from support.running import TEST

# Each function gets a matrix of another size, since JAX lowers a program only once.
SPECTRA = """\
import jax, jax.numpy as jnp
from jax.experimental.compute_on import compute_on

def eager(a): return jnp.linalg.eigvals(a)
def twice(a):
    first = jnp.linalg.eigvals(a)
    return first + jnp.linalg.eigvals(a + 1)
def in_loop(a): return jax.lax.scan(lambda c, _: (c, jax.lax.linalg.schur(c)[0]), a, length=2)[1]
def by_platform(a):
    return jax.lax.platform_dependent(a, tpu=lambda a: a[0] + 0j, default=jnp.linalg.eigvals)
def by_backend(a):
    return jnp.linalg.eigvals(a) if jax.default_backend() != "tpu" else a
def calls_back(a):
    return jax.pure_callback(eager_in_callback, jax.ShapeDtypeStruct((len(a),), "complex64"), a)
def eager_in_callback(a): return jnp.linalg.eigvals(a)
def applies(function, a): return function(a)
def on_host(a):
    return compute_on("device_host")(jax.jit(jnp.linalg.eigvals))(a)
"""
TESTS = """\
import jax, jax.numpy as jnp, numpy
from demo import spectra

def eye(size): return numpy.eye(size, dtype="float32")
def test_eager(): spectra.eager(eye(2))
def test_twice(): jax.jit(spectra.twice)(eye(2))
def test_in_loop(): spectra.in_loop(eye(3))
def test_by_platform(): jax.jit(spectra.by_platform)(eye(4))
def test_by_backend(): spectra.by_backend(eye(5))
def test_calls_back(): spectra.calls_back(eye(6)).block_until_ready()
def test_applies(): spectra.applies(lambda a: jnp.linalg.eigvals(a), eye(7))
def test_on_host(): jax.jit(spectra.on_host).lower(eye(8))
"""
SITES = {
    ("demo/spectra.py", 4, "eig", ""),
    ("demo/spectra.py", 6, "eig", ""),
    ("demo/spectra.py", 7, "eig", ""),
    ("demo/spectra.py", 8, "schur", ""),
    ("demo/spectra.py", 12, "eig", "guarded"),
    ("demo/spectra.py", 15, "eig", "pinned"),
    ("demo/spectra.py", 18, "eig", "pinned"),
    ("tests/test_spectra.py", 11, "eig", "test"),
}


def sites(run):
    found = run.record["portability"]["sites"]
    return {(site["file"], site["line"], site["primitive"], site["excuse"]) for site in found}


@pytest.fixture
def spectra(project):
    project.write({"demo/spectra.py": SPECTRA, "tests/test_spectra.py": TESTS})
    return project


@pytest.mark.main_path
def test_each_line_that_lacks_a_rule_is_named_and_a_promise_fails_the_run(spectra):
    run = spectra.run(TEST, JAXCI_PORTABLE_TO="cuda", GITHUB_ACTIONS="true")
    run.failed("cuda, rocm, tpu: schur at demo/spectra.py:8, reached by 1 test")
    assert sites(run) == SITES
    assert run.counts == {"passed": 9}
    assert 'allow-unportable = ["schur in demo.spectra.in_loop"]' in run.output
    assert "::error file=demo/spectra.py,line=8," in run.output
    assert "::warning file=demo/spectra.py,line=4," in run.output


def test_findings_last_through_workers_a_warm_cache_and_a_carried_file(spectra):
    spectra.configure('[tool.jaxci]\nallow-unportable = ["schur in demo.spectra.in_loop"]')
    # The cache is shared, and another test's run of these files would replace their passes in it.
    spectra.configure('[tool.jaxci.env]\nOWN_PASSES = "1"')
    spectra.env["JAXCI_PORTABLE_TO"] = "cuda"
    spectra.forget_passes()
    expected = {(*s[:3], "allowed") if s[2] == "schur" else s for s in SITES}
    assert sites(spectra.run(TEST, JAXCI_WORKERS=2).passed()) == expected
    warm = spectra.run(TEST, "--changed").passed()
    assert warm.record["compilation_cache"]["hits"]
    assert sites(warm) == expected
    carried = spectra.run(TEST, "--changed", JAXCI_PORTABLE_TO="tpu").failed("no rule on tpu")
    assert carried.record["carried_over"]
    assert sites(carried) == expected
    spectra.write({"demo/spectra.py": f"# A comment.\n{SPECTRA}"})
    assert ("demo/spectra.py", 5, "eig", "") in sites(spectra.run(TEST, "--changed").passed())


@pytest.mark.parametrize("settings", ["", "[tool.jaxci]\nwheels = []"])
def test_a_default_device_of_the_tests_hides_no_finding(spectra, settings):
    spectra.configure(f'{settings}\n[tool.pytest.ini_options]\npythonpath = ["."]')
    conftest = "import jax\njax.config.update('jax_default_device', jax.devices()[0])"
    spectra.write({"tests/conftest.py": conftest})
    assert sites(spectra.run(TEST).passed()) == SITES


def test_a_jax_with_other_internals_is_not_checked(spectra):
    conftest = """
        from jax._src.interpreters import mlir
        class Tables:
            __getitem__ = mlir._platform_specific_lowerings.__getitem__
        mlir._platform_specific_lowerings = Tables()
    """
    spectra.write({"tests/conftest.py": conftest})
    run = spectra.run(TEST, "-k", "eager", JAXCI_PORTABLE_TO="tpu").passed()
    assert "portable: not checked" in run.output
    assert "unproved: that tpu has a rule" in run.output


@pytest.mark.main_path
def test_a_failure_names_who_left_a_setting_and_nobody_who_was_right_to_set_one(project):
    head = "import jax, pytest, demo\n"
    project.write(
        {
            "demo/__init__.py": "import jax\njax.config.update('jax_debug_infs', True)",
            "tests/conftest.py": """
                import pytest
                @pytest.fixture(scope="session")
                def strict():
                    import jax
                    jax.config.update("jax_numpy_rank_promotion", "raise")
            """,
            "tests/test_a.py": f"{head}jax.config.update('jax_debug_nans', True)\n"
            "def test_first(strict): pass\n"
            "def test_under_its_own(strict): assert 0\n"
            "def test_culprit(): jax.config.update('jax_enable_x64', True)",
            "tests/test_b.py": f"{head}def test_victim(): assert 0",
            "tests/test_demo.py": f"{head}jax.config.update('jax_debug_nans', True)\n"
            "def test_wants_them(strict):\n"
            "    jax.config.update('jax_enable_x64', True)\n"
            "    assert 0",
        }
    )
    run = project.run(TEST, JAXCI_COMPILE_CACHE=0).failed(
        "which tests/test_a.py::test_culprit left"
    )
    said = {case["id"]: case.get("diagnosis") for case in run.record["failures"]}
    assert said == {
        "tests/test_a.py::test_under_its_own": None,
        "tests/test_b.py::test_victim": "it ran with "
        "jax_debug_nans=True, which the import of tests/test_a.py left; "
        "jax_numpy_rank_promotion='raise', which the fixture strict of tests/test_a.py::test_first "
        "left; jax_enable_x64=True, which tests/test_a.py::test_culprit left",
        "tests/test_demo.py::test_wants_them": None,
    }


def test_programs_are_freed_near_the_limit_on_mappings_and_the_limit_is_named_if_hit(project):
    conftest = """
        import mmap, jax.numpy as jnp
        jnp.ones(1).block_until_ready()
        limit = int(open("/proc/sys/vm/max_map_count").read())
        used = len(open("/proc/self/maps").readlines())
        HELD = [mmap.mmap(-1, 4096) for _ in range(limit - used - 300)]
    """
    if int(open("/proc/sys/vm/max_map_count").read()) > 2_000_000:  # noqa: PTH123, SIM115
        pytest.skip("this machine allows too many mappings to use them up")
    tests = """
        import demo, jax, numpy, pytest
        double = jax.jit(lambda x: 2 * x)
        @pytest.mark.parametrize("size", range(1, 16))
        def test_sizes(size):
            for width in range(1, 11):
                double(numpy.ones((size, width)))
    """
    project.write({"tests/conftest.py": conftest, "tests/test_sizes.py": tests})
    project.env["JAXCI_COMPILE_CACHE"] = "0"
    run = project.run(TEST).passed()
    assert "memory:  freed JAX's programs" in run.output
    usage = run.record["usage"]
    assert usage["files"]["tests/test_sizes.py"]["compilations"] == 150
    assert {(each["function"], each["times"]) for each in usage["repeats"]} == {
        ("jit(<lambda>)", 10)
    }
    project.run(TEST, "-x", JAXCI_MEMORY_LIMIT=0).failed("vm.max_map_count allows")


@pytest.mark.parametrize("workers", [1, 2])
def test_the_tests_go_on_in_a_new_pytest_if_freeing_is_not_enough(project, workers):
    project.configure('[tool.jaxci]\ntest-requires = ["pytest-cov"]')
    functions = "".join(f"def f{n}():\n    return {n}\n" for n in range(6))
    project.write({"demo/__init__.py": f"ANSWER = 42\nKEPT = []\n{functions}"})
    for n in range(6):
        keep = (
            f"demo.KEPT.append(b'x' * (200 << 20))\n    assert len(demo.KEPT) < 3\n    demo.f{n}()"
        )
        project.write({f"tests/test_{n}.py": f"import demo\ndef test_keeps():\n    {keep}"})
    args = ["--cov=demo", "--cov-fail-under=100"]
    limit = f"{450 * workers}M"
    run = project.run(TEST, *args, JAXCI_MEMORY_LIMIT=limit, JAXCI_WORKERS=workers).passed()
    assert run.counts == {"passed": 7}
    assert run.record["usage"]["restarts"] >= 1
    assert "went on in a new pytest" in run.output
    assert "unproved: that the tests pass in one pytest" in run.output


@pytest.fixture
def hungry(project):
    """Its first file leaves so little room that the second would need a new pytest."""
    keeps = "import demo\ndef test_keeps(shared):\n    demo.kept = b'x' * (400 << 20)"
    shared = "import pytest\n@pytest.fixture(scope='session')\ndef shared():\n    yield"
    files = {"test_a.py": keeps, "conftest.py": shared, "test_b.py": "def test_later(): pass"}
    project.write({f"tests/{name}": text for name, text in files.items()})
    project.env["JAXCI_MEMORY_LIMIT"] = "500M"
    return project


def append(project, name, text):
    project.write({name: f"{(project.path / name).read_text()}\n{text}"})


def test_a_shared_fixture_that_fails_as_a_part_ends_fails_the_run(hungry):
    assert hungry.run(TEST).passed().record["usage"]["restarts"] == 1
    append(hungry, "tests/conftest.py", "    assert 0, 'left open'")
    hungry.run(TEST).failed("a shared fixture failed at its teardown", "left open")


def test_no_new_pytest_forgets_what_failed_last_or_a_leaked_setting(hungry):
    assert not hungry.run(TEST, "--lf").passed().record["usage"]["restarts"]
    append(hungry, "tests/test_a.py", "    import jax; jax.config.update('jax_enable_x64', True)")
    victim = "def test_later():\n    import jax; assert not jax.config.jax_enable_x64"
    hungry.write({"tests/test_b.py": victim})
    hungry.run(TEST).failed("which tests/test_a.py::test_keeps left")


def test_far_from_a_limit_nothing_is_freed_and_none_switches_the_lookup_off(spectra):
    run = spectra.run(TEST, "-k", "eager", JAXCI_PORTABLE_TO="none").passed()
    assert "memory:" not in run.output
    assert run.record["portability"] is None
    assert run.record["usage"]["files"]["tests/test_spectra.py"]["peak"] > 50 << 20
