"""Run ONNX models on any GPU with nothing but its graphics driver."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from texelrt.api.io_binding import IOBinding, OrtValue
    from texelrt.api.options import (
        ExecutionMode,
        ExecutionOrder,
        GraphOptimizationLevel,
        NodeArg,
        RunOptions,
        SessionOptions,
        disable_telemetry_events,
        enable_telemetry_events,
        get_all_providers,
        get_available_providers,
        get_device,
        preload_dlls,
        set_default_logger_severity,
        set_default_logger_verbosity,
    )
    from texelrt.api.session import InferenceSession, Stats
    from texelrt.denoising.denoiser import Denoiser
    from texelrt.device.opengl.device import DeviceInfo, devices
    from texelrt.device.opengl.views import TextureView
    from texelrt.glsl.errors import DeviceError, InputError, LimitError, ModelError, TexelError, UnsupportedError
    from texelrt.limits import Limits
    from texelrt.loading.graph import ModelMetadata
    from texelrt.runtime.device_tensor import DeviceTensor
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
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "Stats",
    "TexelError",
    "TextureView",
    "UnsupportedError",
    "devices",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "export",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# Searched in this order, the lightest first, so that `import texelrt` itself loads nothing.
_MODULES = (
    "glsl.errors",
    "limits",
    "loading.graph",
    "api.options",
    "device.opengl.device",
    "api.session",
    "web.export",
    "denoising.denoiser",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            found = getattr(import_module(f"texelrt.{module}"), name, None)
            if found is not None:
                globals()[name] = found
                return found
    raise AttributeError(f"module 'texelrt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
