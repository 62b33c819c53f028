"""Measures the compute path's kernels, and fits the constants of glsl/kernels/compute/costs.py to the timings."""
