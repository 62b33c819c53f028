"""Expressions, indices and lazy tensors: what operators are written in."""

# These two import their helpers last, so they must be the first to load.
from texelrt.glsl.ir import expr, tensor  # noqa: F401
