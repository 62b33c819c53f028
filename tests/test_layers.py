"""Imports run one way: executor → ops → glsl, and executor → models."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
SOURCES = sorted(
    path.relative_to(ROOT) for folder in SETUPTOOLS["package-dir"].values() for path in (ROOT / folder).rglob("*.py")
)
MAY_IMPORT = {
    "glsl": ("texelrt.glsl",),
    "ops": ("texelrt.ops", "texelrt.glsl"),
    "models": ("texelrt.models", "texelrt.glsl.errors"),
}


def imports(source, at_run_time=False):
    """Dotted names, with `from a import b` as "a.b". Imports inside functions count."""
    pending = [ast.parse((ROOT / source).read_text(encoding="utf-8"))]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names)
        elif at_run_time and isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            pending.extend(node.orelse)
        else:
            pending.extend(ast.iter_child_nodes(node))


def within(name, *packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def importers(*packages):
    return {source for source in SOURCES if any(within(name, *packages) for name in imports(source, at_run_time=True))}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_from_below(layer):
    found = [(str(source), name) for source in SOURCES if source.parts[0] == layer for name in imports(source)]
    assert [(s, name) for s, name in found if within(name, "texelrt") and not within(name, *MAY_IMPORT[layer])] == []


def test_imports_are_absolute_and_start_at_texelrt():
    """`import ops.x` works in a checkout, and loads a second registry."""
    folders = SETUPTOOLS["package-dir"].values()
    found = [(str(source), name) for source in SOURCES for name in imports(source)]
    assert [(source, name) for source, name in found if name.startswith(".") or within(name, *folders)] == []


def test_only_the_device_imports_moderngl():
    assert {
        source for source in importers("moderngl", "glcontext") if source.parts[:2] != ("executor", "device")
    } == set()


def test_the_shader_layer_knows_nothing_of_onnx():
    assert {source for source in importers("onnx") if source.parts[0] == "glsl"} == set()


def test_no_other_runtime_does_the_work():
    assert {source for source in importers("onnxruntime") if "verify" not in source.as_posix()} == set()
    assert importers("torch") <= {Path("models/train_fashion.py")}
    assert importers("onnx.reference") == set()


def test_every_subpackage_is_listed_for_the_wheel():
    packages = {folder: package for package, folder in SETUPTOOLS["package-dir"].items()}
    found = {".".join([packages[source.parts[0]], *source.parts[1:-1]]) for source in SOURCES}
    assert found == set(SETUPTOOLS["packages"])
