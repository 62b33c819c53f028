"""onnxruntime's `IOBinding`. Any device type but "cpu" means the session's GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from texelrt.api.options import RunOptions
from texelrt.api.ort_value import OrtValue as OrtValue  # pickles look for it here
from texelrt.api.ort_value import value_at
from texelrt.glsl.errors import InputError
from texelrt.glsl.ir.kinds import Array
from texelrt.runtime.device_tensor import DeviceTensor

if TYPE_CHECKING:
    from texelrt.api.session import InferenceSession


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

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Each run reads the memory anew, so it must outlive the binding."""
        self._inputs[name] = value_at(buffer_ptr, device_type, element_type, shape, f"input {name!r}")

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[name] = device_type.lower()
        elif element_type is None or shape is None:
            raise InputError(f"output {name!r} is bound to a pointer, so it needs an element_type and a shape")
        else:
            self._outputs[name] = value_at(buffer_ptr, device_type, element_type, shape, f"output {name!r}")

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

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        return self.get_outputs()

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [_host_copy(value._value) for value in self.get_outputs()]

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
            result = OrtValue(value, place)
            if isinstance(bound, OrtValue):
                bound._assign(result._tensor, f"output {name!r}")
            results.append(bound if isinstance(bound, OrtValue) else result)
        self._results = results


def unwrapped(feed: Mapping[str, Any], session: InferenceSession) -> dict[str, Any]:
    return {name: value._for_session(session) if isinstance(value, OrtValue) else value for name, value in feed.items()}


def _host_copy(value: Any) -> Any:
    if isinstance(value, list):
        return [_host_copy(item) for item in value]
    return np.array(value) if isinstance(value, np.ndarray | DeviceTensor) else value
