import inspect
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from library import ops_stub
from models import noise
from numpy.testing import assert_allclose, assert_array_equal

from onnxjit import ops
from onnxjit.api import calls
from onnxjit.errors import InvalidArgument


def test_sizes_and_numbers_compile_nothing_new(compilations):
    for shape, high in [((2, 3), 0.5), ((1, 70), 1), ((5, 0), 0.25), ((2, 3), 0.5), ((2, 3), 0.75)]:
        x = noise(*shape)
        assert_array_equal(ops.clip(x, None, high), np.minimum(x, high), strict=True)
    assert len(compilations) == 1


def test_a_familiar_call_takes_the_shortcut(monkeypatch):
    x = noise(2, 3)
    familiar = [lambda: ops.hard_sigmoid(x, alpha=0.3), lambda: ops.reduce_sum(x, [1]), lambda: ops.relu(x, out=x)]
    expected = [call().copy() for call in familiar[::-1]][::-1]
    monkeypatch.delattr(calls._Caller, "run")
    for call, y in zip(familiar, expected, strict=True):
        assert_array_equal(call(), y)


def test_values_and_sizes_that_break_an_assumption_get_their_own_variant():
    x = noise(3, 3)
    for axis in (0, 1, 0):
        assert_allclose(ops.reduce_sum(x, np.array([axis]), keepdims=0), x.sum(axis), atol=1e-6)
    for y in (x, x[:1], x.T, x[:, ::-1], x.astype(">f4")):
        assert_array_equal(ops.sub(x, y), x - y)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int32])
def test_numbers_take_the_type_of_their_neighbour(dtype):
    x = np.arange(4).astype(dtype)
    assert_array_equal(ops.mul(3, x), (3 * x).astype(dtype), strict=True)


def test_outputs_and_attributes():
    x = noise(1, 1, 4, 4)
    values, positions = ops.max_pool(x, kernel_shape=(2, 2), strides=np.array([2, 2]), output_count=2)
    assert_array_equal(x.ravel()[positions], values)
    assert [part.shape[2] for part in ops.split(x, [1, 3], axis=2)] == [1, 3]
    assert_allclose(ops.pow(2, x), 2**x, rtol=1e-6, strict=True)
    assert ops.cast(x, to=np.int8).dtype == np.int8
    for value in (1, 2):
        assert_array_equal(ops.constant_of_shape([2], value=np.array([value])), [value] * 2)
    assert_array_equal(ops.range(0, 2, 0.5), np.arange(0, 2, 0.5, np.float32), strict=True)
    assert (ops.random_normal(shape=[8]) != ops.random_normal(shape=[8])).all()


def test_an_operator_that_only_its_schema_defines():
    scores, labels = noise(4, 5), np.array([0, 4, 2, 2])
    logs = scores - np.log(np.exp(scores).sum(1, keepdims=True))
    loss, found = ops.softmax_cross_entropy_loss(scores, labels, reduction="sum", output_count=2)
    assert_allclose(found, logs, rtol=1e-5)
    assert_allclose(loss, -logs[range(4), labels].sum(), rtol=1e-5)


def test_graph_attributes_are_python_functions():
    x = noise(3)
    (y,) = ops.loop(3, None, x, body=lambda step, again, y: (again, y * 2))
    assert_array_equal(y, x * 8)


def test_out_may_be_the_input(instruction_set):
    calls.function_for.cache_clear()
    hard_sigmoid = calls.function_for("", "HardSigmoid")
    for size in [1, 7, 33, 100, 1001, 200_003] * 2:
        x = noise(size + 1)[1:]
        expected = hard_sigmoid(x)
        assert hard_sigmoid(x, out=x) is x
        assert_array_equal(x, expected)


def test_out_may_overlap_in_any_way():
    for _ in range(3):
        x, row = noise(40, 40), noise(101)
        expected = x.T.copy()
        assert_array_equal(ops.transpose(x, out=x), expected)
        expected = x + x[:1]
        assert_array_equal(ops.add(x, x[:1], out=x), expected)
        expected = -row[:-1]
        assert_array_equal(ops.neg(row[:-1], out=row[1:]), expected)
        assert_array_equal(ops.neg(expected[:40], out=x[:, 0]), -expected[:40])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ops.neg(x, out=np.zeros(3)), InvalidArgument, r"writable float32\[3\], got float64"),
        (lambda x: ops.neg(x, out=np.broadcast_to(x, 3)), InvalidArgument, "read-only"),
        (lambda x: ops.elu(x, beta=1), TypeError, "beta"),
        (lambda x: ops.elu(x, alpha="big"), InvalidArgument, "must be of type float"),
        (lambda x: ops.add(x, None), InvalidArgument, "B is missing"),
        (lambda x: ops.add(x, x.astype(int)), InvalidArgument, "Add: .* one type"),
        (lambda x: ops.add(x.astype(int), 0.5), InvalidArgument, "cannot be held as int64"),
        (lambda x: ops.concat([x, x], axis=0), InvalidArgument, "not in a list"),
        (lambda x: ops.neg("x"), InvalidArgument, "expected an array"),
        (lambda x: ops.gather(x, [3]), InvalidArgument, "Gather"),
        (lambda x: ops.no_such_thing, AttributeError, "no operator"),
    ],
)
def test_mistakes_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call(noise(3))


def test_a_second_process_compiles_nothing_and_the_import_stays_light():
    script = """
import sys, numpy as np, onnxjit
assert not {"onnx", "ml_dtypes", "onnxjit.ops", "onnxjit.ir"} & sys.modules.keys()
from onnxjit.ops import softsign
del onnxjit.ops.registry.OPERATORS["", "Softsign"], __import__("onnxjit.compiler").compiler.compile_plan
assert softsign(np.ones(5)).tolist() == [0.5] * 5
"""
    ops.softsign(np.ones(2))
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_operator_has_a_function_that_editors_know():
    names = {name.replace("_", "") for name in ops.__all__}
    served = {name for _, name in ops.registry.OPERATORS if onnx.defs.has(name)}
    only_in_models = {name for name in served if "Sequence" in name or name.startswith("String")} - {"ReverseSequence"}
    assert {name for name in served if name.lower() not in names} == only_in_models | {"Optional", "RegexFullMatch"}
    assert str(inspect.signature(ops.hard_sigmoid)) == "(x, /, *, alpha=0.2, beta=0.5, out=None)"
    assert all(map(inspect.isfunction, (ops.attention, ops.einsum, ops.resize)))
    assert ops_stub.PATH.read_text() == ops_stub.text(), "run python tests/library/ops_stub.py"
