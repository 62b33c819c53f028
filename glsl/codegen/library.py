"""The GLSL files: functions from `lib/`, included where they are called, and templates."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files

_CALL = re.compile(r"\b([a-z_]+)\(")
_DEFINITION = re.compile(r"^\w+ (\w+)\(", re.MULTILINE)
_UNROLL = re.compile(r"^( *)UNROLL for \(int (\w+) = 0; \2 < ([\w */+-]+); \2\+\+\) \{\n(.*?)^\1\}\n", re.M | re.S)


@cache
def _functions() -> dict[str, str]:
    """A blank line ends a function, with its comment and overloads."""
    paths = sorted((files("texelrt.glsl.codegen") / "lib").iterdir(), key=lambda path: path.name)
    blocks = [block for path in paths for block in path.read_text("utf-8").strip().split("\n\n")]
    return {found[1]: block + "\n" for block in blocks if (found := _DEFINITION.search(block))}


def defines(name: str) -> bool:
    return name in _functions()


@cache
def _closure(name: str) -> tuple[str, ...]:
    """A function after all that it calls."""
    callees = [callee for callee in _CALL.findall(_functions()[name]) if callee != name and defines(callee)]
    return (*dict.fromkeys(each for callee in callees for each in _closure(callee)), name)


def functions_for(text: str) -> str:
    """The library functions that `text` needs."""
    needed = frozenset[str]().union(*map(_closure, set(_CALL.findall(text)) & _functions().keys()))
    ordered = dict.fromkeys(each for name in _functions() if name in needed for each in _closure(name))
    return "".join(map(_functions().__getitem__, ordered))


@cache
def template(name: str, constants: tuple[tuple[str, int], ...] = ()) -> str:
    """The file glsl/`name`.glsl, with each `UNROLL for` loop written out so that its arrays stay in registers.

    Such a loop counts from 0 to a product or quotient of `constants` and numbers, and its braces line up.
    """
    values = dict(constants)

    def unroll(loop: re.Match[str]) -> str:
        indent, counter, bound, body = loop.groups()
        trips = 1
        for operator, factor in re.findall(r"([*/]?) *(\w+)", bound):
            number = int(factor) if factor.isdigit() else values[factor]
            trips = trips // number if operator == "/" else trips * number
        inner = _UNROLL.sub(unroll, body)
        return "".join(f"{indent}{{ const int {counter} = {trip};\n{inner}{indent}}}\n" for trip in range(trips))

    return _UNROLL.sub(unroll, (files("texelrt.glsl") / f"{name}.glsl").read_text("utf-8"))
