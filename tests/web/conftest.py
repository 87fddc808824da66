import pytest

from tests.web.browsing import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started
