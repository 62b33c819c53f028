"""What a plan may assume of WebGPU, and a plan's shaders in its language."""

from __future__ import annotations

import re

from texelrt.compiler import disk_cache
from texelrt.compiler.plan import Program
from texelrt.glsl.target import Target
from texelrt.web.wgsl import slang
from texelrt.web.wgsl.respelling import as_slang

# A bundle meets GPUs with 4 to 130 processors. Kernels chosen for too many lose less than those chosen for too few.
_PROCESSORS = 64
_CORRECTIONS = (
    # Slang has no name for the number of work groups in WGSL, and takes entry.slang's for an attribute's.
    (r"@location\(0\)", "@builtin(num_workgroups)"),
    # It means both sides to be evaluated, but writes the operators that branch; see slang.OPTIONS.
    (r" ([&|])\1 ", r" \1 "),
    (r"\n\s+", "\n"),
)


def webgpu_target(precision: str) -> Target:
    """WebGPU's default limits, and none of its optional features."""
    return Target(
        "compute",
        buffer_bytes=2**27,
        storage_buffers=8,
        work_groups=65535,
        shared_bytes=16384,
        processors=_PROCESSORS,
        in_browser=True,
        half=precision == "fp16",
        dialect="vulkan",
        traits=("ORDERING_BARRIERS",),
    )


def translate(program: Program) -> str:
    """WGSL whose entry point is `main`. A translation that the shader cache holds needs no compiler."""
    source = as_slang(program.source)
    path = disk_cache.path_of(*slang.OPTIONS, source)
    stored = disk_cache.load(path) if path else None
    wgsl = stored.code.decode() if stored else slang.to_wgsl(source)
    if path and not stored:
        disk_cache.store(path, disk_cache.Compiled(wgsl.encode()))
    return _finished(wgsl)


def _finished(wgsl: str) -> str:
    for pattern, replacement in _CORRECTIONS:
        wgsl = re.sub(pattern, replacement, wgsl)
    return wgsl
