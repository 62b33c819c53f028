"""`SessionOptions.optimized_model_filepath`, whose file onnxruntime's tools and clients go on to read."""

from __future__ import annotations

import logging
import os
from pathlib import Path

import onnx
from onnx.external_data_helper import load_external_data_for_model

from texelrt.loading.loader import ModelSource

_MOST_INLINE_BYTES = 2**30  # protobuf holds 2 GB, and the graph needs room too


def save_copy(source: ModelSource, target: Path) -> None:
    """texelrt optimises shaders and not graphs, so the model is saved as it came. A failure is only a warning."""
    try:
        if target.suffix == ".ort":
            raise ValueError("only onnxruntime writes that format")
        if isinstance(source, str | os.PathLike):
            _copy_file(Path(source), target)
        else:
            target.write_bytes(source.SerializeToString() if isinstance(source, onnx.ModelProto) else source)
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        logging.getLogger("texelrt").warning("optimized_model_filepath %s was not written: %s", target, error)


def _copy_file(source: Path, target: Path) -> None:
    if target.exists() and target.samefile(source):
        return
    model = onnx.load(source, "protobuf", load_external_data=False)
    load_external_data_for_model(model, str(source.parent))
    weights = target.with_name(f"{target.name}.data")
    is_large = sum(len(each.raw_data) for each in model.graph.initializer) > _MOST_INLINE_BYTES
    if is_large:
        weights.unlink(missing_ok=True)  # onnx would append to it
    onnx.save(model, target, "protobuf", save_as_external_data=is_large, location=weights.name)
