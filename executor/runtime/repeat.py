"""A run like the last one. For a small model, finding the plan and its blocks again takes as long as the passes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from texelrt.compiler.plan import Segment, Stored
from texelrt.compiler.texels import feed_texels
from texelrt.glsl.ir.kinds import Array
from texelrt.runtime.transfer import read_array
from texelrt.runtime.workspace import Workspace


class Repeat:
    """Replays a whole plan of one segment that has just run, with literal sizes, from arrays to arrays."""

    def __init__(self, workspace: Workspace, segment: Segment, feeds: Mapping[str, Array], outputs: tuple[str, ...]):
        self.segment, self._workspace, self._outputs = segment, workspace, outputs
        self._commands = workspace.commands_of(segment)
        self._feeds = [(name, value.dtype, value.shape) for name, value in feeds.items()]
        self._uploads = [(name, workspace.flat(stored)) for name, stored in segment.uploads.items()]
        self._results = [(workspace.flat(each), each.dtype) for each in segment.results if isinstance(each, Stored)]

    @staticmethod
    def is_possible(segment: Segment, feeds: Mapping[str, Any]) -> bool:
        return (
            segment.formulas is None
            and not any(segment.pattern)
            and all(type(value) is np.ndarray for value in feeds.values())
            and segment.uploads.keys() <= feeds.keys()
            and all(isinstance(result, Stored) for result in segment.results)
        )

    def suits(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> bool:
        """Commands are dropped whenever one of their blocks is."""
        if outputs != self._outputs or len(feeds) != len(self._feeds):
            return False
        for name, dtype, shape in self._feeds:
            value = feeds.get(name)
            if type(value) is not np.ndarray or value.shape != shape or value.dtype is not dtype:
                return False
            if not value.flags.c_contiguous:
                return False
        return self._workspace.timings is None and self._workspace.commands_of(self.segment) is self._commands

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """The device is entered."""
        workspace, segment, results = self._workspace, self.segment, []
        assert self._commands is not None
        if workspace.pool.bytes:
            workspace.pool.begin_run()
        if segment.feed_ranges:
            workspace.check_ranges(segment, feeds)
        for name, flat in self._uploads:
            flat.write(feed_texels(feeds[name], name, flat.layout))
        self._commands.run((), [])
        if segment.fault_flags is not None:
            workspace.check_faults(segment)
        for flat, dtype in self._results:
            results.append(read_array(workspace.device, flat, dtype))
        return results
