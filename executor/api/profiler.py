"""Times a session's passes, and writes them as onnxruntime's profiler does: a list of Chrome's trace events."""

from __future__ import annotations

import itertools
import json
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from texelrt.api.options import PROVIDER, SessionOptions
from texelrt.compiler.plan import Step
from texelrt.loading.graph import Model
from texelrt.loading.support import all_nodes
from texelrt.runtime.runtime import Runtime

_MOST_EVENTS = 1_000_000  # as in onnxruntime


@contextmanager
def timed_passes(runtime: Runtime) -> Iterator[list[tuple[Step, float]]]:
    """The list gains each pass that this thread runs meanwhile, with its seconds on the device."""
    with runtime.lock:
        outer, timings = runtime.workspace.timings, list[tuple[Step, float]]()
        runtime.workspace.timings = timings
        try:
            yield timings
        finally:
            runtime.workspace.timings = outer


class Profiler:
    def __init__(self, path: str, model: Model, start_ns: int) -> None:
        self.start_ns, self.has_ended = start_ns, False
        self._path, self._lock = path, threading.Lock()
        self._absolute_path = os.path.abspath(self._path)
        self._op_types = {node.label: node.op_type for node in all_nodes(model)}
        self._events: list[dict[str, Any]] = []
        self._add("Session", "session_initialization", start_ns, time.time_ns() - start_ns, {})

    @contextmanager
    def recording(self, runtime: Runtime) -> Iterator[None]:
        """One run. Only the lengths of its passes are measured, so they are laid end to end, up to the run's end."""
        with timed_passes(runtime) as timings:
            start = time.time_ns()
            yield
            end = time.time_ns()
        moment = max(start, end - 1e9 * sum(seconds for _, seconds in timings))
        for step, seconds in timings:
            op_types = [self._op_types[label] for label in step.nodes if label in self._op_types]
            details = {"op_name": "+".join(op_types) or step.kernel.name, "provider": PROVIDER}
            name = f"{', '.join(step.nodes) or step.kernel.name}_kernel_time"
            self._add("Node", name, moment, 1e9 * seconds, details | {"kernel": step.kernel.name})
            moment += 1e9 * seconds
        self._add("Session", "model_run", start, end - start, {})

    def end(self) -> str:
        """The file's name, or "" if it has been written already."""
        with self._lock:
            if self.has_ended:
                return ""
            self.has_ended, events, self._events = True, self._events, []
        if len(events) == _MOST_EVENTS:
            logging.getLogger("texelrt").warning("The profile holds only the first %d events.", _MOST_EVENTS)
        try:
            Path(self._absolute_path).write_text("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n", "utf-8")
        except OSError as error:
            _warn_unwritten(self._path, error)
            return ""
        return self._path

    def _add(self, category: str, name: str, start_ns: float, length_ns: float, details: dict[str, str]) -> None:
        times = {"ts": round((start_ns - self.start_ns) / 1000), "dur": round(length_ns / 1000)}
        place = {"pid": os.getpid(), "tid": threading.get_native_id(), "ph": "X"}
        with self._lock:
            if len(self._events) < _MOST_EVENTS and not self.has_ended:
                self._events.append({"cat": category, "name": name, **place, **times, "args": details})


def start_profiler(options: SessionOptions, model: Model, start_ns: int) -> Profiler | None:
    """The file is made at once, which keeps its name from other sessions, and shows a bad prefix early."""
    if not options.enable_profiling:
        return None
    stem = f"{options.profile_file_prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S}"
    for number in itertools.count():
        path = f"{stem}_{number:03}.json"
        try:
            Path(path).touch(exist_ok=False)
        except FileExistsError:
            continue
        except OSError as error:
            _warn_unwritten(path, error)
            break
        return Profiler(path, model, start_ns)
    return None


def _warn_unwritten(path: str, error: OSError) -> None:
    logging.getLogger("texelrt").warning("The profile %s cannot be written: %s.", path, error.strerror)
