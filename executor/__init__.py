"""Run ONNX models on any GPU with nothing but its graphics driver."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from texelrt.api.allocators import (
        OrtAllocatorType,
        OrtArenaCfg,
        OrtMemoryInfo,
        OrtMemType,
        create_and_register_allocator,
        create_and_register_allocator_v2,
        set_global_thread_pool_sizes,
    )
    from texelrt.api.io_binding import IOBinding
    from texelrt.api.options import (
        ExecutionMode,
        ExecutionOrder,
        GraphOptimizationLevel,
        NodeArg,
        OrtExecutionProviderDevicePolicy,
        RunOptions,
        SessionOptions,
        disable_telemetry_events,
        enable_telemetry_events,
        get_all_providers,
        get_available_providers,
        get_build_info,
        get_device,
        get_ep_devices,
        get_version_string,
        has_collective_ops,
        preload_dlls,
        print_debug_info,
        set_default_logger_severity,
        set_default_logger_verbosity,
        set_seed,
    )
    from texelrt.api.ort_value import OrtDevice, OrtValue, copy_tensors
    from texelrt.api.session import InferenceSession
    from texelrt.api.stats import Stats
    from texelrt.denoising.denoiser import Denoiser
    from texelrt.device.discovery import devices
    from texelrt.device.opengl.views import TextureView
    from texelrt.device.protocol import DeviceInfo
    from texelrt.glsl.errors import DeviceError, InputError, LimitError, ModelError, TexelError, UnsupportedError
    from texelrt.limits import Limits
    from texelrt.loading.graph import ModelMetadata
    from texelrt.runtime.device_tensor import DeviceTensor
    from texelrt.standin.replacement import replace_onnxruntime
    from texelrt.web.export import export

__version__ = "0.1.0"

__all__ = [
    "Denoiser",
    "DeviceError",
    "DeviceInfo",
    "DeviceTensor",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "LimitError",
    "Limits",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "Stats",
    "TexelError",
    "TextureView",
    "UnsupportedError",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "devices",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "export",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "print_debug_info",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

# Each name's module is imported at its first use, so that `import texelrt` itself loads nothing.
_NAMES_BY_MODULE = {
    "api.allocators": "OrtAllocatorType OrtArenaCfg OrtMemType OrtMemoryInfo create_and_register_allocator "
    "create_and_register_allocator_v2 set_global_thread_pool_sizes",
    "api.io_binding": "IOBinding",
    "api.options": "ExecutionMode ExecutionOrder GraphOptimizationLevel NodeArg OrtExecutionProviderDevicePolicy "
    "RunOptions SessionOptions disable_telemetry_events enable_telemetry_events get_all_providers "
    "get_available_providers get_build_info get_device get_ep_devices get_version_string "
    "has_collective_ops preload_dlls print_debug_info set_default_logger_severity "
    "set_default_logger_verbosity set_seed",
    "api.ort_value": "OrtDevice OrtValue copy_tensors",
    "api.session": "InferenceSession",
    "api.stats": "Stats",
    "denoising.denoiser": "Denoiser",
    "device.discovery": "devices",
    "device.opengl.views": "TextureView",
    "device.protocol": "DeviceInfo",
    "glsl.errors": "DeviceError InputError LimitError ModelError TexelError UnsupportedError",
    "limits": "Limits",
    "loading.graph": "ModelMetadata",
    "runtime.device_tensor": "DeviceTensor",
    "standin.replacement": "replace_onnxruntime",
    "web.export": "export",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'texelrt' has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(f"texelrt.{_MODULE_OF[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


class _FormerModule(ModuleType):
    """Where pickles of release 0.1.0 look for a public name, or for a part of a loaded model."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools probe every module for such names, and must not set off an import
            raise AttributeError(name)
        return getattr(import_module(f"texelrt.{_MODULE_OF.get(name, 'loading.graph')}"), name)


for _former in ("denoiser", "device.device", "graph", "io_binding", "options", "session"):
    sys.modules[f"texelrt.{_former}"] = _FormerModule(f"texelrt.{_former}")
