"""Which versions the images of the bundled workloads get."""

import pytest

from jaxci.commands.images import chain, image_planner
from jaxci.config import declared, loader
from support.matrix import JAX
from support.running import write


def planned(folder, names, **environ):
    project, settings = loader.load(folder, (), {}, environ)
    links, packages = image_planner.with_workloads(chain.load(project), project, settings)
    return links.links, packages, image_planner.batches(links, names, "3.13", project, settings)


def test_each_workloads_image_has_its_own_jax_date_and_python(tmp_path):
    *_, batches = planned(tmp_path, ["jax", "pax", "maxtext"])
    assert [(b.names, b.python, b.settings[declared.JAX_VERSION]) for b in batches] == [
        (["pax"], "3.10", "0.4.26"),
        (["maxtext"], "3.12", "0.12.1"),
        (["jax"], "3.13", None),
    ]
    assert [bool(batch.settings[declared.AS_OF]) for batch in batches] == [True, True, False]


@pytest.mark.parametrize(
    ("files", "environ"),
    [
        (JAX, {}),
        ({}, {"JAX_SRC_REF": "#main"}),
        ({}, {"JAXCI_JAX_VERSION": "0.12.0"}),
        ({}, {"JAXCI_JAX_FROM": "prebuilt"}),
    ],
)
def test_a_jax_that_the_run_has_chosen_is_never_replaced(tmp_path, files, environ):
    write(tmp_path, files)
    *_, [batch] = planned(tmp_path, ["maxtext", "t5x"], **environ)
    assert batch.settings[declared.JAX_VERSION] == environ.get("JAXCI_JAX_VERSION")
    assert batch.settings[declared.AS_OF] is None


def test_no_bundled_source_follows_a_branch_unless_asked(tmp_path):
    links, packages, _ = planned(tmp_path, [])
    sources = [source for link in links.values() for source in link.sources]
    assert [len(packages.wanted(source).ref) for source in sources] == [40] * 3
    links, *_ = planned(tmp_path, [], PAXML_SRC_REF="#main")
    assert (links["pax"].sources, links["pax"].requirements[0]) == (["paxml"], "paxml==1.4.0")
