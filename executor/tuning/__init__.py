"""Timing a model's passes, and finding the fastest kernels for it."""
