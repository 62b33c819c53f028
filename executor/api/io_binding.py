"""onnxruntime's `OrtValue` and `IOBinding`, over device tensors. Any device type but "cpu" means the session's GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from texelrt.api.options import RunOptions
from texelrt.glsl.errors import InputError, UnsupportedError
from texelrt.glsl.ir.kinds import Array, DType
from texelrt.loading.value_types import DTYPES, tensor_type_text
from texelrt.runtime.device_tensor import DeviceTensor

if TYPE_CHECKING:
    from texelrt.api.session import InferenceSession


class OrtValue:
    """One that is made for the GPU goes there when a session is first fed it, since only that tells which GPU."""

    def __init__(self, value: Array | DeviceTensor, device_type: str = "cpu") -> None:
        self._value, self._device_type = value, device_type.lower()

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """On "cpu" it shares the array's memory."""
        return cls(np.asarray(numpy_obj) if device_type.lower() == "cpu" else np.array(numpy_obj), device_type)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls(np.zeros(shape, _dtype_of(element_type)), device_type)

    def numpy(self) -> Array:
        return np.asarray(self._value)

    def shape(self) -> list[int]:
        return list(self._value.shape)

    def data_type(self) -> str:
        return tensor_type_text(self._value.dtype)

    def element_type(self) -> int:
        return next(number for number, dtype in DTYPES.items() if dtype == self._value.dtype)

    def device_name(self) -> str:
        return self._device_type

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, np_arr: Array) -> None:
        self._assign(np.array(np_arr), "the array")

    def _assign(self, value: Array | DeviceTensor, subject: str) -> None:
        if (value.shape, value.dtype) != (self._value.shape, self._value.dtype):
            raise InputError(
                f"{subject} is {value.dtype} {list(value.shape)}, and the OrtValue {self._value.dtype} {self.shape()}"
            )
        if isinstance(self._value, np.ndarray) and self._device_type == "cpu":
            self._value[...] = value
        else:
            self._value = value

    def _for_session(self, session: InferenceSession) -> Array | DeviceTensor:
        if self._device_type != "cpu" and isinstance(self._value, np.ndarray) and self._value.dtype.kind not in "OUS":
            self._value = session.to_device(self._value)
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=bool(copy)) if copy else np.asarray(self.numpy(), dtype)


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | str] = {}  # a value to fill, or the device type for a new one
        self._results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(self, name: str, *arguments: Any, **keywords: Any) -> None:
        raise UnsupportedError(f"input {name!r} cannot be bound to a pointer; use bind_ortvalue_input")

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is not None:
            raise UnsupportedError(f"output {name!r} cannot be bound to a pointer; use bind_ortvalue_output")
        self._outputs[name] = device_type.lower()

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = None

    def get_outputs(self) -> list[OrtValue]:
        if self._results is None:
            raise InputError("there are no outputs before run_with_iobinding has been called")
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(value.numpy()) for value in self.get_outputs()]

    def synchronize_inputs(self) -> None:
        """No effect: the device does its work in order."""

    def synchronize_outputs(self) -> None:
        self._session.synchronize()

    def _run(self, session: InferenceSession, run_options: RunOptions | None) -> None:
        if not self._outputs:
            raise InputError("no output is bound")
        places = [each if isinstance(each, str) else each.device_name() for each in self._outputs.values()]
        feed = unwrapped(self._inputs, session)
        kept = [name for name, place in zip(self._outputs, places) if place != "cpu"]
        values = session.run(list(self._outputs), feed, run_options, keep_on_device=kept)
        results = []
        for (name, bound), place, value in zip(self._outputs.items(), places, values):
            result = wrapped(name, value, place)
            if isinstance(bound, OrtValue):
                bound._assign(result._value, f"output {name!r}")
            results.append(bound if isinstance(bound, OrtValue) else result)
        self._results = results


def unwrapped(feed: Mapping[str, Any], session: InferenceSession) -> dict[str, Any]:
    return {name: value._for_session(session) if isinstance(value, OrtValue) else value for name, value in feed.items()}


def wrapped(name: str, value: Any, device_type: str = "cpu") -> OrtValue:
    if not isinstance(value, np.ndarray | DeviceTensor):
        raise UnsupportedError(f"output {name!r} is not a tensor, and an OrtValue holds only tensors; use run")
    return OrtValue(np.asarray(value) if device_type == "cpu" else value, device_type)


def _dtype_of(element_type: Any) -> DType:
    """From NumPy's type, or ONNX's number for it."""
    try:
        return DTYPES[element_type] if isinstance(element_type, int) else np.dtype(element_type)
    except (KeyError, TypeError):
        raise InputError(f"{element_type!r} is not an element type") from None
