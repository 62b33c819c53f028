"""Operators that match regular expressions. They take RE2, since Python's differ and can take exponential time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from texelrt.glsl.errors import ModelError
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.tensor import Tensor
from texelrt.ops.common import on_host, require, well_formed
from texelrt.ops.registry import MICROSOFT, operator

_START, _END = "\x02", "\x03"


def _without_re2(_: Mapping[str, Any]) -> str | None:
    return None if find_spec("re2") else 'its patterns need RE2: run pip install ".[text]" in a clone of texelrt'


def _compiled(pattern: str, *, longest: bool = False) -> Any:
    """The pattern compiled for UTF-8, in which RE2 can go on from an offset without encoding the text again."""
    re2 = import_module("re2")
    options = re2.Options()
    options.longest_match, options.log_errors = longest, False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise ModelError(f"the pattern {pattern!r} is invalid: {error}") from None


@operator("RegexFullMatch", 20, on_host=True, refuses=_without_re2)
def regex_full_match(x: Tensor, *, pattern: str = "") -> Tensor:
    compiled = _compiled(pattern)

    def matches(strings: Array) -> Array:
        return np.array([bool(compiled.fullmatch(text.encode())) for text in strings.flat], bool).reshape(strings.shape)

    return on_host(matches, x)


def _spans(pattern: Any, text: bytes, shortest: int) -> Iterator[tuple[int, int]]:
    """The matches of at least `shortest` characters. After a shorter one, the search moves on by one character."""
    start = 0
    while start < len(text) and (match := pattern.search(text, start)):
        start, end = match.span()
        if len(text[start:end].decode()) >= shortest:
            yield start, end
            start = end
        else:
            start += len(text[start : start + 4].decode(errors="ignore")[:1].encode()) or 1


def _split(separator: Any, text: bytes) -> list[bytes]:
    edges = [0, *(edge for span in _spans(separator, text, 1) for edge in span), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2])]


@operator("Tokenizer", domain=MICROSOFT, on_host=True, refuses=_without_re2)
def tokenizer(
    x: Tensor, *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> Tensor:
    require(x.dtype.hasobject and x.rank in (1, 2), "it takes a row or a matrix of strings")
    well_formed(bool(separators) != bool(tokenexp), "it must have either separators or tokenexp")
    well_formed(mincharnum > 0, f"mincharnum cannot be {mincharnum}")
    by_character = tokenexp == "." or tuple(separators) == ("",)
    well_formed(mincharnum == 1 or not by_character, "single characters are shorter than mincharnum")
    patterns = [_compiled(each, longest=True) for each in separators or [tokenexp]]

    def tokens_of(text: str) -> list[str]:
        if by_character:
            return list(text)
        pieces = [encoded := text.encode()]
        if tokenexp:
            return [encoded[start:end].decode() for start, end in _spans(patterns[0], encoded, mincharnum)]
        for separator in patterns:
            pieces = [part for piece in pieces for part in _split(separator, piece)]
        return [token for piece in pieces if len(token := piece.decode()) >= mincharnum]

    def tokenize(strings: Array) -> Array:
        if not strings.size:
            return strings
        rows = [tokens_of(text) for text in strings.flat]
        rows = [[_START, *row, _END] for row in rows] if mark and any(rows) else rows
        width = max(map(len, rows))
        return np.array([row + [pad_value] * (width - len(row)) for row in rows], object).reshape(*strings.shape, width)

    return on_host(tokenize, x, free_axis=x.rank)
