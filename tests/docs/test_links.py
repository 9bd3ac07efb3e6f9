import re

import pytest

from support.manual import PAGES, prose

README, *GUIDES = PAGES


def local_links(page):
    """The file and the anchor of each link that stays inside the project."""
    for target in re.findall(r"\]\((?!https://)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in local_links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_readme_lists_every_page():
    assert set(GUIDES) <= {path for path, _ in local_links(README)}
