"""A compute shader in Vulkan's GLSL, respelled so that Slang reads it as its own language.

Slang's mode for GLSL cannot write WGSL. Expressions and statements are the same in both languages, so only
declarations change here, and prelude.slang supplies GLSL's names.
"""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files

from texelrt.glsl.codegen.dialect import PUSHED

_NUMBERS = re.compile(r"^layout\(std140.* uniform Numbers \{ (.*) \};\n", re.M)
_BUFFER = re.compile(r"^layout\(std430, binding = (\d+)\) restrict (\w+ )?buffer \w+ \{ (\w+) (\w+)\[\]; \};", re.M)
_FUNCTION = re.compile(r"^(?=\w+ \w+\()", re.M)
_GENERATED = re.compile(r"^ +\w+ (v\d+) = (.*);$", re.M)
_LONGEST_CHAIN = 12  # of values in one expression; a value may bring a few levels of brackets
_GRID = r"\b(?:gl_WorkGroupID|gl_NumWorkGroups|FIRST_GROUP)\b"
_REWRITES = tuple(
    (re.compile(pattern, re.M), replacement)
    for pattern, replacement in (
        (r" *//.*", ""),
        (r"^(#version|layout\(push_constant\)|layout\(local_size_x = GROUP\)).*\n", ""),
        # A variable outside functions would be a uniform in Slang.
        (r"^(?!shared )(?=(const )?\w+ \w+[\[,; ])", "static "),
        (r"= \w+\[\d+\]\(([^;]*)\);", r"= {\1};"),
        # Slang makes a branch of ?:. The generated selections, and the library's, have plain values for sides.
        (r"(\w+ v\d+ = |\{ return )(\w+) \? (.+) : (.+);", r"\1select(\2, \3, \4);"),
        # WGSL refuses a constant that is infinite or NaN.
        (r"uintBitsToFloat\((0x[7f]f[89a-f]\w{5}u)\)", r"uintBitsToFloat(\1 + unset)"),
        (r"^void main\(", "void glsl_main("),
    )
)


def as_slang(glsl: str) -> str:
    """Group 0 has the storage buffers, and group 1 one uniform block: Vulkan's push constants, then the numbers."""
    uniforms = " ".join([*(f"{each};" for each in PUSHED), *_NUMBERS.findall(glsl)])
    text = _NUMBERS.sub("", glsl)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = _BUFFER.sub(_buffer, _with_grid_passed_down(_with_chains_cut(text)))
    return f"{_file('prelude')}[[vk::binding(0, 1)]] cbuffer Uniforms {{ {uniforms} }}\n{text}{_file('entry')}"


def _buffer(declaration: re.Match[str]) -> str:
    binding, access, element, name = declaration.groups()
    return f"[[vk::binding({binding}, 0)]] {'' if access == 'readonly ' else 'RW'}StructuredBuffer<{element}> {name};"


def _with_chains_cut(text: str) -> str:
    """Slang writes a value that is used once into its user, and Chromium refuses expressions nested 128 deep."""
    depths: dict[str, int] = {}

    def cut(definition: re.Match[str]) -> str:
        name, value = definition.groups()
        deepest = max((depths.get(operand, 0) for operand in re.findall(r"\bv\d+", value)), default=0)
        depths[name] = (deepest + 1) % _LONGEST_CHAIN
        return definition[0] if depths[name] else f"{definition[0]} keep_named({name});"

    return _GENERATED.sub(cut, text)


def _with_grid_passed_down(text: str) -> str:
    """WGSL wants proof that a whole work group reaches each barrier, and follows parameters but not global variables.

    So `main`, and each function that needs the number of the work group, takes it as its first parameter.
    """
    head, *functions = _FUNCTION.split(text)
    takers = ["glsl_main"]
    for function in functions:  # callees come before their callers
        if re.search(rf"{_GRID}|\b({'|'.join(takers)})\(", function):
            takers.append(function.partition("(")[0].split()[1])

    def pass_grid(use: re.Match[str]) -> str:
        result, name, closed = use.groups("")
        return f"{result}{name}({'Grid ' * bool(result)}grid{closed or ', '}"

    return head + re.sub(rf"(^\w+ )?\b({'|'.join(takers)})\((\))?", pass_grid, "".join(functions), flags=re.M)


@cache
def _file(name: str) -> str:
    return (files("texelrt.web.wgsl") / f"{name}.slang").read_text("utf-8")
