"""Decides what inputs and outputs are, from a model's graph, shapes and names. docs/browser-page.md has the rules."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from texelrt.glsl.errors import InputError
from texelrt.glsl.ir.kinds import DEVICE_RANGES, LONG, DType, Shape, is_float
from texelrt.glsl.ir.sizes import value_of
from texelrt.glsl.ir.tensor import Tensor
from texelrt.loading.graph import Model
from texelrt.web.meanings import Meaning, meanings
from texelrt.web.planes import LEAST_SIDE, Planes, feedable, is_map_of, looks_like_picture, planes_of

Json = dict[str, Any]

_INPUT_KINDS = ("picture", "values")
_SCORE_KINDS = ("logits", "probabilities", "scores")
_OUTPUT_KINDS = (*_SCORE_KINDS, "indices", *_INPUT_KINDS)

_USUAL_RANGES = ((0, 1), (-1, 1), (0, 255))
_MEASURE_NAME = re.compile(r"box|embed|feat|hidden|landmark|keypoint", re.IGNORECASE)
_INDEX_NAME = re.compile(r"label|class", re.IGNORECASE)


class Port(NamedTuple):
    shape: Shape
    dtype: DType
    choices: int | None = None  # how many values from 0 up it can hold, where the compiler has bounded an integer


class Signature(NamedTuple):
    """The inputs and outputs for one set of shapes."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]


def signature(inputs: Mapping[str, Any], outputs: Mapping[str, Tensor]) -> Signature:
    """`inputs` have a shape and a dtype. A free size counts as its value in the trace."""

    def port(tensor: Any, choices: int | None = None) -> Port:
        return Port(tuple(map(value_of, tensor.shape)), tensor.dtype, choices)

    def choices(tensor: Tensor) -> int | None:
        least, most = map(value_of, tensor.bounds)
        return most + 1 if tensor.dtype.kind in "iu" and least == 0 and 0 < most < _widest(tensor.dtype) else None

    return Signature(
        {name: port(each) for name, each in inputs.items()},
        {name: port(each, choices(each)) for name, each in outputs.items()},
    )


def _widest(dtype: DType) -> int:
    return min(int(np.iinfo(dtype).max), DEVICE_RANGES[LONG][1])


def picture_options(given: Mapping[str, Any] | None) -> Json:
    """As model.json holds them."""
    return {key: _picture_option(key, value) for key, value in (given or {}).items() if value is not None}


def _picture_option(key: str, value: Any) -> object:
    def is_number(each: Any) -> bool:
        return isinstance(each, Real) and math.isfinite(each)

    if key in ("mean", "std"):
        values = list(value) if hasattr(value, "__len__") else [value]
        if len(values) in (1, 3, 4) and all(map(is_number, values)) and (key == "mean" or all(values)):
            return [float(each) for each in values]
        raise InputError(f"a picture's {key} must be 1, 3 or 4 numbers{', none zero' * (key == 'std')}, not {value!r}")
    if key == "scale" and is_number(value) and value > 0:
        return float(value)
    if (key in ("bgr", "crop") and isinstance(value, bool)) or (key == "background" and value in ("white", "black")):
        return value
    raise InputError(
        f"{key}={value!r} is not a picture option; they are mean, std, scale (above zero), bgr and crop (booleans), "
        'and background ("white" or "black")'
    )


def present(
    model: Model, signatures: Sequence[Signature], picture: Json, labels: Sequence[str], show: Mapping[str, str] | None
) -> Json:
    """model.json's `presentation`. `show` overrides the kinds. Options and labels that fit nothing are errors."""
    ports = max(signatures, key=lambda each: sum(feedable(port.shape) is not None for port in each.inputs.values()))
    show = _checked_kinds({} if show is None else show, ports)
    pictures = _picture_inputs(ports.inputs, show, has_options=bool(picture))
    normalised = "mean" in picture or "std" in picture
    fed = {name: Meaning(None, 0, _white(ports.inputs[name], picture)) for name in pictures if not normalised}
    found = meanings(model, fed)
    outputs: dict[str, Json] = {}
    for name, port in ports.outputs.items():
        meaning = found.get(name, Meaning())
        kind = show.get(name) or _output_kind(name, port, meaning, len(labels), list(pictures.values()))
        outputs[name] = {"kind": kind}
        if port.shape:  # whatever the kind, since the page can change it
            outputs[name] |= {"axis": _class_axis(port.shape, meaning, len(labels))}
        if meaning.role == "indices" and port.choices:
            outputs[name] |= {"classes": port.choices}
        if kind == "picture":
            outputs[name] |= _picture_range(port, meaning, picture, list(pictures.values()))
    _check_normalisation(picture, ports, show, outputs, has_pictures=bool(pictures))
    if labels:
        _check_labels(len(labels), signatures, show, outputs, found)
    inputs = {name: {"kind": "picture" if name in pictures else "values"} for name in ports.inputs}
    return {"inputs": inputs, "outputs": outputs}


def _checked_kinds(show: Mapping[str, str], ports: Signature) -> Mapping[str, str]:
    if not isinstance(show, Mapping):
        raise InputError("show must map names of inputs and outputs to their kinds")
    for name, kind in show.items():
        if name not in ports.inputs and name not in ports.outputs:
            raise InputError(
                f"there is no {name!r} to show; the inputs and outputs are {[*ports.inputs, *ports.outputs]}"
            )
        is_output = name in ports.outputs
        allowed, shape = (
            (_OUTPUT_KINDS, ports.outputs[name].shape) if is_output else (_INPUT_KINDS, ports.inputs[name].shape)
        )
        if kind not in allowed:
            raise InputError(f"{name!r} cannot be shown as {kind!r}; choose from {', '.join(allowed)}")
        if kind == "picture" and not is_output and feedable(shape) is None:
            raise InputError(f"input {name!r} is {list(shape)}, not one picture with 1, 3 or 4 channels first or last")
        if kind != "values" and is_output and (0 in shape or (not shape and kind != "indices")):
            raise InputError(f"output {name!r} is {list(shape)}, which cannot be shown as {kind}")
    return show


def _possible_pictures(inputs: Mapping[str, Port], show: Mapping[str, str]) -> dict[str, Planes]:
    layouts = {name: feedable(port.shape) for name, port in inputs.items() if show.get(name) != "values"}
    return {name: planes for name, planes in layouts.items() if planes}


def _picture_inputs(inputs: Mapping[str, Port], show: Mapping[str, str], *, has_options: bool) -> dict[str, Planes]:
    able = {
        name: planes for name, port in inputs.items() if show.get(name) != "values" and (planes := feedable(port.shape))
    }
    chosen = [
        name
        for name in able
        if show.get(name) == "picture" or looks_like_picture(name, inputs[name].shape, inputs[name].dtype)
    ]
    if has_options and not chosen:  # they were given for something
        chosen = [name for name, planes in able.items() if min(planes.height, planes.width) >= LEAST_SIDE][:1]
    return {name: able[name] for name in chosen}


def _white(port: Port, picture: Json) -> float:
    return float(picture.get("scale", 1 if is_float(port.dtype) or port.dtype == np.bool_ else 255))


def _row_length(shape: Shape) -> int | None:
    """The length of each item of a batch, if that is a vector."""
    lengths = [size for size in shape[len(shape) > 1 :] if size != 1]
    return lengths[0] if len(lengths) == 1 and 0 not in shape else None


def _class_axis(shape: Shape, meaning: Meaning, labels: int) -> int:
    if meaning.axis is not None and -len(shape) <= meaning.axis < len(shape) and shape[meaning.axis] > 1:
        return meaning.axis % len(shape)
    planes = planes_of(shape)
    is_stack = planes is not None and planes.channels > 1 and min(planes.height, planes.width) > 1
    likeliest = [planes.axis] if planes and is_stack and len(shape) == 4 else []
    likeliest += [axis for axis in reversed(range(len(shape))) if shape[axis] > 1] or [0]
    return next((axis for axis in likeliest if shape[axis] == labels), likeliest[0])


def _output_kind(name: str, port: Port, meaning: Meaning, labels: int, pictures: Sequence[Planes]) -> str:
    shape, floats = port.shape, is_float(port.dtype)
    if 0 in shape:
        return "values"
    if meaning.role == "indices":
        return "indices"
    if not shape or meaning.role == "unit_vector" or _MEASURE_NAME.search(name):
        return "values"
    axis, planes = _class_axis(shape, meaning, labels), planes_of(shape)
    is_picture = looks_like_picture(name, shape, port.dtype) or is_map_of(planes, pictures)
    # Classes run along a vector, along each step of a sequence, or through the channels of a map.
    in_rows = _row_length(shape) is not None or (len(shape) <= 3 and axis == len(shape) - 1)
    in_map = planes is not None and axis == planes.axis and len(shape) == 4
    named = shape[axis] == labels and not (is_picture and planes and (not in_map or planes.channels in (1, 3, 4)))
    stated = meaning.role in ("softmax", "log_softmax") or "logit" in name.lower()
    if shape[axis] > 1 and (in_rows or in_map) and (named or stated) and port.dtype != np.bool_:
        if not floats:
            return "scores"
        return "probabilities" if meaning.least >= 0 and meaning.most <= 1 else "logits"
    if labels and not floats and _INDEX_NAME.search(name):
        return "indices"
    return "picture" if is_picture else "values"


def _fits(picture: Json, channels: int) -> bool:
    return all(len(picture.get(key, [0])) in (1, channels) for key in ("mean", "std"))


def _picture_range(port: Port, meaning: Meaning, picture: Json, pictures: Sequence[Planes]) -> Json:
    """The values of black and white where the graph gives them. Otherwise a picture is taken to be like the input."""
    for black, white in (*_USUAL_RANGES, (0, _white(port, picture))):
        if np.allclose((meaning.least, meaning.most), (black, white), rtol=0, atol=0.01 * (white - black)):
            return {"range": [black, white]}
    planes = planes_of(port.shape)
    channels = planes.channels if planes else 1
    if port.dtype == np.bool_:
        return {"range": [0, 1]}
    if channels == 1 and port.dtype != np.uint8 and all(each.channels != 1 for each in pictures):
        return {"stretch": True}  # a depth or a heat map, in units of its own
    if is_float(port.dtype) and picture.keys() & {"mean", "std"} and _fits(picture, channels):
        return {"denormalize": True}
    return {}


def _check_normalisation(
    picture: Json, ports: Signature, show: Mapping[str, str], outputs: Json, *, has_pictures: bool
) -> None:
    """A program may feed a picture to any input that can hold one, so it is enough that one of those fits."""
    able = _possible_pictures(ports.inputs, show)
    if not able or any(_fits(picture, planes.channels) for planes in able.values()):
        return
    if not has_pictures and any(each["kind"] == "picture" for each in outputs.values()):
        return
    name, planes = next(iter(able.items()))
    key = next(key for key in ("mean", "std") if len(picture.get(key, [0])) not in (1, planes.channels))
    channels = "1 channel" if planes.channels == 1 else f"{planes.channels} channels"
    raise InputError(
        f"the {key} has {len(picture[key])} numbers, but input {name!r} {list(ports.inputs[name].shape)} has {channels}"
    )


def _check_labels(
    count: int, signatures: Sequence[Signature], show: Mapping[str, str], outputs: Json, found: Mapping[str, Meaning]
) -> None:
    """A detector's or a recogniser's labels are for its program to use, so only a plain classifier's must fit."""
    for ports in signatures:
        for port in ports.outputs.values():
            if count in (port.choices, _row_length(port.shape)) or (count > 1 and count in port.shape[1:]):
                return
    counts = {}
    for name, port in signatures[0].outputs.items():
        kind, meaning = outputs[name]["kind"], found.get(name, Meaning())
        if kind == "indices":
            counts[name] = port.choices if meaning.role == "indices" else None
        elif name in show:
            counts[name] = port.shape[outputs[name]["axis"]] if kind in _SCORE_KINDS else None
        else:
            counts[name] = _row_length(port.shape) if is_float(port.dtype) and meaning.role != "unit_vector" else None
    certain = [name for name in counts if counts[name] and (outputs[name]["kind"] != "values" or all(counts.values()))]
    if certain and all(counts[name] for name in counts if outputs[name]["kind"] == "indices"):
        name = certain[0]
        raise InputError(
            f"there are {count} labels, but output {name!r} has {counts[name]} classes; "
            f"if they are not its classes, add --show {name}=values"
        )
