"""What a session has built and holds, and what its last run did."""

from __future__ import annotations

from dataclasses import dataclass

from texelrt.runtime.runtime import Runtime


@dataclass(frozen=True)
class Stats:
    programs_compiled: int
    plans_built: int
    device_bytes: int
    weight_bytes: int  # the part of `device_bytes` that constants take
    passes: int  # in the last run
    host_nodes: list[str]  # whose run-time data NumPy computed in the last run


def stats_of(runtime: Runtime) -> Stats:
    workspace = runtime.workspace
    return Stats(
        workspace.programs_compiled,
        runtime.plans_built,
        workspace.device_bytes,
        workspace.weight_bytes,
        runtime.last_passes,
        list(runtime.last_host_nodes),
    )
