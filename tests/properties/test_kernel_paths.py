"""Sizes that reach each special path of the CPU kernels, in fenced memory, against the evaluator in float64."""

import numpy as np
import pytest
from models import noise
from properties.guarded import HOST, TARGETS, compiled

from onnxjit import ir, ops
from onnxjit.backends.cpu.kernels import streaming
from onnxjit.backends.cpu.select import Selector
from onnxjit.ir.evaluate import evaluate
from onnxjit.passes.pipeline import make_plan
from onnxjit.runtime import memory


def traced(function, feed, dynamic=()):
    with ir.Trace() as trace:
        sizes = {size: ir.Symbol("n", 0, ir.dims.MAX_EXTENT) for size in dynamic}
        inputs = [ir.placeholder("x", [sizes.get(n, n) for n in x.shape], x.dtype) for x in feed]
        return trace.graph(inputs, [function(*inputs)])


def check(function, *feed, kernel, target=HOST, dynamic=(), tolerance=2e-6):
    """`function` runs on the kernel named `kernel`, and its error is within `tolerance` of the result's norm."""
    graph = traced(function, feed, dynamic)
    stages = make_plan(graph, Selector(target, False)).stages()
    assert kernel in ["+".join(part.kind for part in stage.kernels) for stage in stages]
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in feed]
    (want,), run = evaluate(traced(function, wide), wide), compiled(graph, target)
    for threads in (1, 3):
        (got,) = run(feed, threads, at_end=threads == 1)
        assert got.shape == want.shape
        assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def convolution(w, dilation=1, groups=1, strides=None):
    rank = w.ndim - 2
    pads = [taps // 2 * dilation for taps in w.shape[:rank]]
    return lambda x, fed=None: ir.conv(
        x, ir.constant(w, x.dtype) if fed is None else fed, strides or [1] * rank, [dilation] * rank, pads, pads, groups
    )


@pytest.mark.parametrize(
    ("sides", "taps", "dilation", "channels"),
    [
        ((24, 24), (3, 3), 1, 512),
        ((23, 30), (3, 3), 2, 67),
        ((20, 21), (5, 5), 1, 64),
        ((17, 31), (2, 2), 1, 128),
        ((29, 9), (5, 1), 1, 96),
        ((3, 16, 17), (1, 3, 3), 1, 40),
        ((700,), (3,), 3, 64),
        ((211,), (7,), 1, 1024),
        ((333,), (7,), 12, 35),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_winograd_keeps_float32_accuracy(sides, taps, dilation, channels, dynamic):
    x, w = np.maximum(noise(2, *sides, channels), 0), noise(*taps, channels, 43)
    check(convolution(w, dilation), x, kernel="winograd", dynamic=sides * dynamic, tolerance=1e-5)


@pytest.mark.parametrize(
    ("sides", "taps", "strides", "channels"),
    [
        ((47, 54), (3, 3), (2, 2), 131),
        ((40, 45), (3, 3), (1, 2), 48),
        ((701,), (3,), (2,), 500),
        ((64, 77), (7, 7), (2, 2), 3),
        ((50, 41), (6, 5), (2, 1), 20),
        ((99, 90), (11, 11), (4, 4), 3),
        ((1000,), (21,), (4,), 30),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_winograd_with_strides(sides, taps, strides, channels, dynamic):
    x, w = np.maximum(noise(2, *sides, channels), 0), noise(*taps, channels, 91)
    check(convolution(w, strides=strides), x, kernel="winograd", dynamic=sides * dynamic, tolerance=1e-5)


@pytest.mark.parametrize("channels", [1, 2, 8])
def test_a_spectrogram_keeps_its_silence(channels):
    signal, w = noise(1, 20000, channels), noise(512, channels, 130)
    signal[:, 9000:11000] = 0
    (frames,) = compiled(traced(convolution(w, strides=[128]), [signal]), HOST)([signal], 1)
    assert not frames[:, 73:84].any()


def test_groups_take_blocks_of_rows_in_turn():
    x, w = noise(2, 35, 41, 3 * 24), noise(1, 1, 24, 3 * 20)
    check(convolution(w, groups=3, strides=[2, 2]), x, kernel="contract", dynamic=[35])


def test_winograd_on_an_image_of_one_column():
    w = noise(3, 3, 16, 16)

    def padded(x):
        return ir.conv(x, ir.constant(w, x.dtype), [1, 1], [1, 1], [0, 2], [1, 2], 1)

    check(padded, noise(2, 40, 1, 16), kernel="winograd", dynamic=[40], tolerance=1e-5)


@pytest.mark.parametrize("target", [t for t in TARGETS if not t.dot_product], ids=lambda target: target.name)
class TestOnEveryTarget:
    @pytest.mark.parametrize(("groups", "depth"), [(1, 48), (3, 45)])
    def test_winograd_with_fed_filters(self, target, groups, depth):
        x, w = noise(1, 19, 22, groups * depth), noise(3, 3, depth, groups * 50)
        check(convolution(w, groups=groups), x, w, kernel="winograd", target=target, tolerance=1e-5)

    @pytest.mark.parametrize(("taps", "depth", "filters"), [(3, 3, 21), (1, 7, 70), (1, 64, 16)])
    def test_shallow_products_keep_their_sums_in_registers(self, target, taps, depth, filters):
        x, w = noise(1, 37, 41, depth), noise(taps, taps, depth, filters)
        first, second = convolution(w, strides=[2, 2]), convolution(noise(3, 3, 1, filters), groups=filters)
        check(lambda x: ir.apply("logistic", first(x)), x, kernel="contract", target=target, dynamic=[37, 41])
        check(lambda x: second(abs(first(x))), x, kernel="contract+window", target=target)

    @pytest.mark.parametrize(("depth", "filters"), [(2, 2), (3, 1), (1, 3)])
    def test_groups_narrower_than_a_vector(self, target, depth, filters):
        function = convolution(noise(3, 3, depth, 11 * filters), groups=11)
        check(function, noise(2, 9, 13, 11 * depth), kernel="window", target=target)

    @pytest.mark.parametrize("columns", [241, 257, 259, 263])
    def test_the_last_panel_may_have_any_width(self, target, columns):
        check(lambda a, b: a @ b, noise(13, 9), noise(9, columns), kernel="contract", target=target)

    @pytest.mark.parametrize("dynamic", [(), (79,)])
    def test_a_deep_product_is_cut_into_parts(self, target, dynamic):
        def product(a, b):
            a, b = (ir.reshape(x, [x.shape[0] * 53, x.shape[2]]) for x in (a, b))
            return ir.transpose(a, [1, 0]) @ b

        check(product, noise(79, 53, 37), noise(79, 53, 21), kernel="reduce", target=target, dynamic=dynamic)

    @pytest.mark.parametrize("dynamic", [(), (45, 70)])
    def test_transposed_operands(self, target, dynamic):
        def both(a, b):
            return ir.transpose(a, [0, 2, 1]) @ ir.transpose(b, [0, 2, 1])

        def mixed(a, b):
            return ir.concat([ir.transpose(a, [0, 2, 1]), b], 1)

        def pooled(a, taps=11):
            return ir.window("max", ir.transpose(a, [0, 2, 1]), [taps], [2], [1], [1], [1])

        a, b = noise(2, 45, 70), noise(2, 19, 45)
        check(both, a, b, kernel="contract", target=target, dynamic=dynamic)
        check(mixed, a, b, kernel="loop", target=target, dynamic=dynamic, tolerance=0)
        check(pooled, a, kernel="window", target=target, dynamic=dynamic, tolerance=0)
        check(lambda a: pooled(a, 3), a, kernel="loop", target=target, dynamic=dynamic, tolerance=0)

    @pytest.mark.parametrize(("codes", "depth"), [("uint4", 256), ("int4", 105), ("uint2", 96), ("int8", 64)])
    def test_narrow_weights_stay_narrow(self, target, codes, depth):
        rng, block, real = np.random.default_rng(0), 32 if depth % 32 == 0 else 5, ir.dtypes.F32
        low, high = ir.dtypes.limits(np.dtype(codes))
        w, scales = rng.integers(low, high + 1, (depth, 150)).astype(codes), noise(depth // block, 1, 150)

        def product(x):
            spread = ir.reshape(ir.broadcast_to(ir.constant(scales), (depth // block, block, 150)), w.shape)
            return x @ ir.cast((ir.cast(ir.constant(w), real) - 1) * spread, x.dtype)

        for rows in (1, 7):
            check(product, noise(rows, depth), kernel="contract", target=target, dynamic=(rows,))
        (stage,) = make_plan(traced(product, [noise(1, depth)]), Selector(target, False)).stages()
        largest = max(buffer.bytes for buffer in stage.kernels[0].reads() if buffer.dtype != real)
        assert largest < 1.4 * w.size * (high - low).bit_length() / 8

    @pytest.mark.parametrize("descending", [False, True])
    def test_the_first_few_of_a_long_row_keep_their_ties(self, target, descending):
        x = np.stack([np.round(noise(3001) * 3), np.arange(3001), -np.arange(3001), np.zeros(3001)]).astype(np.float32)
        check(lambda x: ir.argsort(x, 1, 7, descending), x, kernel="argsort", target=target, tolerance=0)
        check(lambda x: ir.argsort(x, 1, x.shape[1], descending), x, kernel="argsort", target=target, tolerance=0)

    @pytest.mark.parametrize("axis", [0, 1, 2])
    def test_scans_along_each_axis(self, target, axis):
        check(lambda x: ir.scan("add", x, axis), noise(5, 9, 131), kernel="scan", target=target)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
class TestIntegersOnEveryTarget:
    @pytest.mark.parametrize("zero_point", [0, -100])
    @pytest.mark.parametrize("fed", [False, True])
    def test_bytes_multiply_exactly_at_their_extremes(self, target, zero_point, fed):
        rng = np.random.default_rng(0)
        a, w = rng.choice(np.uint8([0, 255]), (13, 301)), rng.choice(np.int8([-128, 127]), (301, 35))

        def product(a, b):
            return ir.cast(a, ir.dtypes.I32) @ (ir.cast(b if fed else ir.constant(w), ir.dtypes.I32) - zero_point)

        check(product, a, w, kernel="contract", target=target, tolerance=0)

    @pytest.mark.parametrize("codes", [np.uint8, np.int8])
    @pytest.mark.parametrize(("channels", "weight_zero"), [(3, 0), (22, 41)])
    def test_dequantised_convolutions_run_in_integers(self, target, codes, channels, weight_zero):
        rng, int32 = np.random.default_rng(0), ir.dtypes.I32
        x, zero = rng.integers(256, size=(2, 7, 9, channels)).astype(codes), np.array(77, codes)
        w = rng.integers(-128, 128, (3, 3, channels, 170), np.int8)

        def function(x, zero, real=ir.dtypes.F32):
            image = ir.cast(ir.cast(x, int32) - ir.cast(zero, int32), real) * 0.3
            filters = ir.cast(ir.cast(ir.constant(w), int32) - weight_zero, real) * ir.constant(noise(170))
            return ir.conv(image, filters, [1, 2], [1, 1], [1, 0], [2, 1])

        check(function, x, zero, kernel="contract", target=target)
        plan = make_plan(traced(function, [x, zero]), Selector(target, False))
        lefts = {k.operands[0].dtype for stage in plan.stages() for k in stage.kernels if k.kind == "contract"}
        assert lefts == {target.dot_operand if target.dot_product else ir.dtypes.I16}

    @pytest.mark.parametrize(("low", "high"), [(-64, 64), (-20, 108), (-65, 64), (-128, 127)])
    def test_extreme_bytes_never_saturate(self, target, low, high):
        a = np.uint8([[255] * 40, [0, 255] * 20, [255, 254] * 20])
        w = np.tile(np.int8([[low, high, low]] * 2 + [[low, high, high], [high, low, low]]), (10, 7))

        def product(a):
            return ir.cast(a, ir.dtypes.I32) @ ir.cast(ir.constant(w), ir.dtypes.I32)

        check(product, a, kernel="contract", target=target, tolerance=0)
        plan = make_plan(traced(product, [a]), Selector(target, False))
        left = next(k.operands[0].dtype for stage in plan.stages() for k in stage.kernels if k.kind == "contract")
        least, most = target.byte_weights or (0, 0)
        assert left.itemsize == (1 if least <= low and high <= most else 2)


def test_a_product_fills_patches_unless_they_overlap_much():
    def block(dilation):
        expand, depthwise = convolution(noise(1, 1, 32, 48)), convolution(noise(3, 3, 1, 48), dilation, groups=48)
        return lambda x: depthwise(ir.maximum(expand(x), 0))

    check(block(1), noise(1, 60, 60, 32), kernel="contract+window")
    check(block(18), noise(1, 60, 60, 32), kernel="window")


def test_a_product_of_unknown_depth_stays_accurate():
    a, b = np.abs(noise(7, 500_001)), np.abs(noise(500_001, 9))
    check(lambda a, b: a @ b, a, b, kernel="contract", dynamic=(500_001,))


@pytest.mark.parametrize("dynamic", [(), (5, 7)])
@pytest.mark.parametrize(
    ("factors", "taps", "before", "after"), [((2, 2), (3, 3), (1, 1), (1, 1)), ((1, 3), (2, 5), (0, 4), (1, 0))]
)
def test_an_enlarged_image_is_convolved_by_phase(factors, taps, before, after, dynamic):
    x, w = noise(2, 5, 7, 6), noise(*taps, 6, 20)

    def function(x):
        batch, rows, columns, channels = ir.coordinates([n * f for n, f in zip(x.shape, (1, *factors, 1), strict=True)])
        enlarged = ir.gather(x, [batch, rows // factors[0], columns // factors[1], channels])
        return ir.conv(enlarged, ir.constant(w, x.dtype), [1, 1], [1, 1], before, after)

    stages = make_plan(traced(function, [x], dynamic), Selector(HOST, False)).stages()
    (product,) = (stage.kernels[0] for stage in stages if stage.kernels[0].operands)
    assert product.output.shape[-1] == 20 * np.prod(factors)
    check(function, x, kernel=product.kind, dynamic=dynamic, tolerance=1e-5)


def test_a_one_hot_matrix_picks_rows():
    chosen, w = np.int32([[3, -1, 0], [9, 8, 2**31 - 1]]), noise(9, 20)

    def function(chosen):
        return ir.cast(ir.equal(chosen[..., None], ir.constant(np.arange(9, dtype=np.int32))), w.dtype) @ ir.constant(w)

    check(function, chosen, kernel="loop", tolerance=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
@pytest.mark.parametrize("shift", [0, 1])
def test_a_large_result_is_streamed_if_it_is_aligned(dtype, shift):
    x = (np.arange(streaming.LEAST_BYTES // 2 // np.dtype(dtype).itemsize + 37) % 1000).astype(dtype)
    out = memory.aligned(x.nbytes + x.itemsize).view(dtype)[shift:][: x.size]
    for _ in range(2):  # the second call writes in place
        out.fill(7)
        np.testing.assert_array_equal(ops.neg(x, out=out), -x)
