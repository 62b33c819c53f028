"""Which of a model's open axes one plan can leave free, as the guards of a trace at sample sizes tell."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from texelrt.cli.dry_run import guards_of
from texelrt.glsl.errors import InputError, LimitError, ModelError
from texelrt.glsl.ir.formulas import checker, symbols_in
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.sizes import Guard
from texelrt.loading.graph import Model

_LEAST_FREE = 2  # 0 and 1 are always literals
_SAMPLE_SIZES = (64, 96, 128, 160)
_PROBED = 2048  # the sizes up to this are tried on the guards, and as many around the sample

Place = tuple[str, int]


class Constraint(NamedTuple):
    text: str
    node: str


@dataclass(eq=False)
class Axis:
    """The axes of inputs that share a name and a size."""

    name: str
    size: int
    places: list[Place] = field(default_factory=list)
    is_batch: bool = False
    pinned_by: str | None = None
    constraints: list[Constraint] = field(default_factory=list)

    def report(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "inputs": [{"name": name, "axis": axis} for name, axis in self.places],
            "sample": self.size,
            "free": None if self.size < _LEAST_FREE else self.pinned_by is None,
            "pinned_by": self.pinned_by,
            "constraints": [each._asdict() for each in self.constraints],
        }


def free_axes(model: Model, feed: Mapping[str, Array], backend: str) -> list[Axis]:
    """Open sizes of 0 and 1 in `feed` are raised. Where the model takes none of the sizes tried, the first error is."""
    axes, errors = _open_axes(model, feed), []
    for sizes in dict.fromkeys(_samples(axes)):
        shapes = {name: list(array.shape) for name, array in feed.items()}
        for axis, size in zip(axes, sizes):
            for name, at in axis.places:
                shapes[name][at] = size
        sample = {name: np.resize(array, shapes[name]) for name, array in feed.items()}
        try:
            guards, numbers = guards_of(model, sample, backend, {at: axis for axis in axes for at in axis.places})
        except (InputError, LimitError, ModelError) as error:
            errors.append(error)
            continue
        for axis, size in zip(axes, sizes):
            axis.size = size
        _judge(axes, guards, numbers)
        return axes
    raise errors[0]


def _open_axes(model: Model, feed: Mapping[str, Array]) -> list[Axis]:
    axes: dict[tuple[str, int], Axis] = {}
    for info in model.graph.inputs:
        shape = feed[info.name].shape if info.name in feed else ()
        for at, (declared, size) in enumerate(zip(info.type.shape or [None] * len(shape), shape)):
            if not isinstance(declared, int):
                name = declared or f"{info.name}[{at}]"
                axis = axes.setdefault((name, size), Axis(name, size))
                axis.places.append((info.name, at))
                axis.is_batch |= at == 0 and len(shape) > 1
    return list(axes.values())


def _samples(axes: Sequence[Axis]) -> Iterator[tuple[int, ...]]:
    """Sizes that differ come first, since equal ones may take a path that others do not."""

    def raised(batch: int, others: Sequence[int]) -> tuple[int, ...]:
        return tuple(
            axis.size if axis.size >= _LEAST_FREE else batch if axis.is_batch else others[at % len(others)]
            for at, axis in enumerate(axes)
        )

    yield raised(_LEAST_FREE, _SAMPLE_SIZES)
    yield raised(_LEAST_FREE, _SAMPLE_SIZES[:1])
    if any(axis.size >= _LEAST_FREE or not axis.is_batch for axis in axes):
        yield raised(1, _SAMPLE_SIZES[:1])
    if any(axis.size >= _LEAST_FREE for axis in axes):
        yield tuple(axis.size for axis in axes)


def _judge(axes: Sequence[Axis], guards: Sequence[Guard], numbers: Mapping[Place, int]) -> None:
    """`numbers` are the run's first sizes. Guards on later ones, which it read back, say nothing of the inputs."""
    owners = [next((axis for axis in axes if place in axis.places), None) for place in numbers]
    concerning: dict[Axis, list[tuple[Guard, list[Axis]]]] = {axis: [] for axis in axes if axis.size >= _LEAST_FREE}
    for guard in guards:
        positions = sorted(symbol.args[0] for symbol in symbols_in(guard.size))
        if guard.origin and positions and positions[-1] < len(owners):
            involved = [axis for axis in concerning if any(owners[at] is axis for at in positions)]
            for axis in involved:
                concerning[axis].append((guard, [other for other in involved if other is not axis]))
    for axis, relevant in concerning.items():

        def sizes_with(size: int, axis: Axis = axis) -> list[int]:
            return [size if owner is axis else number for owner, number in zip(owners, numbers.values())]

        _probe(axis, relevant, sizes_with)


def _probe(axis: Axis, guards: Sequence[tuple[Guard, list[Axis]]], sizes_with: Callable[[int], list[int]]) -> None:
    """Each guard comes with the other axes that it involves, and sieves the sizes that those before it left."""
    nearby = range(max(_LEAST_FREE, axis.size - _PROBED // 2), axis.size + _PROBED // 2)
    left = {size: sizes_with(size) for size in sorted({*range(_LEAST_FREE, _PROBED + 1), *nearby})}
    found: dict[str, Constraint] = {}
    for guard, others in guards:
        if others and guard.lo != guard.hi:
            continue
        meets = checker([guard])
        before, after = list(left), [size for size, sizes in left.items() if _holds(meets, sizes)]
        if others:
            if len(after) == 1:
                text = f"tied to {' and '.join(other.name for other in others)}"
                found.setdefault(text, Constraint(text, guard.origin))
        elif len(after) == 1:
            axis.pinned_by = guard.origin
            return
        else:
            found |= {kind: Constraint(text, guard.origin) for kind, text in _narrowing(before, after)}
            left = {size: left[size] for size in after}
    axis.constraints = list(found.values())


def _holds(meets: Callable[[Sequence[int]], bool], sizes: Sequence[int]) -> bool:
    try:
        return meets(sizes)
    except ZeroDivisionError:  # what keeps the divisor from zero is a guard on several axes
        return False


def _narrowing(before: Sequence[int], after: Sequence[int]) -> Iterator[tuple[str, str]]:
    """The kinds of constraint that tell `after` from `before`, each with its text."""
    old_step, step = (gcd(*[size - sizes[0] for size in sizes]) for sizes in (before, after))
    if step != old_step:
        rest = after[0] % step
        yield "step", f"a multiple of {step}" + f" plus {rest}" * bool(rest)
    if after[0] - before[0] >= step:
        yield "least", f"at least {after[0]}"
    # A pattern that repeats, such as not being a multiple, also takes some of the last sizes, and is no upper bound.
    gaps = [b - a for a, b in pairwise(after) if b <= _PROBED]
    if before[-1] - after[-1] >= max(gaps, default=step):
        yield "most", f"at most {after[-1]}"
