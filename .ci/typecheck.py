"""Runs mypy on the checkout, with any arguments passed on.

mypy cannot follow the mapping of four folders to one package, so it is shown a tree of links shaped like the wheel.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONFIGURATION = ROOT / "pyproject.toml"


def main() -> int:
    mapping = tomllib.loads(CONFIGURATION.read_text(encoding="utf-8"))["tool"]["setuptools"]["package-dir"]
    # Longest first, so that texelrt/ops/ is not taken for a folder of texelrt/.
    folders = {package.replace(".", "/"): mapping[package] for package in sorted(mapping, key=len, reverse=True)}
    with tempfile.TemporaryDirectory() as tree:
        for installed, folder in folders.items():
            Path(tree, installed).mkdir(parents=True, exist_ok=True)
            for entry in (ROOT / folder).iterdir():
                Path(tree, installed, entry.name).symlink_to(entry)
        command = [sys.executable, "-m", "mypy", "--config-file", str(CONFIGURATION), *sys.argv[1:]]
        environment = {"MYPY_CACHE_DIR": str(ROOT / ".mypy_cache"), **os.environ}
        result = subprocess.run(command, cwd=tree, env=environment, stdout=subprocess.PIPE, text=True)
    for line in result.stdout.splitlines():
        installed = next((name for name in folders if line.startswith(f"{name}/")), None)
        print(line if installed is None else line.replace(installed, folders[installed], 1))
    return result.returncode


if __name__ == "__main__":
    sys.exit(main())
