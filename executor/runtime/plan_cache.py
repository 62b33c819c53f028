"""A session's plans, and which of them go when there are too many."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from texelrt.compiler.plan import Branches, Weight
from texelrt.glsl.ir.tensor import Tensor, ancestors

MOST_WAYS = 32  # through the plans; a way is all that one run used, however many cuts and loops that is


def evict(plans: Branches) -> bool:
    """Drop the segments that only the oldest ways use, and tell whether any went.

    Several ways go at a time, since releasing looks at all that is left.
    """
    segments = list(plans.walk())
    runs = sorted({segment.last_run for _, segment in segments})
    if len(runs) <= MOST_WAYS:
        return False
    oldest_kept = runs[-(MOST_WAYS * 3 // 4)]
    for branches, segment in segments:
        if segment.last_run < oldest_kept:
            branches.remove(segment)
    return True


def lasting_weights(uploaded: Iterable[Weight], is_stored: Callable[[Tensor], bool]) -> list[Weight]:
    """For each of the model's arrays, the newest form that was uploaded. These outlive the plans that use them.

    Other constants were made for one shape, and would pile up.
    """
    weights, newest = list(uploaded), {}
    for weight in weights:
        for source in filter(is_stored, ancestors([weight.tensor], lambda _: True)):
            newest[source] = weight.tensor, weight.layout
    forms = set(newest.values())
    return [weight for weight in weights if (weight.tensor, weight.layout) in forms]
