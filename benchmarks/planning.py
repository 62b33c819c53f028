"""Times planning: MiniLM's literal plan and its general one, and graphs of 1,000 and 10,000 nodes.

    python -m benchmarks.planning [--model MINILM.onnx]

Planning is tracing, scheduling, rendering and finding programs. It needs no device, and the times are the process's own
CPU time. Without --model, Xenova/all-MiniLM-L6-v2 is fetched from Hugging Face.
"""

import argparse
import gc
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx

from benchmarks.workloads import Feeds
from texelrt.compiler.compiler import Compiler
from texelrt.compiler.plan import Program, Segment
from texelrt.glsl.target import Target
from texelrt.limits import Limits
from texelrt.loading.loader import load_model
from texelrt.models.builder import GraphBuilder

# The limits of a large desktop GPU.
TARGETS = {
    "fragment": Target("fragment", texture_size=16384, samplers=32, draw_buffers=8),
    "compute": Target(
        "compute",
        buffer_bytes=2**31,
        storage_buffers=16,
        work_groups=2**31 - 1,
        shared_bytes=49152,
        subgroup_size=32,
        processors=132,
    ),
}
LENGTHS = (16, 64, 256)
NODE_COUNTS = (1_000, 10_000)
SIDE = 16


class DrySession:
    """A model's compiler, with no device behind it."""

    def __init__(self, model: Path | onnx.ModelProto, target: Target) -> None:
        self.compiler = Compiler(load_model(model, Limits()), target, Limits())
        self.programs: set[Program] = set()

    def plan(self, feeds: Feeds) -> Segment:
        segment = self.compiler.compile(feeds, [output.name for output in self.compiler.model.graph.outputs]).segment
        self.programs.update(step.program for step in segment.steps)
        return segment

    def free(self, names: Iterable[str], axis: int) -> None:
        """Later plans take that axis of those inputs as one free size, as a session does once it has changed."""
        for name in names:
            self.compiler.variation.assume_free((name, axis), axis)

    def seconds_to_plan(self, feeds: Feeds) -> float:
        start = time.process_time()
        self.plan(feeds)
        return time.process_time() - start


def _chain(graph: GraphBuilder, x: str, nodes: int) -> None:
    for number in range(nodes):
        x = graph.node(("Relu", "Transpose", "Sigmoid")[number % 3], x)


def _residual_stack(graph: GraphBuilder, x: str, nodes: int) -> None:
    weights = graph.constant("weights", np.eye(SIDE, dtype=np.float32))
    for _ in range(nodes // 4):
        x = graph.node("Add", x, graph.node("Softmax", graph.node("Relu", graph.node("MatMul", x, weights))))


def _branches(graph: GraphBuilder, x: str, count: int) -> list[str]:
    return [graph.node("LeakyRelu", x, alpha=number / count) for number in range(count)]


def _fan(graph: GraphBuilder, x: str, nodes: int) -> None:
    for number in range(nodes - 1):
        graph.node("LeakyRelu", x, alpha=number / nodes)
        graph.output(f"branch_{number}", [SIDE, SIDE])
    graph.node("Relu", x)


def _concat(graph: GraphBuilder, x: str, nodes: int) -> None:
    graph.node("Concat", *_branches(graph, x, nodes - 1), axis=0)


def _sum(graph: GraphBuilder, x: str, nodes: int) -> None:
    graph.node("Sum", *_branches(graph, x, nodes - 1))


GRAPHS: Mapping[str, Callable[[GraphBuilder, str, int], None]] = {
    "chain": _chain,
    "residual stack": _residual_stack,
    "fan of outputs": _fan,
    "one Concat": _concat,
    "one Sum": _sum,
}


def generated(kind: str, nodes: int) -> tuple[onnx.ModelProto, Feeds]:
    graph = GraphBuilder(kind)
    GRAPHS[kind](graph, graph.input("x", [SIDE, SIDE]), nodes)
    return graph.finish("y", ["rows", SIDE]), {"x": np.zeros((SIDE, SIDE), np.float32)}


def _tokens(length: int) -> Feeds:
    return {name: np.ones((1, length), np.int64) for name in ("input_ids", "attention_mask", "token_type_ids")}


def _literal_and_general(model: Path, target: Target, length: int) -> tuple[float, int, float, int]:
    """The milliseconds and the new programs of a first plan, and then of the one that leaves the length free."""
    session, feeds = DrySession(model, target), _tokens(length + 1)
    literal, programs = session.seconds_to_plan(_tokens(length)), len(session.programs)
    session.free(feeds, 1)
    return 1000 * literal, programs, 1000 * session.seconds_to_plan(feeds), len(session.programs) - programs


def _report_plans(model: Path) -> None:
    print(f"| Path, median of {len(LENGTHS)} lengths | Literal plan, ms | Programs | General plan, ms | Programs |")
    print("|---|--:|--:|--:|--:|")
    for path, target in TARGETS.items():
        columns = zip(*[_literal_and_general(model, target, length) for length in LENGTHS])
        print(f"| {path} | {' | '.join(f'{statistics.median(column):.0f}' for column in columns)} |", flush=True)


def _report_growth() -> None:
    print(f"| Graph, compute path | {' | '.join(f'{count:,} nodes, s' for count in NODE_COUNTS)} | Ratio |")
    print("|---|--:|--:|--:|")
    for kind in GRAPHS:
        times = []
        for count in NODE_COUNTS:
            model, feeds = generated(kind, count)
            gc.collect()
            times.append(DrySession(model, TARGETS["compute"]).seconds_to_plan(feeds))
        print(f"| {kind} | {times[0]:.2f} | {times[1]:.2f} | {times[1] / times[0]:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, help="an export of MiniLM whose sequence length is dynamic")
    model = parser.parse_args().model
    if model is None:
        from huggingface_hub import hf_hub_download

        model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    _report_plans(model)
    print()
    _report_growth()


if __name__ == "__main__":
    main()
