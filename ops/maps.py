"""The maps of ai.onnx.ml. A map, or a sequence of them, travels on the host as the one element of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.tensor import Tensor, checked_shape
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import on_host, require, well_formed
from texelrt.ops.predictions import as_rows, class_labels
from texelrt.ops.registry import ML, operator

_CAST_TYPES = {"TO_FLOAT": np.float32, "TO_INT64": np.int64, "TO_STRING": object}


@dataclass(frozen=True)
class Maps:
    """One map; or, if `values` is a matrix, a sequence with one for each row."""

    keys: Array
    values: Array

    def boxed(self) -> Array:
        return np.array(self, object)


def unboxed(output: Any) -> Any:
    """An output as callers get it: a dict for a map, a list of them for a sequence, and anything else as it is."""
    if type(output) is not np.ndarray or output.ndim or not isinstance(maps := output.item(), Maps):
        return output
    keys, values = maps.keys.tolist(), maps.values.tolist()
    return dict(zip(keys, values)) if maps.values.ndim == 1 else [dict(zip(keys, row)) for row in values]


def _one_map(box: Array) -> Maps:
    found = None if box.ndim else box.item()
    if not isinstance(found, Maps) or found.values.ndim != 1:
        raise ValueError("it takes one map")
    return found


@operator("ZipMap", domain=ML, on_host=True)
def zip_map(x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()) -> Tensor:
    labels, rows = class_labels(classlabels_int64s, classlabels_strings), as_rows(x)
    require(rows.shape[1] == len(labels), f"it has {len(labels)} labels for rows of {rows.shape[1]}")
    return on_host(lambda values: Maps(labels, values).boxed(), rows)


@operator("DictVectorizer", domain=ML, on_host=True)
def dict_vectorizer(
    x: Tensor, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Tensor:
    well_formed(bool(int64_vocabulary) != bool(string_vocabulary), "it must have one vocabulary")

    def vector(box: Array) -> Array:
        given = _one_map(box)
        require(
            given.keys.dtype.hasobject == bool(string_vocabulary), "the map's keys are not of the vocabulary's type"
        )
        entries, absent = (
            dict(zip(given.keys.tolist(), given.values.tolist())),
            "" if given.values.dtype.hasobject else 0,
        )
        return np.array(
            [[entries.get(key, absent) for key in string_vocabulary or int64_vocabulary]], given.values.dtype
        )

    return on_host(vector, x)


def _cast_values(values: Array, cast_to: str) -> Array:
    if cast_to == "TO_STRING":
        return values if values.dtype.hasobject else np.array([f"{value:f}" for value in values], object)
    if cast_to == "TO_FLOAT":
        return values.astype(np.float32)
    try:
        return np.array([int(value) for value in values], np.int64)
    except OverflowError:
        raise ValueError("a value does not fit int64") from None


@operator(
    "CastMap",
    domain=ML,
    on_host=True,
    refuses=refuses_other_than(cast_to=tuple(_CAST_TYPES), map_form=("DENSE", "SPARSE")),
)
def cast_map(x: Tensor, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Tensor:
    """DENSE gives the values in the order of their keys, and SPARSE puts each at its key."""
    if map_form == "SPARSE":
        well_formed(max_map > 0, f"max_map cannot be {max_map}")
        checked_shape([max_map])

    def row(box: Array) -> Array:
        given = _one_map(box)
        require(not given.keys.dtype.hasobject, "the map's keys must be integers")
        if map_form == "DENSE":
            return _cast_values(given.values[np.argsort(given.keys)], cast_to)[None]
        require((given.keys >= 0).all(), "a key is negative")
        kept, result = (
            given.keys < max_map,
            np.full(max_map, "0.f" if cast_to == "TO_STRING" else 0, _CAST_TYPES[cast_to]),
        )
        result[given.keys[kept]] = _cast_values(given.values[kept], cast_to)
        return result[None]

    return on_host(row, x, free_axis=1 if map_form == "DENSE" else None)
