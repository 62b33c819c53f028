"""What differs between the GLSL of OpenGL and of Vulkan: the header, where uniforms live, and what is known of a GPU.

The .glsl files mark those places. `$uniform` declares one of `PUSHED`, and `$FIXED_SUBGROUPS` and the other traits
name a macro that is defined where the trait holds.
"""

from __future__ import annotations

from collections.abc import Iterable
from string import Template
from typing import get_args

from texelrt.glsl.target import Dialect, Target, Trait

PUSHED = ("int part", "int repeat", "uint unset", "uint also_unset")  # Vulkan's push constants; zero unless set
HALF_ARITHMETIC = {"opengl": "GL_NV_gpu_shader5", "vulkan": "GL_EXT_shader_explicit_arithmetic_types"}

_SPELLINGS = {
    # Only NVIDIA's OpenGL has the traits, and it defines this extension's macro.
    "opengl": {"uniform": "uniform", **dict.fromkeys(get_args(Trait), "GL_NV_shader_thread_group")},
    "vulkan": {"uniform": "// pushed:", **{trait: trait for trait in get_args(Trait)}},
}
_FIRST_GROUP = {
    "opengl": "uniform int first_group;\n#define FIRST_GROUP first_group\n",
    # Parts are equal, so that one recording suits any size. Like a grid's last row, the last may have spare groups.
    "vulkan": "#define FIRST_GROUP (part * int(gl_NumWorkGroups.x))\n",
}


def compute_header(target: Target, extensions: Iterable[str], in_parts: bool) -> str:
    required = "".join(f"#extension {name} : require\n" for name in dict.fromkeys(extensions))
    first_group = _FIRST_GROUP[target.dialect] if in_parts else "#define FIRST_GROUP 0\n"
    if target.dialect == "opengl":
        return f"#version 430\n{required}{first_group}"
    traits = "".join(f"#define {trait}\n" for trait in target.traits)
    pushed = f"layout(push_constant) uniform Pushed {{ {'; '.join(PUSHED)}; }};\n"
    return f"#version 450\n{required}{traits}{pushed}{first_group}"


def numbers_declaration(dialect: Dialect, vectors: int) -> str:
    member = f"ivec4 numbers[{vectors}];"
    if dialect == "opengl":
        return f"uniform {member}\n"
    return f"layout(std140, set = 1, binding = 0) uniform Numbers {{ {member} }};\n"


def spelled(text: str, dialect: Dialect) -> str:
    return Template(text).substitute(_SPELLINGS[dialect])
