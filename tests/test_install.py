"""texelrt as a user installs it: away from the checkout, from a wheel or from a git URL."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["package-dir"]
# Nothing is fetched: the build uses the setuptools of the environment that runs the tests.
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")


def run(*command, cwd):
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHONPATH", "GIT_"))}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy to build in, since a build/ left in the checkout would ship deleted files."""
    copy = tmp_path_factory.mktemp("source")
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", "node_modules"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, source, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url(source):
    if shutil.which("git") is None:
        pytest.skip("git is not installed")
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "."), ("commit", "--no-verify", "-m", "Snapshot")):
        run(*git, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


def test_the_wheel_holds_every_module_and_shader(source, wheel):
    expected = {
        f"{package.replace('.', '/')}/{path.relative_to(source / folder).as_posix()}"
        for package, folder in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.suffix in (".py", ".glsl", ".typed")
    }
    with zipfile.ZipFile(wheel) as archive:
        assert expected - set(archive.namelist()) == set()


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_the_demo_runs_once_installed(origin, request, tmp_path):
    venv.create(tmp_path, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": tmp_path, "platbase": tmp_path})
    python = Path(paths["scripts"], "python")
    # Folders named this way lend their packages, but their own .pth files, the editable install among them, do not run.
    Path(paths["purelib"], "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    run(python, "-m", "pip", "install", "--ignore-installed", *OFFLINE, request.getfixturevalue(origin), cwd=tmp_path)

    location = run(python, "-c", "import texelrt; print(texelrt.__file__)", cwd=tmp_path)
    assert Path(location.strip()).is_relative_to(tmp_path)
    assert json.loads(run(Path(paths["scripts"], "texelrt"), "demo", "--json", cwd=tmp_path))["correct"] >= 8
