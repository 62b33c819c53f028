"""ONNX's standard backend interface, and the `run` that onnxruntime adds to it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from texelrt.api.session import InferenceSession
from texelrt.glsl.errors import DeviceError, InputError, UnsupportedError
from texelrt.limits import Limits
from texelrt.loading.loader import load_model
from texelrt.loading.support import require_support

__all__ = ["PreparedModel", "is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]

_SESSION_KEYWORDS = ("sess_options", "backend", "precision")


class PreparedModel(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict by name, a list in the model's order, or one array. Outputs index by position or name."""
        feeds = _by_name(inputs, [each.name for each in self.session.get_inputs()])
        outputs: tuple[Any, ...] = namedtupledict("Outputs", [each.name for each in self.session.get_outputs()])(
            *self.session.run(None, feeds)
        )
        return outputs


Preparable = onnx.ModelProto | str | os.PathLike[str] | bytes | InferenceSession | PreparedModel


class TexelBackend(Backend):
    """To ONNX's tools a device is where the arrays are, so it is "CPU"; "GPU" means the same, and "GPU:1" picks one."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind, _, number = device.partition(":")
        return kind in ("CPU", "GPU") and (not number or number.isdecimal())

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str | None = "CPU", **kwargs: Any) -> bool:
        try:
            require_support(load_model(model, Limits()))
        except UnsupportedError:
            return False
        return cls.supports_device(device or "CPU")

    @classmethod
    def prepare(cls, model: Preparable, device: str | None = "CPU", **kwargs: Any) -> PreparedModel:
        """`sess_options`, `backend` and `precision` go to the `InferenceSession`. Other keywords have no effect."""
        if isinstance(model, PreparedModel):
            return model
        if isinstance(model, InferenceSession):
            return PreparedModel(model)
        device = device or "CPU"
        if not cls.supports_device(device):
            raise DeviceError(f'the device must be "CPU", "GPU" or "GPU:<number>", not {device!r}')
        kind, _, number = device.partition(":")
        settings = {name: kwargs[name] for name in _SESSION_KEYWORDS if name in kwargs}
        return PreparedModel(
            InferenceSession(model, device=int(number) if kind == "GPU" and number else None, **settings)
        )

    @classmethod
    def run_model(cls, model: Preparable, inputs: Any, device: str | None = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        prepared = cls.prepare(model, device, **kwargs)
        with nullcontext() if isinstance(model, PreparedModel | InferenceSession) else prepared.session:
            return prepared.run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """A list of inputs leaves out those that the node omits. `opset_version` is by default the newest."""
        feeds = _by_name(inputs, list(filter(None, node.input)))
        declared = [_value_info(name, value) for name, value in feeds.items()]
        graph = helper.make_graph([node], "node", declared, [onnx.ValueInfoProto(name=y) for y in node.output if y])
        newest = onnx.defs.C.schema_version_map().get(node.domain, (1, 1))[1]
        opsets = {"": onnx.defs.onnx_opset_version(), node.domain: kwargs.get("opset_version", newest)}
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()])
        return cls.run_model(model, feeds, device, **kwargs)


def run(model: Preparable, inputs: Any, device: str | None = None, **kwargs: Any) -> list[Any]:
    """`run_model` as onnxruntime's backend has it, which gives a list."""
    return list(TexelBackend.run_model(model, inputs, device, **kwargs))


def _by_name(inputs: Any, names: Sequence[str]) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(names):
            raise InputError(f"{len(values)} inputs are given, and the model takes {list(names)}")
        inputs = dict(zip(names, values))
    return {name: numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for name, x in inputs.items()}


def _value_info(name: str, value: Any) -> onnx.ValueInfoProto:
    """A list is a sequence."""
    if isinstance(value, list):
        dtype = np.asarray(value[0]).dtype if value else np.dtype(np.float32)
        return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
    array = np.asarray(value)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


is_compatible = TexelBackend.is_compatible
prepare = TexelBackend.prepare
run_model = TexelBackend.run_model
run_node = TexelBackend.run_node
supports_device = TexelBackend.supports_device
