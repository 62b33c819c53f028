"""Operators on strings, which no shader can hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.tensor import Tensor, broadcast_shapes, checked_shape
from texelrt.glsl.ir.tracing import current
from texelrt.ops.common import on_host, require
from texelrt.ops.registry import operator

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
_LOCALES_WITH_OWN_CASES = ("tr", "az", "lt")


@operator("StringConcat", 20, on_host=True)
def string_concat(a: Tensor, b: Tensor) -> Tensor:
    checked_shape(broadcast_shapes(a.shape, b.shape))
    return on_host(lambda first, second: np.asarray(first + second, object), a, b)


@operator("StringSplit", 20, on_host=True)
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Tensor, ...]:
    def split(strings: Array) -> list[Array]:
        rows = [text.split(delimiter or None, maxsplit) for text in strings.flat]
        width = max(map(len, rows), default=0)
        padded = np.array([row + [""] * (width - len(row)) for row in rows], object)
        counts = np.array([len(row) for row in rows], np.int64)
        return [padded.reshape(*strings.shape, width), counts.reshape(strings.shape)]

    return tuple(current().run_on_host(split, [x]))


def _special_locale(attributes: Mapping[str, Any]) -> str | None:
    locale = attributes.get("locale", "")
    return f"the locale {locale!r} is not implemented" if locale.startswith(_LOCALES_WITH_OWN_CASES) else None


@operator("StringNormalizer", 10, on_host=True, refuses=_special_locale)
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Tensor:
    require(x.rank and x.shape[:-1] in ((), (1,)), f"the shape {list(x.shape)} is neither [C] nor [1, C]")
    require(case_change_action in _CASES, f"case_change_action {case_change_action!r} is not one of {list(_CASES)}")
    compared, changed = _CASES["NONE" if is_case_sensitive else "LOWER"], _CASES[case_change_action]
    dropped = set(map(compared, stopwords))

    def normalize(strings: Array) -> Array:
        kept = [changed(text) for text in strings.flat if compared(text) not in dropped]
        return np.array(kept or [""], object).reshape(*strings.shape[:-1], -1)

    return on_host(normalize, x)
