import pytest
from chromium import open_browser


@pytest.fixture(scope="module")
def backend():
    """A module runs on another backend, or on both, by a fixture of this name of its own."""
    return "webgl2"


@pytest.fixture(scope="module")
def browser(tmp_path_factory, backend):
    with open_browser(tmp_path_factory.mktemp("site"), backend) as opened:
        yield opened
