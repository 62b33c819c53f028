"""Turns `-i [NAME=]FILE` arguments into a feed."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from texelrt.api.feeds import cast_exactly
from texelrt.api.options import NodeArg
from texelrt.cli.pictures import PictureOptions, picture_to_tensor
from texelrt.cli.reading import file_kind, read_npy, read_npz, read_picture
from texelrt.glsl.errors import InputError
from texelrt.loading.value_types import DTYPES, tensor_type_text

_DTYPES_BY_TEXT = {
    pattern.format(tensor_type_text(dtype)): dtype for dtype in DTYPES.values() for pattern in ("{}", "optional({})")
}


def read_feed(arguments: Sequence[str], inputs: Sequence[NodeArg], options: PictureOptions) -> dict[str, NDArray[Any]]:
    """Arrays take their input's type where their values fit it. The session checks shapes and missing inputs."""
    declared = {entry.name: entry for entry in inputs}
    feed: dict[str, NDArray[Any]] = {}
    for argument in arguments:
        for name, array in _read_argument(argument, declared, options).items():
            if name in feed:
                raise InputError(f"the input {name!r} is given twice")
            feed[name] = array
    return feed


def _read_argument(argument: str, declared: Mapping[str, NodeArg], options: PictureOptions) -> dict[str, NDArray[Any]]:
    name, path = _split(argument, declared)
    kind = file_kind(path)
    if kind != "picture" and (options.resize or options.mean != (0,) or options.std != (1,)) and len(declared) == 1:
        raise InputError(f"--resize, --mean and --std apply to pictures, and {str(path)!r} holds arrays")
    if kind == "npz":
        arrays = _choose_arrays(read_npz(path), name, declared, path)
    else:
        arrays = {name or _only_input(declared, path): read_npy(path) if kind == "npy" else read_picture(path)}
    for name, array in arrays.items():
        subject, dtype = f"input {name!r} (from {str(path)!r})", _DTYPES_BY_TEXT.get(declared[name].type)
        if dtype is None:
            raise InputError(f"{subject} is a {declared[name].type}, which a file cannot give")
        if kind == "picture":
            arrays[name] = picture_to_tensor(array, declared[name].shape, dtype, options, subject)
        elif not dtype.hasobject:
            arrays[name] = cast_exactly(array, dtype, subject)
    return arrays


def _split(argument: str, declared: Mapping[str, NodeArg]) -> tuple[str | None, Path]:
    """Both a name and a path may hold "=". A shell leaves a "~" after "=" as it is."""
    name = max((name for name in declared if argument.startswith(f"{name}=")), key=len, default=None)
    if name is not None:
        return name, Path(os.path.expanduser(argument[len(name) + 1 :]))
    if "=" in argument and not os.path.exists(argument):
        raise InputError(f"the model has no input {argument.partition('=')[0]!r}; its inputs are {list(declared)}")
    return None, Path(argument)


def _only_input(declared: Mapping[str, NodeArg], path: Path) -> str:
    if len(declared) != 1:
        raise InputError(f"say which input {str(path)!r} is for, as NAME=FILE; the inputs are {list(declared)}")
    return next(iter(declared))


def _choose_arrays(
    arrays: dict[str, NDArray[Any]], name: str | None, declared: Mapping[str, NodeArg], path: Path
) -> dict[str, NDArray[Any]]:
    if name is not None and name in arrays:
        return {name: arrays[name]}
    if name is None and arrays.keys() <= declared.keys():
        return arrays
    if len(arrays) == 1:
        return {name or _only_input(declared, path): next(iter(arrays.values()))}
    raise InputError(
        f"{str(path)!r} holds the arrays {list(arrays)}, but the inputs are {[name] if name else list(declared)}; "
        "NAME=FILE takes only the array called NAME"
    )
