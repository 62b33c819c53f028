"""Runs this checkout's benchmark code on another revision's texelrt."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@contextmanager
def environment_of(revision: str) -> Iterator[dict[str, str]]:
    """For a process that is to import the `texelrt` and `benchmarks` of a revision, or of a checkout's folder."""
    with tempfile.TemporaryDirectory() as folder:
        if Path(revision).is_dir():
            for part in ("executor", "ops", "glsl", "models", "benchmarks"):
                shutil.copytree(Path(revision, part), Path(folder, part))
        else:
            archive = subprocess.run(["git", "archive", revision], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        package = Path(folder, "executor").rename(Path(folder, "texelrt"))
        for part in ("ops", "glsl", "models"):
            Path(folder, part).rename(package / part)
        yield {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))}
