"""What was measured, and its file. That holds sizes and not estimates, so it outlives a change to the cost model."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.fit_costs.problems import Convolution, Matrix, Problem
from texelrt.glsl.kernels.compute.costs import Candidate
from texelrt.glsl.kernels.compute.gemm_blocking import Blocking
from texelrt.glsl.kernels.compute.gemm_matrix import Fragments
from texelrt.glsl.kernels.compute.winograd import Strips
from texelrt.glsl.target import MatrixUnit, Target

_KINDS = {kind.__name__: kind for kind in (Matrix, Convolution, Blocking, Strips, Fragments)}


class Contest(NamedTuple):
    """Every candidate's time on one problem."""

    device: str
    target: Target
    problem: Problem
    seconds: list[tuple[Candidate, float]]


def save(contests: Sequence[Contest], path: Path) -> None:
    entries = [
        {
            "device": each.device,
            "target": asdict(each.target),
            "problem": _tagged(each.problem),
            "seconds": [(_tagged(candidate), seconds) for candidate, seconds in each.seconds],
        }
        for each in contests
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n", encoding="utf-8")


def load(path: Path) -> list[Contest]:
    return [
        Contest(
            entry["device"],
            _target(entry["target"]),
            _untagged(entry["problem"]),
            [(_untagged(candidate), seconds) for candidate, seconds in entry["seconds"]],
        )
        for entry in json.loads(path.read_text(encoding="utf-8"))
    ]


def _target(fields: dict[str, Any]) -> Target:
    units = tuple(MatrixUnit(*each) for each in fields["matrix_units"])
    return Target(**{**fields, "matrix_units": units, "traits": tuple(fields["traits"])})


def _tagged(value: Problem | Candidate) -> dict[str, Any]:
    return {type(value).__name__: value._asdict()}


def _untagged(entry: dict[str, Any]) -> Any:
    ((kind, fields),) = entry.items()
    return _KINDS[kind](**fields)
