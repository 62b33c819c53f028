"""Arithmetic on sizes."""

from __future__ import annotations


def ceil_div(count: int, size: int) -> int:
    """How many blocks of `size` cover `count`."""
    return -(-count // size)
