"""The tree ensembles of ai.onnx.ml: their attributes, read into a `Forest`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from texelrt.glsl.ir import views
from texelrt.glsl.ir.algebra import select
from texelrt.glsl.ir.kinds import Array
from texelrt.glsl.ir.tensor import Tensor, apply, constant
from texelrt.ops.choices import refuses_other_than
from texelrt.ops.common import well_formed
from texelrt.ops.forests import Branches, Forest, Mode, Weights, are_doubles
from texelrt.ops.predictions import (
    TRANSFORMS,
    as_rows,
    best_class,
    class_labels,
    labelled,
    of_both_classes,
    second_class_above,
    transformed,
)
from texelrt.ops.reductions import retyped
from texelrt.ops.registry import ML, operator

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # in the order of TreeEnsemble's numbers
_LEAF = -1
_MODES = {"LEAF": _LEAF, **{mode.name: mode.value for mode in Mode if mode is not Mode.BRANCH_MEMBER}}


class _Attributes:
    """Lists of numbers by name, each of which may also be a tensor, under that name or with `_as_tensor`."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.given = given

    def array(self, name: str, dtype: DTypeLike = np.int64) -> Array:
        listed, tensor = self.given.get(name, ()), self.given.get(f"{name}_as_tensor")
        well_formed(tensor is None or not listed, f"it has both {name} and {name}_as_tensor")
        value = listed if tensor is None else tensor
        return np.asarray(value.numpy() if isinstance(value, Tensor) else value, dtype).ravel()

    def column(self, name: str, length: int, dtype: DTypeLike = np.int64) -> Array:
        values = self.array(name, dtype)
        well_formed(len(values) == length, f"{name} has {len(values)} entries where {length} are needed")
        return values

    def missing_is_true(self, length: int) -> Array:
        name = "nodes_missing_value_tracks_true"
        return self.column(name, length, bool) if self.given.get(name) else np.zeros(length, bool)


class _NodeIds:
    """Finds nodes by the ids of their tree and their own, which may be any integers in any order."""

    def __init__(self, trees: Array, nodes: Array) -> None:
        self._trees, self._nodes, self._distinct = trees, nodes, (np.unique(trees), np.unique(nodes))
        codes = self._codes(trees, nodes)
        self._order = np.argsort(codes, kind="stable")
        self._sorted = codes[self._order]
        for at in self._order[1:][self._sorted[1:] == self._sorted[:-1]][:1]:
            well_formed(False, f"tree {trees[at]} has two nodes with the id {nodes[at]}")

    def _codes(self, trees: Array, nodes: Array) -> Array:
        return np.searchsorted(self._distinct[0], trees) << 32 | np.searchsorted(self._distinct[1], nodes)

    def find(self, trees: Array, nodes: Array, attribute: str) -> Array:
        found: Array = self._order.take(np.searchsorted(self._sorted, self._codes(trees, nodes)), mode="clip")
        for at in np.flatnonzero((self._trees[found] != trees) | (self._nodes[found] != nodes))[:1]:
            well_formed(False, f"{attribute} names node {nodes[at]} of tree {trees[at]}, which does not exist")
        return found


def _listed_forest(attributes: _Attributes, prefix: str, targets: int) -> tuple[Forest, Array]:
    """The forest in the attributes before opset 5, and the tree of each leaf. A tree lists its root first."""
    trees = attributes.array("nodes_treeids")
    count = len(trees)
    well_formed(count, "it has no trees")
    ids, names = _NodeIds(trees, attributes.column("nodes_nodeids", count)), attributes.given.get("nodes_modes", ())
    well_formed(len(names) == count, f"nodes_modes has {len(names)} entries where {count} are needed")
    well_formed(_MODES.keys() >= set(names), f"a node's mode cannot be {min(set(names) - _MODES.keys(), default='')!r}")
    modes = np.fromiter(map(_MODES.__getitem__, names), np.int64, count)
    is_branch = modes != _LEAF
    branch_count = int(is_branch.sum())
    numbers = np.where(is_branch, np.cumsum(is_branch), branch_count + np.cumsum(~is_branch)) - 1
    if_true, if_false = (
        numbers[ids.find(trees[is_branch], attributes.column(name, count)[is_branch], name)]
        for name in ("nodes_truenodeids", "nodes_falsenodeids")
    )
    branches = Branches(
        modes[is_branch],
        attributes.column("nodes_featureids", count)[is_branch],
        attributes.column("nodes_values", count, np.float64)[is_branch],
        attributes.missing_is_true(count)[is_branch],
        if_true,
        if_false,
    )
    weighed = attributes.array(f"{prefix}_ids")
    owners = [attributes.column(f"{prefix}_{name}", len(weighed)) for name in ("treeids", "nodeids")]
    leaves = numbers[ids.find(owners[0], owners[1], f"{prefix}_nodeids")] - branch_count
    values = attributes.column(f"{prefix}_weights", len(weighed), np.float64)
    on_leaf = leaves >= 0  # old exporters also weigh branches
    weights = Weights(leaves[on_leaf], weighed[on_leaf], values[on_leaf])
    roots = numbers[np.sort(np.unique(trees, return_index=True)[1])]
    return Forest(roots, branches, count - branch_count, weights, targets), trees[~is_branch]


def _base_values(attributes: _Attributes, *lengths: int) -> Array:
    values = attributes.array("base_values", np.float32)
    well_formed(len(values) in (0, *lengths), f"{len(values)} base_values do not fit {max(lengths)} scores")
    return values


def _plus(scores: Tensor, base: Array) -> Tensor:
    return scores + constant(base) if len(base) else scores


@operator(
    "TreeEnsembleRegressor",
    domain=ML,
    refuses=refuses_other_than(aggregate_function=_AGGREGATES, post_transform=TRANSFORMS),
)
def tree_ensemble_regressor(
    x: Tensor, *, aggregate_function: str = "SUM", n_targets: int = 0, post_transform: str = "NONE", **lists: Any
) -> Tensor:
    attributes = _Attributes(lists)
    forest, _ = _listed_forest(attributes, "target", n_targets)
    scores = forest.scores(as_rows(x), aggregate_function)
    return transformed(_plus(scores, _base_values(attributes, n_targets)), post_transform)


def _weighs_every_class(forest: Forest, leaf_trees: Array) -> bool:
    """Whether each class has a tree in which all the leaves weigh it."""
    _, trees, leaf_counts = np.unique(leaf_trees, return_inverse=True, return_counts=True)
    leaves, classes = np.divmod(
        np.unique(forest.weights.leaves * forest.targets + forest.weights.targets), forest.targets
    )
    pairs, counts = np.unique(trees[leaves] * forest.targets + classes, return_counts=True)
    return len(np.unique(pairs[counts == leaf_counts[pairs // forest.targets]] % forest.targets)) == forest.targets


def _two_classes(scores: Tensor, weights: Weights, base: Array, transform: str) -> tuple[Tensor, Tensor]:
    """The class and its scores, as onnxruntime has them. Exporters weigh class 0 alone, and mean the second by it."""
    weighed = set(np.unique(weights.targets).tolist())
    first, second = (views.narrow(scores, 1, at, 1) for at in range(2))
    are_probabilities = len(weighed) == 1 and bool((weights.values >= 0).all())
    threshold = 0.5 if are_probabilities else 0.0
    if 1 not in weighed:
        first = _plus(first, base[:1])
        chosen = second_class_above(first, threshold)
        if len(base) < 2:
            return chosen, of_both_classes(first, transform, is_probability=are_probabilities)
        return chosen, transformed(views.joined([first, second], 1), transform)
    if len(base) == 2:
        second = _plus(first if 0 in weighed else second, base[1:])
    if 0 in weighed:
        first = -second if len(base) == 2 else _plus(first, base)
    return second_class_above(second, threshold), transformed(views.joined([first, second], 1), transform)


@operator("TreeEnsembleClassifier", domain=ML, refuses=refuses_other_than(post_transform=TRANSFORMS))
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **lists: Any,
) -> tuple[Tensor, Tensor]:
    attributes, labels, rows = _Attributes(lists), class_labels(classlabels_int64s, classlabels_strings), as_rows(x)
    forest, leaf_trees = _listed_forest(attributes, "class", len(labels))
    # Votes often tie, and only sums that are made in one order keep a tie exact.
    scores = forest.scores(rows, in_order=bool((forest.weights.values >= 0).all()))
    if len(labels) == 2:
        chosen, scores = _two_classes(scores, forest.weights, _base_values(attributes, 1, 2), post_transform)
        return labelled(labels, chosen), scores
    base = _base_values(attributes, len(labels))
    ranked = scores = _plus(scores, base)
    if not (len(base) or (forest.weights.values > 0).all() or _weighs_every_class(forest, leaf_trees)):
        ranked = apply(lambda score, count: select(count > 0, score, -np.inf), scores, forest.weight_counts(rows))
    return labelled(labels, best_class(ranked)), transformed(scores, post_transform)


def _without_sets(branches: Branches, members: Array) -> Branches:
    """A test of membership becomes a chain of tests of equality, whose later links are new branches.

    Leaves are numbered from -1 down here, so that they stay as they are.
    """
    tests, ends = np.flatnonzero(branches.modes == Mode.BRANCH_MEMBER), np.isnan(members)
    if not len(tests):
        return branches
    sets = np.cumsum(ends)[~ends]
    count = int(ends.sum()) + (len(members) > 0 and not ends[-1])
    well_formed(count == len(tests), f"membership_values has {count} sets for {len(tests)} nodes")
    owners, is_later = tests[sets], np.r_[False, sets[1:] == sets[:-1]][: len(sets)]
    links = np.where(is_later, len(branches.modes) + np.cumsum(is_later) - 1, owners)
    chained = Branches(*(np.concatenate([column, column[owners[is_later]]]) for column in branches))
    chained.thresholds[tests] = np.nan  # which nothing equals, as befits an empty set
    chained.thresholds[links] = members[~ends]
    chained.if_false[links[:-1][is_later[1:]]] = links[is_later]
    chained.modes[chained.modes == Mode.BRANCH_MEMBER] = Mode.BRANCH_EQ
    return chained


def _indexed_forest(attributes: _Attributes, targets: int) -> Forest:
    """The forest in the attributes of TreeEnsemble."""
    modes, weighed = attributes.array("nodes_modes"), attributes.array("leaf_targetids")
    count, leaf_count = len(modes), len(weighed)
    well_formed(np.isin(modes, list(Mode)).all(), f"a node's mode is not one of 0 to {len(Mode) - 1}")

    def children(side: str) -> Array:
        ids = attributes.column(f"nodes_{side}nodeids", count)
        is_leaf = attributes.column(f"nodes_{side}leafs", count, bool)
        exist = (ids >= 0) & (ids < np.where(is_leaf, leaf_count, count))
        well_formed(exist.all(), f"nodes_{side}nodeids names a node or leaf that does not exist")
        return np.where(is_leaf, ~ids, ids)

    features, splits = attributes.column("nodes_featureids", count), attributes.column("nodes_splits", count, float)
    branches = Branches(modes, features, splits, attributes.missing_is_true(count), children("true"), children("false"))
    branches = _without_sets(branches, attributes.array("membership_values", np.float64))
    for side in (branches.if_true, branches.if_false):
        side[side < 0] = len(branches.modes) + ~side[side < 0]
    roots = attributes.array("tree_roots")
    well_formed(((roots >= 0) & (roots < count)).all(), "tree_roots names a node that does not exist")
    weights = Weights(np.arange(leaf_count), weighed, attributes.column("leaf_weights", leaf_count, np.float64))
    return Forest(roots, branches, leaf_count, weights, targets)


@operator(
    "TreeEnsemble",
    5,
    domain=ML,
    refuses=refuses_other_than(aggregate_function=range(len(_AGGREGATES)), post_transform=range(len(TRANSFORMS))),
)
def tree_ensemble(
    x: Tensor, *, aggregate_function: int = 1, n_targets: int = 0, post_transform: int = 0, **lists: Any
) -> Tensor:
    forest = _indexed_forest(_Attributes(lists), n_targets)
    scores = (forest.double_scores if are_doubles(x) else forest.scores)(as_rows(x), _AGGREGATES[aggregate_function])
    return retyped(transformed(scores, TRANSFORMS[post_transform]), x.dtype)
