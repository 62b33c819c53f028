"""Links the ES modules in player/ into the few scripts that a bundle has, without their comments and spaces.

The modules of a script share one scope, so their top-level names differ. They import by name, with no `as`, and a
default import is a shader file's text. A dynamic import names a backend, whose modules become a function of the names
that they take from the rest: within texelrt.js, or in a file of their own.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Container
from importlib import resources
from typing import NamedTuple

PLAYER_FILE = "texelrt.js"
BACKEND_FILES = {backend: f"texelrt-{backend}.js" for backend in ("webgl2", "webgpu")}

_NOTICE = "// texelrt's player, linked from its sources by `texelrt export`. MIT licence.\n"
_IMPORT = re.compile(r'^import (?:\{([^}]*)\}|(\w+)) from "\./([\w.-]+)";\n', re.MULTILINE)
_BACKEND_IMPORT = re.compile(r'import\("\./(\w+)\.js"\)')
_EXPORT = re.compile(r"^export (?:\{[^}]*\};\n)?", re.MULTILINE)
_DECLARATION = re.compile(r"^(?:export )?(?:const|let|class|(?:async )?function\*?) (\w+)", re.MULTILINE)
_TOKEN = re.compile(r"""(?P<gap>(?:\s+|//[^\n]*|/\*.*?\*/)+)|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w$]+|.""", re.DOTALL)
_TEMPLATE_TEXT = re.compile(r"(?:\\.|\$(?!\{)|[^`$\\])*(?:`|\$\{)", re.DOTALL)
_PATTERN_TEXT = re.compile(r"(?:\\.|\[(?:\\.|[^]\\])*]|[^/\\[])+/")
_JOINING = re.compile(r"[\w$/][\w$]|[-+/*]{2}")  # two characters that would read otherwise with no space between
_BEFORE_PATTERN = (*"(,=:[!&|?{;>", "return")  # after anything else, a slash divides


class _Scope(NamedTuple):
    modules: list[str]
    code: str
    borrowed: list[str]  # the names that it imports from other modules


def player_scripts(*, webgpu: bool) -> dict[str, bytes]:
    """Without `webgpu` there is one, which holds the WebGL2 backend."""
    core, scripts = _link("index.js", ()), {}

    def backend(found: re.Match[str]) -> str:
        if found[1] == "webgpu" and not webgpu:
            return "Promise.resolve()"
        scope = _link(f"{found[1]}.js", core.modules)
        names = f"{{ {', '.join(scope.borrowed)} }}"
        function = f"({names}) => {{\n{scope.code}return {{ open }};\n}}"
        if not webgpu:
            return f"Promise.resolve(({function})({names}))"
        scripts[BACKEND_FILES[found[1]]] = f"export default {function};\n"
        return f'import("./{BACKEND_FILES[found[1]]}").then((linked) => linked.default({names}))'

    scripts[PLAYER_FILE] = _BACKEND_IMPORT.sub(backend, core.code) + "export { TexelError, load };\n"
    return {name: (_NOTICE + text).encode() for name, text in scripts.items()}


def _link(entry: str, outside: Container[str]) -> _Scope:
    texts: dict[str, str] = {}
    borrowed: dict[str, None] = {}

    def visit(module: str) -> None:
        source = _read(module)
        for names, default, imported in _IMPORT.findall(source):
            if imported in outside:
                borrowed.update(dict.fromkeys(re.findall(r"\w+", names)))
            elif default:
                texts[imported] = f"const {default} = {json.dumps(_bare_shader(_read(imported)))};\n"
            elif imported not in texts:
                visit(imported)
        texts[module] = _IMPORT.sub("", source)

    visit(entry)
    code = "".join(texts.values())
    repeated = [name for name, count in Counter([*_DECLARATION.findall(code), *borrowed]).items() if count > 1]
    assert not repeated, f"the modules of {entry} declare {repeated} more than once"
    return _Scope(list(texts), bare_script(_EXPORT.sub("", code)).lstrip(), list(borrowed))


def _read(name: str) -> str:
    return (resources.files("texelrt.web") / "player" / name).read_text(encoding="utf-8")


def _bare_shader(source: str) -> str:
    lines = [line.partition("//")[0].strip() for line in source.splitlines()]
    return "".join(f"{line}\n" for line in lines if line)


def bare_script(source: str) -> str:
    """Line breaks stay, so that an error's line can be read, and so does all that is in a literal."""
    parts, at, last = [], 0, ""
    open_braces: list[bool] = []  # whether each is that of a template's `${`
    while token := _TOKEN.match(source, at):
        text, at = token[0], token.end()
        if token["gap"]:
            is_needed = _JOINING.fullmatch(last[-1:] + source[at : at + 1])
            parts.append("\n" if "\n" in text else " " if is_needed else "")
            continue
        rest = None
        if text == "{":
            open_braces.append(False)
        elif text == "`" or (text == "}" and open_braces.pop()):
            rest = _TEMPLATE_TEXT.match(source, at)
        elif text == "/" and last in _BEFORE_PATTERN:
            rest = _PATTERN_TEXT.match(source, at)
        if rest:
            text, at = text + rest[0], rest.end()
            open_braces += [True] * text.endswith("${")
        parts.append(text)
        last = "{" if text.endswith("${") else text
    return "".join(parts)
