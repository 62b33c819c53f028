import os
import random
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from texelrt.glsl.errors import InputError, LimitError, ModelError, TexelError, UnsupportedError
from texelrt.limits import Limits
from texelrt.loading.graph import AttributeReference
from texelrt.loading.loader import load_model

HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'
BRANCH = "If(c) <then_branch = a () => (float[] r) { r = Neg(late) }, else_branch = b () => (float[] x) {}>"


def parse(body, functions="", inputs="float[2] x, bool c"):
    return onnx.parser.parse_model(f"{HEADER} g ({inputs}) => (float[] y) {{ {body} }} {functions}")


def function(name, body):
    return f'<domain: "local", opset_import: ["" : 18, "local" : 1]> {name} (a) => (b) {{ {body} }}'


def load(source, **limits):
    return load_model(source, Limits(**limits))


def with_weight(tensor):
    model = parse("y = Identity(w)")
    (model.graph.initializer if isinstance(tensor, TensorProto) else model.graph.sparse_initializer).append(tensor)
    return model


def save_external(path, location, count=2, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[count], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(with_weight(tensor).SerializeToString())
    return path


def sparse(indices, dims):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices, np.int64)), dims)


def test_every_kind_of_source_loads(tmp_path):
    model, path = parse("y = Relu(x)"), tmp_path / "modèle 1.ONNX"
    helper.set_model_props(model, {"key": "value"})
    path.write_bytes(model.SerializeToString())
    for source in (model, path, str(path), path.read_bytes()):
        loaded = load(source)
        assert [(node.op_type, node.opset, node.inputs) for node in loaded.graph.nodes] == [("Relu", 21, ("x",))]
        assert loaded.metadata.custom_metadata_map == {"key": "value"}
    with pytest.raises(InputError, match="not int"):
        load(3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html><html></html>", "HTML page"),
        (b"\x14\0\0\0ORTM\0\0", r"\.ort format"),
        (b"PK\x03\x04rest", "zip archive"),
        (b"just some words", "not an ONNX model"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=f"m.onnx.*{message}"):
        load(tmp_path / "m.onnx")


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(ModelError, match="does not exist"):
        load(tmp_path / "absent.onnx")
    with pytest.raises(ModelError, match="not a regular file"):
        load(tmp_path)


def test_every_truncation_is_refused():
    model = parse("y = Relu(x)")
    del model.opset_import[1]
    data = model.SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(ModelError, match="truncated"):
            load(data[:length])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("t = Relu(y) y = Relu(t)", "cycle through Relu node"),
        (f"y = {BRANCH} late = Relu(y)", "cycle"),
        ("y = Add(x, ghost)", "'ghost' is missing.*Add node 'y' reads it"),
        (f"y = {BRANCH}", "'late' is missing.*Neg node 'r' reads it inside If node 'y'"),
        ("t = Relu(x)", "'y' is missing.*output"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined twice"),
        ("x = Relu(x) y = Neg(x)", "'x' is defined twice"),
        ("y = Relu<slope = 1>(x)", "Relu node 'y'.*'slope'.*unknown"),
        ("y = Softmax<axis = 1.5>(x)", "'axis' must be INT, not FLOAT"),
        ("y = Softmax<axis = 0, axis = 1>(x)", "given twice"),
        ("y = Softmax<axis: int = @axis>(x)", "not in a function"),
        ("y = Concat(x, x)", "required attribute 'axis'"),
        ("y = Add(x)", "1 inputs, but takes 2"),
        ("y, z = Relu(x)", "2 outputs, but takes 1"),
        ('y = Add("", x)', r"omits its required input 0 \(A\)"),
    ],
)
def test_invalid_graphs(body, message):
    with pytest.raises(ModelError, match=message):
        load(parse(body))


def test_omitted_inputs_keep_their_places_and_attributes_are_plain():
    body = 'k = Constant<value = float[2] {1, 2}>() y = Resize<mode = "linear", axes = [0]>(x, "", k)'
    constant, resize = load(parse(body)).graph.nodes
    assert constant.attributes["value"].tolist() == [1, 2]
    assert (resize.inputs, resize.attributes) == (("x", "", "k"), {"mode": "linear", "axes": (0,)})


def test_sorting_counts_captured_names():
    nodes = load(parse(f"y = {BRANCH} late = Relu(x)")).graph.nodes
    assert [node.op_type for node in nodes] == ["Relu", "If"]
    assert {key: graph.captured for key, graph in nodes[1].attributes.items()} == {
        "then_branch": {"late"},
        "else_branch": {"x"},
    }


def test_a_long_reversed_chain_is_sorted():
    names = ["x", *(f"t{index}" for index in range(10_000)), "y"]
    model = parse("")
    model.graph.node.extend(helper.make_node("Relu", [a], [b]) for a, b in reversed(list(pairwise(names))))
    assert [node.outputs[0] for node in load(model).graph.nodes] == names[1:]
    with pytest.raises(LimitError, match=r"Limits\.nodes"):
        load(model, nodes=10_000)


def test_dimensions():
    model = parse("y = Relu(x)", inputs="float[N, ?, 0, 3, 1] x")
    model.graph.input[0].type.tensor_type.shape.dim[4].dim_value = -1
    graph = load(model).graph
    assert (graph.inputs[0].type.shape, graph.outputs[0].type.shape) == (("N", None, 0, 3, None), None)


def test_opsets():
    model = parse("y = Relu(x)")
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    assert [(node.domain, node.opset) for node in load(model).graph.nodes] == [("", 21)]
    model.opset_import[0].version = onnx.defs.onnx_opset_version() + 1
    with pytest.raises(UnsupportedError, match="upgrade onnx"):
        load(model)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("name", [n for n in TensorProto.DataType.keys() if n not in ("UNDEFINED", "STRING")])  # noqa: SIM118
def test_weights_of_every_type_and_of_the_wrong_length(name, raw):
    code = TensorProto.DataType.Value(name)
    values = np.ones((3, 3)).astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", code, (3, 3), values.ravel())
    array = load(with_weight(tensor)).graph.initializers["w"]
    assert (array.dtype, array.shape, array.tobytes()) == (values.dtype, (3, 3), values.tobytes())
    assert not array.flags.writeable
    for rows in (1, 2**40):
        tensor.dims[0] = rows
        with pytest.raises(ModelError, match="'w' has the wrong length"):
            load(with_weight(tensor))


def test_string_weights():
    tensor = helper.make_tensor("w", TensorProto.STRING, [2], [b"a", "é".encode()])
    assert load(with_weight(tensor)).graph.initializers["w"].tolist() == ["a", "é"]


def test_sparse_initializers():
    for indices in ([1, 2], [[0, 1], [1, 0]]):
        assert load(with_weight(sparse(indices, [2, 2]))).graph.initializers["w"].tolist() == [[0, 5], [7, 0]]
    with pytest.raises(ModelError, match="index outside"):
        load(with_weight(sparse([1, -1], [2, 2])))
    with pytest.raises(LimitError, match="tensor_elements"):
        load(with_weight(sparse([1, 2], [2**20, 2**20])))
    with pytest.raises(LimitError, match="host_bytes"):
        load(with_weight(sparse([1, 2], [1000])), host_bytes=100)


def test_external_data(tmp_path):
    np.arange(4, dtype=np.float32).tofile(tmp_path / "w.bin")
    path = save_external(tmp_path / "m.onnx", "w.bin", offset=4, length=8)
    assert load(path).graph.initializers["w"].tolist() == [1, 2]
    with pytest.raises(ModelError, match="by its path"):
        load(path.read_bytes())


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("absent.bin", {}, "is missing"),
        ("w.bin", {"offset": 4}, "truncated"),
        ("w.bin", {"offset": -8}, "truncated"),
        ("w.bin", {"offset": "x"}, "not a number"),
        ("w.bin", {"length": 4}, "wrong length"),
        ("../outside.bin", {}, "outside the model's folder"),
        ("{root}/outside.bin", {}, "outside the model's folder"),
        ("link.bin", {}, "outside the model's folder"),
    ],
)
def test_bad_external_data(tmp_path, location, entries, message):
    path = save_external(tmp_path / "model/m.onnx", location.format(root=tmp_path), **entries)
    (tmp_path / "outside.bin").write_bytes(bytes(8))
    (tmp_path / "model/w.bin").write_bytes(bytes(8))
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(ModelError, match=f"'w'.*{message}"):
        load(path)


def test_the_hugging_face_cache_loads_but_is_no_way_out(tmp_path):
    blobs, snapshot = tmp_path / "models--owner--name/blobs", tmp_path / "models--owner--name/snapshots/abc/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(save_external(blobs / "1", "model.data"))
    (snapshot / "model.data").symlink_to("../../../blobs/2")
    np.array([3, 4], np.float32).tofile(blobs / "2")
    assert load(snapshot / "model.onnx").graph.initializers["w"].tolist() == [3, 4]
    (blobs / "2").rename(tmp_path / "private")
    (blobs / "2").symlink_to(tmp_path / "private")
    with pytest.raises(ModelError, match="outside"):
        load(snapshot / "model.onnx")


def test_weights_over_two_gigabytes_are_mapped(tmp_path):
    count = 2**29 + 1
    with open(tmp_path / "w.bin", "wb") as file:
        file.seek(4 * (count - 1), os.SEEK_SET)  # leaves a hole, so it takes no disk
        file.write(np.float32(9).tobytes())
    weight = load(save_external(tmp_path / "m.onnx", "w.bin", count)).graph.initializers["w"]
    assert (weight.size, weight[-1], weight.flags.owndata) == (count, 9, False)


def test_functions_keep_their_opset_references_and_defaults():
    definition = function("F <slope: float = 0.5>", "b = LeakyRelu<alpha: float = @slope>(a)")
    loaded = load(parse("y = local.F(x)", definition)).functions["local", "F", ""]
    assert loaded.defaults == {"slope": 0.5}
    assert [(node.opset, node.attributes) for node in loaded.body.nodes] == [
        (18, {"alpha": AttributeReference("slope")})
    ]


@pytest.mark.parametrize(
    ("call", "functions", "message"),
    [
        ("F(x)", function("F", "b = local.G(a)") + function("G", "b = local.F(a)"), "'F' is recursive"),
        ("F(x)", function("F", "b = Add(a, x)"), "'x' is missing from the function 'F'"),
        ("F(x)", function("F", "b = Relu(a)") * 2, "'F' is defined twice"),
        ("F(x, x)", function("F", "b = Relu(a)"), "2 inputs"),
    ],
)
def test_invalid_functions(call, functions, message):
    with pytest.raises(ModelError, match=message):
        load(parse(f"y = local.{call}", functions))


def test_functions_that_double_at_each_level_hit_the_node_limit():
    levels = [function(f"F{n}", f"t = local.F{n + 1}(a) b = local.F{n + 1}(t)") for n in range(50)]
    with pytest.raises(LimitError, match=r"Limits\.nodes"):
        load(parse("y = local.F0(x)", "".join(levels) + function("F50", "b = Relu(a)")))


def test_depth_limits():
    chain = "".join(function(f"F{n}", f"b = local.F{n + 1}(a)") for n in range(2000))
    with pytest.raises(LimitError, match="2000 deep"):
        load(parse("y = local.F0(x)", chain))
    with pytest.raises(LimitError, match=r"Limits\.depth"):
        load(parse(f"late = Relu(x) y = {BRANCH}"), depth=0)


def test_mutated_models_give_only_texel_errors():
    model = parse(
        f'k = Constant<value = int64[2] {{1, 2}}>() late = local.F(w) t = {BRANCH} y = Pad<mode = "edge">(t, k)',
        function("F <slope: float = 0.5>", "b = LeakyRelu<alpha: float = @slope>(a)"),
    )
    model.graph.sparse_initializer.append(sparse([[0, 1], [1, 0]], [2, 2]))
    original, generator, refused = model.SerializeToString(), random.Random(0), 0
    for _ in range(3000):
        data = bytearray(original)
        for _ in range(generator.randint(1, 3)):
            data[generator.randrange(len(data))] = generator.choice([0, 1, 2, 8, 255, generator.randrange(256)])
        try:
            load(bytes(data))
        except TexelError:
            refused += 1
    assert 0 < refused < 3000
