import numpy as np
import pytest

from texelrt.glsl.errors import ModelError
from texelrt.loading.graph import AttributeReference, Node, ValueType
from texelrt.loading.schemas import check_input_types, has_schema_body, schema_body

FLOAT, INT64, BOOL = np.dtype("float32"), np.dtype("int64"), np.dtype("bool")
MATRIX = ValueType("tensor", FLOAT, (2, 3))


def node(op_type, opset, inputs=("x",), **attributes):
    return Node(op_type, "", opset, "n", inputs, ("y",), attributes)


def operators(function):
    return {inner.op_type for inner in function.body.nodes}


def test_a_plain_body_has_its_own_opset_references_and_defaults():
    function = schema_body(node("Elu", 6), [MATRIX])
    assert {inner.opset for inner in function.body.nodes} == {18}
    assert function.defaults == {"alpha": 1.0}
    assert {"value_float": AttributeReference("alpha")} in [inner.attributes for inner in function.body.nodes]


def test_a_body_follows_the_attributes_and_is_shared_between_like_nodes():
    exact = schema_body(node("Gelu", 20), [MATRIX])
    assert "Erf" in operators(exact)
    assert "Tanh" in operators(schema_body(node("Gelu", 20, approximate="tanh"), [MATRIX]))
    assert schema_body(node("Gelu", 20, ("other",)), [MATRIX]) is exact


def test_a_body_follows_the_input_types():
    function = schema_body(node("CastLike", 21, ("x", "like")), [MATRIX, ValueType("tensor", INT64, ())])
    assert function.body.nodes[0].attributes["to"] == 7


def test_a_body_leaves_out_outputs_that_were_not_asked_for():
    loss = node("SoftmaxCrossEntropyLoss", 13, ("scores", "labels"))
    body = schema_body(loss, [MATRIX, ValueType("tensor", INT64, (2,))]).body
    assert (len(body.outputs), body.captured) == (1, frozenset())


def test_operators_without_a_body():
    assert [has_schema_body(node(name, 18)) for name in ("Mish", "Conv", "Invented")] == [True, False, False]
    assert schema_body(node("Conv", 18), [MATRIX]) is None


@pytest.mark.parametrize(
    ("op_type", "allowed", "refused", "message"),
    [
        ("Sqrt", [FLOAT], [INT64], r"input 0 \(X\) is tensor\(int64\)"),
        ("Add", [INT64, INT64], [FLOAT, INT64], "inputs 0 and 1 must have the same type"),
        ("Concat", [FLOAT] * 3, [FLOAT, FLOAT, BOOL], "inputs 0 and 2"),
        ("Clip", [FLOAT, None, FLOAT], [FLOAT, None, INT64], "inputs 0 and 2"),
        ("Loop", [INT64, BOOL, FLOAT, INT64], [FLOAT, BOOL], "input 0"),
        ("Reshape", [BOOL, INT64], [BOOL, FLOAT], "input 1"),
    ],
)
def test_type_constraints(op_type, allowed, refused, message):
    check_input_types(node(op_type, 18), allowed)
    check_input_types(node("Invented", 18), refused)
    with pytest.raises(ModelError, match=message):
        check_input_types(node(op_type, 18), refused)
