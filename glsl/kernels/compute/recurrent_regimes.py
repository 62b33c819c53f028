"""How the recurrent kernel shares its work out. Tuning files hold the `repr` of these."""

from __future__ import annotations

from dataclasses import dataclass

from texelrt.glsl.codegen.layout import quads
from texelrt.glsl.ir.sizes import ceil_div
from texelrt.glsl.target import Target

_USUAL_INVOCATIONS = 512
_MOST_RESIDENT_UNITS = 256
_MOST_RESIDENT_WEIGHTS = 2**16  # by default; more pass the registers and the cache of one processor
_HELD_BY_GROUP, _HELD_BY_INVOCATION = 2**15, 128  # weights, in about half of the registers
_LEAST_CHUNKS = 4  # a larger team would spend more on combining its sums than on making them
_LARGE_STEP = 4 * 10**9  # flops, at which a tuned product's speed outweighs the host's work on each trip of a loop


@dataclass(frozen=True)
class Resident:
    """A work group takes one sequence through many steps."""

    team: int  # the invocations that share a unit's sums; a chunk of the weights has a texel for each
    held: int  # chunks that stay in registers

    def units(self, hidden: int) -> int:
        """Teams combine by subgroups, so the group is a power of two or a multiple of the largest subgroup."""
        whole = max(4, 1 << (hidden - 1).bit_length())
        return min(whole, ceil_div(hidden * self.team, 128) * 128 // self.team)


@dataclass(frozen=True)
class Spread:
    """A dispatch for each phase of each step."""

    team: int
    units: int  # of a work group; a multiple of 4
    rows: int  # its sequences; at most `team`


@dataclass(frozen=True)
class Looped:
    """No kernel, but a loop of the plan around a matrix product."""


Regime = Resident | Spread | Looped

_SPREADS = (Spread(32, 4, 1), Spread(32, 8, 1), Spread(16, 8, 1), Spread(32, 4, 4), Spread(16, 8, 4), Spread(8, 16, 8))


def chunks_of(hidden: int, team: int) -> int:
    return ceil_div(quads(hidden), team)


def candidates(gates: int, directions: int, batch: int, hidden: int, target: Target) -> list[Regime]:
    """The default comes first."""
    residents = _residents(gates, hidden, target) if hidden <= _MOST_RESIDENT_UNITS else []
    spreads = [each for each in _SPREADS if each.rows < 4 * batch]
    flops = 2 * gates * directions * batch * hidden**2
    default: Regime
    if target.software:  # it pays dearly for barriers
        default = Resident(1, 0) if residents else Spread(1, 16, 1)
    elif residents and gates * hidden**2 <= _MOST_RESIDENT_WEIGHTS:
        default = residents[0]
    elif flops > _LARGE_STEP:
        default = Looped()
    else:
        default = Spread(32, 4, 1) if batch <= 2 else Spread(32, 4, 4) if batch <= 16 else Spread(8, 16, 8)
    return list(dict.fromkeys([default, *residents, *spreads, *[Looped()] * (flops > _LARGE_STEP // 16)]))


def _residents(gates: int, hidden: int, target: Target) -> list[Resident]:
    """The most promising first."""
    found: list[Resident] = []
    for team in (1, 2, 4, 8, 16):
        group, chunks = team * Resident(team, 0).units(hidden), chunks_of(hidden, team)
        if team <= quads(hidden) and group <= target.invocations:
            held = min(chunks, min(_HELD_BY_GROUP // group, _HELD_BY_INVOCATION) // (4 * gates))
            is_better = group <= _USUAL_INVOCATIONS and chunks >= _LEAST_CHUNKS
            found.insert(0 if is_better else len(found), Resident(team, held))
    return [*found, Resident(found[0].team, 0)]
