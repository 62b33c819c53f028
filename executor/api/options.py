"""The parts of onnxruntime's interface around a session, so that `import texelrt as onnxruntime` works.

Settings that tune a CPU, an allocator or onnxruntime's graph optimiser are accepted and have no effect. One that
would change a model's results is refused.
"""

from __future__ import annotations

import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from importlib import import_module

from texelrt.device.discovery import devices
from texelrt.glsl.errors import InputError, UnsupportedError
from texelrt.limits import Limits
from texelrt.loading.graph import Dimension, ValueInfo

PROVIDER = "TexelExecutionProvider"
CPU_PROVIDER = "CPUExecutionProvider"
ONNXRUNTIME_VERSION = "1.32.0"  # whose interface this is

random_seed: int | None = None  # for the sessions that are opened from now on

# Indexed by onnxruntime's severity: verbose, info, warning, error, fatal.
_LOG_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


# With slots, a misspelt setting is an AttributeError, as it is in onnxruntime.
@dataclass(kw_only=True, slots=True)
class SessionOptions:
    """Only `limits`, `enable_mem_reuse`, `optimized_model_filepath` and the profile's two settings have an effect."""

    limits: Limits = field(default_factory=Limits)
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key, "SessionOptions")

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """No effect: every plan is already made for the sizes that are fed."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """No effect: every plan is already made for the sizes that are fed."""

    def add_provider(self, provider: str, options: dict[str, str]) -> None:
        """No effect: every model runs on texelrt's own provider."""

    def add_provider_for_devices(self, devices: Sequence[object], options: Mapping[str, str]) -> None:
        """No effect."""

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """No effect."""

    def set_provider_selection_policy_delegate(self, delegate: Callable[..., object]) -> None:
        """No effect."""

    def has_providers(self) -> bool:
        """None is ever added."""
        return False

    def register_custom_ops_library(self, path: str) -> None:
        """No effect: a model that uses the library's operators is refused when it is opened."""

    def add_initializer(self, name: str, value: object) -> None:
        raise UnsupportedError(f"the initializer {name!r} cannot be replaced through SessionOptions; edit the model")

    def add_external_initializers(self, names: list[str], values: list[object]) -> None:
        raise UnsupportedError("initializers cannot be given through SessionOptions; open the model by its path")

    def add_external_initializers_from_files_in_memory(self, *names_buffers_and_lengths: Sequence[object]) -> None:
        self.add_external_initializers([], [])


@dataclass(kw_only=True, slots=True)
class RunOptions:
    """Only `terminate` has an effect: set from any thread, it ends the runs that were given these options."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key, "RunOptions")


def _entry(entries: dict[str, str], key: str, owner: str) -> str:
    if key not in entries:
        raise RuntimeError(f"{owner} has no entry {key!r}")  # the type that onnxruntime's callers catch
    return entries[key]


@dataclass(frozen=True)
class NodeArg:
    """An input or output. As in onnxruntime, `shape` is empty both for a scalar and where the rank is unknown."""

    name: str
    type: str
    shape: list[Dimension] = field(hash=False)

    @classmethod
    def from_value_info(cls, info: ValueInfo) -> NodeArg:
        shaped = info.type.element if info.type.kind == "optional" and info.type.element else info.type
        return cls(info.name, info.type.text, list(shaped.shape or ()))


def get_available_providers() -> list[str]:
    """The CPU provider is listed because clients ask for it by name, after checking that it is here."""
    return [PROVIDER, CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    return "GPU"


def get_ep_devices() -> list[object]:
    """Empty, since no provider can be chosen by its device. `devices` lists the GPUs."""
    return []


def has_collective_ops() -> bool:
    return False


def get_version_string() -> str:
    """The version of the onnxruntime whose interface texelrt follows."""
    return ONNXRUNTIME_VERSION


def get_build_info() -> str:
    version = import_module("texelrt").__version__
    return f"ORT Build Info: texelrt={version}, interface={ONNXRUNTIME_VERSION}, build type=Release"


def print_debug_info() -> None:
    print(get_build_info(), *devices(), sep="\n")


def set_seed(seed: int) -> None:
    """Each session that is opened afterwards draws the same random numbers, which are not onnxruntime's."""
    global random_seed
    whole = operator.index(seed)
    random_seed = (whole ^ whole >> 32) & 0xFFFFFFFF


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the "texelrt" logger, from 0 (verbose) to 4 (fatal)."""
    if severity not in range(len(_LOG_LEVELS)):
        raise InputError(f"the log severity must be 0 (verbose) to 4 (fatal), not {severity!r}")
    logging.getLogger("texelrt").setLevel(_LOG_LEVELS[severity])


def set_default_logger_verbosity(verbosity: int) -> None:
    """No effect: there is one level of debug messages."""


def enable_telemetry_events() -> None:
    """No effect: texelrt has no telemetry."""


def disable_telemetry_events() -> None:
    """No effect: texelrt has no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """No effect: texelrt needs no CUDA libraries."""
