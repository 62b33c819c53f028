"""Times one peer's pass over a stream, from opening the model, and checks the outputs of every run."""

import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import BinaryIO, NamedTuple

import numpy as np

from benchmarks.conversation import Conversation, carrying_cache
from benchmarks.measure import relative_error
from benchmarks.peers import PEERS, REFERENCE, Outputs, TexelRunner
from benchmarks.streams import STREAMS

STREAM_PEERS = ("texelrt", "texelrt-vulkan", "ort-cpu", "ort-webgpu")


class Pass(NamedTuple):
    stream: str
    peer: str
    model: Path
    runs: int
    budget_s: float  # which the reference ignores
    expected: Path  # the outputs of every run: the reference writes them, and the others read them


@dataclass
class StreamMeasurement:
    median_ms: float | None = None
    total_s: float | None = None  # opening and every run, without the checks between them
    open_s: float | None = None
    relative_error: float | None = None  # the worst
    out_of_time: bool = False
    preparing_runs: list[int] | None = None  # the numbers of those in which texelrt planned or compiled
    plans: int | None = None
    passes: int | None = None  # in the last run
    failure: str | None = None
    times_ms: list[float] = field(default_factory=list)


def measure_in_new_process(task: Pass) -> StreamMeasurement:
    """A driver finds its shader cache as it starts, so only a new process can be given an empty one."""
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, get_context("spawn"), _use_shader_cache, (cache,)) as pool,
    ):
        return pool.submit(measure_stream, task).result()


def _use_shader_cache(folder: str) -> None:
    os.environ.update({"__GL_SHADER_DISK_CACHE": "1", "__GL_SHADER_DISK_CACHE_PATH": folder})
    os.environ["MESA_SHADER_CACHE_DIR"] = os.environ["TEXELRT_SHADER_CACHE"] = folder


def measure_stream(task: Pass) -> StreamMeasurement:
    """The inputs and the expected outputs are in memory beforehand, so that a GPU hardly idles between runs."""
    stream, peer = STREAMS[task.stream], PEERS[task.peer]
    feeds, is_reference = stream.feeds(task.runs), peer is REFERENCE
    result, errors, work = StreamMeasurement(), [], (0, 0)
    with ExitStack() as stack:
        file = stack.enter_context(task.expected.open("wb" if is_reference else "rb"))
        expected = [] if is_reference else [_read_outputs(file) for _ in feeds]
        start = perf_counter()
        run = stack.enter_context(peer.open(stream, task.model))
        result.open_s = spent = perf_counter() - start
        result.preparing_runs = [] if isinstance(run, TexelRunner) else None
        step = carrying_cache(stream.llama, run, stream.llama.cache()) if isinstance(stream, Conversation) else run
        for number, feed in enumerate(feeds):
            if number and spent > task.budget_s and not is_reference:
                result.out_of_time = True
                break
            start = perf_counter()
            outputs = step(feed)
            seconds = perf_counter() - start
            spent += seconds
            result.times_ms.append(1000 * seconds)
            if is_reference:
                _write_outputs(file, outputs)
            errors.append(relative_error([outputs], [outputs if is_reference else expected[number]]))
            del outputs  # or the next run's time would include freeing them
            if isinstance(run, TexelRunner):
                stats, before = run.session.stats(), work
                work = stats.plans_built, stats.programs_compiled
                result.plans, result.passes = stats.plans_built, stats.passes
                if work != before:
                    result.preparing_runs.append(number)
    worst = int(np.argmax(errors))
    result.relative_error = errors[worst] if np.isfinite(errors[worst]) else None
    if errors[worst] > peer.tolerance:
        shape = list(next(iter(feeds[worst].values())).shape)
        result.failure = f"relative error {errors[worst]:.1e} is above {peer.tolerance:.0e} in run {worst}, of {shape}"
    else:
        result.median_ms, result.total_s = statistics.median(result.times_ms), spent
    return result


def _write_outputs(file: BinaryIO, outputs: Outputs) -> None:
    for array in (np.array(len(outputs)), *outputs):
        np.save(file, array)


def _read_outputs(file: BinaryIO) -> Outputs:
    return [np.load(file) for _ in range(np.load(file))]
