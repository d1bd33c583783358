"""ONNX's node tests, as direct calls."""

import inspect

import onnx
from node_cases import cases, exemption_for
from test_node_cases import as_array, assert_values_match

from onnxjit import ops
from onnxjit.api.operators import snake_case
from onnxjit.frontend.interface import is_plain


def is_a_call(name):
    """Whether the case is one node at its newest version, with no graph among its attributes."""
    model = cases()[name].model
    node, opsets = model.graph.node[0], {entry.domain: entry.version for entry in model.opset_import}
    if len(model.graph.node) > 1 or exemption_for(name) or any(a.HasField("g") for a in node.attribute):
        return False
    if not all(is_plain(value.type) for value in (*model.graph.input, *model.graph.output)):
        return False
    return onnx.defs.get_schema(node.op_type, node.domain).since_version <= opsets[node.domain]


def pytest_generate_tests(metafunc):
    names = list(filter(is_a_call, cases()))
    one_each = {cases()[name].model.graph.node[0].op_type: name for name in names}
    metafunc.parametrize("name", names if metafunc.config.getoption("full") else list(one_each.values()))


def attribute_value(attribute):
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [item.decode() for item in value]
    return value.decode() if isinstance(value, bytes) else as_array(value) if attribute.HasField("t") else value


def test_direct_call(name):
    case = cases()[name]
    (node,), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
    function = getattr(ops, snake_case(node.op_type))
    feed = {declared.name: as_array(value) for declared, value in zip(case.model.graph.input, inputs, strict=True)}
    attributes = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
    if "output_count" in inspect.signature(function).parameters:
        attributes["output_count"] = len(node.output)
    for _ in range(2):  # the second call takes the shortcut
        results = function(*map(feed.get, node.input), **attributes)
        named = zip(node.output, results if isinstance(results, tuple) else [results], strict=True)
        pairs = list(zip([y for output, y in named if output], map(as_array, outputs), strict=True))
        assert all((y.dtype, y.shape) == (expected.dtype, expected.shape) for y, expected in pairs)
        assert_values_match(case, pairs)
