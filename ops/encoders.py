"""The lookup tables of ai.onnx.ml. Shaders search for numbers, and the host for strings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from texelrt.glsl.ir import faults
from texelrt.glsl.ir.algebra import call, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import Array, is_float
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.ops.common import looked_up, on_host, well_formed
from texelrt.ops.predictions import class_labels
from texelrt.ops.reductions import mapped
from texelrt.ops.registry import ML, operator
from texelrt.ops.sorting import bisect

_LIST_TYPES = {"strings": object, "int64s": np.int64, "floats": np.float32}
_DEFAULTS = {"O": ("default_string", "_Unused"), "i": ("default_int64", -1), "f": ("default_float", -0.0)}


def _string_finder(keys: Array, values: Array) -> Callable[[Array], Array]:
    """A function from strings to their values, or else the last value. Of equal keys the first counts."""
    positions = {key: at for at, key in reversed(list(enumerate(keys)))}
    return lambda texts: values[[positions.get(text, -1) for text in texts.flat]].reshape(texts.shape)


def _translated(x: Tensor, keys: Array, values: Array, default: Any) -> Tensor:
    """Of equal keys the first counts, and NaN is a key like any other."""
    well_formed(len(keys) == len(values), f"it has {len(keys)} keys for {len(values)} values")
    well_formed(
        keys.dtype == x.dtype, f"its keys are {keys.dtype}, and its input is {x.dtype}".replace("object", "string")
    )
    fallback = np.array([default], values.dtype)
    if x.dtype.hasobject:
        return on_host(_string_finder(keys, np.concatenate([values, fallback])), x)
    distinct, firsts = np.unique(keys, return_index=True)  # a NaN comes last
    count, table = len(distinct), constant(distinct)
    numbers = count - int(np.isnan(distinct).sum())

    def position(value: Expr) -> Expr:
        at = bisect(0, numbers, numbers, lambda at: table[at] < value)
        found = select((at < numbers) & table[at].eq(value), at, count)
        return select(call("is_nan", value), numbers, found) if numbers < count else found

    return looked_up(np.concatenate([values[firsts], fallback]), apply(position, x, dtype=np.int32))


@operator("CategoryMapper", domain=ML)
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    integers, strings = np.array(cats_int64s, np.int64)[::-1], np.array(cats_strings, object)[::-1]
    if x.dtype.hasobject:
        return _translated(x, strings, integers, default_int64)
    return _translated(x, integers, strings, default_string)


@operator("LabelEncoder", domain=ML)
def label_positions(x: Tensor, *, classes_strings: Sequence[str] = (), **defaults: Any) -> Tensor:
    return category_mapper(x, cats_int64s=range(len(classes_strings)), cats_strings=classes_strings, **defaults)


def _one_of(attributes: dict[str, Any], role: str) -> Array:
    given = [
        np.array(values, dtype) for name, dtype in _LIST_TYPES.items() if (values := attributes.get(f"{role}_{name}"))
    ]
    given += [attributes[name].numpy().ravel() for name in [f"{role}_tensor"] if name in attributes]
    well_formed(len(given) == 1, f"it must have one attribute of {role}, and has {len(given)}")
    return given[0]


@operator("LabelEncoder", 2, domain=ML)
def label_encoder(x: Tensor, *, opset: int, default_tensor: Tensor | None = None, **attributes: Any) -> Tensor:
    keys, values = _one_of(attributes, "keys"), _one_of(attributes, "values")
    well_formed(values.dtype.kind in _DEFAULTS, f"its values cannot be {values.dtype}")
    default = attributes.get(*_DEFAULTS[values.dtype.kind])
    if default_tensor is not None:
        fits = default_tensor.size == 1 and default_tensor.dtype == values.dtype
        well_formed(fits, "default_tensor must be one element of the values' type")
        default = default_tensor.numpy().item()
    order = -1 if opset >= 4 else 1  # from there on, the last of equal keys counts
    return _translated(x, keys[::order], values[::order], default)


@operator("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    well_formed(bool(cats_int64s) != bool(cats_strings), "it must have categories, either integers or strings")
    well_formed(
        x.dtype.hasobject == bool(cats_strings), "its categories and its input must both be strings, or neither"
    )
    categories = class_labels(cats_int64s, cats_strings)
    keys = categories.astype(x.dtype)
    usable = np.flatnonzero(keys == categories)[::-1].astype(np.int32)  # the input's type may lack some
    places = _translated(mapped("trunc", x) if is_float(x.dtype) else x, keys[usable], usable, -1)
    if not zeros:
        faults.check_range(places, 0, len(categories), "a value is in none of its categories, and zeros is 0")
    return compute((*x.shape, len(categories)), np.float32, lambda *at: places[at[:-1]].eq(at[-1]))
