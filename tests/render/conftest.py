import os
from contextlib import ExitStack
from itertools import count

import pytest

from support.browser import chromium, find_chromium, visiting


# Playwright runs an event loop while it lives, which would break other modules' asyncio.
@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("there is no Chromium on PATH or in $CHROMIUM; run .ci/install-chromium")
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a result's page. A request, a console message or an error there fails the test."""
    paths = (tmp_path / f"page-{number}.html" for number in count())
    with ExitStack() as pages:

        def open_page(result, **settings):
            result.save(path := next(paths))
            return pages.enter_context(visiting(browser, path, **settings))

        yield open_page
