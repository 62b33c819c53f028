"""The compute path's shaders as WGSL, for WebGPU."""

from texelrt.web.wgsl.translation import translate, webgpu_target

__all__ = ["translate", "webgpu_target"]
