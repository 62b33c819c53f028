"""Exported WGSL plans, replayed through wgpu, against onnxruntime's WebGPU provider."""
