"""The functions of Vulkan's C interface that texelrt calls, and what their results mean."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int32, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

from texelrt.device.protocol import OutOfMemoryError
from texelrt.device.vulkan.structs import Struct
from texelrt.glsl.errors import DeviceError

INSTALL_ADVICE = (
    "Install the GPU's graphics driver. On Debian or Ubuntu, `apt-get install libvulkan1 mesa-vulkan-drivers` adds the "
    "Vulkan loader and Mesa's drivers."
)
TIMEOUT = 2
_OUT_OF_MEMORY, _DEVICE_LOST = (-1, -2, -5, -10), -4
_FAILURES = {
    -1: "OUT_OF_HOST_MEMORY",
    -2: "OUT_OF_DEVICE_MEMORY",
    -3: "INITIALIZATION_FAILED",
    -4: "DEVICE_LOST",
    -5: "MEMORY_MAP_FAILED",
    -6: "LAYER_NOT_PRESENT",
    -7: "EXTENSION_NOT_PRESENT",
    -8: "FEATURE_NOT_PRESENT",
    -9: "INCOMPATIBLE_DRIVER",
    -10: "TOO_MANY_OBJECTS",
    -13: "UNKNOWN",
    -1000012000: "INVALID_SHADER_NV",
    -1000069000: "OUT_OF_POOL_MEMORY",
    -1000161000: "FRAGMENTATION",
}
_LOADERS = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}

_ARGUMENTS: dict[str, Any] = {"u": c_uint32, "q": c_uint64, "p": c_void_p, "s": ctypes.POINTER(Struct)}
# Each ends in ">" if the function gives a result.
_SIGNATURES = {
    "AllocateCommandBuffers": "psp>",
    "AllocateDescriptorSets": "psp>",
    "AllocateMemory": "pspp>",
    "BeginCommandBuffer": "ps>",
    "BindBufferMemory": "pqqq>",
    "CmdBindDescriptorSets": "puquupup",
    "CmdBindPipeline": "puq",
    "CmdCopyBuffer": "pqqup",
    "CmdDispatch": "puuu",
    "CmdDispatchIndirect": "pqq",
    "CmdPipelineBarrier": "puuuupupup",
    "CmdPushConstants": "pquuup",
    "CmdResetQueryPool": "pquu",
    "CmdWriteTimestamp": "puqu",
    "CreateBuffer": "pspp>",
    "CreateCommandPool": "pspp>",
    "CreateComputePipelines": "pquspp>",
    "CreateDescriptorPool": "pspp>",
    "CreateDescriptorSetLayout": "pspp>",
    "CreateDevice": "pspp>",
    "CreateFence": "pspp>",
    "CreateInstance": "spp>",
    "CreatePipelineCache": "pspp>",
    "CreatePipelineLayout": "pspp>",
    "CreateQueryPool": "pspp>",
    "CreateShaderModule": "pspp>",
    "DestroyBuffer": "pqp",
    "DestroyCommandPool": "pqp",
    "DestroyDescriptorPool": "pqp",
    "DestroyPipeline": "pqp",
    "DestroyPipelineCache": "pqp",
    "DestroyQueryPool": "pqp",
    "DestroyShaderModule": "pqp",
    "EndCommandBuffer": "p>",
    "EnumerateDeviceExtensionProperties": "pppp>",
    "EnumeratePhysicalDevices": "ppp>",
    "FreeMemory": "pqp",
    "GetBufferMemoryRequirements": "pqs",
    "GetDeviceQueue": "puup",
    "GetFenceStatus": "pq>",
    "GetMemoryHostPointerPropertiesEXT": "pups>",
    "GetPhysicalDeviceCooperativeMatrixPropertiesKHR": "ppp>",
    "GetPhysicalDeviceFeatures2": "ps",
    "GetPhysicalDeviceMemoryProperties": "ps",
    "GetPhysicalDeviceProperties2": "ps",
    "GetPhysicalDeviceQueueFamilyProperties": "ppp",
    "GetPipelineCacheData": "pqpp>",
    "GetQueryPoolResults": "pquuqpqu>",
    "MapMemory": "pqqqup>",
    "QueueSubmit": "pupq>",
    "ResetCommandPool": "pqu>",
    "ResetFences": "pup>",
    "UpdateDescriptorSets": "pupup",
    "WaitForFences": "pupuq>",
}


@cache
def _loader() -> Any:
    name = _LOADERS.get(sys.platform, "libvulkan.so.1")
    try:
        library = ctypes.CDLL(name)
    except OSError as error:
        raise DeviceError(f"Vulkan's loader did not open ({error}). {INSTALL_ADVICE}") from None
    for finder in (library.vkGetInstanceProcAddr, library.vkGetDeviceProcAddr):
        finder.argtypes, finder.restype = [c_void_p, c_char_p], c_void_p
    return library


class Functions:
    """`vk.CmdDispatch(...)` calls vkCmdDispatch of one instance or device. Each is looked up at its first use."""

    def __init__(self, subject: str, handle: int | None = None, *, of_device: bool = False) -> None:
        self.subject, self.handle = subject, handle
        self.loss = ""  # the failure that told of the device's loss
        self._find = _loader().vkGetDeviceProcAddr if of_device else _loader().vkGetInstanceProcAddr

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        address = self._find(self.handle, f"vk{name}".encode())
        if not address:
            raise DeviceError(f"{self.subject} has no vk{name}")
        arguments, gives, _ = _SIGNATURES[name].partition(">")
        # A call that only records keeps Python's lock: a thread that is planning would hold that for 5 ms after each.
        convention = ctypes.PYFUNCTYPE if name.startswith("Cmd") else ctypes.CFUNCTYPE
        function: Callable[..., Any] = convention(c_int32 if gives else None, *map(_ARGUMENTS.__getitem__, arguments))(
            address
        )
        setattr(self, name, function)
        return function

    def call(self, name: str, *arguments: Any) -> int:
        """Its result, unless that is a failure."""
        result: int = getattr(self, name)(*arguments)
        if result < 0:
            raise self.failure(name, result)
        return result

    def failure(self, name: str, result: int) -> DeviceError:
        meaning = f"VK_ERROR_{_FAILURES[result]}" if result in _FAILURES else f"the result {result}"
        message = f"{self.subject} failed in vk{name} with {meaning}"
        if result in _OUT_OF_MEMORY:
            return OutOfMemoryError(f"{message}: it is out of memory")
        if result == _DEVICE_LOST:
            message = self.loss = f"{message}: the device was lost, so the process must be restarted"
        return DeviceError(message)

    def create(self, name: str, description: Any) -> int:
        """The handle from a device's function like `CreateFence`."""
        made = c_uint64()
        self.call(name, self.handle, description, None, byref(made))
        return made.value

    def listed(self, name: str, kind: Any, *arguments: Any) -> list[Any]:
        """The items from a function like `EnumeratePhysicalDevices`."""
        call = self.call if _SIGNATURES[name].endswith(">") else lambda _, *given: getattr(self, name)(*given)
        count = c_uint32()
        call(name, *arguments, byref(count), None)
        items = (kind * count.value)(*[kind() for _ in range(count.value)])
        if count.value:
            call(name, *arguments, byref(count), items)
        return list(items[: count.value])
