"""Builds the modules that take the names of onnxruntime's runtime."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from texelrt import backend
from texelrt.api.options import ONNXRUNTIME_VERSION
from texelrt.glsl import errors
from texelrt.standin.installed import PACKAGE, StandInModule, installed_module

_NATIVE = f"{PACKAGE}.capi.onnxruntime_pybind11_state"

# The names of `texelrt.__all__` that onnxruntime does not have.
_OWN_NAMES = (
    "Denoiser DeviceError DeviceInfo DeviceTensor InputError LimitError Limits ModelError Stats TexelError TextureView "
    "UnsupportedError devices export replace_onnxruntime"
)

# onnxruntime raises `Fail` and `RuntimeException` for causes of every kind, so here they catch every error.
_ERRORS: dict[str, type[errors.TexelError]] = {
    "DeviceReset": errors.DeviceError,
    "EngineError": errors.DeviceError,
    "EPFail": errors.DeviceError,
    "Fail": errors.TexelError,
    "InvalidArgument": errors.InputError,
    "InvalidGraph": errors.ModelError,
    "InvalidProtobuf": errors.UndecodableModelError,
    "NoSuchFile": errors.MissingModelError,
    "NotImplemented": errors.UnsupportedError,
    "RuntimeException": errors.TexelError,
}
for _never_raised in ("ModelLoadCanceled", "ModelLoaded", "ModelRequiresCompilation", "NoModel", "NotFound"):
    _ERRORS[_never_raised] = type(_never_raised, (errors.TexelError,), {"__module__": _NATIVE})

# What the tools take from the extension: work on weights and schemas, in which no session has a part.
_FOR_TOOLS = ("quantize_", "pack_", "get_all_operator_schema", "get_all_opkernel_def", "schemadef", "opkernel")


class SparseTensor:
    """Clients name it in annotations, as a type that `run` may return. Here it never does."""

    def __init__(self, *arguments: object) -> None:
        raise errors.UnsupportedError("sparse tensors cannot be fed to texelrt")


class _Module(StandInModule):
    def __getattr__(self, name: str) -> Any:
        if (tool := sys.modules.get(f"{self.__name__}.{name}")) is not None:  # imported before the replacement
            return tool
        if self.__name__.endswith("_state") and name.startswith(_FOR_TOOLS):
            with suppress(ImportError):
                return getattr(installed_module(_NATIVE), name)
        raise AttributeError(f"texelrt stands in for {self.__name__}, and has no {name!r}")


def stand_in_modules(installed: ModuleSpec | None) -> dict[str, ModuleType]:
    """Their search paths are the installed package's, so that its tools are found, and import these modules."""
    texelrt = import_module("texelrt")
    interface = {name: getattr(texelrt, name) for name in texelrt.__all__ if name not in _OWN_NAMES.split()}
    interface |= {"SessionIOBinding": texelrt.IOBinding, "SparseTensor": SparseTensor}
    build = {"__version__": ONNXRUNTIME_VERSION, "package_name": PACKAGE}
    functions = {name: getattr(backend, name) for name in ("is_compatible", "prepare", "run", "supports_device")}
    folders = list((installed and installed.submodule_search_locations) or ())
    modules = [
        _module(PACKAGE, interface | build | {"version": ONNXRUNTIME_VERSION, "cuda_version": ""}, folders),
        _module(f"{PACKAGE}.capi", {}, [os.path.join(folder, "capi") for folder in folders]),
        _module(_NATIVE, interface | _ERRORS),
        _module(f"{PACKAGE}.capi._pybind_state", interface | _ERRORS),
        _module(f"{PACKAGE}.capi.onnxruntime_inference_collection", interface | {"Session": texelrt.InferenceSession}),
        _module(f"{PACKAGE}.capi.build_and_package_info", build),
        _module(f"{PACKAGE}.backend", functions, []),
        _module(f"{PACKAGE}.backend.backend", functions | {"OnnxRuntimeBackend": backend.TexelBackend}),
        _module(f"{PACKAGE}.backend.backend_rep", {"OnnxRuntimeBackendRep": backend.PreparedModel}),
    ]
    modules[0].__file__ = installed.origin if installed else __file__
    by_name = {module.__name__: module for module in modules}
    for module in modules[1:]:
        parent, _, child = module.__name__.rpartition(".")
        setattr(by_name[parent], child, module)
    return by_name


def _module(name: str, contents: Mapping[str, object], folders: list[str] | None = None) -> ModuleType:
    """With `folders` it is a package. `importlib.util.find_spec`, with which clients look for it, needs the spec."""
    module = _Module(name, "texelrt, in the place of onnxruntime.")
    vars(module).update(contents)
    module.__spec__ = ModuleSpec(name, None, origin="texelrt")
    if folders is not None:
        module.__path__ = module.__spec__.submodule_search_locations = folders
    module.__package__ = module.__spec__.parent
    return module
