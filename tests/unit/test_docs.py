import re

import pytest

from jaxci.settings import declared, ignored, reference
from support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def test_the_settings_page_is_current():
    assert (REPOSITORY / "docs/settings.md").read_text().endswith(reference.table())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_variables_exist(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    known = {*declared.SETTINGS, *declared.ALIASES, *ignored.REASONS}
    assert set(re.findall(r"\bJAXCI_[A-Z0-9_]*[A-Z0-9]\b", text)) - known == set()
