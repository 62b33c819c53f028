"""`texelrt inspect`."""

from __future__ import annotations

import argparse
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from texelrt.cli.arguments import Commands, add_command, add_json_option
from texelrt.cli.console import print_json, print_table, printable
from texelrt.cli.samples import add_sample_options, sample_feed
from texelrt.glsl.errors import DeviceError, TexelError, UnsupportedError

if TYPE_CHECKING:
    from texelrt.compiler.plan import Step
    from texelrt.loading.graph import Model


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "inspect", "list a model's inputs, outputs, operators, free axes and what is unsupported", inspect
    )
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument("--shaders", type=Path, metavar="DIR", help="write the model's GLSL into this folder")
    parser.add_argument(
        "--backend", choices=("fragment", "compute", "vulkan"), default="fragment", help="the path to plan for"
    )
    add_sample_options(parser)
    add_json_option(parser)


def inspect(arguments: argparse.Namespace) -> int:
    """The status is 1 if any node is unsupported."""
    from texelrt.limits import Limits
    from texelrt.loading.loader import load_model

    model = load_model(arguments.model, Limits())
    report = _describe(model)
    if (arguments.shaders or arguments.shape or arguments.input) and not report["unsupported"]:
        from texelrt.cli.dry_run import plan_model

        feed = sample_feed(model.graph, arguments)
        steps, shapes = plan_model(model, feed, arguments.backend)
        for entry, shape in zip(report["outputs"], shapes):
            entry["shape"] = shape
        for entry in report["inputs"]:
            entry["shape"] = feed[entry["name"]].shape if entry["name"] in feed else None
        report["passes"] = len(steps)
        if arguments.shaders:
            report["shaders"] = _write_shaders(steps, arguments.shaders, arguments.backend)
    report |= {"axes": []} if report["unsupported"] else _describe_axes(model, arguments)
    if arguments.json:
        print_json(report)
    else:
        _print_report(report)
    return 1 if report["unsupported"] else 0


def _describe(model: Model) -> dict[str, Any]:
    from texelrt.loading.support import all_nodes, unsupported_nodes

    graph = model.graph
    inputs = [info for info in graph.inputs if info.name not in graph.initializers]
    counts = Counter((node.domain or "ai.onnx", node.op_type, node.opset) for node in all_nodes(model))
    return {
        "producer": model.metadata.producer_name,
        "inputs": [{"name": info.name, "type": info.type.text, "shape": info.type.shape} for info in inputs],
        "outputs": [{"name": info.name, "type": info.type.text, "shape": info.type.shape} for info in graph.outputs],
        "parameters": sum(array.size for array in graph.initializers.values()),
        "operators": [
            {"name": name, "domain": domain, "opset": opset, "count": count}
            for (domain, name, opset), count in sorted(counts.items())
        ],
        "unsupported": [{"node": node.label, "reason": reason} for node, reason in unsupported_nodes(model)],
    }


def _describe_axes(model: Model, arguments: argparse.Namespace) -> dict[str, Any]:
    """The rest of the report is of use even where the model cannot be traced."""
    from texelrt.cli.free_axes import free_axes

    types = [info.type for info in model.graph.inputs if info.name not in model.graph.initializers]
    shapes = [each.shape for each in types if each.kind == "tensor"]
    if all(shape is not None and all(isinstance(size, int) for size in shape) for shape in shapes):
        return {"axes": []}
    try:
        axes = free_axes(model, sample_feed(model.graph, arguments), arguments.backend)
    except (DeviceError, UnsupportedError) as error:
        return {"axes": [], "axes_unknown": str(error)}
    except TexelError as error:
        return {"axes": [], "axes_unknown": f"--shape or -i is needed, since the model takes no sample: {error}"}
    return {"axes": [axis.report() for axis in axes]}


def _write_shaders(steps: list[Step], folder: Path, backend: str) -> list[dict[str, Any]]:
    """One file for each distinct source, numbered in the order of first use. No name comes from the model."""
    nodes_by_source: dict[str, dict[str, None]] = {}
    for step in steps:
        nodes_by_source.setdefault(step.program.source, {}).update(dict.fromkeys(step.nodes))
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for number, (source, nodes) in enumerate(nodes_by_source.items()):
        path = folder / f"{number:03}.{'frag' if backend == 'fragment' else 'comp'}"
        path.write_text(source, encoding="utf-8")
        written.append({"file": str(path), "nodes": list(nodes)})
    return written


def _print_report(report: dict[str, Any]) -> None:
    rows = [("", "name", "type", "shape")]
    for role in ("input", "output"):
        rows += [(role, each["name"], each["type"], _shape_text(each["shape"])) for each in report[f"{role}s"]]
    print_table(rows)
    print()
    _print_axes(report)
    operators = [(each["name"], each["domain"], each["opset"], each["count"]) for each in report["operators"]]
    print_table([("operator", "domain", "opset", "nodes"), *operators])
    passes = f", {report['passes']:,} passes" if "passes" in report else ""
    print(f"\n{sum(row[3] for row in operators):,} nodes, {report['parameters']:,} parameters{passes}")
    for shader in report.get("shaders", ()):
        more = f" and {len(shader['nodes']) - 3} more" if len(shader["nodes"]) > 3 else ""
        print(printable(f"{shader['file']}  {', '.join(shader['nodes'][:3])}{more}"))
    print(f"Unsupported nodes: {len(report['unsupported']) or 'none'}")
    for each in report["unsupported"]:
        print(printable(f"  {each['node']}: {each['reason']}"))


def _print_axes(report: dict[str, Any]) -> None:
    if "axes_unknown" in report:
        print(printable(f"Free axes are not known: {report['axes_unknown']}"), end="\n\n")
    elif report["axes"]:
        rows = [(each["name"], each["sample"], _axis_text(each)) for each in report["axes"]]
        print_table([("axis", "tried at", "in a plan"), *rows])
        print()


def _axis_text(axis: dict[str, Any]) -> str:
    if axis["free"] is None:
        return "not known; give a size above 1 with --shape"
    if not axis["free"]:
        return f"pinned by {axis['pinned_by']}"
    return ", ".join(["free", *[f"{each['text']} ({each['node']})" for each in axis["constraints"]]])


def _shape_text(shape: tuple[int | str | None, ...] | None) -> str:
    return "" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
