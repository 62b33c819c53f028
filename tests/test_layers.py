"""Imports run one way: executor → ops → glsl, executor → models, and down the stages inside each."""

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
# What is in each folder, from the top down. An entry imports only from those after it.
STAGES = {
    "executor": "__main__ cli __init__ standin backend web denoising tuning api tiling runtime device compiler "
    "loading limits",
    "executor/device": "discovery vulkan opengl hazards locking host_copies forks protocol __init__",
    "glsl": "kernels codegen ir target errors __init__",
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


def module_of(source):
    packages = {folder: package for package, folder in SETUPTOOLS["package-dir"].items()}
    return ".".join([packages[source.parts[0]], *source.with_suffix("").parts[1:]]).removesuffix(".__init__")


MODULES = {module_of(source): source for source in SOURCES}


def imported_sources(source):
    """Those imported only for their types count too."""
    found = {MODULES.get(name) or MODULES.get(name.rpartition(".")[0]) for name in imports(source)}
    return found - {None, source}


def crossings(folder):
    """Each import from one entry of `folder` to another."""
    inside = {
        source: source.relative_to(folder).parts[0].removesuffix(".py")
        for source in SOURCES
        if source.is_relative_to(folder)
    }
    return {
        (inside[source], inside[other], f"{source} imports {other}")
        for source in inside
        for other in imported_sources(source) & inside.keys()
        if inside[other] != inside[source]
    }


@pytest.mark.parametrize("folder", STAGES)
def test_imports_run_down_the_stages(folder):
    order = STAGES[folder].split()
    assert [text for upper, lower, text in crossings(folder) if order.index(upper) > order.index(lower)] == []


def test_no_import_cycle_crosses_a_folder():
    needs = {source: imported_sources(source) for source in SOURCES}
    for source in SOURCES:
        reached, pending = set(), [other for other in needs[source] if other.parent != source.parent]
        while pending:
            if (other := pending.pop()) not in reached:
                reached.add(other)
                pending += needs[other]
        assert source not in reached


def test_the_compiler_and_the_exporter_know_nothing_of_a_device():
    assert [
        text for upper, lower, text in crossings("executor") if upper == "web" and lower in ("api", "runtime", "device")
    ] == []


def test_the_runtime_knows_only_the_protocol():
    assert {source for source in importers("texelrt.device.opengl") if source.parts[1] == "runtime"} == set()


@pytest.mark.parametrize("folder", ["executor", "glsl", "tests"])
def test_few_files_lie_loose(folder):
    assert len(list((ROOT / folder).glob("*.py"))) <= 7


def test_imports_are_absolute_and_start_at_texelrt():
    """`import ops.x` works in a checkout, and loads a second registry."""
    folders = SETUPTOOLS["package-dir"].values()
    found = [(str(source), name) for source in SOURCES for name in imports(source)]
    assert [(source, name) for source, name in found if name.startswith(".") or within(name, *folders)] == []


def test_only_the_device_imports_moderngl():
    assert {
        source for source in importers("moderngl", "glcontext") if source.parts[:3] != ("executor", "device", "opengl")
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
