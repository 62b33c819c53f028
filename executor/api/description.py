"""What a session says of its model and its providers. Whichever provider is asked for, it runs on texelrt's own."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from texelrt.api.options import CPU_PROVIDER, PROVIDER, NodeArg, SessionOptions
from texelrt.loading.graph import Model, ModelMetadata


class SessionDescription:
    """A base of `InferenceSession`. Clients read the attributes behind onnxruntime's methods, so it has those too."""

    _model: Model
    _model_path: str | None
    _options: SessionOptions
    _was_asked_for_cpu = False

    def get_inputs(self) -> list[NodeArg]:
        graph = self._model.graph
        return [NodeArg.from_value_info(info) for info in graph.inputs if info.name not in graph.initializers]

    def get_overridable_initializers(self) -> list[NodeArg]:
        graph = self._model.graph
        return [NodeArg.from_value_info(info) for info in graph.inputs if info.name in graph.initializers]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.from_value_info(info) for info in self._model.graph.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self._model.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    _inputs_meta, _outputs_meta = cached_property(get_inputs), cached_property(get_outputs)
    _model_meta, _sess_options = cached_property(get_modelmeta), cached_property(get_session_options)

    @property
    def _providers(self) -> list[str]:
        return [PROVIDER, CPU_PROVIDER] if self._was_asked_for_cpu else [PROVIDER]

    @property
    def _provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self._providers}

    def get_providers(self) -> list[str]:
        """The CPU provider follows if it was asked for, since clients check that they got what they asked for."""
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        """It changes only what `get_providers` lists."""
        self._note_providers(providers)

    def _note_providers(self, providers: Sequence[Any] | None) -> None:
        """Each is a name, or a name with its options. Only onnxruntime's clients expect to find the CPU's listed."""
        runtime = sys.modules.get("onnxruntime")
        stands_in = (
            runtime is not sys.modules["texelrt"] and getattr(runtime, "InferenceSession", None) in type(self).__mro__
        )
        self._was_asked_for_cpu = stands_in and any(
            CPU_PROVIDER in (each if isinstance(each, tuple | list) else [each]) for each in providers or ()
        )

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """No effect."""

    def disable_fallback(self) -> None:
        """No effect: there is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """No effect."""
