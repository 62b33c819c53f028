"""Puts texelrt in the place of the onnxruntime package."""
