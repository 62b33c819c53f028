"""What is done to the tensors that leave a plan or a loop's body."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from texelrt.compiler.host_values import is_on_host, tensors_in
from texelrt.glsl.ir.faults import guard_output
from texelrt.glsl.ir.kinds import is_half
from texelrt.glsl.ir.tensor import Tensor, apply
from texelrt.ops.cast import converted
from texelrt.ops.registry import Value


def each_rounded(value: Value) -> Value:
    return [rounded(item) for item in value] if isinstance(value, list) else value and rounded(value)


def rounded(output: Tensor) -> Tensor:
    """16-bit floats are computed in 32, and an output that stays on the device never meets the host's rounding."""
    if not is_half(output.dtype) or is_on_host(output):
        return output
    result = apply(lambda value: converted(value, output.dtype), output)
    result.origin = output.origin
    return result


def guard_outputs(leaving: Sequence[Any]) -> None:
    for tensor in tensors_in(leaving):
        guard_output(tensor)
