"""Plays a bundle's WebGPU plan through wgpu as the player does: each run writes, encodes, submits and maps."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import wgpu
from wgpu.backends.wgpu_native._ffi import ffi, lib

from benchmarks.peers import Outputs, UnavailableError
from benchmarks.workloads import Feeds
from texelrt.web.wgsl import webgpu_target

Json = dict[str, Any]
_USAGE = wgpu.BufferUsage


@cache
def open_device() -> wgpu.GPUDevice:
    """With the limits that a browser has by default."""
    adapter, target = wgpu.gpu.request_adapter_sync(power_preference="high-performance"), webgpu_target("fp32")
    if adapter is None:
        raise UnavailableError("wgpu found no adapter")
    limits = {
        "max-storage-buffer-binding-size": target.buffer_bytes,
        "max-storage-buffers-per-shader-stage": target.storage_buffers,
        "max-compute-invocations-per-workgroup": target.invocations,
        "max-compute-workgroup-storage-size": target.shared_bytes,
        "max-compute-workgroups-per-dimension": target.work_groups,
    }
    return adapter.request_device_sync(required_limits=limits)


class Replay:
    """Of a bundle that has one plan of fixed sizes, with float outputs, and that asks the host nothing."""

    def __init__(self, folder: Path) -> None:
        self._device = device = open_device()
        plans = json.loads((folder / "webgpu.json").read_bytes())
        ((self._segment,),) = plans["plans"]
        results = self._segment["results"]
        if (
            any(isinstance(size, list) for result in results for size in result["dims"])
            or self._segment.keys() & {"next", "faults", "random"}
            or any(step.keys() & {"parts", "repeats"} for step in self._segment["steps"])
            or any(result["type"] != "float32" for result in results)
        ):
            raise ValueError(f"the plan in {folder} needs more of the player than this replay has")
        weights = np.fromfile(folder / plans["weights"]["url"].partition("?")[0], np.uint8)
        self._blocks = [self._block(block, weights) for block in plans["blocks"]]
        self._uniform_layout = device.create_bind_group_layout(entries=[_layout_entry(0, "uniform")])
        self._uniforms: dict[tuple[int, ...], wgpu.GPUBindGroup] = {}
        self._pipelines: dict[int, wgpu.GPUComputePipeline] = {}
        self._passes = [self._bind(step, plans["shaders"]) for step in self._segment["steps"]]
        self._staging = [
            device.create_buffer(size=4 * int(np.prod(result["dims"])), usage=_USAGE.MAP_READ | _USAGE.COPY_DST)
            for result in results
        ]

    def __call__(self, feeds: Feeds) -> Outputs:
        device, results = self._device, self._segment["results"]
        for check in self._segment.get("checks", ()):
            if not check["min"] <= feeds[check["name"]].min() <= feeds[check["name"]].max() <= check["max"]:
                raise ValueError(f"the input {check['name']!r} is out of range")
        for upload in self._segment["uploads"]:
            values = feeds[upload["name"]]
            narrow = np.ascontiguousarray(values, np.float32 if values.dtype.kind == "f" else np.int32)
            device.queue.write_buffer(self._only_block(upload), 0, narrow)
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        self._dispatch(compute._internal)
        compute.end()
        for result, staging in zip(results, self._staging):
            encoder.copy_buffer_to_buffer(self._only_block(result), 0, staging, 0, staging.size)
        device.queue.submit([encoder.finish()])
        return [_read(staging).reshape(result["dims"]) for result, staging in zip(results, self._staging)]

    def _dispatch(self, compute: Any) -> None:
        """Through wgpu's C interface, since its Python wrappers cost more than a small pass. `finish` validates."""
        bound = None
        for pipeline, buffers, uniforms, (width, height) in self._passes:
            lib.wgpuComputePassEncoderSetPipeline(compute, pipeline._internal)
            lib.wgpuComputePassEncoderSetBindGroup(compute, 0, buffers._internal, 0, ffi.NULL)
            if uniforms is not bound:
                lib.wgpuComputePassEncoderSetBindGroup(compute, 1, (bound := uniforms)._internal, 0, ffi.NULL)
            lib.wgpuComputePassEncoderDispatchWorkgroups(compute, width, height, 1)

    def _only_block(self, tensor: Json) -> wgpu.GPUBuffer:
        (index,) = tensor["place"]["blocks"]
        return self._blocks[index]

    def _block(self, block: Json, weights: np.ndarray) -> wgpu.GPUBuffer:
        size, usage = block["size"][0], _USAGE.STORAGE | _USAGE.COPY_SRC | _USAGE.COPY_DST
        if "offset" not in block:
            return self._device.create_buffer(size=size, usage=usage)
        return self._device.create_buffer_with_data(data=weights[block["offset"] :][:size], usage=usage)

    def _bind(self, step: Json, shaders: list[str]) -> tuple[Any, Any, Any, list[int]]:
        device, shader, numbers = self._device, step["shader"], tuple(step.get("numbers", ()))
        kinds = ["read-only-storage"] * len(step["reads"]) + ["storage"] * len(step["writes"])
        layout = device.create_bind_group_layout(entries=[_layout_entry(*each) for each in enumerate(kinds)])
        if shader not in self._pipelines:
            self._pipelines[shader] = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout, self._uniform_layout]),
                compute={"module": device.create_shader_module(code=shaders[shader]), "entry_point": "main"},
            )
        if numbers not in self._uniforms:
            block = device.create_buffer_with_data(data=np.int32([0, 0, 0, 0, *numbers]), usage=_USAGE.UNIFORM)
            self._uniforms[numbers] = _bind_group(self._uniform_layout, [block])
        buffers = _bind_group(layout, [self._blocks[index] for index in step["reads"] + step["writes"]])
        return self._pipelines[shader], buffers, self._uniforms[numbers], step["size"]


def _layout_entry(binding: int, kind: str) -> Json:
    return {"binding": binding, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}


def _bind_group(layout: wgpu.GPUBindGroupLayout, buffers: list[wgpu.GPUBuffer]) -> wgpu.GPUBindGroup:
    entries = [{"binding": binding, "resource": {"buffer": buffer}} for binding, buffer in enumerate(buffers)]
    return open_device().create_bind_group(layout=layout, entries=entries)


def _read(staging: wgpu.GPUBuffer) -> np.ndarray:
    staging.map_sync("READ_NOSYNC")  # plain READ would first make an empty submission
    values = np.frombuffer(staging.read_mapped(), np.float32)
    staging.unmap()
    return values
