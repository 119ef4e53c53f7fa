import re
import tomllib

import pytest

from jaxci.config import declared
from jaxci.config.settings import ignored, reference
from support import REPOSITORY
from support.manual import PAGES


def test_the_settings_page_is_current():
    page = (REPOSITORY / "docs/settings.md").read_text()
    assert page.endswith(reference.table()), 'see "Generated files" in docs/contributing.md'


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text()] == []


def test_the_architecture_page_has_the_layers_in_their_order():
    contracts = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["importlinter"]
    text = (REPOSITORY / "docs/architecture.md").read_text().partition("##")[0]
    drawn = re.findall(r"(?m)^\| `(\w+)(?:/|\.py)`", text)
    assert drawn == [*re.findall(r"\w+", " ".join(contracts["contracts"][0]["layers"])), "guest"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_variables_exist(page):
    text = page.read_text()
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (name or page.name)
        assert target.exists()
        titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    known = {*declared.SETTINGS, *declared.ALIASES, *ignored.REASONS}
    assert set(re.findall(r"\bJAXCI_[A-Z0-9_]*[A-Z0-9]\b", text)) - known == set()
