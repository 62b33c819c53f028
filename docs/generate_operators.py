"""Writes docs/operators.md from the registry and ONNX's schemas: `python docs/generate_operators.py`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import onnx

from texelrt.loading.graph import Node
from texelrt.loading.schemas import has_schema_body
from texelrt.ops.registry import find, operators

PAGE = Path(__file__).with_name("operators.md")
ONNX_VERSION = ".".join(onnx.__version__.split(".")[:2])

_INTRODUCTION = """\
<!-- Written by docs/generate_operators.py from the registry. -->
# Operators

With onnx {version}, texelrt runs {supported} of the {total} operators of the default domain, each on both paths.
A model with any other node is refused when it loads; `texelrt inspect MODEL` lists them all.
A model's own functions are expanded. [limits.md](limits.md) covers types and sizes, and
[adding-an-operator.md](adding-an-operator.md) how to add to this list.

| Runs as | Meaning |
|---|---|
| native | A definition in `ops/`, compiled to shaders. |
| schema body | The function body that the installed onnx gives it, expanded into other operators. |
| host | NumPy finds all or part of the result: its size depends on values, or it needs strings, maps or float64. |

Cast, Equal, lookup tables, classifiers and the operators that move elements also use the host for strings.
`session.stats().host_nodes` names every node that used it. RegexFullMatch and Tokenizer need the `text` extra, and
[classical-models.md](classical-models.md) covers ai.onnx.ml.

"Reads" names the inputs that the host needs: shapes, axes, counts and conditions. One that comes from constants, shapes
or small integer feeds costs nothing, and one that a shader computes makes the run wait for the GPU. One plan serves the
values of a size or count; each value of a condition or an axis is planned once.

Loop, Scan and the recurrent operators are loops of the plan, of at most `Limits.loop_trips` trips. They unroll only
when they are very short, when they carry sequences or strings, and in a browser bundle that has fixed sizes and reads
nothing back.
"""
# These call `Trace.read`, which their signatures do not show.
_READS_BY_ITSELF = {"If": "cond", "Loop": "cond", "RoiAlign": "the most samples in a bin, unless it is given"}


def _way(domain: str, name: str, opset: int) -> str | None:
    operator = find(domain, name, opset)
    if operator is not None:
        return "host" if operator.on_host else "native"
    return "schema body" if has_schema_body(Node(name, domain, opset, "", (), (), {})) else None


def _reads(domain: str, name: str, opset: int) -> str:
    operator = find(domain, name, opset)
    if operator is None:
        return ""
    if onnx.defs.has(name, opset, domain):
        inputs = [each.name for each in onnx.defs.get_schema(name, opset, domain).inputs]
    else:
        inputs = list(operator.parameters)
    names = [inputs[position] for position in operator.host_inputs if position < len(inputs)]
    return ", ".join(filter(None, [*names, _READS_BY_ITSELF.get(name)]))


def _rows(domain: str, name: str) -> Iterator[str]:
    newest = onnx.defs.C.schema_version_map().get(domain, (1, 1))[1]
    opsets = [opset for opset in range(1, newest + 1) if onnx.defs.has(name, opset, domain)]
    for way, group in groupby(opsets or range(1, newest + 1), lambda opset: _way(domain, name, opset)):
        span = list(group)
        if way is not None:
            text = f"{span[0]}+" if span[-1] == newest else f"{span[0]}–{span[-1]}"
            yield f"| {name} | {text} | {way} | {_reads(domain, name, span[-1])} |"


def page() -> str:
    known = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()} | operators().keys()
    rows = {key: list(_rows(*key)) for key in sorted(known)}
    default = [bool(found) for (domain, _), found in rows.items() if not domain]
    lines = [_INTRODUCTION.format(version=ONNX_VERSION, supported=sum(default), total=len(default))]
    for domain, group in groupby(rows, lambda key: key[0]):
        keys = list(group)
        lines += [f"## {domain or 'ai.onnx'}", "", "| Operator | Opsets | Runs as | Reads |", "|---|---|---|---|"]
        lines += [*(row for key in keys for row in rows[key]), ""]
        if missing := [key[1] for key in keys if not rows[key]]:
            lines += [f"Not implemented: {', '.join(missing)}.", ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
