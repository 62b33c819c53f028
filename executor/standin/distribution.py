"""Answers for onnxruntime in `importlib.metadata`, where clients check for it and some would go on to install it."""

from __future__ import annotations

import os
from importlib.metadata import Distribution, DistributionFinder
from pathlib import Path

from texelrt.api.options import ONNXRUNTIME_VERSION
from texelrt.standin.installed import PACKAGE

_METADATA = f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: {ONNXRUNTIME_VERSION}\nSummary: texelrt\n"


class _StandIn(Distribution):
    def read_text(self, filename: str) -> str | None:
        return {"METADATA": _METADATA, "top_level.txt": f"{PACKAGE}\n"}.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class StandInFinder(DistributionFinder):
    """A finder for `sys.meta_path`. It answers only by name, so that a list of what is installed stays true."""

    def find_spec(self, *arguments: object) -> None:
        return None

    def find_distributions(self, context: DistributionFinder.Context | None = None) -> list[Distribution]:
        return [_StandIn()] if context and (context.name or "").lower() == PACKAGE else []
