"""Lists the public API of the texelrt that is imported. Run as a script on a release's code, it prints the listing.

Each entry is one promise, so a later release may add entries freely.
"""

import argparse
import ast
import dataclasses
import enum
import inspect
import json
import re
import textwrap
from importlib import resources

import texelrt
import texelrt.backend
from texelrt.cli.main import build_parser

_PROTOCOLS = {"__init__", "__enter__", "__exit__", "__array__", "__copy__", "__deepcopy__"}
# These have no underscore, but take or hold the runtime's own objects, which a user cannot come by.
_INTERNAL = {
    "DeviceTensor": {"__init__", "check_device", "flat_storage", "store"},
    "NodeArg": {"from_value_info"},
    "TextureView": {"check"},
}


def listing():
    entries = {}
    for module in (texelrt, texelrt.backend):
        for name in module.__all__:
            entries.update(python_entries(f"{module.__name__}.{name}", getattr(module, name)))
    entries["texelrt.__version__"] = type(texelrt.__version__).__name__
    entries.update(command_entries("texelrt", build_parser()))
    entries.update(typescript_entries((resources.files("texelrt.web") / "texelrt.d.ts").read_text("utf-8")))
    return entries


def broken_promises(released, present):
    return [
        f"{name} was {promise}, and is {present.get(name, 'gone')}"
        for name, promise in released.items()
        if name not in present or not _keeps(promise, present[name])
    ]


def _keeps(promise, now):
    """A list is of parameters. New ones are optional and leave the old ones in place, which may gain defaults."""
    if not (isinstance(promise, list) and isinstance(now, list)):
        return promise == now
    now = [each.partition(" = ")[0] if each.partition(" = ")[0] in promise else each for each in now]
    positional = [each for each in promise if each.startswith("positional")]
    return (
        now[: len(positional)] == positional
        and [each for each in now if each in promise] == promise
        and all(" = " in each or each.startswith("variadic") for each in now if each not in promise)
    )


def python_entries(name, value):
    if not inspect.isclass(value):
        yield name, _parameters(value)
        return
    yield name, "class"
    for base in value.__mro__[1:-1]:
        if base.__module__ == "builtins" or base.__name__ in (*texelrt.__all__, "BackendRep", "IntEnum"):
            yield f"{name} is a {base.__name__}", "yes"
    if issubclass(value, enum.Enum):
        yield from ((f"{name}.{member.name}", member.value) for member in value)
        return
    for member in sorted(_member_names(value) - _INTERNAL.get(value.__name__, set())):
        found = getattr(value, member, None)
        if not member.startswith("_") or member in _PROTOCOLS:
            is_method = inspect.isroutine(found) and callable(found)  # a cached_property passes the first test
            yield f"{name}.{member}", _parameters(found) if is_method else "attribute"


def _member_names(kind):
    """What the class and its bases in the same package define, with the attributes that their methods set."""
    package = kind.__module__.partition(".")[0]
    names = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] == package:
            nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base))))
            stores = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
            names |= {*vars(base), *(node.attr for node in stores if ast.unparse(node.value) == "self")}
    return names


def _parameters(function):
    return [
        f"{each.kind.description}: {each.name}" + ("" if each.default is each.empty else f" = {each.default!r}")
        for each in inspect.signature(function).parameters.values()
        if not each.name.startswith("_")
    ]


def command_entries(name, parser):
    """A command's own entry lists its positional arguments and the flags that it requires."""
    needed = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, its_parser in action.choices.items():
                yield from command_entries(f"{name} {command}", its_parser)
            continue
        takes = {None: "one value", 0: "no value"}.get(action.nargs, f"values ({action.nargs})")
        repeats = ", repeatable" * isinstance(action, argparse._AppendAction)
        if not action.option_strings:
            needed.append(f"positional: {takes}" + ("" if action.required else f" = {action.default!r}"))
        elif action.required:
            needed.append(f"required: {action.option_strings[-1]}")
        for flag in action.option_strings:
            yield f"$ {name} {flag}", f"{takes}{repeats}, by default {action.default!r}"
            yield from ((f"$ {name} {flag} {choice}", "accepted") for choice in action.choices or ())
    yield f"$ {name}", sorted(needed, key=lambda each: not each.startswith("positional"))


def typescript_entries(source):
    """Exported names, and the members of interfaces and classes, which are indented by two spaces."""
    owner = ""
    for line in source.splitlines():
        if exported := re.match(r"export (\w+) (\w+)", line):
            owner = f"texelrt.d.ts {exported[2]}"
            yield owner, exported[1]
        elif member := re.match(r"  (?:readonly )?(\w+)(\??)[:(<]", line):
            yield f"{owner}.{member[1]}", "optional" if member[2] else "required"


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in listing().items()) + "\n}")
