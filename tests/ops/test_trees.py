"""Tree ensembles."""

from collections import defaultdict

import numpy as np
import pytest
from classical import ml_model
from harness import BACKENDS, Session, assert_same, check_model, reference

import texelrt

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
# Features and thresholds come from these few, so that they often tie.
VALUES = np.array(
    [-np.inf, -2.5, -1e-40, -0.0, 0.0, 1e-40, 0.1, 1, np.nextafter(np.float32(1), 2), np.inf, np.nan], "f"
)
FEATURES = 5


def rows(count=61, dtype=np.float32):
    return np.random.default_rng(count).choice(VALUES, (count, FEATURES)).astype(dtype)


def grown(prefix, weigh, trees=6, depth=5):
    """Uneven trees with sparse ids. `weigh(generator, tree)` gives a leaf's weights by target."""
    generator, lists = np.random.default_rng(trees), defaultdict(list)

    def add(start, **values):
        for name, value in values.items():
            lists[f"{start}_{name}"].append(value)

    def grow(tree, node, left):
        is_leaf = left == 0 or (node > 0 and generator.random() < 0.2)
        add("nodes", treeids=3 * tree, nodeids=node, modes="LEAF" if is_leaf else str(generator.choice(MODES)))
        add("nodes", featureids=int(generator.integers(FEATURES)), values=float(generator.choice(VALUES[:-1])))
        add("nodes", truenodeids=2 * node + 1, falsenodeids=2 * node + 2)
        add("nodes", missing_value_tracks_true=int(generator.integers(2)))
        for target, weight in weigh(generator, tree).items() if is_leaf else ():
            add(prefix, treeids=3 * tree, nodeids=node, ids=int(target), weights=float(weight))
        for child in () if is_leaf else (2, 1):
            grow(tree, 2 * node + child, left - 1)

    for tree in range(trees):
        grow(tree, 0, depth)
    return dict(lists)


def dense(targets, lo=-1.0, hi=1.0):
    return lambda generator, _: {target: generator.uniform(lo, hi) for target in targets}


def sparse(count, lo=-1.0, hi=1.0):
    return lambda generator, _: {generator.integers(count): generator.uniform(lo, hi) for _ in range(2)}


def stump(**changes):
    """1 where the first feature is at most 0.5, and otherwise 2."""
    nodes = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [0] * 3, "values": [0.5, 0, 0]}
    nodes |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    targets = {"target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0], "target_weights": [1.0, 2.0]}
    return {f"nodes_{name}": value for name, value in nodes.items()} | targets | {"n_targets": 1} | changes


def check(model, feeds, expected=None, **settings):
    check_model(model, feeds, expected, paths=BACKENDS, **settings)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [1, 37])
def test_every_mode_and_aggregate_at_ties_and_missing_values(aggregate, targets):
    forest = grown("target", sparse(targets) if targets > 1 else dense([0]))
    forest |= {"aggregate_function": aggregate, "n_targets": targets}
    base = np.linspace(1, 2, targets, dtype=np.float32)
    # onnxruntime drops the base value of a target that no leaf weighs.
    expected = reference(*ml_model("TreeEnsembleRegressor", rows(), **forest))[0] + base
    check(*ml_model("TreeEnsembleRegressor", rows(), **forest, base_values=base.tolist()), [expected])


@pytest.mark.parametrize("transform", TRANSFORMS[1:])
@pytest.mark.parametrize("targets", [1, 5])
def test_transforms(transform, targets):
    forest = grown("target", sparse(targets, 0.01, 0.07) if targets > 1 else dense([0], 0.01, 0.07), trees=3)
    check(*ml_model("TreeEnsembleRegressor", rows(), **forest, n_targets=targets, post_transform=transform))


@pytest.mark.parametrize(
    ("weigh", "base"),
    [
        (dense(range(6), 0, 1), None),
        (lambda generator, tree: {tree: generator.normal()}, [0.1, -0.2, 0.3, 0, 0, 0.5]),
        (lambda generator, tree: {generator.integers(6): -generator.random()}, None),
        (lambda generator, tree: {generator.integers(3): 0.1}, None),
    ],
    ids=["a random forest", "boosting", "classes without a score cannot win", "tied votes"],
)
def test_many_classes(weigh, base):
    labels = {"classlabels_strings": list("abcdef")} if base else {"classlabels_int64s": [9, -1, 4, 7, 0, 2]}
    settings = {"base_values": base, "post_transform": "SOFTMAX" if base else "NONE"}
    check(*ml_model("TreeEnsembleClassifier", rows(), **grown("class", weigh), **labels, **settings))


@pytest.mark.parametrize(
    ("weighed", "lo", "base", "transform"),
    [
        ([0], 0, None, "NONE"),
        ([0], 0, [-0.1], "LOGISTIC"),
        ([0], -0.2, None, "NONE"),
        ([0], -0.2, [0.1], "LOGISTIC"),
        ([0], -0.2, [0.1], "SOFTMAX"),
        ([0], -0.2, [0.1, 0.3], "LOGISTIC"),
        ([1], 0, [0.1], "NONE"),
        ([0, 1], -0.2, None, "SOFTMAX"),
        ([0, 1], -0.2, [0.1], "NONE"),
        ([0, 1], -0.2, [0.1, 0.05], "LOGISTIC"),
    ],
)
def test_two_classes_follow_onnxruntime(weighed, lo, base, transform):
    settings = {"classlabels_strings": ["no", "yes"], "base_values": base, "post_transform": transform}
    model, feeds = ml_model("TreeEnsembleClassifier", rows(), **grown("class", dense(weighed, lo, 0.2)), **settings)
    expected = reference(model, feeds)
    assert set(expected[0]) == {"no", "yes"}
    check_model(model, feeds, expected, paths=["compute"])


@pytest.mark.parametrize("mode", MODES)
def test_a_double_threshold_is_compared_exactly_with_floats(mode):
    threshold, near = 0.1, np.float32(0.1)
    x = np.array([[np.nextafter(near, 0)], [near], [np.nextafter(near, 1)]], np.float32)
    compare = [np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal][MODES.index(mode)]
    forest = stump(
        nodes_values=None, nodes_values_as_tensor=np.array([threshold, 0, 0]), nodes_modes=[mode, *["LEAF"] * 2]
    )
    expected = np.where(compare(x.astype(np.float64), threshold), 1, 2).astype(np.float32)
    check_model(*ml_model("TreeEnsembleRegressor", x, **forest), [expected], paths=["compute"])


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32])
def test_other_types_of_features(dtype):
    x = np.random.default_rng(0).integers(-3, 3, (40, FEATURES)).astype(dtype)
    x = np.where(x == 2, np.nan, x) if dtype is np.float64 else x
    check(*ml_model("TreeEnsembleClassifier", x, **grown("class", dense(range(3))), classlabels_int64s=[0, 1, 2]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_plan_serves_every_batch(backend):
    model, _ = ml_model(
        "TreeEnsembleClassifier", rows(), **grown("class", dense(range(3))), classlabels_int64s=[4, 5, 6]
    )
    with Session(model, backend) as session:
        for count in (7, 20, 3, 64, 131):
            assert_same(session.run(None, {"in0": rows(count)}), reference(model, {"in0": rows(count)}))
        assert (session.stats().plans_built, session.stats().host_nodes) == (2, [])
        assert_same(session.run(None, {"in0": rows(1)}), reference(model, {"in0": rows(1)}))
        assert [each.shape for each in session.run(None, {"in0": rows(0)})] == [(0,), (0, 3)]


def test_half_precision_rounds_neither_features_nor_weights():
    check(*ml_model("TreeEnsembleRegressor", rows(), **grown("target", dense([0])), n_targets=1), precision="fp16")


def test_millions_of_targets_that_no_tree_weighs():
    expected = np.zeros((1, 2**21), np.float32)
    expected[0, 0] = 2
    model, feeds = ml_model("TreeEnsembleRegressor", np.ones((1, 1), np.float32), **stump(n_targets=2**21))
    check_model(model, feeds, [expected], paths=["compute"])


def test_tables_and_results_in_several_pieces():
    model, feeds = ml_model("TreeEnsembleRegressor", rows(150), **grown("target", dense(range(5)), 9), n_targets=5)
    check_model(model, feeds, paths=["fragment"], texture_size=16)
    check_model(model, feeds, paths=["compute"], buffer_bytes=2**13, longest_work=10**5)


def test_a_single_row_and_trees_that_are_only_leaves():
    forest = grown("target", dense([0]), depth=0)
    expected = np.array([[sum(forest["target_weights"])]], np.float32)
    check_model(*ml_model("TreeEnsembleRegressor", rows()[0], **forest, n_targets=1), [expected])


def chains(trees, depth):
    """Each gives the first whole number that the feature does not pass, up to `depth`."""
    tree, node = np.divmod(np.arange(trees * (2 * depth + 1)), 2 * depth + 1)
    is_leaf = node >= depth
    columns = {"nodes_treeids": tree, "nodes_nodeids": node, "nodes_featureids": 0 * node, "nodes_values": 1.0 * node}
    columns |= {
        "nodes_truenodeids": node + depth,
        "nodes_falsenodeids": np.where(node + 1 < depth, node + 1, 2 * depth),
    }
    columns |= {"nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"), "target_ids": 0 * node[is_leaf]}
    columns |= {"target_treeids": tree[is_leaf], "target_nodeids": node[is_leaf]}
    columns["target_weights"] = 1.0 * node[is_leaf] - depth
    return {name: column.tolist() for name, column in columns.items()} | {"n_targets": 1}


def test_deep_trees_pass_the_loop_limit_of_one_invocation():
    x = np.array([[0], [17], [2999], [1e6]], np.float32)
    check(*ml_model("TreeEnsembleRegressor", x, **chains(24, 3000)), [24 * np.minimum(x, 3000)], processors=0)


def test_too_deep_a_tree_is_refused():
    model, feeds = ml_model("TreeEnsembleRegressor", rows(), **chains(1, 40_001))
    with Session(model, "compute") as session, pytest.raises(texelrt.LimitError, match="40,001 tests deep"):
        session.run(None, feeds)


def indexed(dtype=np.float32, **changes):
    """Two trees, with sets of three, one and two members."""
    nodes = {"modes": np.array([6, 1, 6, 6, 3], np.uint8), "splits": np.array([0, 0.1, 0, 0, 0], dtype)}
    nodes |= {"featureids": [0, 1, 2, 3, 4], "missing_value_tracks_true": [1, 0, 0, 1, 1]}
    nodes |= {"truenodeids": [1, 0, 2, 4, 5], "trueleafs": [0, 1, 1, 0, 1]}
    nodes |= {"falsenodeids": [2, 1, 3, 4, 6], "falseleafs": [0, 1, 1, 1, 1]}
    members = np.array([1, 40, 7, np.nan, 0, np.nan, 1, 40, np.nan], dtype)
    leaves = {"leaf_targetids": [0, 1, 2, 0, 1, 2, 0], "leaf_weights": np.arange(1, 8, dtype=dtype) / 16}
    others = {"tree_roots": [0, 3], "n_targets": 3, "membership_values": members, "version": 5}
    return {f"nodes_{name}": value for name, value in nodes.items()} | leaves | others | changes


@pytest.mark.parametrize(("aggregate", "transform", "dtype"), [(1, 0, "d"), (0, 1, "f"), (2, 2, "f"), (3, 3, "f")])
def test_tree_ensemble_with_sets(aggregate, transform, dtype):
    x = np.random.default_rng(0).choice([1, 40, 7, np.nan, 0, -3], (90, FEATURES)).astype(dtype)
    # onnxruntime has the numbers of SOFTMAX and LOGISTIC the wrong way round.
    (y,) = reference(*ml_model("TreeEnsemble", x, **indexed(dtype, aggregate_function=aggregate)))
    powers = np.exp(y) * (y != 0 if transform == 3 else 1)
    y = [y, powers / powers.sum(1, keepdims=True), 1 / (1 + np.exp(-y))][1 if transform == 3 else transform]
    check(*ml_model("TreeEnsemble", x, **indexed(dtype, aggregate_function=aggregate, post_transform=transform)), [y])


@pytest.mark.parametrize("aggregate", range(4))
def test_doubles_keep_their_digits_on_the_compute_path(aggregate):
    x = np.random.default_rng(0).choice([1, 1 + 1e-12, 40, 0, 1e-300, 0.1, 0.1 - 1e-15, np.nan], (200, FEATURES))
    x[:, [0, 2, 3]] = np.trunc(x[:, [0, 2, 3]])  # as onnxruntime does before it looks in a set
    weights = np.array([1 / 3, -1e-9 / 7, 1e6 / 11, np.pi, -np.inf, 1e-12 / 3, -np.e])
    model, feeds = ml_model("TreeEnsemble", x, **indexed("d", aggregate_function=aggregate, leaf_weights=weights))
    check_model(model, feeds, paths=["compute"], rtol=1e-14, atol=1e-21)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (stump(nodes_truenodeids=[0, 0, 0]), "form a cycle"),
        (stump(nodes_modes=["BRANCH_LT", "BRANCH_LT", "LEAF"]), "form a cycle"),
        (stump(nodes_falsenodeids=[7, 0, 0]), "nodes_falsenodeids names node 7 of tree 0"),
        (stump(target_treeids=[0, 1]), "target_nodeids names node 2 of tree 1"),
        (stump(nodes_nodeids=[0, 1, 1]), "two nodes with the id 1"),
        (stump(target_ids=[0, -1]), "none of 1 targets"),
        (stump(n_targets=None), "cannot have 0 targets"),
        (stump(nodes_featureids=[-1, 0, 0]), "feature is out of range"),
        (stump(nodes_values=[0.5]), "nodes_values has 1 entries where 3"),
        (stump(nodes_values_as_tensor=np.zeros(3)), "both nodes_values and"),
        (stump(nodes_modes=["BRANCH", "LEAF", "LEAF"]), "cannot be 'BRANCH'"),
        (stump(base_values=[1.0, 2.0]), "2 base_values"),
        ({"n_targets": 1}, "no trees"),
        (indexed(tree_roots=[5]), "tree_roots names"),
        (indexed(nodes_truenodeids=[1, 7, 2, 4, 5]), "nodes_truenodeids names"),
        (indexed(nodes_truenodeids=[0, 0, 2, 4, 5]), "form a cycle"),
        (indexed(membership_values=None), "0 sets for 3 nodes"),
        (indexed(nodes_modes=np.full(5, 7, np.uint8)), "not one of 0 to 6"),
    ],
)
def test_invalid_attributes(attributes, message):
    model, feeds = ml_model(
        "TreeEnsemble" if "version" in attributes else "TreeEnsembleRegressor", rows(), **attributes
    )
    with Session(model, "compute") as session, pytest.raises(texelrt.ModelError, match=f"node 'out0'.*{message}"):
        session.run(None, feeds)


def test_too_few_features():
    model, feeds = ml_model("TreeEnsembleRegressor", rows(), **stump(nodes_featureids=[5, 0, 0]))
    with Session(model, "compute") as session, pytest.raises(texelrt.InputError, match="read 6 features"):
        session.run(None, feeds)
