"""A device's matrix units, as the kernels that use them see them.

At fp16 precision the operands are halves. Otherwise each is split into two bfloat16s, and three of their four
products are summed, which leaves a relative error near 5e-6. Sums are in 32 bits either way.
"""

from __future__ import annotations

from dataclasses import dataclass

from texelrt.glsl.codegen.shader import Shader
from texelrt.glsl.codegen.source import Source
from texelrt.glsl.target import Target

_EXTENSIONS = ("GL_KHR_cooperative_matrix", "GL_KHR_memory_scope_semantics", "GL_KHR_shader_subgroup_basic")
_HALF, _BFLOAT = ("float16_t", "GL_EXT_shader_explicit_arithmetic_types_float16"), ("bfloat16_t", "GL_EXT_bfloat16")
ENTRY_BYTES = 16


@dataclass(frozen=True)
class Matrices:
    rows: int
    columns: int
    depth: int
    half: bool  # whether operands are halves, and not split
    subgroup_size: int

    @classmethod
    def of(cls, target: Target, half: bool) -> Matrices | None:
        units = [unit for unit in target.matrix_units if unit.operand == ("f16" if half else "bf16")]
        return cls(*max(units)[:3], half, target.subgroup_size) if units and target.subgroup_size else None

    def __str__(self) -> str:
        return "half" if self.half else "split"

    @property
    def parts(self) -> int:
        return 1 if self.half else 2

    def declare(self, shader: Shader, subgroups: int, pool_size: int) -> None:
        """What matrices.glsl needs."""
        operand, extension = _HALF if self.half else _BFLOAT
        shader.extensions += [*_EXTENSIONS, extension]
        shader.declare(f"#define OPERAND {operand}\n")
        shader.constants(UNIT_ROWS=self.rows, UNIT_COLUMNS=self.columns, UNIT_DEPTH=self.depth)
        shader.constants(PARTS=self.parts, TERMS=2 * self.parts - 1)
        shader.constants(GROUP=subgroups * self.subgroup_size, SHARED=pool_size)

    def source(self, shader: Shader, kernel: str) -> Source:
        names = "matrices", f"matrices_{self}", kernel
        return shader.source("".join(shader.template(f"kernels/compute/{name}") for name in names))
