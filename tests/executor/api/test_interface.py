"""Holds the whole of onnxruntime's Python interface against the stand-in's. Whatever is missing is listed here."""

import inspect
from importlib import import_module

import onnxruntime
import pytest

import texelrt
from texelrt.standin.modules import stand_in_modules

OURS = stand_in_modules(None)

# Each name is left out on purpose. One that starts with a class is a member, and any other is in one of the modules.
GAPS = {
    "LoRA adapters replace initializers, which are compiled into plans": """
        AdapterFormat LoraAdapter RunOptions.add_active_adapter
    """,
    "compiling a model for one execution provider, and packaging the results": """
        ModelCompiler ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions
        ModelPackageWriteMode OrtCompileApiFlags OrtCompiledModelCompatibility OrtEpContextData OrtEpContextDataBuffer
        OrtExternalInitializerInfo GetInitializerLocationFunc GetInitializerLocationWrapperFunc
        make_get_initializer_location_func_wrapper get_compatibility_info_from_model
        get_compatibility_info_from_model_bytes get_model_compatibility_for_ep_devices
        SessionOptions.set_ep_context_data_read_func SessionOptions.clear_ep_context_data_read_func
    """,
    "there is one provider, and no other can be plugged in": """
        OrtEpDevice OrtEpAssignedNode OrtEpAssignedSubgraph OrtHardwareDevice OrtHardwareDeviceType OrtSyncStream
        OrtDeviceEpIncompatibilityReason get_hardware_devices get_hardware_device_ep_incompatibility_details
        get_registered_ep_kernel_defs register_execution_provider_library unregister_execution_provider_library
        InferenceSession.get_input_epdevices InferenceSession.get_provider_graph_assignment_info
        InferenceSession.get_tuning_results InferenceSession.set_tuning_results InferenceSession.release_captured_graph
    """,
    "a session's memory is its device's, of whatever vendor, and has no arena": """
        OrtDeviceMemoryType OrtDeviceVendorId OrtMemoryInfoDeviceType ArenaExtendStrategy kNextPowerOfTwo
        kSameAsRequested get_ort_device_type get_vendor_id_for_device_type
        InferenceSession.get_input_memory_infos InferenceSession.get_output_memory_infos
        OrtMemoryInfo.create_v2 OrtMemoryInfo.device_mem_type OrtMemoryInfo.device_vendor_id
        OrtArenaCfg.arena_extend_strategy OrtArenaCfg.initial_chunk_size_bytes OrtArenaCfg.max_dead_bytes_per_chunk
        OrtArenaCfg.initial_growth_chunk_size_bytes OrtArenaCfg.max_mem OrtArenaCfg.max_power_of_two_extend_bytes
    """,
    "sparse tensors are not fed or returned": """
        OrtSparseFormat SparseBlockSparseView SparseCooView SparseCsrView
        OrtValue.as_sparse_tensor OrtValue.ort_value_from_sparse_tensor
        SparseTensor.as_blocksparse_view SparseTensor.as_coo_view SparseTensor.as_csrc_view SparseTensor.data_type
        SparseTensor.dense_shape SparseTensor.device_name SparseTensor.format SparseTensor.sparse_coo_from_numpy
        SparseTensor.sparse_csr_from_numpy SparseTensor.to_cuda SparseTensor.values
    """,
    "messages go through Python's logging, and opening a model is stopped as any Python code is": """
        set_default_logger_callback SessionOptions.set_load_cancellation_flag
    """,
    "the plumbing between onnxruntime's Python and its extension": """
        OrtValueVector SessionObjectInitializer check_and_normalize_provider_args get_default_session_options
        get_session_initializer import_capi_exception InferenceSession.run_with_ortvaluevector
    """,
    "its tools' work on weights and schemas, which the installed extension does where there is one": """
        get_all_operator_schema get_all_opkernel_def pack_fp4_weights_for_cuda_moe_gemm quantize_matmul_2bits
        quantize_matmul_4bits quantize_matmul_8bits quantize_matmul_bnb4 quantize_qdq_matmul_2bits
        quantize_qdq_matmul_4bits
    """,
}
# The parameters that differ, with onnxruntime's name first. Both were released, and callers give them by position.
RENAMED = {("InferenceSession.__init__", "path_or_bytes"): "model", ("OrtValue.update_inplace", "data"): "np_arr"}
MADE_BY_THE_RUNTIME = {"OrtDevice.__init__", "OrtValue.__init__", "SparseTensor.__init__"}
PROTOCOLS = ("__init__", "__array__", "__dlpack__", "__dlpack_device__")

the_followed_version = pytest.mark.skipif(
    onnxruntime.__version__.split(".")[:2] != texelrt.get_version_string().split(".")[:2],
    reason="the installed onnxruntime is not the one whose interface texelrt follows",
)


def public_names(module):
    """Without what the module has only imported for its own use."""
    is_backend = module.__name__.startswith("onnxruntime.backend.")
    for name, value in vars(module).items():
        home = getattr(value, "__module__", None) or "onnxruntime"
        is_own = home == module.__name__ if is_backend else home.startswith("onnxruntime") or name.startswith("GetInit")
        if is_own and not name.startswith("_") and not inspect.ismodule(value):
            yield name


def classes():
    for name in public_names(onnxruntime):
        theirs, ours = getattr(onnxruntime, name), getattr(OURS["onnxruntime"], name, None)
        if inspect.isclass(theirs) and ours is not None and name != "SessionIOBinding":  # IOBinding's inner half
            yield name, theirs, ours


def members(kind):
    fields = getattr(kind, "__dataclass_fields__", {})
    return {name for name in [*dir(kind), *fields] if not name.startswith("_") or name in PROTOCOLS}


@the_followed_version
def test_every_name_is_there_or_is_a_listed_gap():
    missing = {name for path in OURS for name in public_names(import_module(path)) if name not in vars(OURS[path])}
    missing |= {
        f"{name}.{member}"
        for name, theirs, ours in classes()
        if not hasattr(theirs, "__members__")
        for member in members(theirs) - members(ours)
    }
    assert missing == {name for names in GAPS.values() for name in names.split()}


@the_followed_version
def test_nothing_of_texelrts_own_is_passed_off_as_onnxruntimes():
    import_module("onnxruntime.backend")
    assert [name for name in vars(OURS["onnxruntime"]) if not hasattr(onnxruntime, name)] == []


@the_followed_version
def test_enums_have_the_same_members():
    enums = [(theirs, ours) for _, theirs, ours in classes() if hasattr(theirs, "__members__")]
    assert len(enums) == 6
    for theirs, ours in enums:
        assert dict(ours.__members__) == {name: int(value) for name, value in theirs.__members__.items()}


def python_functions():
    """Those of the extension take their arguments by position, and have no signature to read."""
    for path, ours in OURS.items():
        theirs = import_module(path)
        yield from ((name, getattr(theirs, name), vars(ours).get(name)) for name in public_names(theirs))
    for name, theirs, ours in classes():
        yield from ((f"{name}.{each}", getattr(theirs, each), getattr(ours, each, None)) for each in members(theirs))


@the_followed_version
def test_every_call_that_onnxruntime_accepts_is_accepted():
    compared = set()
    for name, theirs, ours in python_functions():
        if ours is None or name in MADE_BY_THE_RUNTIME or not (inspect.isfunction(theirs) or inspect.ismethod(theirs)):
            continue
        parameters = [each for each in inspect.signature(theirs).parameters.values() if each.name != "self"]
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        signature = inspect.signature(ours)
        signature = signature.replace(
            parameters=[each for each in signature.parameters.values() if each.name != "self"]
        )
        first = [each.name for each in named if each.kind is each.POSITIONAL_ONLY]
        by_position = signature.bind(*(each.name for each in named if each.kind is not each.KEYWORD_ONLY)).arguments
        assert all(
            RENAMED.get((name, given), given) == to for to, given in by_position.items() if given not in first
        ), name
        keywords = {RENAMED.get((name, each.name), each.name): each for each in named if each.name not in first}
        signature.bind(*first, **keywords)
        signature.bind(*first, **{key: each for key, each in keywords.items() if each.default is each.empty})
        compared.add(name)
    assert {"InferenceSession.run_async", "IOBinding.bind_input", "copy_tensors", "run"} <= compared
