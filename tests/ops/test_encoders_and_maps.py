"""Lookup tables, imputing, hashing and maps."""

import numpy as np
import onnx
import pytest
from classical import ml_model
from harness import BACKENDS, Session, assert_same, check_model, check_node, node_model, normal, reference

import texelrt

WORDS = np.array([["elm", "oak", ""], ["moss", "élm", "oak"]], object)
INTEGERS = np.array([[3, -1, 0], [70000, 4, 3]])
FLOATS = np.array([[3.5, np.nan, -0.0], [-np.inf, 4, 3]], np.float32)
KEYS = {
    "strings": (WORDS, ["oak", "", "élm"]),
    "int64s": (INTEGERS, [4, 70000, -1]),
    "floats": (FLOATS, [np.nan, 0, 3.5]),
}


def check(op_type, *inputs, **attributes):
    check_model(*ml_model(op_type, *inputs, **attributes), paths=BACKENDS)


def run(model, feeds, backend="compute"):
    with Session(model, backend) as session:
        return session.run(None, feeds), session.stats().host_nodes


@pytest.mark.parametrize("values", KEYS)
@pytest.mark.parametrize("keys", KEYS)
def test_label_encoder(keys, values):
    lists = {f"keys_{keys}": KEYS[keys][1], f"values_{values}": KEYS[values][1]}
    model, feeds = ml_model("LabelEncoder", KEYS[keys][0], version=4, **lists)
    for backend in BACKENDS:
        outputs, host_nodes = run(model, feeds, backend)
        assert_same(outputs, reference(model, feeds))
        assert bool(host_nodes) == ("strings" in (keys, values))


@pytest.mark.parametrize(("version", "expected"), [(2, 1), (4, 2)])
def test_a_repeated_key(version, expected):
    model, feeds = ml_model("LabelEncoder", np.array([5, 6]), version=version, keys_int64s=[5, 5], values_int64s=[1, 2])
    assert run(model, feeds)[0][0].tolist() == [expected, -1]


def test_numbers_of_64_bits():
    x, keys = np.array([2**40, 3, 2**62 + 5, -(2**50)]), [3, 2**40, 2**62 + 5, 2**62 + 6]
    check("LabelEncoder", x, version=2, keys_int64s=keys, values_int64s=[-(2**50), 1, 2, 2**63 - 1])
    check_node("MurmurHash3", [x], domain="com.microsoft")
    check_model(*node_model("MurmurHash3", [x / 3], domain="com.microsoft"), paths=["compute"])


def test_a_large_table():
    keys = np.random.default_rng(0).permutation(9000)[:5000]
    check("LabelEncoder", np.arange(-5, 9005), version=2, keys_int64s=keys.tolist(), values_floats=(keys / 2).tolist())


@pytest.mark.parametrize("x", [WORDS, INTEGERS], ids=["strings", "integers"])
def test_the_older_tables_go_both_ways(x):
    check("CategoryMapper", x, cats_strings=["oak", "elm"], cats_int64s=[3, 4], default_string="?", default_int64=9)
    check("LabelEncoder", x, version=1, classes_strings=["oak", "a", "b", "elm"], default_string="?", default_int64=9)


@pytest.mark.parametrize("x", [WORDS, INTEGERS, np.array([3.9, -1.5, 0.2, 8], np.float32)], ids=lambda x: x.dtype.name)
def test_one_hot_encoder(x):
    categories = {"cats_strings": ["oak", "elm", "fir"]} if x.dtype.hasobject else {"cats_int64s": [3, 0, -1, 5, 4]}
    check("OneHotEncoder", x, **categories)
    with pytest.raises(texelrt.InputError, match=r"OneHotEncoder node.*none of its categories"):
        run(*ml_model("OneHotEncoder", x, **categories, zeros=0))


def test_imputer():
    check("Imputer", FLOATS, imputed_value_floats=[1.0, 2, 3], replaced_value_float=np.nan)
    check("Imputer", FLOATS, imputed_value_floats=[7.0])
    check("Imputer", INTEGERS, imputed_value_int64s=[5, 6, 7], replaced_value_int64=3)


def test_feature_vectorizer_cuts_and_pads():
    check("FeatureVectorizer", normal(4, 3), normal(4, 2, 2), normal(4, 1), inputdimensions=[2, 4, 3])


def test_features_that_are_strings():
    check("ArrayFeatureExtractor", WORDS, np.array([2, 0]))


@pytest.mark.parametrize("x", [WORDS, INTEGERS, INTEGERS.astype(np.int32), FLOATS], ids=lambda x: x.dtype.name)
@pytest.mark.parametrize("positive", [0, 1])
def test_murmur_hash(x, positive):
    check_node("MurmurHash3", [x], domain="com.microsoft", positive=positive, seed=7)


@pytest.mark.parametrize("labels", [{"classlabels_int64s": [5, 2, 9]}, {"classlabels_strings": ["b", "a", "c"]}])
def test_zip_map_gives_a_list_of_dicts(labels):
    model, _ = ml_model("ZipMap", normal(2, 3), **labels)
    with Session(model, "compute") as session:
        for count in (2, 5, 1, 9):
            feeds = {"in0": normal(count, 3)}
            assert session.run(None, feeds) == session.run(None, feeds, keep_on_device=True) == reference(model, feeds)
        assert session.stats().host_nodes == ["ZipMap node 'out0'"]
        assert session.run(None, {"in0": normal(0, 3)}) == [[]]


def of_a_map(kind, node):
    header = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>'
    return onnx.parser.parse_model(f"{header} g (map({kind}) x) => (y) {{ y = ai.onnx.ml.{node}(x) }}")


@pytest.mark.parametrize(
    ("kind", "node", "maps"),
    [
        ("string, float", 'DictVectorizer<string_vocabulary=["b", "a", "c"]>', [{"a": 1.5, "z": 2.0}, {"c": 3.0}]),
        ("int64, float", "DictVectorizer<int64_vocabulary=[7, 3]>", [{3: 0.5}]),
        ("int64, float", "CastMap", [{4: 1.5, 1: 2.5}, {1: 0.5}, {0: 1.0, 1: 2.0, 2: 3.0}]),
        ("int64, float", 'CastMap<cast_to="TO_STRING", map_form="SPARSE", max_map=3>', [{4: 1.5, 1: 2.5}]),
        ("int64, float", 'CastMap<cast_to="TO_INT64">', [{4: -1.5, 1: 2.5}]),
    ],
)
def test_maps_as_inputs(kind, node, maps):
    model = of_a_map(kind, node)
    with Session(model, "compute") as session:
        for given in maps:
            assert_same(session.run(None, {"x": given}), reference(model, {"x": given}))


@pytest.mark.parametrize(
    ("kind", "node", "given", "expected"),
    [
        ("string, int64", 'DictVectorizer<string_vocabulary=["b", "a"]>', {"a": 4}, np.array([[0, 4]])),
        ("int64, string", "DictVectorizer<int64_vocabulary=[7, 3]>", {3: "x"}, np.array([["", "x"]], object)),
        ("int64, string", "CastMap", {2: "1.5", 0: "-2"}, np.float32([[-2, 1.5]])),
        ("string, float", 'DictVectorizer<string_vocabulary=["a"]>', {}, np.float32([[0]])),
    ],
)
def test_maps_that_onnxruntime_does_not_take_from_python(kind, node, given, expected):
    assert_same(run(of_a_map(kind, node), {"x": given})[0], [expected])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1.0], "takes a dict"),
        ({1: 1.0}, "only strings"),
        ({"a": "b"}, "not float32"),
        ({"a": [1, 2]}, "single values"),
    ],
)
def test_a_map_of_the_wrong_kind(given, message):
    with pytest.raises(texelrt.InputError, match=f"input 'x'.*{message}"):
        run(of_a_map("string, float", 'DictVectorizer<string_vocabulary=["a"]>'), {"x": given})
