"""onnxruntime's `OrtValue`, over arrays and device tensors. Any device type but "cpu" means the session's GPU."""

from __future__ import annotations

import itertools
import math
import operator
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from texelrt.api.allocators import OrtMemoryInfo
from texelrt.glsl.errors import InputError, UnsupportedError
from texelrt.glsl.ir.kinds import Array, DType
from texelrt.loading.value_types import DTYPES, ELEMENT_TYPES, tensor_type_text
from texelrt.runtime.device_tensor import DeviceTensor

if TYPE_CHECKING:
    from texelrt.api.session import InferenceSession

# A graphics driver gives out no addresses, so a value on the GPU has a handle for its pointer. Handles lie above every
# address of the host, and so far apart that a pointer into one value is never another's.
_FIRST_HANDLE = 2**62
_new_handles = itertools.count(_FIRST_HANDLE, 2**36)
_by_handle: weakref.WeakValueDictionary[int, OrtValue] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class OrtDevice:
    _name: str
    _id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        return OrtDevice(ort_device_name.lower(), device_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        """onnxruntime's number for the CPU, or for a GPU."""
        return int(self._name != "cpu")

    def device_vendor_id(self) -> int:
        """onnxruntime's number for no particular vendor."""
        return 0

    def device_mem_type(self) -> int:
        """onnxruntime's number for a device's ordinary memory."""
        return 0


class OrtValue:
    """One that is made for the GPU goes there when a session is first fed it, since only that tells which GPU."""

    _handle = 0

    def __init__(self, value: Array | DeviceTensor | list[Any] | None, device_type: str = "cpu") -> None:
        self._value = np.asarray(value) if isinstance(value, np.generic) else value
        self._device_type = device_type.lower()

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """On "cpu" it shares the array's memory."""
        return cls(np.asarray(numpy_obj) if device_type.lower() == "cpu" else np.array(numpy_obj), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """The array's bits as elements of another type of their size, such as bfloat16."""
        dtype = _dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize or dtype.hasobject or data.dtype.hasobject:
            raise InputError(f"an array of {data.dtype} cannot be read as {dtype}")
        return cls(data.view(_addressable(dtype, "the array")))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        place = device_type if memory_info is None else memory_info.name
        return cls(np.zeros(_sizes(shape, "an OrtValue"), _dtype_of(element_type)), place)

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        """It shares the memory of `data`, which is a tensor on the host that has `__dlpack__`."""
        try:
            return cls(np.from_dlpack(data))
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise InputError(f"from_dlpack takes a tensor in the host's memory, and no capsule: {error}") from None

    def numpy(self) -> Array:
        return np.asarray(self._tensor)

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return tensor_type_text(self._tensor.dtype)

    def element_type(self) -> int:
        return ELEMENT_TYPES[np.dtype(object) if self._tensor.dtype.kind in "US" else self._tensor.dtype]

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self._tensor.shape) * self._tensor.dtype.itemsize

    def device_name(self) -> str:
        return self._device_type

    def data_ptr(self) -> int:
        """On "cpu", the address of its elements. Elsewhere a handle, which only an `IOBinding` can follow."""
        _addressable(self._tensor.dtype, "the OrtValue")
        if self._device_type == "cpu":
            self._value = np.asarray(self._value, order="C")
            return self._value.ctypes.data
        if _by_handle.get(self._handle) is not self:  # a copy needs its own
            self._handle = next(_new_handles)
            _by_handle[self._handle] = self
        return self._handle

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | DeviceTensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and not any(isinstance(item, dict) for item in self._value)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, np_arr: Array | OrtValue) -> None:
        self._assign(np.array(np_arr), "the array")

    @property
    def _tensor(self) -> Array | DeviceTensor:
        if not isinstance(self._value, np.ndarray | DeviceTensor):
            raise InputError("the OrtValue holds no tensor; `run` and `copy_outputs_to_cpu` give sequences and maps")
        return self._value

    def _assign(self, value: Array | DeviceTensor, subject: str) -> None:
        self._require(value.dtype, value.shape, subject)
        if not isinstance(self._value, np.ndarray) or self._device_type != "cpu":
            self._value = value
        elif self._value.flags.writeable:
            self._value[...] = value
        else:
            raise InputError(f"{subject} cannot be written to an OrtValue whose array is read-only")

    def _require(self, dtype: DType, shape: Sequence[int], subject: str) -> None:
        if (list(shape), dtype) != (self.shape(), self._tensor.dtype):
            raise InputError(
                f"{subject} is {dtype} {list(shape)}, and the OrtValue {self._tensor.dtype} {self.shape()}"
            )

    def _for_session(self, session: InferenceSession) -> Any:
        if self._device_type != "cpu" and isinstance(self._value, np.ndarray) and self._value.dtype.kind not in "OUS":
            self._value = session.to_device(self._value)
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=bool(copy)) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if self._device_type != "cpu":
            raise BufferError("a graphics driver's memory cannot be shared through DLPack; use numpy()")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the host, which is the only place from which it exports


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise InputError(f"there are {len(src)} tensors to copy, and {len(dst)} to fill")
    for source, target in zip(src, dst):
        target.update_inplace(source)


def value_at(pointer: int, device_type: str, element_type: Any, shape: Sequence[int], subject: str) -> OrtValue:
    """What a caller's pointer refers to. Memory of the host is not copied, and is the caller's to keep alive."""
    dtype, sizes = _addressable(_dtype_of(element_type), subject), _sizes(shape, subject)
    if not isinstance(pointer, int | np.integer):
        raise InputError(f"the pointer of {subject} must be an integer, not {type(pointer).__name__}")
    if (known := _by_handle.get(int(pointer))) is not None:
        known._require(dtype, sizes, subject)
        return known
    if pointer >= _FIRST_HANDLE:
        raise InputError(f"the pointer of {subject} is not the data_ptr() of an OrtValue that still exists")
    if device_type.lower() != "cpu":
        raise UnsupportedError(
            f"{subject} is bound to a pointer on {device_type!r}, which a graphics driver cannot reach; "
            'bind memory on "cpu", or an OrtValue'
        )
    byte_count = math.prod(sizes) * dtype.itemsize
    if not byte_count:  # PyTorch's pointer to no elements is null
        return OrtValue(np.empty(sizes, dtype))
    if pointer <= 0 or byte_count > sys.maxsize:
        raise InputError(f"{subject} cannot be {dtype} {list(sizes)} at the pointer {pointer}")
    interface = {"data": (int(pointer), False), "shape": (byte_count,), "typestr": "|u1", "version": 3}
    return OrtValue(np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype).reshape(sizes))


def _sizes(shape: Sequence[int], subject: str) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, [shape] if isinstance(shape, int) else shape))
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes):
        raise InputError(f"the shape of {subject} must be a list of sizes, not {shape!r}")
    return sizes


def _addressable(dtype: DType, subject: str) -> DType:
    """onnxruntime packs elements of fewer than 8 bits, where NumPy gives each a byte."""
    if dtype.kind in "OUS" or dtype.name.startswith(("int2", "uint2", "int4", "uint4", "float4", "float6")):
        raise UnsupportedError(f"{subject} holds {dtype}, which cannot be passed as raw memory")
    return dtype


def _dtype_of(element_type: Any) -> DType:
    """`element_type` is NumPy's type, or ONNX's number for it."""
    try:
        return DTYPES[element_type] if isinstance(element_type, int) else np.dtype(element_type)
    except (KeyError, TypeError):
        raise InputError(f"{element_type!r} is not an element type") from None
