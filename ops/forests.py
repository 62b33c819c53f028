"""Decision trees in one form, whichever operator described them: checked, packed into texels, and scored."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from texelrt.glsl.errors import LimitError
from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import call, select
from texelrt.glsl.ir.expr import Expr
from texelrt.glsl.ir.kinds import FLOAT, Array
from texelrt.glsl.ir.reduce import Combine, neutral, total
from texelrt.glsl.ir.tensor import Tensor, apply, compute, constant
from texelrt.glsl.ir.tracing import current
from texelrt.glsl.kernels.forest import FLAG_BITS, MISSING, MISSING_IS_TRUE, TESTS_EQUALITY, ForestTables, walk
from texelrt.ops.common import looked_up, require, well_formed
from texelrt.ops.sorting import bisect, ordered_bits

_NEVER = -(2**31)  # below every key
_WHOLE_BITS = 24  # a float32 holds every whole number of so many
_COMBINES: dict[str, Combine] = {"SUM": "add", "AVERAGE": "add", "MIN": "min", "MAX": "max"}


class Mode(IntEnum):
    """Numbered as TreeEnsemble has them."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


class Branches(NamedTuple):
    """Arrays with an entry for each. None is of the mode BRANCH_MEMBER."""

    modes: Array
    features: Array
    thresholds: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array


class Weights(NamedTuple):
    """Arrays with an entry for each weight that a leaf gives a target."""

    leaves: Array
    targets: Array
    values: Array


@dataclass(frozen=True)
class Forest:
    """Nodes are numbered with the branches first and then the leaves. Several branches may lead to one node."""

    roots: Array
    branches: Branches
    leaf_count: int
    weights: Weights
    targets: int

    def __post_init__(self) -> None:
        features, targets = self.branches.features, self.weights.targets
        well_formed(len(self.roots), "it has no trees")
        well_formed(self.targets > 0, f"it cannot have {self.targets} targets")
        well_formed(
            ((targets >= 0) & (targets < self.targets)).all(), f"a weight is for none of {self.targets} targets"
        )
        well_formed(((features >= 0) & (features < 2**31 >> FLAG_BITS)).all(), "a node's feature is out of range")

    def scores(self, x: Tensor, aggregate: str = "SUM", *, in_order: bool = False) -> Tensor:
        """[rows, targets] for a matrix. A target that none of a row's leaves weighs is 0."""
        needed, combine = int(self.branches.features.max(initial=-1)) + 1, _COMBINES[aggregate]
        require(needed <= x.shape[1], f"its trees read {needed} features, and the rows have {x.shape[1]}")
        zeros = views.full((x.shape[0], self.targets), 0.0, np.float32)
        if zeros.size == 0:
            return zeros
        used, features = np.unique(self.branches.features, return_inverse=True)
        keys, at_most, below = (_ranks if are_doubles(x) else _bits)(_columns(x, used), self.branches.thresholds)
        tables = self._tables(_branch_texels(self.branches._replace(features=features), at_most, below), combine)
        result = walk(keys, tables, self.targets, combine, in_order=in_order)
        if combine != "add":
            return apply(lambda value, weighed: select(weighed > 0, value, 0.0), result, self.weight_counts(x))
        return result / float(len(self.roots)) if aggregate == "AVERAGE" else result

    def weight_counts(self, x: Tensor) -> Tensor:
        """How many weights each row's leaves give each target."""
        return replace(self, weights=self.weights._replace(values=np.ones(len(self.weights.values)))).scores(x)

    def double_scores(self, x: Tensor, aggregate: str) -> Tensor:
        """`scores` as doubles, where a leaf has one weight. The walk gets numbers that its float32s hold exactly."""
        if _COMBINES[aggregate] == "add":
            sums = self._double_sums(x)
            return sums / float(len(self.roots)) if aggregate == "AVERAGE" else sums
        distinct, ranks = np.unique(self.weights.values, return_inverse=True)
        if len(distinct) >= 2**_WHOLE_BITS:
            raise LimitError(f"it has {len(distinct):,} different double weights, and the limit is 2^{_WHOLE_BITS}")
        found = replace(self, weights=self.weights._replace(values=ranks + 1.0)).scores(x, aggregate)
        return looked_up(np.append(0.0, distinct), found)

    def _double_sums(self, x: Tensor) -> Tensor:
        """Each weight fills a texel: three digits so short that their sums are exact, and the rest."""
        leaves, targets, values = self.weights
        finite = np.where(np.isfinite(values), values, 0)
        bits, top = max(1, _WHOLE_BITS - len(self.roots).bit_length()), int(np.frexp(np.abs(finite).max(initial=0))[1])
        rest, digits = np.ldexp(finite, -top), []
        for _ in range(3):
            rest, whole = np.modf(np.ldexp(rest, bits))
            digits.append(whole)
        lanes = np.stack([*digits, rest + (values - finite)], axis=1)
        weights = Weights(leaves.repeat(4), (4 * targets[:, None] + np.arange(4)).ravel(), lanes.ravel())
        sums = replace(self, weights=weights, targets=4 * self.targets).scores(x)
        units = constant(np.ldexp(1.0, top - bits * np.array([1, 2, 3, 3])))
        return compute(
            (x.shape[0], self.targets),
            np.float64,
            lambda row, target: total([4], lambda lane: sums[row, 4 * target + lane] * units[lane]),
        )

    def _tables(self, branch_texels: Array, combine: Combine) -> ForestTables:
        leaf_texels, weights = self._leaf_texels(combine)
        nodes, count = np.concatenate([branch_texels, leaf_texels]), len(branch_texels)
        children, depths = nodes[:count, 2:], np.zeros(len(nodes), np.int64)
        firsts, lasts = nodes[:, 1].copy(), nodes[:, 2].copy()
        for level in reversed(_levels(children)):
            below = children[level]
            depths[level] = depths[below].max(axis=1) + 1
            firsts[level], lasts[level] = firsts[below].min(axis=1), lasts[below].max(axis=1)
        return ForestTables(nodes, weights, self.roots, depths[self.roots], firsts[self.roots], lasts[self.roots])

    def _leaf_texels(self, combine: Combine) -> tuple[Array, Array]:
        """The leaves, and their weights. Each keeps the texels from its first target to its last, so boosting's one."""
        leaves, targets, values = self.weights
        firsts, lasts = np.full(self.leaf_count, 2**29), np.full(self.leaf_count, -1)
        np.minimum.at(firsts, leaves, targets // 4)
        np.maximum.at(lasts, leaves, targets // 4)
        starts = np.cumsum(np.r_[0, np.maximum(lasts - firsts + 1, 0)])
        current().check_host_bytes(16 * int(starts[-1]), "the weights of its leaves")
        weights = np.full(4 * max(starts[-1], 1), neutral(combine, FLOAT).value, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            places, narrow = 4 * (starts[:-1] - firsts)[leaves] + targets, values.astype(np.float32)
            {"add": np.add, "min": np.minimum, "max": np.maximum}[combine].at(weights, places, narrow)
        return np.stack([np.full(self.leaf_count, -1), firsts, lasts, starts[:-1]], axis=1), weights.reshape(-1, 4)


def are_doubles(x: Tensor) -> bool:
    """Whether its elements are doubles on this device too."""
    return x.dtype == np.float64 and current().target.doubles


def _levels(children: Array) -> list[Array]:
    """The branches, each in a later level than all that lead to it."""
    count = len(children)
    waiting = np.bincount(children.ravel(), minlength=count)[:count]
    levels, level = [], np.flatnonzero(waiting == 0)
    while level.size:
        levels.append(level)
        below = children[level].ravel()
        below = below[below < count]
        np.subtract.at(waiting, below, 1)
        level = np.unique(below[waiting[below] == 0])
    well_formed(not waiting.any(), "the nodes of a tree form a cycle")
    return levels


def _columns(x: Tensor, used: Array) -> Tensor:
    """The features that are tested, as [features, rows]. Trees that are only leaves still get one."""
    if not len(used):
        return views.full((1, x.shape[0]), 0, x.dtype)
    chosen = constant(used, np.int32)
    return compute((len(used), x.shape[0]), x.dtype, lambda feature, row: x[row, chosen[feature]])


def _bits(columns: Tensor, thresholds: Array) -> tuple[Tensor, Array, Array]:
    """The keys of float32s; and for each threshold the greatest key that is at most it, and the greatest below it."""
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(np.float32)
    if columns.dtype == np.float64:  # this device rounds the features, and a tie has to stay one
        thresholds = rounded
    bits = rounded.view(np.int32).astype(np.int64)
    nearest = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    keys = apply(ordered_bits, columns, dtype=np.int32)
    return keys, nearest - (rounded > thresholds), nearest - (rounded >= thresholds)


def _ranks(columns: Tensor, thresholds: Array) -> tuple[Tensor, Array, Array]:
    """As `_bits`, for doubles: a key is odd on a threshold and even between two."""
    distinct = np.unique(np.r_[thresholds[~np.isnan(thresholds)], np.inf])
    table = constant(distinct, np.float64)

    def key(value: Expr) -> Expr:
        lower = bisect(0, table.size - 1, table.size - 1, lambda at: table[at] < value)
        return select(call("is_nan", value), MISSING, 2 * lower + table[lower].eq(value))

    below = 2 * np.searchsorted(distinct, thresholds)
    return apply(key, columns, dtype=np.int32), below + 1, below


def _branch_texels(branches: Branches, at_most: Array, below: Array) -> Array:
    """Every test becomes "at most" or "equal", with its branches exchanged if it was the opposite of one."""
    modes, is_nan = branches.modes, np.isnan(branches.thresholds)
    equality = np.isin(modes, (Mode.BRANCH_EQ, Mode.BRANCH_NEQ))
    keys = np.where(np.isin(modes, (Mode.BRANCH_LT, Mode.BRANCH_GTE)), below, at_most)
    keys[is_nan | (equality & (at_most == below))] = _NEVER
    # Only "not equal" holds of NaN, be that the feature or the threshold.
    unequal = modes == Mode.BRANCH_NEQ
    exchanged = unequal | (np.isin(modes, (Mode.BRANCH_GTE, Mode.BRANCH_GT)) & ~is_nan)
    missing_is_true = (branches.missing_is_true | unequal) ^ exchanged
    tests = branches.features << FLAG_BITS | equality * TESTS_EQUALITY | missing_is_true * MISSING_IS_TRUE
    children = np.where(exchanged, (branches.if_false, branches.if_true), (branches.if_true, branches.if_false))
    return np.stack([tests, keys, *children], axis=1)
