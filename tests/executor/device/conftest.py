import pytest

import texelrt


@pytest.fixture
def on_mesa():
    if [each.name[:8] for each in texelrt.devices()] != ["llvmpipe"]:
        pytest.skip("needs Mesa as the only driver")
