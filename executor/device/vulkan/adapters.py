"""Vulkan's physical devices: what each offers, as a `Target`, and opening one with just those features."""

from __future__ import annotations

from ctypes import byref, c_char_p, c_float, c_void_p
from typing import Any, Literal

from texelrt.device.protocol import DeviceInfo
from texelrt.device.vulkan import structs
from texelrt.device.vulkan.functions import INSTALL_ADVICE, Functions
from texelrt.device.vulkan.structs import array_of, chain
from texelrt.glsl.errors import DeviceError
from texelrt.glsl.target import MatrixUnit, Target, Trait

COMPUTE_STAGE = 0x20
LENT_ALIGNMENT = 2**16  # of host memory that is lent to a device
_LEAST_VERSION, _NEWEST_VERSION = 1 << 22 | 2 << 12, 1 << 22 | 3 << 12
_INVOCATIONS = 1024  # in a work group: what OpenGL promises, and so what kernels assume
_MOST_BUFFERS = 16
_GRAPHICS_QUEUE, _COMPUTE_QUEUE, _BASIC_AND_SHUFFLE = 0x1, 0x2, 0x11
_DISCRETE_GPU, _CPU = 2, 4
_NVIDIA_DRIVER = 4
_VENDORS = {0x1002: "AMD", 0x106B: "Apple", 0x10DE: "NVIDIA", 0x8086: "Intel", 0x10005: "Mesa"}
_FLOAT32, _SUBGROUP_SCOPE = 1, 3
_OPERANDS: dict[int, Literal["f16", "bf16"]] = {0: "f16", 1000141000: "bf16"}

_SIZE_CONTROL, _MATRICES, _BFLOAT16 = (
    "VK_EXT_subgroup_size_control",
    "VK_KHR_cooperative_matrix",
    "VK_KHR_shader_bfloat16",
)
_HOST_MEMORY = "VK_EXT_external_memory_host"
# The features that are enabled where they are offered, by the extension that brings them.
_FEATURES = (
    (None, structs.PhysicalDeviceFeatures2, "shaderFloat64 shaderInt16"),
    (None, structs.PhysicalDeviceVulkan11Features, "storageBuffer16BitAccess"),
    (
        None,
        structs.PhysicalDeviceVulkan12Features,
        "shaderFloat16 shaderSubgroupExtendedTypes vulkanMemoryModel vulkanMemoryModelDeviceScope "
        "descriptorBindingStorageBufferUpdateAfterBind",
    ),
    (_SIZE_CONTROL, structs.PhysicalDeviceSubgroupSizeControlFeatures, "subgroupSizeControl computeFullSubgroups"),
    (_MATRICES, structs.PhysicalDeviceCooperativeMatrixFeaturesKHR, "cooperativeMatrix"),
    (_BFLOAT16, structs.PhysicalDeviceShaderBfloat16FeaturesKHR, "shaderBFloat16Type shaderBFloat16CooperativeMatrix"),
)


def find_adapters() -> list[Adapter]:
    """Those that can run the compute path. Raises `DeviceError` if none can."""
    application = structs.ApplicationInfo(pEngineName=b"texelrt", apiVersion=_NEWEST_VERSION)
    loader, instance, failures = Functions("Vulkan"), c_void_p(), []
    found: dict[bytes, Adapter] = {}  # a GPU may have two drivers, or one that is installed twice
    try:
        description = structs.InstanceCreateInfo(pApplicationInfo=application)
        loader.call("CreateInstance", description, None, byref(instance))
        vk = Functions("Vulkan", instance.value)
        handles = vk.listed("EnumeratePhysicalDevices", c_void_p, instance)
    except DeviceError as error:
        handles, failures = [], [str(error)]
    for handle in handles:
        try:
            adapter = Adapter(vk, handle)
            found.setdefault(adapter.uuid, adapter)
        except DeviceError as error:
            failures.append(str(error))
    if not found:
        raise DeviceError(f"no Vulkan 1.2 driver opened{f' ({failures[0]})' if failures else ''}. {INSTALL_ADVICE}")
    return list(found.values())


class Adapter:
    def __init__(self, vk: Functions, handle: int) -> None:
        """Raises `DeviceError` if it offers less than the compute path assumes."""
        self._vk, self._handle = vk, handle
        basics = structs.PhysicalDeviceProperties2()
        vk.GetPhysicalDeviceProperties2(handle, basics)
        self.name, self.limits = basics.deviceName.decode(errors="replace"), basics.limits
        self.is_software, self.is_discrete = basics.deviceType == _CPU, basics.deviceType == _DISCRETE_GPU
        version = f"Vulkan {basics.apiVersion >> 22 & 0x7F}.{basics.apiVersion >> 12 & 0x3FF}"
        if basics.apiVersion < _LEAST_VERSION:
            raise DeviceError(f"{self.name} has only {version}")
        families = vk.listed("GetPhysicalDeviceQueueFamilyProperties", structs.QueueFamilyProperties, handle)
        computing = [at for at, family in enumerate(families) if family.queueFlags & _COMPUTE_QUEUE]
        if not computing or not self._has_enough():
            raise DeviceError(f"{self.name} offers less to compute shaders than OpenGL 4.3 does")
        # On a queue that cannot draw, NVIDIA gives a processor's work groups twice the shared memory.
        self.queue_family = min(computing, key=lambda at: families[at].queueFlags & _GRAPHICS_QUEUE)
        self.timestamp_bits = families[self.queue_family].timestampValidBits
        listed = vk.listed("EnumerateDeviceExtensionProperties", structs.ExtensionProperties, handle, None)
        self._extensions = {each.extensionName.decode() for each in listed}
        self.features = self._offered_features()
        self._core = self._properties(structs.PhysicalDeviceVulkan11Properties)
        driver = self._properties(structs.PhysicalDeviceDriverProperties)
        version += f" {driver.driverName.decode(errors='replace')} {driver.driverInfo.decode(errors='replace')}"
        vendor = _VENDORS.get(basics.vendorID, f"{basics.vendorID:#x}")
        self.info = DeviceInfo(0, self.name, vendor, version.strip(), self.is_software, True, ("vulkan",))
        self.uuid = bytes(self._core.deviceUUID)
        # All that tells one driver's compiled code from another's.
        self.compiler = f"{vendor} {basics.deviceID} {version} {bytes(basics.pipelineCacheUUID).hex()}"
        self.memory = structs.PhysicalDeviceMemoryProperties()
        vk.GetPhysicalDeviceMemoryProperties(handle, self.memory)
        self.largest_allocation: int = self._core.maxMemoryAllocationSize
        host = self._properties(structs.PhysicalDeviceExternalMemoryHostPropertiesEXT, _HOST_MEMORY)
        self.borrows_memory = 0 < host.minImportedHostPointerAlignment <= LENT_ALIGNMENT
        self.subgroup_size: int = self._core.subgroupSize
        self.has_fixed_subgroups, self.must_require_size = self._subgroup_control()
        self.target = self._target(driver.driverID == _NVIDIA_DRIVER)

    def open(self) -> Functions:
        """A logical device with one queue, which lasts as long as the process."""
        wanted = [each for each in _FEATURES if each[0] is None or not self.features.isdisjoint(each[2].split())]
        enabled = [kind(**dict.fromkeys(self.features.intersection(names.split()), 1)) for _, kind, names in wanted]
        extensions = [extension.encode() for extension, _, _ in wanted if extension]
        extensions += [_HOST_MEMORY.encode()] * self.borrows_memory
        queue = structs.DeviceQueueCreateInfo(
            queueFamilyIndex=self.queue_family, queueCount=1, pQueuePriorities=array_of(c_float, [1.0])
        )
        description = structs.DeviceCreateInfo(
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=array_of(c_char_p, extensions),
        )
        device = c_void_p()
        self._vk.call("CreateDevice", self._handle, chain(description, *enabled), None, byref(device))
        return Functions(self.name, device.value, of_device=True)

    def _has_enough(self) -> bool:
        limits, least = self.limits, Target()
        return bool(
            min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) >= _INVOCATIONS
            and limits.maxComputeSharedMemorySize >= least.shared_bytes
            and limits.maxPerStageDescriptorStorageBuffers >= least.storage_buffers
        )

    def _properties(self, kind: Any, extension: str | None = None) -> Any:
        """All zero without the extension."""
        properties = kind()
        if extension is None or extension in self._extensions:
            self._vk.GetPhysicalDeviceProperties2(self._handle, structs.PhysicalDeviceProperties2(pNext=properties))
        return properties

    def _offered_features(self) -> frozenset[str]:
        known = [(kind(), names) for extension, kind, names in _FEATURES if extension in (None, *self._extensions)]
        self._vk.GetPhysicalDeviceFeatures2(self._handle, chain(*[features for features, _ in known]))
        offered = {name for features, names in known for name in names.split() if getattr(features, name)}
        if "vulkanMemoryModel" not in offered:
            offered.discard("cooperativeMatrix")
        if not offered >= {"cooperativeMatrix", "shaderBFloat16Type", "shaderBFloat16CooperativeMatrix"}:
            offered -= {"shaderBFloat16Type", "shaderBFloat16CooperativeMatrix"}
        return frozenset(offered)

    def _subgroup_control(self) -> tuple[bool, bool]:
        """Whether every subgroup can be full and of the reported size, and whether a pipeline has to ask for that."""
        if "computeFullSubgroups" not in self.features:
            return False, False
        control = self._properties(structs.PhysicalDeviceSubgroupSizeControlProperties)
        if control.minSubgroupSize == control.maxSubgroupSize:
            return True, False
        can_require = bool(
            "subgroupSizeControl" in self.features
            and control.requiredSubgroupSizeStages & COMPUTE_STAGE
            and control.maxComputeWorkgroupSubgroups * self.subgroup_size >= _INVOCATIONS
        )
        return can_require, can_require

    def _matrix_units(self) -> tuple[MatrixUnit, ...]:
        if not (self.has_fixed_subgroups and self.features >= {"cooperativeMatrix", "shaderFloat16"}):
            return ()
        stages = self._properties(structs.PhysicalDeviceCooperativeMatrixPropertiesKHR).cooperativeMatrixSupportedStages
        shapes = self._vk.listed(
            "GetPhysicalDeviceCooperativeMatrixPropertiesKHR", structs.CooperativeMatrixPropertiesKHR, self._handle
        )
        units = [
            MatrixUnit(shape.MSize, shape.NSize, shape.KSize, _OPERANDS[shape.AType])
            for shape in shapes
            if stages & COMPUTE_STAGE
            and shape.scope == _SUBGROUP_SCOPE
            and shape.AType == shape.BType in _OPERANDS
            and shape.CType == shape.ResultType == _FLOAT32
            and not shape.saturatingAccumulation
        ]
        has_bfloat16 = "shaderBFloat16CooperativeMatrix" in self.features
        return tuple(dict.fromkeys(unit for unit in units if unit.operand == "f16" or has_bfloat16))

    def _processors(self) -> int:
        """0 where the driver does not tell."""
        nvidia = self._properties(structs.PhysicalDeviceShaderSMBuiltinsPropertiesNV, "VK_NV_shader_sm_builtins")
        amd = self._properties(structs.PhysicalDeviceShaderCoreProperties2AMD, "VK_AMD_shader_core_properties2")
        return int(nvidia.shaderSMCount or amd.activeComputeUnitCount)

    def _target(self, is_nvidia: bool) -> Target:
        limits, core, processors = self.limits, self._core, self._processors()
        shuffles = (
            core.subgroupSupportedStages & COMPUTE_STAGE
            and core.subgroupSupportedOperations & _BASIC_AND_SHUFFLE == _BASIC_AND_SHUFFLE
        )
        traits: list[Trait] = ["FIXED_SUBGROUPS"] if self.has_fixed_subgroups else []
        if is_nvidia:
            traits += ["NEAREST_HALVES", "ORDERING_BARRIERS"]
        return Target(
            "compute",
            buffer_bytes=min(limits.maxStorageBufferRange, self.largest_allocation // 2),  # blocks are rounded up
            storage_buffers=min(limits.maxPerStageDescriptorStorageBuffers, _MOST_BUFFERS),
            work_groups=min(limits.maxComputeWorkGroupCount[0], 2**31 - 1),
            shared_bytes=limits.maxComputeSharedMemorySize,
            subgroup_size=self.subgroup_size if shuffles else 0,
            half_arithmetic="shaderFloat16" in self.features,
            processors=processors or (2 if self.is_software else 16),
            software=self.is_software,
            longest_work=Target.longest_work_on(processors),
            dialect="vulkan",
            traits=tuple(traits),
            matrix_units=self._matrix_units(),
            doubles="shaderFloat64" in self.features,
        )
