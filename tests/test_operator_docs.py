"""The pages on operators say what is true."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parent.parent / "docs"


def test_the_table_of_operators_is_current():
    script = runpy.run_path(str(DOCS / "generate_operators.py"))
    written = script["PAGE"].read_text(encoding="utf-8")
    if f"With onnx {script['ONNX_VERSION']}," not in written:
        pytest.skip("the table is of another onnx's schemas")
    assert written == script["page"](), "run python docs/generate_operators.py"


def test_the_example_runs():
    """In a process of its own, since it adds to the registry."""
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "adding-an-operator.md").read_text(encoding="utf-8"), re.S)
    result = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
