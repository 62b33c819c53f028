"""Decoders as their own exporters write them. Each is a folder under real_models.CACHE, made on first use.

optimum-onnx needs an older transformers than the tests do, so install it in an environment of its own and put its
`optimum-cli` on the PATH. onnxruntime-genai's builder needs transformers 5, and runs in this environment.
"""

import importlib.util
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from real_models import CACHE

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_OPTIMUM = ["optimum-cli", "export", "onnx"]
_BUILDER = [sys.executable, "-m", "onnxruntime_genai.models.builder", "--extra_options", "hf_token=false"]
# Each takes the folder to write as its last argument.
COMMANDS = {
    "smollm2": [*_OPTIMUM, "-m", SMOLLM2, "--task", "text-generation-with-past"],
    "smollm2_int4": [*_BUILDER, "-m", SMOLLM2, "-p", "int4", "-e", "cpu", "-o"],
    "whisper": [*_OPTIMUM, "-m", "openai/whisper-tiny", "--task", "automatic-speech-recognition-with-past"],
}


def folder_of(name):
    folder, command = CACHE / name, COMMANDS[name]
    if folder.is_dir():
        return folder
    if not (
        importlib.util.find_spec("onnxruntime_genai") if command[0] == sys.executable else shutil.which(command[0])
    ):
        pytest.skip(f"the exporter of {name} is not installed; elsewhere, run: {shlex.join([*command, str(folder)])}")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:  # so that an interrupted export leaves nothing
        subprocess.run([*command, name], cwd=scratch, check=True)
        Path(scratch, name).rename(folder)
    return folder
