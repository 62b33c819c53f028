import json
import os
import zlib

import pytest
from hypothesis import HealthCheck, settings

# Seeded, and few examples, since each one compiles shaders. HYPOTHESIS_PROFILE=thorough looks much further.
settings.register_profile(
    "quick", max_examples=12, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=200)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# A path that does not exist, so that no test, and no process that one starts, reads the user's tuning file.
os.environ["TEXELRT_TUNING_FILE"] = os.path.join(os.path.dirname(os.path.abspath(__file__)), "no-tuning-file.json")
os.environ["TEXELRT_SHADER_CACHE"] = ""  # nor their shader cache


def pytest_runtest_setup(item):
    if item.get_closest_marker("vulkan"):
        from texelrt import DeviceError
        from texelrt.device.discovery import open_device

        try:
            open_device(None, "vulkan")
        except DeviceError as error:
            pytest.skip(str(error))


def pytest_collection_modifyitems(items):
    """$TEXELRT_TEST_SHARES keeps the tests marked `vulkan`, and one in so many of those whose names start so."""
    shares = json.loads(os.environ.get("TEXELRT_TEST_SHARES", "{}"))

    def is_kept(item):
        share = next((share for start, share in shares.items() if item.nodeid.startswith(start)), 0)
        return item.get_closest_marker("vulkan") or (share and zlib.crc32(item.nodeid.encode()) % share == 0)

    if shares:
        items[:] = filter(is_kept, items)
