"""The structures of Vulkan's C interface that texelrt uses, under the specification's names less the `Vk`."""

from __future__ import annotations

import ctypes
from typing import Any

_SCALARS: dict[str, Any] = {
    "u8": ctypes.c_uint8,
    "u32": ctypes.c_uint32,
    "u64": ctypes.c_uint64,  # also a device size, or a handle that is not dispatchable
    "size": ctypes.c_size_t,
    "char": ctypes.c_char,
    "text": ctypes.c_char_p,
    "pointer": ctypes.c_void_p,
}


class Struct(ctypes.Structure):
    """It sets its own `sType`, and keeps alive the structures and arrays that it points to."""

    structure_type: int | None = None

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        if self.structure_type is not None:
            self.sType = self.structure_type
        self.set(**fields)

    def set(self, **fields: Any) -> None:
        for name, value in fields.items():
            getattr(type(self), name)  # a misspelt name would otherwise become an attribute
            if name.startswith("p") and isinstance(value, ctypes.Structure | ctypes.Array):
                setattr(self, f"_{name}", value)
                value = ctypes.addressof(value)
            setattr(self, name, value)


def _struct(structure_type: int | None, members: str, **inner: Any) -> Any:
    """`members` is as in C, but each group is a type and then names: "u32 a b; u8 c[16]"."""
    fields = []
    for group in (("" if structure_type is None else "u32 sType; pointer pNext; ") + members).split(";"):
        kind, *names = group.split()
        for each in names:
            name, _, length = each.removesuffix("]").partition("[")
            member = inner.get(kind) or _SCALARS[kind]
            fields.append((name, member * int(length) if length else member))
    return type("Struct", (Struct,), {"_fields_": fields, "structure_type": structure_type})


def chain(first: Any, *others: Any) -> Any:
    """`first`, with the others linked behind it."""
    for before, after in zip((first, *others), others):
        before.set(pNext=after)
    return first


def array_of(kind: Any, items: Any) -> Any:
    return (kind * len(items))(*items)


ApplicationInfo = _struct(
    0, "text pApplicationName; u32 applicationVersion; text pEngineName; u32 engineVersion apiVersion"
)
_ENABLED = (
    "u32 enabledLayerCount; pointer ppEnabledLayerNames; u32 enabledExtensionCount; pointer ppEnabledExtensionNames"
)
InstanceCreateInfo = _struct(1, f"u32 flags; pointer pApplicationInfo; {_ENABLED}")
ExtensionProperties = _struct(None, "char extensionName[256]; u32 specVersion")
QueueFamilyProperties = _struct(None, "u32 queueFlags queueCount timestampValidBits minImageTransferGranularity[3]")
DeviceQueueCreateInfo = _struct(2, "u32 flags queueFamilyIndex queueCount; pointer pQueuePriorities")
DeviceCreateInfo = _struct(
    3, f"u32 flags queueCreateInfoCount; pointer pQueueCreateInfos; {_ENABLED}; pointer pEnabledFeatures"
)

# Members that texelrt does not read are lumped together as `_1`, `_2` and so on.
PhysicalDeviceLimits = _struct(
    None,
    "u32 _1[7] maxStorageBufferRange _2[3]; u64 _3[2]; u32 _4[3] maxPerStageDescriptorStorageBuffers _5[34]"
    " maxComputeSharedMemorySize maxComputeWorkGroupCount[3] maxComputeWorkGroupInvocations"
    " maxComputeWorkGroupSize[3] _6[14]; size minMemoryMapAlignment;"
    " u64 _7 minUniformBufferOffsetAlignment minStorageBufferOffsetAlignment; u32 _8[22]; f32 timestampPeriod;"
    " u32 _9[12]; u64 _10[3]",
    f32=ctypes.c_float,
)
PhysicalDeviceProperties2 = _struct(
    1000059001,
    "u32 apiVersion driverVersion vendorID deviceID deviceType; char deviceName[256]; u8 pipelineCacheUUID[16];"
    " Limits limits; u32 _1[5]",
    Limits=PhysicalDeviceLimits,
)
PhysicalDeviceVulkan11Properties = _struct(
    50,
    "u8 deviceUUID[16] _1[24]; u32 _2[2] subgroupSize subgroupSupportedStages subgroupSupportedOperations _3[6];"
    " u64 maxMemoryAllocationSize",
)
PhysicalDeviceDriverProperties = _struct(1000196000, "u32 driverID; char driverName[256] driverInfo[256]; u8 _1[4]")
PhysicalDeviceSubgroupSizeControlProperties = _struct(
    1000225000, "u32 minSubgroupSize maxSubgroupSize maxComputeWorkgroupSubgroups requiredSubgroupSizeStages"
)
PhysicalDeviceShaderSMBuiltinsPropertiesNV = _struct(1000154001, "u32 shaderSMCount shaderWarpsPerSM")
PhysicalDeviceShaderCoreProperties2AMD = _struct(1000227000, "u32 shaderCoreFeatures activeComputeUnitCount")
PhysicalDeviceCooperativeMatrixPropertiesKHR = _struct(1000506002, "u32 cooperativeMatrixSupportedStages")
CooperativeMatrixPropertiesKHR = _struct(
    1000506001, "u32 MSize NSize KSize AType BType CType ResultType saturatingAccumulation scope"
)

PhysicalDeviceFeatures2 = _struct(1000059000, "u32 _1[39] shaderFloat64 _2[1] shaderInt16 _3[13]")
PhysicalDeviceVulkan11Features = _struct(49, "u32 storageBuffer16BitAccess _1[11]")
PhysicalDeviceVulkan12Features = _struct(
    51,
    "u32 _1[7] shaderFloat16 _2[15] descriptorBindingStorageBufferUpdateAfterBind _3[10] shaderSubgroupExtendedTypes"
    " _4[6] vulkanMemoryModel vulkanMemoryModelDeviceScope _5[4]",
)
PhysicalDeviceSubgroupSizeControlFeatures = _struct(1000225002, "u32 subgroupSizeControl computeFullSubgroups")
PhysicalDeviceCooperativeMatrixFeaturesKHR = _struct(1000506000, "u32 cooperativeMatrix _1")
PhysicalDeviceShaderBfloat16FeaturesKHR = _struct(
    1000141000, "u32 shaderBFloat16Type _1 shaderBFloat16CooperativeMatrix"
)

MemoryType = _struct(None, "u32 propertyFlags heapIndex")
MemoryHeap = _struct(None, "u64 size; u32 flags")
PhysicalDeviceMemoryProperties = _struct(
    None,
    "u32 memoryTypeCount; Type memoryTypes[32]; u32 memoryHeapCount; Heap memoryHeaps[16]",
    Type=MemoryType,
    Heap=MemoryHeap,
)
MemoryRequirements = _struct(None, "u64 size alignment; u32 memoryTypeBits")
MemoryAllocateInfo = _struct(5, "u64 allocationSize; u32 memoryTypeIndex")
ImportMemoryHostPointerInfoEXT = _struct(1000178000, "u32 handleType; pointer pHostPointer")
MemoryHostPointerPropertiesEXT = _struct(1000178001, "u32 memoryTypeBits")
PhysicalDeviceExternalMemoryHostPropertiesEXT = _struct(1000178002, "u64 minImportedHostPointerAlignment")
ExternalMemoryBufferCreateInfo = _struct(1000072000, "u32 handleTypes")
BufferCreateInfo = _struct(
    12, "u32 flags; u64 size; u32 usage sharingMode queueFamilyIndexCount; pointer pQueueFamilyIndices"
)
MemoryBarrier = _struct(46, "u32 srcAccessMask dstAccessMask")

ShaderModuleCreateInfo = _struct(16, "u32 flags; size codeSize; pointer pCode")
PipelineCacheCreateInfo = _struct(17, "u32 flags; size initialDataSize; pointer pInitialData")
PipelineShaderStageRequiredSubgroupSizeCreateInfo = _struct(1000225001, "u32 requiredSubgroupSize")
PipelineShaderStageCreateInfo = _struct(18, "u32 flags stage; u64 module; text pName; pointer pSpecializationInfo")
ComputePipelineCreateInfo = _struct(
    29, "u32 flags; Stage stage; u64 layout basePipelineHandle; u32 _1", Stage=PipelineShaderStageCreateInfo
)
PushConstantRange = _struct(None, "u32 stageFlags offset size")
PipelineLayoutCreateInfo = _struct(
    30, "u32 flags setLayoutCount; pointer pSetLayouts; u32 pushConstantRangeCount; pointer pPushConstantRanges"
)

DescriptorSetLayoutBinding = _struct(
    None, "u32 binding descriptorType descriptorCount stageFlags; pointer pImmutableSamplers"
)
DescriptorSetLayoutBindingFlagsCreateInfo = _struct(1000161000, "u32 bindingCount; pointer pBindingFlags")
DescriptorSetLayoutCreateInfo = _struct(32, "u32 flags bindingCount; pointer pBindings")
DescriptorPoolSize = _struct(None, "u32 type descriptorCount")
DescriptorPoolCreateInfo = _struct(33, "u32 flags maxSets poolSizeCount; pointer pPoolSizes")
DescriptorSetAllocateInfo = _struct(34, "u64 descriptorPool; u32 descriptorSetCount; pointer pSetLayouts")
WriteDescriptorSet = _struct(
    35,
    "u64 dstSet; u32 dstBinding dstArrayElement descriptorCount descriptorType;"
    " pointer pImageInfo pBufferInfo pTexelBufferView",
)

CommandPoolCreateInfo = _struct(39, "u32 flags queueFamilyIndex")
CommandBufferAllocateInfo = _struct(40, "u64 commandPool; u32 level commandBufferCount")
CommandBufferBeginInfo = _struct(42, "u32 flags; pointer pInheritanceInfo")
FenceCreateInfo = _struct(8, "u32 flags")
QueryPoolCreateInfo = _struct(11, "u32 flags queryType queryCount pipelineStatistics")
SubmitInfo = _struct(
    4,
    "u32 waitSemaphoreCount; pointer pWaitSemaphores pWaitDstStageMask; u32 commandBufferCount;"
    " pointer pCommandBuffers; u32 signalSemaphoreCount; pointer pSignalSemaphores",
)
