import pytest

import jaxci


def test_a_spec_survives_json(tmp_path):
    spec = jaxci.CellSpec(project=tmp_path, args=["-k", "é"], env_files=[], env={"A": None})
    assert jaxci.CellSpec.from_json(spec.to_json()) == spec


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ({"job": "tests"}, "no job tests"),
        ({"python": "python3"}, "not a Python version"),
        ({"args": "-k one"}, "as lists"),
        ({"settings": {"JAXCI_WORKER": "2"}}, "not a setting"),
    ],
)
def test_a_wrong_spec_is_refused(field, said):
    with pytest.raises(jaxci.JaxciError, match=said):
        jaxci.CellSpec(**field)
