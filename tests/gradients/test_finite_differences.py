"""Every differentiable operator's compiled gradient against central differences, in float64."""

import re
from string import ascii_lowercase

import numpy as np
import onnx
import pytest
from models import model, noise, with_dynamic_sizes

import onnxjit
import onnxjit.ops
from onnxjit.ops.registry import OPERATORS


def real(*shape, seed=0):
    return noise(*shape, seed=seed, dtype=np.float64)


def between(low, high, *shape):
    return np.random.default_rng(shape).uniform(low, high, shape)


def ints(*values):
    return np.array(values, np.int64)


def fixed(*values):
    """Floats that are not differentiated."""
    return np.array(values, np.float32)


X, OTHER, ROW, IMAGE = real(3, 4), real(3, 4, seed=1), real(4), real(2, 4, 5, 6)
POSITIVE, UNIT, SCALAR = between(0.5, 2, 3, 4), between(-0.9, 0.9, 3, 4), np.array(0.3)
TOKENS = real(2, 3, 4)
BYTES, NIBBLES = np.arange(12, dtype=np.uint8).reshape(3, 4), np.arange(16, dtype=np.uint8) * 13
WITH_ZEROS = np.array([[1.5, 0, 2, -3], [0, 2, 0, 1], [1, 2, 3, 4]])
REPEATED = ints([0, 2, 0, -1], [0, 1, 2, 2])
BRANCHES = "then_branch = t () => (double[] p) { p = Mul(b, c) }, else_branch = e () => (double[] q) { q = Sin(b) }"
BODY = (
    "body = g (int64 i, bool go, double[] s) => (bool on, double[] next, double[] out)"
    "{ m = Mul(s, d) next = Tanh(m) out = Sin(s) on = %s }"
)
STEP = "body = g (double[] s, double[] e) => (double[] next, double[] out) { m = Mul(s, e) next = Sin(m) out = Exp(s) }"


def layer(gates, directions, *more):
    """X, W, R, B, sequence_lens and initial_h."""
    weights = [real(directions, gates * 3, 2), real(directions, gates * 3, 3), real(directions, gates * 6)]
    return [real(4, 3, 2), *weights, np.array([4, 2, 0], np.int32), real(directions, 3, 3, seed=1), *more]


def each(names, *inputs):
    return [(name, *inputs) for name in names.split()]


# A node, then its inputs, which are called a, b, c and so on. Those in float64 are fed and differentiated, and the
# others are initializers. "2 = " before a node asks for two outputs.
TABLE = [
    *each("Abs Asinh Atan Celu Cos Cosh Elu Erf Exp Expm1 Gelu HardSigmoid HardSwish Identity LeakyRelu Mish", 2 * X),
    *each("Neg Relu Selu Shrink Sigmoid Sin Sinh Softplus Softsign Swish Tanh ThresholdedRelu Dropout", 2 * X),
    *each("Softmax LogSoftmax Softmax<axis=0> LpNormalization LpNormalization<p=1> Flatten Transpose Trilu", X),
    *each("ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare", X, ints(1)),
    *each("Log Log1p Reciprocal Sqrt ReduceLogSum", POSITIVE),
    *each("Acos Asin Atanh Tan", UNIT),
    *each("Add Sub Mul Div Max Min Mean Sum PRelu Mod<fmod=1>", X, ROW),
    *each("SwiGLU GeGLU Concat<axis=1>", X, OTHER),
    *each("Celu Elu Gelu HardSwish LogSoftmax Mish Softplus Softsign Swish", np.array([0.0, 0.0, -1.0])),
    *each("GlobalAveragePool GlobalMaxPool GlobalLpPool MeanVarianceNormalization LRN<size=3,alpha=0.5>", IMAGE),
    ('Gelu<approximate="tanh">', X),
    ("Acosh", POSITIVE + 1),
    ("Pow", POSITIVE, ROW),
    ("Pow", X, ints(4)),
    ("Clip", X, -SCALAR, SCALAR),
    ("Where", X > 0, X, ROW),
    ("Cast<to=11>", X),
    ("CastLike", X, ROW),
    ("OptionalGetElement", X),
    ("Range", SCALAR, np.array(2.0), np.array(0.5)),
    ("ReduceProd", WITH_ZEROS, ints(1)),
    ("CumProd", WITH_ZEROS, np.array(1)),
    ("CumSum<reverse=1,exclusive=1>", X, np.array(0)),
    ("MatMul", real(2, 1, 3, 4), real(3, 4, 2)),
    ("MatMul", real(2, 3, 4), real(4, 5)),
    ("MatMul", ROW, real(2, 4, 3)),
    ("Gemm<transA=1,alpha=0.5,beta=2.0>", X, OTHER, ROW),
    ('Einsum<equation="bii,bj->ij">', real(3, 2, 2), X),
    ("Det", real(2, 3, 3)),
    ("Reshape", X, ints(2, -1)),
    ("Squeeze", real(3, 1, 2), ints(1)),
    ("Unsqueeze", X, ints(1)),
    ("Expand", real(3, 1), ints(2, 3, 4)),
    ("Tile", X, ints(2, 3)),
    ("2 = Split<axis=1>", X, ints(1, 3)),
    ("Slice", IMAGE, ints(1, -2), ints(4, 0), ints(2, 3), ints(1, -1)),
    ("Slice", IMAGE, ints(0, -1), ints(5, 0), ints(2, 3), ints(2, -3)),
    ("Pad", X, ints(1, -1, 0, 2), SCALAR),
    *each('Pad<mode="reflect"> Pad<mode="edge"> Pad<mode="wrap">', X, ints(1, 2, 2, 1)),
    ("CenterCropPad", X, ints(5, 2)),
    ("DepthToSpace<blocksize=2>", IMAGE),
    ("SpaceToDepth<blocksize=2>", real(1, 2, 4, 2)),
    ("ReverseSequence", X, ints(3, 1, 2, 3)),
    ("Compress<axis=0>", X, np.array([True, False, True])),
    ("2 = TopK", X, ints(2)),
    ("Unique", ROW),
    ("OneHot", ints(0, 2), np.array(3), real(2)),
    *each("Gather GatherElements", X, REPEATED),
    ("GatherND<batch_dims=1>", real(2, 3, 4), ints([[0], [-3]], [[2], [1]])),
    *((f'ScatterElements<reduction="{how}">', X, REPEATED, real(2, 4)) for how in ("none", "add", "mul", "max", "min")),
    ('ScatterElements<reduction="mul">', WITH_ZEROS, REPEATED, WITH_ZEROS[:2]),
    ("Scatter@10", X, REPEATED, real(2, 4)),
    ("ScatterND", X, ints([2], [0]), real(2, 4)),
    ("TensorScatter", real(2, 4, 3), real(2, 2, 3), ints(1, 2)),
    ("Conv<pads=[1,0,2,1],strides=[2,1],dilations=[1,2]>", IMAGE, real(3, 4, 3, 2), real(3)),
    ("Conv<group=2,strides=[2,3],dilations=[2,2]>", IMAGE, real(6, 2, 2, 2)),
    ("Conv<group=4,strides=[2,2],pads=[1,1,1,1]>", IMAGE, real(4, 1, 3, 3)),
    ("Conv<strides=[2,2]>", IMAGE, real(3, 4, 1, 1)),
    ("Conv<group=2,pads=[4,4]>", real(1, 2, 5), real(4, 1, 3)),
    ("Conv", real(1, 2, 3, 3, 3), real(2, 2, 2, 1, 2)),
    ("ConvTranspose<group=2,strides=[2,1],pads=[1,0,0,1]>", IMAGE, real(4, 3, 3, 2), real(6)),
    ("DeformConv", real(1, 2, 3, 3), real(2, 2, 2, 2), real(1, 8, 2, 2), real(2), real(1, 4, 2, 2)),
    ("Col2Im", real(1, 4, 6), ints(3, 4), ints(2, 2)),
    *(
        (f"{pool}<{window}>", IMAGE)
        for pool in ("MaxPool", "AveragePool", "LpPool")
        for window in (
            "kernel_shape=[3,3],strides=[2,2],pads=[1,1,1,1]",
            "kernel_shape=[2,2],strides=[3,2],dilations=[1,2],ceil_mode=1",
        )
    ),
    ("MaxUnpool<kernel_shape=[2],strides=[2]>", real(1, 1, 2), ints([[1, 2]])),
    ("RoiAlign<output_height=2,output_width=2,sampling_ratio=2>", IMAGE, np.array([[0.3, 0.4, 4.1, 3.3]]), ints(1)),
    *each('GridSample GridSample<mode="cubic",padding_mode="reflection">', IMAGE, between(-1.2, 1.2, 2, 2, 3, 2)),
    ("AffineGrid", real(1, 2, 3), ints(1, 1, 3, 2)),
    *each('Resize Resize<mode="linear"> Resize<mode="cubic">', IMAGE, None, fixed(1, 1, 2, 0.6)),
    ('Resize<mode="linear",antialias=1>', IMAGE, None, None, ints(2, 4, 3, 3)),
    ("Resize", IMAGE, None, fixed(1, 1, 2, 2)),
    ('Upsample@9<mode="linear">', IMAGE, fixed(1, 1, 2, 2)),
    ("BatchNormalization", IMAGE, ROW, real(4, seed=1), real(4, seed=2), POSITIVE[0]),
    ("3 = BatchNormalization<training_mode=1>", IMAGE, ROW, real(4, seed=1), real(4, seed=2), POSITIVE[0]),
    *each("InstanceNormalization GroupNormalization<num_groups=2>", IMAGE, ROW, real(4, seed=1)),
    ("LayerNormalization", X, ROW, real(4, seed=1)),
    ("RMSNormalization", X, ROW),
    ("Attention<is_causal=1>", real(2, 4, 3, 2), real(2, 2, 3, 2), real(2, 2, 3, 5)),
    ("Attention<softcap=2.0>", real(1, 2, 3, 2), real(1, 2, 4, 2), real(1, 2, 4, 5), X),
    ("DFT", real(1, 6, 2)),
    ("STFT", real(1, 8, 1), np.array(2), ROW),
    ("SoftmaxCrossEntropyLoss", X, ints(0, 3, 1), POSITIVE[0]),
    ("NegativeLogLikelihoodLoss", X, ints(0, 3, 1)),
    ('2 = RNN<direction="reverse">', *layer(1, 1)),
    ("2 = GRU", *layer(3, 1)),
    ('2 = GRU<linear_before_reset=1,direction="bidirectional">', *layer(3, 2)),
    ('3 = LSTM<direction="bidirectional">', *layer(4, 2, real(2, 3, 3, seed=2), real(2, 9))),
    ("2 = ai.onnx.preview.training.Adagrad", SCALAR, np.array(1), X, OTHER, POSITIVE),
    ("3 = ai.onnx.preview.training.Adam", SCALAR, np.array(1), X, OTHER, UNIT, POSITIVE),
    (
        '2 = ai.onnx.preview.training.Momentum<alpha=0.9,beta=0.5,mode="nesterov",norm_coefficient=0.1>',
        *(SCALAR, np.array(1), X, OTHER, UNIT),
    ),
    ("com.microsoft.GatherNDGrad", ints(3, 4), ints([0], [-3]), real(2, 4)),
    ("SimplifiedLayerNormalization", X, ROW),
    ("ai.onnx.ml.ArrayFeatureExtractor", X, ints(2, 0, 2)),
    ("ai.onnx.ml.Imputer<imputed_value_floats=[1.0],replaced_value_float=9.0>", X),
    *each("com.microsoft.BiasGelu com.microsoft.FastGelu", X, ROW),
    ("com.microsoft.QuickGelu", X),
    ("com.microsoft.BiasAdd", TOKENS, ROW, real(2, 3, 4, seed=1)),
    ("com.microsoft.BiasSplitGelu", TOKENS, ROW),
    ('com.microsoft.CDist<metric="euclidean">', X, OTHER),
    ("com.microsoft.GemmFastGelu", X, real(4, 2), real(2)),
    ('com.microsoft.FusedGemm<transB=1,activation="Tanh">', X, OTHER, real(3)),
    *each("com.microsoft.FusedMatMul<transB=1,alpha=0.5> com.microsoft.TransposeMatMul<transA=1>", X, OTHER),
    ('com.microsoft.FusedConv<activation="Sigmoid">', real(1, 2, 3, 3), real(3, 2, 2, 2), real(3)),
    ("com.microsoft.NhwcConv", real(1, 3, 3, 2), real(3, 2, 2, 2), real(3)),
    ("com.microsoft.NhwcMaxPool<kernel_shape=[2,2]>", real(1, 3, 3, 2)),
    ("com.microsoft.GroupNorm<groups=2,activation=1>", real(1, 2, 3, 4), ROW, real(4, seed=1)),
    ("com.microsoft.SkipGroupNorm<groups=2,activation=0>", real(1, 2, 3, 4), ROW, real(4, seed=1), real(1, 4)),
    ("com.microsoft.SkipLayerNormalization", TOKENS, real(2, 3, 4, seed=1), ROW, real(4, seed=1)),
    ("com.microsoft.SkipSimplifiedLayerNormalization", TOKENS, real(2, 3, 4, seed=1), ROW),
    ("com.microsoft.EmbedLayerNormalization", np.int32([[0, 2, 2]]), None, X, OTHER, None, ROW, real(4, seed=1)),
    ("com.microsoft.MultiHeadAttention<num_heads=2>", TOKENS, real(2, 3, 4, seed=1), real(2, 3, 4, seed=2)),
    (
        "com.microsoft.GroupQueryAttention<num_heads=2,kv_num_heads=1>",
        *(TOKENS, real(2, 3, 2), real(2, 3, 2, seed=1), None, None, np.int32([2, 2]), np.int32(3)),
    ),
]
# Whole graphs, for the operators that hold or name other nodes.
GRAPHS = [
    (f"s = ReduceSum(b) z = Sub(s, s) go = {test}(s, z) c = Mul(a, b) y0 = If<{BRANCHES}>(go)", ROW, X)
    for test in ("Less", "Greater")
] + [
    ("s = SequenceConstruct(a, b) t = SequenceInsert(s, a) y0 = ConcatFromSequence<axis=1>(t)", X, OTHER),
    ("s = SplitToSequence(a) t = SequenceErase(s, b) y0 = SequenceAt(t, b)", X, np.array(1)),
    (
        "s = SequenceConstruct(a, a) t = SequenceMap<body = g (double[] e) => (double[] r) { r = Sin(e) }>(s)"
        " y0 = ConcatFromSequence<axis=0>(t)",
        X,
    ),
    ("o = Optional(a) y0 = OptionalGetElement(o)", X),
    ("r = Cast<to=11>(b) y0 = MaxRoiPool<pooled_shape=[2,2]>(a, r)", IMAGE, fixed([1, 0, 0, 4, 3])),
    (f"y0, y1 = Loop<{BODY % 'Identity(go)'}>(a, b, c)", np.array(3), np.array(True), X, ROW),
    (f"y0, y1 = Loop<{BODY % 'Identity(go)'}>(a, b, c)", np.array(0), np.array(True), X, ROW),
    (f"y0, y1 = Loop<{BODY % 'Less(i, e)'}>(a, b, c)", np.array(9), np.array(True), X, ROW, np.array(2)),
    (f"y0, y1 = Scan<num_scan_inputs=1,scan_input_directions=[1],{STEP}>(a, b)", ROW, X),
    (
        "p = Conv(a, b) q = MaxPool<kernel_shape=[2],strides=[1]>(p) r = Tanh(q)"
        ' y0, y1 = ai.onnx.preview.training.Gradient<xs=["a","b"],y="r">(a, b)',
        *(real(1, 2, 5), real(3, 2, 2)),
    ),
]
# Their outputs are not floats, do not depend on a float input, or change in steps.
NOT_DIFFERENTIABLE = """
And ArgMax ArgMin Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Ceil Constant
ConstantOfShape ConvInteger DequantizePacked DynamicQuantizeLinear Equal EyeLike Floor Greater GreaterOrEqual
HammingWindow HannWindow Hardmax IsInf IsNaN Less LessOrEqual MatMulInteger MelWeightMatrix Multinomial
NonMaxSuppression NonZero Not OptionalHasElement Or QLinearConv QLinearMatMul QuantizeLinear RandomNormal
RandomNormalLike RandomUniform RandomUniformLike Round Shape Sign Size Xor
Binarizer CastMap CategoryMapper DictVectorizer ImageDecoder LabelEncoder MatMulInteger16 OneHotEncoder QLinearAdd
QLinearAveragePool QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid QLinearSoftmax
QLinearWhere RegexFullMatch SequenceEmpty SequenceLength StringConcat StringNormalizer StringSplit TfIdfVectorizer
Tokenizer TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap DynamicQuantizeLSTM
"""
# Their results are no tensors, so they appear only inside GRAPHS.
INNER = "Optional SequenceConstruct SequenceErase SequenceInsert SequenceMap SplitToSequence"
# ONNX has no float64 form of these. They are linear in each input, so a whole step measures their slopes.
LINEAR_IN_FLOAT32 = [
    ("2 = CausalConvWithState", real(2, 3, 4), real(3, 1, 3), real(3), real(2, 3, 2)),
    ("RotaryEmbedding", real(1, 2, 3, 4), real(1, 3, 2), real(1, 3, 2, seed=1)),
    ("DequantizeLinear", np.arange(12, dtype=np.int8).reshape(3, 4), ROW),
    ("ai.onnx.ml.FeatureVectorizer<inputdimensions=[4,4]>", X, OTHER),
    ("ai.onnx.ml.Scaler<offset=[1.0],scale=[0.5]>", X),
    ("ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0,-1.0,0.5]>", X),
    ("2 = ai.onnx.ml.LinearClassifier<coefficients=[1.0,2.0,-1.0,0.5],classlabels_ints=[0,1]>", real(3, 2)),
    ("com.microsoft.MatMulIntegerToFloat", BYTES, BYTES.T, SCALAR, real(3), None, None, real(3, seed=1)),
    ("com.microsoft.QGemm<transB=1>", BYTES, SCALAR, np.uint8(1), BYTES, real(3), np.uint8([0, 1, 2])),
    ("com.microsoft.DynamicQuantizeMatMul", fixed([1, -2, 0.5, 3]), BYTES.T, real(3), None, real(3, seed=1)),
    ("com.microsoft.MatMulNBits<K=16,N=2,block_size=16>", real(3, 16), NIBBLES.reshape(2, 1, 8), real(2)),
    ("com.microsoft.MatMulBnb4<K=16,N=2,block_size=16,quant_type=1>", real(3, 16), NIBBLES, real(2)),
    ("com.microsoft.GatherBlockQuantized<block_size=16>", NIBBLES.reshape(2, 8), ints(1, 1, 0), real(2, 1)),
]
# These have no float64 form either, and are curved, so the step must be small and rounding limits the accuracy.
SVM = 'kernel_type="RBF",kernel_params=[0.5,0.0,0.0],support_vectors=[1.0,0.0,0.0,1.0],coefficients=[1.,-2.],rho=[0.5]'
CURVED_IN_FLOAT32 = [
    ('ai.onnx.ml.Normalizer<norm="L2">', X),
    (f"ai.onnx.ml.SVMRegressor<n_supports=2,{SVM}>", real(3, 2)),
    (f"2 = ai.onnx.ml.SVMClassifier<vectors_per_class=[1,1],classlabels_ints=[0,1],{SVM}>", real(3, 2)),
    (
        "com.microsoft.QAttention<num_heads=1>",
        *(BYTES[None], BYTES.reshape(4, 3), real(3), np.array(0.1), np.array(0.1)),
    ),
    (
        "com.microsoft.QEmbedLayerNormalization",
        *(np.int32([[0, 2, 2]]), None, BYTES, BYTES[:, ::-1], None, BYTES[0], BYTES[1], None),
        *(np.array(0.9), SCALAR, None, SCALAR, SCALAR, np.uint8(0), np.uint8(1), None, np.uint8(2), np.uint8(3)),
    ),
]


def as_graph(node, *inputs):
    count, _, node = node.rpartition(" = ")
    names = ('""' if x is None else name for name, x in zip(ascii_lowercase, inputs, strict=False))
    return f"{', '.join(f'y{n}' for n in range(int(count or 1)))} = {node}({', '.join(names)})", *inputs


CASES = [as_graph(*row) for row in TABLE] + GRAPHS


def operator_of(body):
    return re.search(r"y\d = [\w.]*?(\w+)[<(@]", body)[1]


def build(body, *inputs, dtype=np.float64):
    values = {name: np.asarray(x) for name, x in zip(ascii_lowercase, inputs, strict=False) if x is not None}
    feed = {name: x.astype(dtype) for name, x in values.items() if x.dtype == np.float64}
    weights = {name: x for name, x in values.items() if name not in feed}
    opset = int(found[1]) if (found := re.search(r"@(\d+)", body)) else onnx.defs.onnx_opset_version()
    return model(re.sub(r"@\d+", "", body), feed, weights, re.findall(r"\by\d", body), opset), feed


def differences(loss, feed, name, step):
    slopes = np.empty_like(feed[name])
    for index in np.ndindex(slopes.shape):
        nudge = np.zeros_like(feed[name])
        nudge[index] = step
        slopes[index] = (loss(feed | {name: feed[name] + nudge}) - loss(feed | {name: feed[name] - nudge})) / (2 * step)
    return slopes


def check(proto, feed, step=1e-6, tolerance=1e-6):
    session = onnxjit.InferenceSession(proto.SerializeToString())
    outputs = zip(session.get_outputs(), session.run(None, feed), strict=True)
    seeds = {output.name: real(*y.shape, seed=7) for output, y in outputs if y.dtype.kind == "f"}

    def loss(feed):
        return sum((y * dy).sum() for y, dy in zip(session.run(list(seeds), feed), seeds.values(), strict=True))

    gradients = session.vjp(feed, seeds)
    assert list(gradients) == list(feed)
    for name, gradient in gradients.items():
        expected = differences(loss, feed, name, step)
        np.testing.assert_allclose(gradient, expected, tolerance, tolerance, err_msg=name, strict=True)


IDS = [f"{operator_of(case[0])}-{number}" for number, case in enumerate(CASES)]


@pytest.mark.parametrize("case", CASES, ids=IDS)
def test_with_fixed_sizes(case):
    check(*build(*case))


@pytest.mark.parametrize("case", CASES, ids=IDS)
def test_with_dynamic_sizes(case, request):
    if operator_of(case[0]) not in ("Conv", "MaxPool", "Slice", "MatMul", "Scan") and not request.config.getoption(
        "full"
    ):
        pytest.skip("needs --full")
    proto, feed = build(*case)
    check(with_dynamic_sizes(proto), feed)


@pytest.mark.parametrize("row", LINEAR_IN_FLOAT32, ids=lambda row: row[0].split()[-1])
def test_in_float32(row):
    check(*build(*as_graph(*row), dtype=np.float32), step=1, tolerance=1e-5)


@pytest.mark.parametrize("row", CURVED_IN_FLOAT32, ids=lambda row: operator_of(as_graph(*row)[0]))
def test_curves_in_float32(row):
    check(*build(*as_graph(*row), dtype=np.float32), step=2e-3, tolerance=2e-3)


def test_every_operator_is_listed_once():
    listed = [
        *{operator_of(case[0]) for case in CASES},
        *NOT_DIFFERENTIABLE.split(),
        *INNER.split(),
        *(operator_of(as_graph(*row)[0]) for row in (*LINEAR_IN_FLOAT32, *CURVED_IN_FLOAT32)),
    ]
    built_in = {
        name
        for (_, name), forms in OPERATORS.items()
        if all("onnxjit.ops" in str(f.__module__) for f in forms.values())
    }
    assert len(listed) == len(set(listed))
    assert built_in - set(listed) == set()
