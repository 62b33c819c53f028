"""Opens an ONNX model. Whatever the bytes are, the result is a checked `Model` or a `TexelError`."""

from __future__ import annotations

import os
from pathlib import Path

import onnx

from texelrt.glsl.errors import InputError, LimitError, ModelError
from texelrt.limits import Limits
from texelrt.loading.expansion import check_expansion, check_node_count
from texelrt.loading.files import decode_model, read_model_file
from texelrt.loading.graph import Function, Model, ModelMetadata
from texelrt.loading.graphs import GraphReader, read_domain, read_opsets
from texelrt.loading.ordering import require_closed
from texelrt.loading.tensors import TensorReader
from texelrt.loading.value_types import as_text

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


def load_model(source: ModelSource, limits: Limits) -> Model:
    """The result shares nothing with `source`, and its arrays are read-only."""
    try:
        if isinstance(source, onnx.ModelProto):
            return _convert(source, None, limits)
        if isinstance(source, bytes | bytearray | memoryview):
            return _convert(decode_model(source, "the model's data"), None, limits)
        if isinstance(source, str | os.PathLike):
            path = Path(os.fsdecode(source))
            return _convert(read_model_file(path), path, limits)
    except RecursionError:
        raise LimitError("the model is nested deeper than Python's stack allows") from None
    except MemoryError:
        raise LimitError("there is not enough memory to load the model") from None
    raise InputError(f"a model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}")


def _convert(proto: onnx.ModelProto, path: Path | None, limits: Limits) -> Model:
    if not proto.graph.output:
        raise ModelError("the model has no outputs" if proto.HasField("graph") else "the model holds no graph")
    check_node_count(len(proto.graph.node), limits)
    reader = GraphReader(TensorReader(limits, path), limits, read_opsets(proto.opset_import))
    graph = reader.graph(proto.graph)
    require_closed(graph, "the model")
    model = Model(graph, _read_functions(proto, reader), _read_metadata(proto), proto.ir_version)
    check_expansion(model, limits)
    return model


def _read_functions(proto: onnx.ModelProto, reader: GraphReader) -> dict[tuple[str, str, str], Function]:
    functions: dict[tuple[str, str, str], Function] = {}
    for function in proto.functions:
        key = (read_domain(function.domain), as_text(function.name), as_text(function.overload))
        if key in functions:
            raise ModelError(f"the function {key[1]!r} is defined twice")
        functions[key] = reader.function(function)
        require_closed(functions[key].body, f"the function {key[1]!r}")
    return functions


def _read_metadata(proto: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=as_text(proto.producer_name),
        graph_name=as_text(proto.graph.name),
        domain=as_text(proto.domain),
        description=as_text(proto.doc_string),
        graph_description=as_text(proto.graph.doc_string),
        version=proto.model_version,
        custom_metadata_map={as_text(entry.key): as_text(entry.value) for entry in proto.metadata_props},
    )
