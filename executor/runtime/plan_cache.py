"""A session's plans, and which of them go when there are too many."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from texelrt.compiler.plan import Branches, Weight
from texelrt.glsl.ir.tensor import Tensor, ancestors

MOST_ENDS = 32  # ways through the plans: each continuation counts, and each body of a loop


def evict(plans: Branches, run: int) -> bool:
    """Drop the ends that ran longest ago, and what leads only to them. What `run` used stays. Whether any went.

    Several go at a time, since releasing looks at all that is left.
    """
    segments = list(plans.walk())
    ends = sorted((segment for _, segment in segments if not segment.continuations), key=lambda end: end.last_run)
    if len(ends) <= MOST_ENDS:
        return False
    dropped = {end for end in ends[: len(ends) - MOST_ENDS * 3 // 4] if end.last_run != run}
    for _, segment in reversed(segments):
        following = list(segment.continuations)
        if segment in dropped or (following and dropped.issuperset(following) and segment.last_run != run):
            dropped.add(segment)
    for branches, segment in segments:
        if segment in dropped:
            branches.remove(segment)
    return bool(dropped)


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
