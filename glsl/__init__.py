"""Expressions, lazy tensors, layouts and their rendering to GLSL."""

# These two import their helpers last, so they must be the first to load.
from texelrt.glsl import expr, tensor  # noqa: F401
