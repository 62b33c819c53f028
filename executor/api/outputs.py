"""Checks the outputs that a caller asks for, and the textures that they are to go to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from texelrt.device.opengl.views import Cutout, TextureView
from texelrt.device.protocol import Device
from texelrt.glsl.errors import InputError
from texelrt.loading.graph import Graph


class OutputChecker:
    def __init__(self, graph: Graph) -> None:
        self.names = tuple(info.name for info in graph.outputs)
        self._known = frozenset(self.names)

    def checked(self, names: Iterable[str]) -> tuple[str, ...]:
        if isinstance(names, str):
            raise InputError(f"output names go in a list: [{names!r}]")
        names = tuple(names)
        for name in names:
            if not isinstance(name, str) or name not in self._known:
                raise InputError(f"the model has no output {name!r}; its outputs are {list(self.names)}")
        return names

    def targets(self, into: Mapping[str, object] | None, device: Device) -> dict[str, TextureView | Cutout]:
        if into is not None and not isinstance(into, Mapping):
            raise InputError(f"into must be a dict from output names to textures, not {type(into).__name__}")
        targets: dict[str, TextureView | Cutout] = {}
        for name, given in (into or {}).items():
            self.checked([name])
            subject = f"the target of output {name!r}"
            target = targets[name] = given if isinstance(given, Cutout) else TextureView.of(given, subject)
            (target.view if isinstance(target, Cutout) else target).check(device, subject)
        return targets
