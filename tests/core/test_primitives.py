"""Each elementwise primitive and each cast, as compiled, against NumPy and ml_dtypes."""

import itertools

import numpy as np
import onnx
import pytest
from core.harness import TYPES, bit_patterns
from models import model, run_model

from onnxjit import ir
from onnxjit.ir import dtypes, primitives
from onnxjit.ops import registry

pytestmark = pytest.mark.usefixtures("instruction_set")

ARITHMETIC_TYPES = [dtype for dtype in TYPES if not dtypes.is_storage(dtype)]
EXACT = {"sqrt", "floor", "ceil", "round"}
# In units of the result's last place. The activations trade a little accuracy for speed.
ULPS = {"pow": 1, "erf": 6, "tanh": 6, "logistic": 6}
DEFAULT_ULPS = 4


@pytest.fixture
def compiled(monkeypatch, request):
    """`compiled(function, *arrays)` gives the list that `function` makes of tensors, with no operator in between."""

    def compiled(function, *arrays):
        feed = {f"x{number}": array for number, array in enumerate(arrays)}
        with ir.Trace():
            count = len(function(*(ir.placeholder(name, x.shape, x.dtype) for name, x in feed.items())))
        outputs = [f"y{number}" for number in range(count)]
        proto = model(f"{', '.join(outputs)} = test.Traced({', '.join(feed)})", feed, outputs=outputs)
        proto.opset_import.append(onnx.helper.make_opsetid("test", 1))
        proto.doc_string = request.node.nodeid  # or the cache would take these models for one
        monkeypatch.setitem(registry.OPERATORS, ("test", "Traced"), {None: function})
        return run_model(proto, feed)

    with np.errstate(all="ignore"):
        yield compiled


def landmarks(dtype):
    low, high = dtypes.limits(dtype)
    if dtype.kind != "f":
        near = [*range(-3, 10), 15, 16, 31, 32, 33, 63, 64, 65, low, low + 1, high // 2, high - 1, high]
        return np.array([number for number in near if low <= number <= high], dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2, 2.5, 3, 10, 2**23 + 1, 2**24, high, np.inf, np.nan]
    return np.array([sign * size for size in map(float, sizes) for sign in (1.0, -1.0)], dtype)


def with_neighbours(x):
    return np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])


def assert_same(actual, expected, label, *operands, ulps=0, any_sign=False):
    """`expected` may be wider than `actual`. NaN, infinities and the signs of zeros must match exactly."""
    rounded = expected.astype(actual.dtype)
    right = actual == rounded
    if dtypes.is_float(actual.dtype):
        got, wanted = actual.astype(np.float64), rounded.astype(np.float64)
        if ulps:
            right |= (abs(got - expected) <= ulps * np.spacing(abs(rounded)).astype(np.float64)) & (expected != 0)
        right &= (np.signbit(got) == np.signbit(wanted)) | any_sign
        right |= np.isnan(got) & np.isnan(wanted)
    wrong = np.flatnonzero(~right)[:4]
    assert right.all(), f"{label} of {[x[wrong] for x in operands]} gave {actual[wrong]}, not {expected[wrong]}"


@pytest.mark.parametrize("dtype", [dtypes.F32, dtypes.F64], ids=str)
@pytest.mark.parametrize("name", primitives.FLOAT_FUNCTIONS)
def test_real_functions(compiled, name, dtype, pytestconfig):
    count = 1_000_000 if pytestconfig.getoption("full") else 40_000
    quarter_turns = np.concatenate([np.arange(-2000, 2000), np.geomspace(2000, 1e7, 4000).round()]) * np.pi / 2
    spans = [np.linspace(-limit, limit, count) for limit in (1, 12, 110, 750)]
    near_one = 1 + np.arange(-2000, 2000) * np.finfo(dtype).eps / 2
    marks = with_neighbours(np.concatenate([landmarks(dtype), quarter_turns.astype(dtype)]))
    x = np.concatenate([marks, *spans, near_one, -near_one, bit_patterns(dtype, count)], dtype=dtype)
    (y,) = compiled(lambda x: [ir.apply(name, x)], x)
    expected = primitives.FUNCTIONS[name](x.astype(np.float64))
    if name == "logistic":  # its divisor overflows where the result is about to become denormal
        is_tiny = expected < np.finfo(dtype).tiny
        assert np.all((y[is_tiny] >= 0) & (y[is_tiny] <= np.finfo(dtype).tiny))
        x, y, expected = x[~is_tiny], y[~is_tiny], expected[~is_tiny]
    assert_same(y, expected, name, x, ulps=0 if name in EXACT else ULPS.get(name, DEFAULT_ULPS))


def pairs(dtype):
    """All pairs of bytes; or else all pairs of landmarks, and random ones."""
    few = bit_patterns(dtype, 0) if dtype.itemsize == 1 else landmarks(dtype)
    many, rng = bit_patterns(dtype, 20_001), np.random.default_rng(1)
    parts = [np.array(list(itertools.product(few, few)), dtype).T, [many, rng.permutation(many)]]
    parts.append([many, rng.choice(few, len(many))])
    if dtype.kind == "f":
        bases = np.concatenate([rng.uniform(0, 3, 20_000), abs(many)])
        parts.append([bases, rng.uniform(-105, 90, len(bases)) / np.log(bases)])  # powers of every size
        parts.append([rng.normal(0, 9, 20_000), rng.integers(-30, 30, 20_000)])
    return np.concatenate(parts, axis=1).astype(dtype)


def defined_for(dtype):
    names = [*primitives.COMPARISONS, "max", "min"]
    if dtype.kind != "b":
        names += ["neg", "abs", "add", "sub", "mul", "div", "rem", "pow", "clamp"]
    if dtype.kind != "f":
        names += ["not", "and", "or", "xor"]
    return names + ["shl", "shr", "floordiv"] * (dtype.kind in "iu")


def test_no_primitive_is_left_out():
    assert {
        *defined_for(dtypes.I32),
        *primitives.FLOAT_FUNCTIONS,
        "select",
        "cast",
        "bitcast",
    } == primitives.ELEMENTWISE


@pytest.mark.parametrize("dtype", ARITHMETIC_TYPES, ids=str)
def test_arithmetic(compiled, dtype):
    a, b = pairs(dtype)
    operands, names = (a, b, np.roll(a, 7)), defined_for(dtype)
    arity = {name: {"neg": 1, "abs": 1, "not": 1, "clamp": 3}.get(name, 2) for name in names}
    results = compiled(lambda *xs: [ir.apply(name, *xs[: arity[name]]) for name in names], *operands)
    for name, y in zip(names, results, strict=True):
        inexact = name == "pow" and dtype.kind == "f"
        given = [x.astype(np.float64) if inexact else x for x in operands[: arity[name]]]
        either_zero = name in ("max", "min", "clamp")  # 0 and -0 are equal, so either may win
        expected = primitives.FUNCTIONS[name](*given)
        assert_same(y, expected, name, *given, ulps=ULPS["pow"] * inexact, any_sign=either_zero)


def test_whole_powers_are_exact(compiled):
    base, exponent = np.float32([(b, e) for b in range(-300, 300) for e in range(25) if abs(b) ** e <= 2**24]).T
    (y,) = compiled(lambda a, b: [a**b], base, exponent)
    np.testing.assert_array_equal(y, np.float64(base) ** exponent)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_select_and_bitcast_keep_bits(compiled, dtype):
    x, raw = bit_patterns(dtype, 1001), np.dtype(f"u{dtype.itemsize}")
    chosen = np.random.default_rng(0).random(len(x)) < 0.5
    y, bits = compiled(lambda c, a, b: [ir.where(c, a, b), ir.bitcast(a, raw)], chosen, x, x[::-1])
    np.testing.assert_array_equal(y.view(raw), np.where(chosen, x.view(raw), x.view(raw)[::-1]))
    np.testing.assert_array_equal(bits, x.view(raw), strict=True)


def rounding_boundaries(dtype):
    """The values of each narrow float type, the ties between them, and the limits of integers."""
    parts = [np.ldexp([[1], [-1]], np.arange(66)).ravel(), np.arange(-300, 300) / 2]
    for narrow in filter(dtypes.is_float, filter(dtypes.is_storage, TYPES)):
        values = np.unique(bit_patterns(narrow, 0).astype(np.float64))
        values = values[np.isfinite(values)]
        parts += [values, (values[1:] + values[:-1]) / 2, [values[-1] + (values[-1] - values[-2]) / 2]]
    return with_neighbours(np.concatenate(parts).astype(dtype))


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_casts(compiled, source):
    x = bit_patterns(source, 20_001)
    if source.itemsize > 2:
        more = rounding_boundaries(source) if source.kind == "f" else x >> (np.arange(len(x)) % 64).astype(source)
        x = np.concatenate([x, landmarks(source), more])
    results = compiled(lambda x: [ir.cast(x, target) for target in TYPES], x)
    for target, y in zip(TYPES, results, strict=True):
        assert y.dtype == target
        # A NaN becomes a zero in a type that has no NaN, and its sign means nothing.
        assert_same(y, primitives.convert(x, target), f"the cast to {target}", x, any_sign=np.isnan(x.astype(float)))
