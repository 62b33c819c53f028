"""A broad share of the tests again on Vulkan, under its validation layer, which must have nothing to say.

The driver is conda-forge's lavapipe where `make test` has installed it, since only that one has cooperative matrices.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ON_VULKAN
from serving import in_new_process

pytestmark = [pytest.mark.vulkan, pytest.mark.skipif(ON_VULKAN, reason="these are the tests that set that variable")]

ROOT = Path(__file__).parents[2]
CONDA = Path(os.environ.get("TEXELRT_TEST_LAVAPIPE") or Path(sys.prefix, "lavapipe"))
LAYER = "share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json"
SETTINGS = """
khronos_validation.report_flags = error,warn,perf
khronos_validation.{}
"""
SYNCHRONIZATION = {
    "old": "enables = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    "new": "validate_sync = true\nkhronos_validation.syncval_shader_accesses_heuristic = true",
}
MESSAGE = re.compile(r"Validation (Error|Warning|Performance)|VUID-|SYNC-HAZARD")
# One test in so many of each of these runs, and every test anywhere that is marked `vulkan`.
SHARES = {
    "tests/conformance/test_onnx_suite.py": 20,
    "tests/conformance/test_cases.py": 2,
    "tests/ops": 36,
    "tests/executor/runtime/test_caches.py": 2,
    "tests/executor/runtime/test_plan_loops.py": 6,
    "tests/executor/runtime/test_concurrency.py::test_ctrl_c": 1,
    "tests/executor/runtime/test_concurrency.py::test_a_close_or": 1,
    "tests/executor/runtime/test_concurrency.py::test_a_child_works": 1,
    "tests/executor/runtime/test_concurrency.py::test_closing": 1,
    "tests/executor/tiling/test_tiling.py": 16,
}


@pytest.fixture
def validating(tmp_path):
    """The variables that turn the layer on."""
    prefix = CONDA if (CONDA / LAYER).exists() else Path("/usr")
    if not (prefix / LAYER).exists():
        pytest.skip("Vulkan's validation layer is not installed")
    settings = tmp_path / "vk_layer_settings.txt"
    settings.write_text(SETTINGS.format(SYNCHRONIZATION["new" if prefix == CONDA else "old"]))
    variables = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", "VK_LAYER_SETTINGS_PATH": str(settings)}
    if prefix != CONDA:
        return variables
    manifest = json.loads((CONDA / LAYER).read_text("utf-8"))
    manifest["layer"]["library_path"] = str(CONDA / "lib" / Path(manifest["layer"]["library_path"]).name)
    (tmp_path / "layer.json").write_text(json.dumps(manifest))
    return variables | {
        "VK_LAYER_PATH": str(tmp_path),
        "VK_ICD_FILENAMES": str(next(CONDA.glob("share/vulkan/icd.d/lvp_icd*.json"))),
        # Or the system's OpenGL would load older versions of the libraries that it needs.
        "LD_PRELOAD": str(CONDA / "lib" / "libvulkan_lvp.so"),
    }


def test_the_layer_notices_a_missing_barrier(validating):
    code = """
from texelrt.device.hazards import Hazards
Hazards.must_wait = lambda *_: False
model = parse("(float[8, 8] x) => (float[8, 8] y) { s = Softmax<axis = 0>(x) y = MatMul(s, s) }")
texelrt.InferenceSession(model, backend="vulkan").run(None, {"x": np.ones((8, 8), np.float32)})
"""
    printed = in_new_process(code, **validating)
    assert MESSAGE.search(printed) and "SYNC-HAZARD" in printed


def test_a_share_of_the_tests_passes_and_the_layer_is_silent(validating):
    environment = {**os.environ, **validating, "TEXELRT_TEST_VULKAN": "1", "TEXELRT_TEST_SHARES": json.dumps(SHARES)}
    environment.pop("PYTEST_XDIST_WORKER", None)
    marked = [path for path in ROOT.glob("tests/**/test_*.py") if "mark.vulkan" in path.read_text("utf-8")]
    paths = {*(ROOT / name.partition("::")[0] for name in SHARES), *marked}
    paths -= {path for path in paths if not paths.isdisjoint(path.parents)}
    command = [sys.executable, "-m", "pytest", "-v", "-s", "--tb=short", "-p", "no:cacheprovider", *sorted(paths)]
    result = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    printed = result.stdout.decode(errors="replace")
    message = MESSAGE.search(printed)
    assert message is None, printed[max(0, message.start() - 500) : message.end() + 3000]
    assert result.returncode == 0, printed[-8000:]
    assert printed.count("PASSED") > 200
