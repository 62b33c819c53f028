"""Expressions, lazy tensors, layouts and their rendering to GLSL."""
