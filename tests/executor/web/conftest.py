import pytest
from chromium import open_browser


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with open_browser(tmp_path_factory.mktemp("site")) as opened:
        yield opened
