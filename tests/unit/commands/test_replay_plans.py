"""What a replay takes from its record, and what it refuses."""

import os

import pytest

from jaxci.cell.context import Context
from jaxci.commands.reproduce import checkout, differences, plan
from jaxci.commands.reproduce.plan import ReplayOptions
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.results import record as records
from jaxci.results.cases import Case
from jaxci.results.record import CheckoutRecord, Record, WheelRecord
from jaxci.system import JaxciError
from support.repositories import Repository
from support.running import LIBRARY, TEST, write


def run_of(session=TEST, **fields):
    project = {"name": "demo", "folder": "/job"}
    return Record(session=session, job="test", backend="cpu", project=project, **fields)


def given(**variables):
    return {name: {"value": value, "origin": "ci.env"} for name, value in variables.items()}


@pytest.fixture
def local(tmp_path):
    write(tmp_path, LIBRARY)
    environ = {"PATH": os.environ["PATH"], "JAXCI_CACHE_DIR": str(tmp_path / "cache")}
    environ |= {"NCCL_MINE": "1", "JAXCI_TEST_RETRIES": "2"}
    return values.load(home=tmp_path, start=tmp_path, environ=environ)


@pytest.fixture
def planned(tmp_path, local):
    return lambda run, **asked: plan.make(
        run, tmp_path, discovery.load(tmp_path), local, ReplayOptions(**asked)
    )


def test_the_records_variables_replace_this_machines(planned, tmp_path):
    settings = given(JAXCI_ENABLE_X64="1", HERE="/job/data")
    spec = planned(run_of(settings=settings, pytest_args=["/job/tests"])).spec
    assert (spec.settings["JAXCI_ENABLE_X64"], spec.env["HERE"]) == ("1", f"{tmp_path}/data")
    assert (spec.env["NCCL_MINE"], spec.env["JAXCI_TEST_RETRIES"]) == (None, None)
    assert "JAXCI_TEST_RETRIES" not in spec.settings
    assert spec.args == [f"{tmp_path}/tests"]


def test_a_record_cannot_name_a_file_of_shell_commands(planned):
    found = planned(run_of(settings=given(BASH_ENV="/ci.env", JAXCI_ENV_FILES="/ci.env")))
    assert "/ci.env" not in [*found.spec.env.values(), *found.spec.settings.values()]
    assert found.differences == ["BASH_ENV was /ci.env, and is this machine's"]


def test_only_the_failed_tests(planned):
    found = planned(run_of(failures=[Case("t.py::a", "failed")]), failed=True)
    assert (found.failed, found.spec.args[-1]) == (["t.py::a"], "-n0")
    with pytest.raises(JaxciError, match="no failed pytest test"):
        planned(run_of(), failed=True)


def test_only_a_cell_is_replayed(planned):
    with pytest.raises(JaxciError, match="only a cell's"):
        planned(run_of("lint"))


def test_a_later_jaxcis_record_is_refused(tmp_path):
    records.write(run_of(schema=2), tmp_path / "record.json")
    with pytest.raises(JaxciError) as raised:
        records.read(tmp_path / "record.json")
    assert "A later jaxci" in raised.value.hint


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (CheckoutRecord("1" * 40, changes="0"), "is not those"),
        (CheckoutRecord("1" * 40), "never have been pushed"),
        (CheckoutRecord("--upload-pack=x"), "is not one"),
        (CheckoutRecord("1" * 40, folder="../up"), "outside its checkout"),
    ],
)
def test_a_checkout_that_cannot_be_had(tmp_path, local, wanted, message):
    here = Repository.create(tmp_path / "here", {"changes.patch": ""})
    here.git("remote", "add", "origin", here.url)
    with Context.open(local) as context, pytest.raises(JaxciError) as raised:
        checkout.restore(run_of(checkout=wanted), here.path, here.path, context)
    assert message in raised.value.message + raised.value.hint


def test_what_differed():
    def with_versions(tool, helper, sha256):
        wheels = [WheelRecord(name, "", "source", sha256) for name in ("demo", "helper")]
        packages = {"demo": "1", "helper": helper}
        return run_of(packages=packages, build_packages={"flit": tool}, wheels=wheels)

    then, now = with_versions("3", "1", "a"), with_versions("4", "2", "b")
    assert list(differences.between(then, now, narrowed=False)) == [
        "helper: 1 then, 2 now",
        "the build's flit: 3 then, 4 now",
        "the wheel of demo has another hash",
    ]
