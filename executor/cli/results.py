"""What the command line makes of a model's outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from texelrt.glsl.errors import InputError


def plain_arrays(outputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Arrays that NumPy can save without pickling. A sequence gives NAME[0], NAME[1]..., and an empty optional none.

    Maps give their values as NAME, with a row for each map of a sequence, and their keys as NAME.keys.
    """
    arrays: dict[str, NDArray[Any]] = {}
    for name, value in outputs.items():
        maps = value if isinstance(value, list) else [value]
        if maps and isinstance(maps[0], dict):
            rows = np.array([list(each.values()) for each in maps])
            arrays |= {name: rows if maps is value else rows[0], f"{name}.keys": np.array(list(maps[0]))}
        elif isinstance(value, list):
            arrays.update({f"{name}[{index}]": _plain(item) for index, item in enumerate(value)})
        elif value is not None:
            arrays[name] = _plain(value)
    return arrays


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.hasobject:
        return array.astype(str)
    if array.dtype.type.__module__ != "numpy":  # bfloat16, int4 and their like would be saved as raw bytes
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array


def summarize(name: str, array: NDArray[Any]) -> dict[str, Any]:
    summary = {"name": name, "dtype": "string" if array.dtype.kind == "U" else array.dtype.name, "shape": array.shape}
    if array.size and array.dtype.kind in "biuf":
        return summary | {"min": array.min().item(), "max": array.max().item()}
    return summary


def top_classes(
    arrays: Mapping[str, NDArray[Any]], count: int, labels: Sequence[str] | None
) -> list[list[dict[str, Any]]]:
    """For each item of the first output's batch, its best classes."""
    name, scores = next(iter(arrays.items()), ("", np.empty(0)))
    class_axes = [size for size in scores.shape[1:] if size != 1]
    if scores.dtype.kind not in "iuf" or scores.size == 0 or scores.ndim == 0 or len(class_axes) > 1:
        raise InputError(
            f"--top needs scores of shape [batch, classes], but the output {name!r} is {scores.dtype} "
            f"{list(scores.shape)}; choose another with --outputs"
        )
    rows = scores.reshape(len(scores) if scores.ndim > 1 else 1, -1).astype(np.float64)
    if np.isnan(rows).any():
        raise InputError(f"the output {name!r} holds NaN, so its classes cannot be ranked")
    if labels is not None and len(labels) != rows.shape[1]:
        blank = f" (line {labels.index('') + 1} is blank)" if "" in labels else ""
        raise InputError(
            f"the labels file has {len(labels)} lines{blank}, but the output {name!r} has {rows.shape[1]} classes"
        )
    return [
        [
            {"index": index, "score": float(row[index])} | ({} if labels is None else {"label": labels[index]})
            for index in np.argsort(-row, kind="stable")[:count].tolist()
        ]
        for row in rows
    ]
