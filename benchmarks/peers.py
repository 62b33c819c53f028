"""The runtimes that are timed. Each opens a workload as a function from NumPy feeds to NumPy outputs."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnxruntime
from numpy.typing import NDArray

import texelrt
from benchmarks.workloads import Feeds, Workload
from texelrt.device.discovery import open_device

if TYPE_CHECKING:
    import torch

Outputs = Sequence[NDArray[Any]]
Runner = Callable[[Feeds], Outputs]

FLOAT32_TOLERANCE = 1e-4
# fp16 and TF32 have their error reported. This bound only keeps nonsense from being timed.
REDUCED_TOLERANCE = 0.1


class UnavailableError(Exception):
    """This machine cannot run the peer at all."""


@dataclass(frozen=True)
class Peer:
    name: str
    title: str
    # Says what the peer runs on, or raises UnavailableError or ImportError.
    describe: Callable[[], str]
    open: Callable[[Workload, Path], AbstractContextManager[Runner]]
    tolerance: float = FLOAT32_TOLERANCE


@dataclass(frozen=True)
class TexelRunner:
    session: texelrt.InferenceSession

    def __call__(self, feeds: Feeds) -> Outputs:
        return self.session.run(None, feeds)


def _describe_texelrt() -> str:
    return "; ".join(map(str, texelrt.devices()))


def _describe_vulkan() -> str:
    try:
        return str(open_device(None, "vulkan")[0].info)
    except texelrt.DeviceError as error:
        raise UnavailableError(str(error)) from None


def opengl_backend() -> str:
    """What a session chooses without the extra for Vulkan."""
    if (named := os.environ.get("TEXELRT_BACKEND")) in ("fragment", "compute"):
        return named
    device = open_device(None, "fragment")[0].info
    return "compute" if device.compute and not device.software else "fragment"


@contextmanager
def _open_texelrt(_: Workload, path: Path, backend: str | None = None, **options: str) -> Iterator[Runner]:
    with texelrt.InferenceSession(path, backend=backend or opengl_backend(), **options) as session:
        yield TexelRunner(session)


def _describe_ort_cpu() -> str:
    return f"onnxruntime {onnxruntime.__version__}, default options"


@contextmanager
def _open_ort_cpu(_: Workload, path: Path) -> Iterator[Runner]:
    yield partial(onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run, None)


@functools.cache
def _webgpu_device() -> Any:
    """Cached, because the plugin may be registered only once."""
    import onnxruntime_ep_webgpu as plugin

    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return next((device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()), None)


def _describe_ort_webgpu() -> str:
    if _webgpu_device() is None:
        raise UnavailableError("the WebGPU provider found no GPU; on Linux it needs libvulkan1")
    return f"onnxruntime {onnxruntime.__version__}, plugin {_webgpu_device().ep_metadata.get('version', '')}"


@contextmanager
def _open_ort_webgpu(_: Workload, path: Path, **settings: str) -> Iterator[Runner]:
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices([_webgpu_device()], settings)
    # With the fallback, a failure would quietly be timed on the CPU.
    session = onnxruntime.InferenceSession(path, options, enable_fallback=False)
    if _webgpu_device().ep_name not in session.get_providers():
        raise UnavailableError("the session did not take the WebGPU provider")
    yield partial(session.run, None)


def _describe_torch() -> str:
    import torch

    if not torch.cuda.is_available():
        raise UnavailableError("PyTorch sees no CUDA device")
    return f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}, {torch.cuda.get_device_name()}"


@functools.lru_cache(maxsize=1)
def _torch_module(workload: Workload) -> "torch.nn.Module":
    """Built once for all the PyTorch peers."""
    return workload.torch_module().cuda()


@contextmanager
def _open_torch(
    workload: Workload, _: Path, *, graph: bool, tuned: bool = False, half: bool = False
) -> Iterator[Runner]:
    import torch

    from benchmarks.torch_networks import Tuned

    module = _torch_module(workload)
    if tuned:
        module = Tuned(module, torch.float16 if half else torch.float32)
    # cuDNN uses TF32 unless told not to, and that is not float32.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tuned
    torch.backends.cudnn.benchmark = tuned

    def run_eagerly(feeds: Feeds) -> Outputs:
        return [module(*(torch.from_numpy(array).cuda() for array in feeds.values())).cpu().numpy()]

    with torch.inference_mode():
        yield _capture(module, workload.feeds(1)[0]) if graph else run_eagerly


def _capture(module: "torch.nn.Module", example: Feeds) -> Runner:
    import torch

    inputs = {name: torch.from_numpy(array).cuda() for name, array in example.items()}
    # The libraries must have chosen their kernels and made their handles before the capture starts.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            module(*inputs.values())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        output = module(*inputs.values())

    def replay(feeds: Feeds) -> Outputs:
        for name, array in feeds.items():
            inputs[name].copy_(torch.from_numpy(array))
        graph.replay()
        return [output.cpu().numpy()]

    return replay


REFERENCE = Peer("ort-cpu", "ORT CPU", _describe_ort_cpu, _open_ort_cpu)
PEERS: Mapping[str, Peer] = {
    peer.name: peer
    for peer in (
        Peer("texelrt", "texelrt", _describe_texelrt, _open_texelrt),
        Peer(
            "texelrt-fp16",
            "texelrt fp16",
            _describe_texelrt,
            partial(_open_texelrt, precision="fp16"),
            REDUCED_TOLERANCE,
        ),
        Peer("texelrt-vulkan", "texelrt Vulkan", _describe_vulkan, partial(_open_texelrt, backend="vulkan")),
        Peer(
            "texelrt-vulkan-fp16",
            "texelrt Vulkan fp16",
            _describe_vulkan,
            partial(_open_texelrt, backend="vulkan", precision="fp16"),
            REDUCED_TOLERANCE,
        ),
        REFERENCE,
        Peer("ort-webgpu", "ORT WebGPU", _describe_ort_webgpu, _open_ort_webgpu),
        # In its default layout, version 0.4 is wrong on a U-Net of 6 or 9 channels, from the first convolution on.
        Peer(
            "ort-webgpu-nchw",
            "ORT WebGPU, NCHW",
            _describe_ort_webgpu,
            partial(_open_ort_webgpu, preferredLayout="NCHW"),
        ),
        Peer("torch-eager", "PyTorch eager", _describe_torch, partial(_open_torch, graph=False)),
        Peer("torch-graph", "PyTorch CUDA graph", _describe_torch, partial(_open_torch, graph=True)),
        Peer(
            "torch-tf32",
            "PyTorch CUDA graph, tuned, TF32",
            _describe_torch,
            partial(_open_torch, graph=True, tuned=True),
            REDUCED_TOLERANCE,
        ),
        Peer(
            "torch-fp16",
            "PyTorch CUDA graph, tuned, fp16",
            _describe_torch,
            partial(_open_torch, graph=True, tuned=True, half=True),
            REDUCED_TOLERANCE,
        ),
    )
}
