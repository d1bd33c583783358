# Written by tests/library/ops_stub.py.
# ruff: noqa
from typing import Any

def abs(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Abs. The magnitude."""

def acos(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Acos. The inverse cosine."""

def acosh(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Acosh. The inverse hyperbolic cosine."""

def adagrad(
    rate: Any,
    step: Any,
    /,
    *inputs: Any,
    decay_factor: float = 0.0,
    epsilon: float = 1e-06,
    norm_coefficient: float = 0.0,
    out: Any = None,
) -> Any:
    """ONNX's Adagrad. Descent that slows for each element as its squared gradients add up."""

def adam(
    rate: Any,
    step: Any,
    /,
    *inputs: Any,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-06,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
    out: Any = None,
) -> Any:
    """ONNX's Adam. Descent along the gradients' running mean, over the root of their running mean square."""

def add(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's Add. a + b."""

def affine_grid(theta: Any, size: Any, /, *, align_corners: int = 0, out: Any = None) -> Any:
    """ONNX's AffineGrid. The grid for GridSample that applies the affine maps `theta` to an image of shape `size`."""

def and_(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's And. The truth values or bits that are set in both."""

def arg_max(data: Any, /, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, out: Any = None) -> Any:
    """ONNX's ArgMax. The first or last position of the largest element along an axis."""

def arg_min(data: Any, /, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, out: Any = None) -> Any:
    """ONNX's ArgMin. The first or last position of the smallest element along an axis."""

def array_feature_extractor(x: Any, y: Any, /, *, out: Any = None) -> Any:
    """ONNX's ArrayFeatureExtractor. The positions `y` of the last axis. A vector is one row."""

def asin(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Asin. The inverse sine."""

def asinh(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Asinh. The inverse hyperbolic sine."""

def atan(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Atan. The inverse tangent."""

def atanh(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Atanh. The inverse hyperbolic tangent."""

def attention(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    nonpad_kv_seqlen: Any = None,
    /,
    *,
    is_causal: int = 0,
    kv_num_heads: Any = None,
    left_window_size: int = -1,
    q_num_heads: Any = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: Any = None,
    softcap: float = 0.0,
    softmax_precision: Any = None,
    output_count: int = 1,
    out: Any = None,
) -> Any:
    """ONNX's Attention. Scaled dot-product attention: the result, all keys, all values, and one stage of the scores.

    The softmax runs in at least float32, whatever `softmax_precision` allows. A query that sees no key gives
    zeros."""

def average_pool(
    x: Any,
    /,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's AveragePool. The mean of each window. What `ceil_mode` adds beyond the declared padding never counts."""

def batch_normalization(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    /,
    *,
    epsilon: float = 1e-05,
    momentum: float = 0.9,
    training_mode: int = 0,
    output_count: int = 1,
    out: Any = None,
) -> Any:
    """ONNX's BatchNormalization. Standardise each channel by the given statistics. Training uses the batch's own,
    and updates the given."""

def bernoulli(x: Any, /, *, dtype: Any = None, seed: Any = None, out: Any = None) -> Any:
    """ONNX's Bernoulli. 1 with probability x, and otherwise 0."""

def binarizer(x: Any, /, *, threshold: float = 0.0, out: Any = None) -> Any:
    """ONNX's Binarizer. 1 where x is above the threshold, else 0."""

def bit_cast(x: Any, /, *, to: Any, out: Any = None) -> Any:
    """ONNX's BitCast. The bits of x, read as another type of the same width."""

def bit_shift(x: Any, y: Any, /, *, direction: Any, out: Any = None) -> Any:
    """ONNX's BitShift. x moved by y bits. A negative or too large y moves every bit out."""

def bitwise_and(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's BitwiseAnd. The truth values or bits that are set in both."""

def bitwise_not(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's BitwiseNot. The opposite of each truth value or bit."""

def bitwise_or(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's BitwiseOr. The truth values or bits that are set in either."""

def bitwise_xor(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's BitwiseXor. The truth values or bits that differ."""

def blackman_window(size: Any, /, *, output_datatype: Any = 1, periodic: int = 1, out: Any = None) -> Any:
    """ONNX's BlackmanWindow. 0.42 - 0.5 cos(t) + 0.08 cos(2t), over one period."""

def cast(x: Any, /, *, to: Any, saturate: int = 1, round_mode: str = "up", out: Any = None) -> Any:
    """ONNX's Cast. x in another element type."""

def cast_like(x: Any, target_type: Any, /, *, saturate: int = 1, round_mode: str = "up", out: Any = None) -> Any:
    """ONNX's CastLike. x in the element type of another tensor."""

def category_mapper(
    x: Any,
    /,
    *,
    cats_int64s: Any = None,
    cats_strings: Any = None,
    default_int64: int = -1,
    default_string: str = "_Unused",
    out: Any = None,
) -> Any:
    """ONNX's CategoryMapper. From strings to their integers, or from integers to their strings."""

def causal_conv_with_state(
    x: Any,
    weight: Any,
    bias: Any = None,
    past_state: Any = None,
    /,
    *,
    activation: str = "none",
    dilation: int = 1,
    out: Any = None,
) -> Any:
    """ONNX's CausalConvWithState. A depthwise convolution of x [N, C, length] over earlier samples, and the history
    for the next call."""

def ceil(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Ceil. The nearest whole number that is not below x."""

def celu(x: Any, /, *, alpha: float = 1.0, out: Any = None) -> Any:
    """ONNX's Celu. max(0, x) + min(0, alpha * (exp(x / alpha) - 1))."""

def center_crop_pad(data: Any, shape: Any, /, *, axes: Any = None, out: Any = None) -> Any:
    """ONNX's CenterCropPad. Crop or pad with zeros to the given sizes, evenly on both sides. The odd element goes to
    or from the end."""

def clip(x: Any, min: Any = None, max: Any = None, /, *, out: Any = None) -> Any:
    """ONNX's Clip. x kept between two scalars, which default to the finite limits of its type. `max` wins if they
    cross."""

def col2im(
    x: Any,
    image_shape: Any,
    block_shape: Any,
    /,
    *,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's Col2Im. Add the blocks in x [N, (C, *block), positions] to their places in an image [N, C, *image]."""

def compress(x: Any, condition: Any, /, *, axis: Any = None, out: Any = None) -> Any:
    """ONNX's Compress. The slices along `axis`, or else the elements, for which `condition` holds."""

def concat(first: Any, /, *others: Any, axis: Any, out: Any = None) -> Any:
    """ONNX's Concat. The inputs joined along an axis."""

def constant(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_string: Any = None,
    value_strings: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's Constant. The tensor that the one given attribute holds."""

def constant_of_shape(shape: Any, /, *, value: Any = None, out: Any = None) -> Any:
    """ONNX's ConstantOfShape. A tensor filled with one value, by default a float32 zero."""

def conv(
    x: Any,
    w: Any,
    b: Any = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's Conv. Correlate x [N, C, *image] with the filters w [M, C / group, *kernel]."""

def conv_integer(
    x: Any,
    w: Any,
    x_zero_point: Any = None,
    w_zero_point: Any = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's ConvInteger. Conv of x - x_zero_point with w - w_zero_point in int32. Each filter may have its own zero
    point."""

def conv_transpose(
    x: Any,
    w: Any,
    b: Any = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's ConvTranspose. The transpose of `conv`, for x [N, C, *image] and w [C, M / group, *kernel]."""

def cos(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Cos. The cosine."""

def cosh(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Cosh. The hyperbolic cosine."""

def cum_prod(x: Any, axis: Any, /, *, exclusive: int = 0, reverse: int = 0, out: Any = None) -> Any:
    """ONNX's CumProd. Running products along an axis. `exclusive` leaves out each element's own value."""

def cum_sum(x: Any, axis: Any, /, *, exclusive: int = 0, reverse: int = 0, out: Any = None) -> Any:
    """ONNX's CumSum. Running sums along an axis. `exclusive` leaves out each element's own value."""

def deform_conv(
    x: Any,
    w: Any,
    offset: Any,
    b: Any = None,
    mask: Any = None,
    /,
    *,
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    offset_group: int = 1,
    pads: Any = None,
    strides: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's DeformConv. A convolution whose every tap is displaced by `offset` and weighted by `mask`."""

def depth_to_space(x: Any, /, *, blocksize: Any, mode: str = "DCR", out: Any = None) -> Any:
    """ONNX's DepthToSpace. Spread channels over square blocks of pixels. A block's channels are adjacent in mode
    CRD."""

def dequantize_linear(
    x: Any,
    x_scale: Any,
    x_zero_point: Any = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Any = 0,
    out: Any = None,
) -> Any:
    """ONNX's DequantizeLinear. (x - x_zero_point) * x_scale."""

def dequantize_packed(x: Any, /, *, format: Any, shape: Any, output_dtype: Any = 1, out: Any = None) -> Any:
    """ONNX's DequantizePacked. The tensor of `shape` whose quantised blocks are the bytes `x`."""

def det(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Det. The determinant of each square matrix in the last two axes."""

def dft(
    x: Any, dft_length: Any = None, axis: Any = None, /, *, inverse: int = 0, onesided: int = 0, out: Any = None
) -> Any:
    """ONNX's DFT. The discrete Fourier transform along `axis`. A real signal's spectrum may be `onesided`: its first
    half."""

def div(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's Div. a / b. Integers round towards zero."""

def dropout(
    data: Any,
    ratio: Any = None,
    training_mode: Any = None,
    /,
    *,
    seed: Any = None,
    output_count: int = 1,
    out: Any = None,
) -> Any:
    """ONNX's Dropout. In training, zero each element with probability `ratio` and scale up the rest: (result, which
    were kept)."""

def dynamic_quantize_linear(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's DynamicQuantizeLinear. `x` as uint8, with the scale and zero point that cover its range and 0."""

def einsum(*operands: Any, equation: Any, out: Any = None) -> Any:
    """ONNX's Einsum. The sum of products that `equation` spells, as in NumPy."""

def elu(x: Any, /, *, alpha: float = 1.0, out: Any = None) -> Any:
    """ONNX's Elu. x, or alpha * (exp(x) - 1) where it is negative."""

def equal(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's Equal. a == b."""

def erf(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Erf. The error function."""

def exp(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Exp. e to the power of x."""

def expand(x: Any, shape: Any, /, *, out: Any = None) -> Any:
    """ONNX's Expand. x broadcast against a shape."""

def expm1(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Expm1. exp(x) - 1, accurate near 0."""

def eye_like(x: Any, /, *, dtype: Any = None, k: int = 0, out: Any = None) -> Any:
    """ONNX's EyeLike. A matrix of the shape of x, with ones on its k-th diagonal and zeros elsewhere."""

def feature_vectorizer(*inputs: Any, inputdimensions: Any = None, out: Any = None) -> Any:
    """ONNX's FeatureVectorizer. The inputs' rows side by side as float32, each cut or padded with zeros to its given
    width."""

def flatten(x: Any, /, *, axis: int = 1, out: Any = None) -> Any:
    """ONNX's Flatten. A matrix whose rows are the axes before `axis`, and whose columns are the others."""

def flex_attention(
    q: Any,
    k: Any,
    v: Any,
    /,
    *,
    prob_mod: Any = None,
    scale: Any = None,
    score_mod: Any = None,
    softmax_precision: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's FlexAttention. Computed by the function body in its schema."""

def floor(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Floor. The nearest whole number that is not above x."""

def gather(data: Any, indices: Any, /, *, axis: int = 0, out: Any = None) -> Any:
    """ONNX's Gather. The slices of `data` that `indices` pick along `axis`."""

def gather_elements(data: Any, indices: Any, /, *, axis: int = 0, out: Any = None) -> Any:
    """ONNX's GatherElements. For each element of `indices`, the element of `data` at its place but with that
    position on `axis`."""

def gather_nd(data: Any, indices: Any, /, *, batch_dims: int = 0, out: Any = None) -> Any:
    """ONNX's GatherND. The slices of `data` that the last axis of `indices` names, within each of the leading batch
    axes."""

def geglu(a: Any, b: Any, /, *, approximate: str = "none", out: Any = None) -> Any:
    """ONNX's GeGLU. gelu(a) * b, for inputs of one shape."""

def gelu(x: Any, /, *, approximate: str = "none", out: Any = None) -> Any:
    """ONNX's Gelu. x times the normal distribution function of x, or its "tanh" approximation."""

def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    out: Any = None,
) -> Any:
    """ONNX's Gemm. alpha * op(a) @ op(b) + beta * c, where op may transpose."""

def global_average_pool(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's GlobalAveragePool. The mean of each channel's image."""

def global_lp_pool(x: Any, /, *, p: int = 2, out: Any = None) -> Any:
    """ONNX's GlobalLpPool. The p-norm of each channel's image."""

def global_max_pool(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's GlobalMaxPool. The largest element of each channel's image."""

def gradient(*inputs: Any, xs: Any, y: Any, zs: Any = (), graph: Any = None, out: Any = None) -> Any:
    """ONNX's Gradient. The gradient of the sum of `y` for each of `xs`, where `xs` and then `zs` have the values of
    the inputs.

    `graph(values, name)` computes a named tensor from others. In a model it is the graph around the node."""

def greater(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's Greater. a > b."""

def greater_or_equal(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's GreaterOrEqual. a >= b."""

def grid_sample(
    x: Any, grid: Any, /, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros", out: Any = None
) -> Any:
    """ONNX's GridSample. Sample x [N, C, *image] at grid [N, *result, axes], whose coordinates span [-1, 1] and list
    the last first."""

def group_normalization(
    x: Any, scale: Any, bias: Any, /, *, num_groups: Any, epsilon: float = 1e-05, stash_type: Any = 1, out: Any = None
) -> Any:
    """ONNX's GroupNormalization. Standardise each group of channels of each sample, then scale and shift each
    channel."""

def grouped_mat_mul(
    input: Any, weights: Any, group_indices: Any, bias: Any = None, /, *, transB: int = 0, out: Any = None
) -> Any:
    """ONNX's GroupedMatMul. Computed by the function body in its schema."""

def grouped_matmul(
    input: Any, weights: Any, group_indices: Any, bias: Any = None, /, *, transB: int = 0, out: Any = None
) -> Any:
    """ONNX's GroupedMatMul. Computed by the function body in its schema."""

def gru(
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    sequence_lens: Any = None,
    initial_h: Any = None,
    /,
    *,
    activation_alpha: Any = None,
    activation_beta: Any = None,
    activations: Any = None,
    clip: Any = None,
    direction: str = "forward",
    hidden_size: Any = None,
    layout: int = 0,
    linear_before_reset: int = 0,
    output_count: int = 2,
    out: Any = None,
) -> Any:
    """ONNX's GRU. A gated recurrent layer: the state at every step, and the last one."""

def hamming_window(
    size: Any,
    /,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: Any = 1,
    periodic: int = 1,
    out: Any = None,
) -> Any:
    """ONNX's HammingWindow. alpha - beta cos(t), over one period."""

def hann_window(size: Any, /, *, output_datatype: Any = 1, periodic: int = 1, out: Any = None) -> Any:
    """ONNX's HannWindow. 0.5 - 0.5 cos(t), over one period."""

def hard_sigmoid(x: Any, /, *, alpha: float = 0.2, beta: float = 0.5, out: Any = None) -> Any:
    """ONNX's HardSigmoid. max(0, min(1, alpha * x + beta))."""

def hard_swish(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's HardSwish. x * max(0, min(1, x / 6 + 1 / 2))."""

def hardmax(x: Any, /, *, axis: int = -1, out: Any = None) -> Any:
    """ONNX's Hardmax. 1 at the first largest element along an axis, and 0 elsewhere."""

def identity(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Identity. x itself."""

def if_(cond: Any, /, *, then_branch: Any, else_branch: Any, out: Any = None) -> Any:
    """ONNX's If. The outputs of one branch or the other."""

def image_decoder(encoded_stream: Any, /, *, pixel_format: str = "RGB", out: Any = None) -> Any:
    """ONNX's ImageDecoder. The pixels [height, width, channels] of an image file's bytes. It needs Pillow."""

def imputer(
    x: Any,
    /,
    *,
    imputed_value_floats: Any = None,
    imputed_value_int64s: Any = None,
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
    out: Any = None,
) -> Any:
    """ONNX's Imputer. x with one value, which may be NaN, replaced in each feature."""

def instance_normalization(x: Any, scale: Any, bias: Any, /, *, epsilon: float = 1e-05, out: Any = None) -> Any:
    """ONNX's InstanceNormalization. Standardise each channel of each sample."""

def is_inf(x: Any, /, *, detect_negative: int = 1, detect_positive: int = 1, out: Any = None) -> Any:
    """ONNX's IsInf. Whether x is an infinity of a chosen sign."""

def is_nan(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's IsNaN. Whether x is not a number."""

def label_encoder(
    x: Any,
    /,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Any = None,
    keys_floats: Any = None,
    keys_int64s: Any = None,
    keys_strings: Any = None,
    keys_tensor: Any = None,
    values_floats: Any = None,
    values_int64s: Any = None,
    values_strings: Any = None,
    values_tensor: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's LabelEncoder. The value for each element's key, or the default. NaN may be a key."""

def layer_normalization(
    x: Any,
    scale: Any,
    bias: Any = None,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-05,
    stash_type: Any = 1,
    output_count: int = 1,
    out: Any = None,
) -> Any:
    """ONNX's LayerNormalization. Standardise over the axes from `axis` on. Further outputs are the mean and the
    inverse deviation."""

def leaky_relu(x: Any, /, *, alpha: float = 0.01, out: Any = None) -> Any:
    """ONNX's LeakyRelu. x, times alpha where it is negative."""

def less(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's Less. a < b."""

def less_or_equal(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's LessOrEqual. a <= b."""

def linear_attention(
    query: Any,
    key: Any,
    value: Any,
    past_state: Any = None,
    decay: Any = None,
    beta: Any = None,
    /,
    *,
    chunk_size: int = 64,
    kv_num_heads: Any,
    q_num_heads: Any,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    output_count: int = 2,
    out: Any = None,
) -> Any:
    """ONNX's LinearAttention. Computed by the function body in its schema."""

def linear_classifier(
    x: Any,
    /,
    *,
    coefficients: Any,
    intercepts: Any = None,
    classlabels_ints: Any = None,
    classlabels_strings: Any = None,
    multi_class: int = 0,
    post_transform: str = "NONE",
    out: Any = None,
) -> Any:
    """ONNX's LinearClassifier. The label with the best linear score, and the scores. Two classes may share one row
    of coefficients."""

def linear_regressor(
    x: Any,
    /,
    *,
    coefficients: Any = None,
    intercepts: Any = None,
    post_transform: str = "NONE",
    targets: int = 1,
    out: Any = None,
) -> Any:
    """ONNX's LinearRegressor. Each row's product with each target's coefficients, plus its intercept."""

def log(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Log. The natural logarithm."""

def log1p(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Log1p. log(1 + x), accurate near 0."""

def log_cum_sum_exp(x: Any, /, *, axis: int = 0, out: Any = None) -> Any:
    """ONNX's LogCumSumExp. Computed by the function body in its schema."""

def log_softmax(x: Any, /, *, axis: int = -1, out: Any = None) -> Any:
    """ONNX's LogSoftmax. log(softmax(x)), without underflow."""

def loop(trip_count: Any, cond: Any, /, *initial: Any, body: Any, out: Any = None) -> Any:
    """ONNX's Loop. Run `cond, *states, *scans = body(iteration, cond, *states)`: the final states, then the stacked
    scans."""

def lp_normalization(x: Any, /, *, axis: int = -1, p: int = 2, out: Any = None) -> Any:
    """ONNX's LpNormalization. Divide by the 1-norm or the 2-norm along `axis`. Where that is zero, so is the result."""

def lp_pool(
    x: Any,
    /,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    p: int = 2,
    pads: Any = None,
    strides: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's LpPool. The p-norm of each window."""

def lrn(x: Any, /, *, size: Any, alpha: float = 0.0001, beta: float = 0.75, bias: float = 1.0, out: Any = None) -> Any:
    """ONNX's LRN. Divide by (bias + alpha * the mean square of `size` neighbouring channels) ** beta."""

def lstm(
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    sequence_lens: Any = None,
    initial_h: Any = None,
    initial_c: Any = None,
    p: Any = None,
    /,
    *,
    activation_alpha: Any = None,
    activation_beta: Any = None,
    activations: Any = None,
    clip: Any = None,
    direction: str = "forward",
    hidden_size: Any = None,
    input_forget: int = 0,
    layout: int = 0,
    output_count: int = 3,
    out: Any = None,
) -> Any:
    """ONNX's LSTM. A long short-term memory layer: the output at every step, the last output and the last memory."""

def mat_mul(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's MatMul. The matrix product, with NumPy's rules for vectors and batches."""

def mat_mul_integer(a: Any, b: Any, a_zero_point: Any = None, b_zero_point: Any = None, /, *, out: Any = None) -> Any:
    """ONNX's MatMulInteger. (a - a_zero_point) @ (b - b_zero_point) in int32. Zero points may differ by row of a and
    column of b."""

def matmul(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's MatMul. The matrix product, with NumPy's rules for vectors and batches."""

def matmul_integer(a: Any, b: Any, a_zero_point: Any = None, b_zero_point: Any = None, /, *, out: Any = None) -> Any:
    """ONNX's MatMulInteger. (a - a_zero_point) @ (b - b_zero_point) in int32. Zero points may differ by row of a and
    column of b."""

def max(first: Any, /, *others: Any, out: Any = None) -> Any:
    """ONNX's Max. The largest of the inputs, or NaN if any is."""

def max_pool(
    x: Any,
    /,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
    output_count: int = 1,
    out: Any = None,
) -> Any:
    """ONNX's MaxPool. The largest element of each window and, as a second output, its position in the flattened
    input."""

def max_roi_pool(x: Any, rois: Any, /, *, pooled_shape: Any, spatial_scale: float = 1.0, out: Any = None) -> Any:
    """ONNX's MaxRoiPool. The largest pixel in each bin of each region (image, x1, y1, x2, y2)."""

def max_unpool(
    x: Any,
    indices: Any,
    output_shape: Any = None,
    /,
    *,
    kernel_shape: Any,
    pads: Any = None,
    strides: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's MaxUnpool. Zeros, with each element of `x` at the flat position that `max_pool` reported for it."""

def mean(first: Any, /, *others: Any, out: Any = None) -> Any:
    """ONNX's Mean. The average of the inputs."""

def mean_variance_normalization(x: Any, /, *, axes: Any = (0, 2, 3), epsilon: float = 1e-09, out: Any = None) -> Any:
    """ONNX's MeanVarianceNormalization. (x - mean) / (deviation + epsilon) over `axes`, or over all of them if the
    list is empty."""

def mel_weight_matrix(
    num_mel_bins: Any,
    dft_length: Any,
    sample_rate: Any,
    lower_edge_hertz: Any,
    upper_edge_hertz: Any,
    /,
    *,
    output_datatype: Any = 1,
    out: Any = None,
) -> Any:
    """ONNX's MelWeightMatrix. Triangular filters [dft_length // 2 + 1, num_mel_bins] that are evenly spaced on the
    mel scale."""

def min(first: Any, /, *others: Any, out: Any = None) -> Any:
    """ONNX's Min. The smallest of the inputs, or NaN if any is."""

def mish(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Mish. x * tanh(softplus(x))."""

def mod(a: Any, b: Any, /, *, fmod: int = 0, out: Any = None) -> Any:
    """ONNX's Mod. The remainder of a / b, with the sign of b, or with `fmod` that of a."""

def momentum(
    rate: Any, step: Any, /, *inputs: Any, alpha: Any, beta: Any, mode: Any, norm_coefficient: Any, out: Any = None
) -> Any:
    """ONNX's Momentum. Descent along a decaying sum of the gradients."""

def mul(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's Mul. a * b."""

def multinomial(x: Any, /, *, dtype: Any = 6, sample_size: int = 1, seed: Any = None, out: Any = None) -> Any:
    """ONNX's Multinomial. For each row of unnormalised log-probabilities, `sample_size` classes drawn with
    replacement."""

def neg(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Neg. -x."""

def negative_log_likelihood_loss(
    input: Any,
    target: Any,
    weight: Any = None,
    /,
    *,
    ignore_index: Any = None,
    reduction: str = "mean",
    out: Any = None,
) -> Any:
    """ONNX's NegativeLogLikelihoodLoss. Computed by the function body in its schema."""

def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_boxes_per_class: Any = None,
    iou_threshold: Any = None,
    score_threshold: Any = None,
    /,
    *,
    center_point_box: int = 0,
    out: Any = None,
) -> Any:
    """ONNX's NonMaxSuppression. Rows of (batch, class, box) for the best boxes of each class that overlap no better
    one too much."""

def non_zero(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's NonZero. The coordinates [rank, count] of the elements that are not zero, in row-major order."""

def normalizer(x: Any, /, *, norm: str = "MAX", out: Any = None) -> Any:
    """ONNX's Normalizer. Each row divided by its MAX, L1 or L2 norm, unless that is 0. MAX is the largest value, not
    magnitude."""

def not_(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Not. The opposite of each truth value or bit."""

def one_hot(indices: Any, depth: Any, values: Any, /, *, axis: int = -1, out: Any = None) -> Any:
    """ONNX's OneHot. A new `axis` of size `depth` that holds values[1] at each index and values[0] elsewhere."""

def one_hot_encoder(
    x: Any, /, *, cats_int64s: Any = None, cats_strings: Any = None, zeros: int = 1, out: Any = None
) -> Any:
    """ONNX's OneHotEncoder. A new last axis with a 1 at each element's category. An unknown one gives zeros, or
    without `zeros` an error."""

def optional_get_element(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's OptionalGetElement. What x holds. It must not be empty."""

def optional_has_element(x: Any = None, /, *, out: Any = None) -> Any:
    """ONNX's OptionalHasElement. Whether x is given."""

def or_(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's Or. The truth values or bits that are set in either."""

def pack(
    x: Any,
    /,
    *,
    axis: int = -1,
    bits: Any = None,
    group_size: Any = None,
    output_type: Any = 2,
    radix: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's Pack. Computed by the function body in its schema."""

def pad(
    data: Any, pads: Any, constant_value: Any = None, axes: Any = None, /, *, mode: str = "constant", out: Any = None
) -> Any:
    """ONNX's Pad. Extend the axes by `pads`: all the amounts before, then all those after. Negative amounts crop
    first."""

def pow(x: Any, y: Any, /, *, out: Any = None) -> Any:
    """ONNX's Pow. x to the power of y, in the type of x."""

def prelu(x: Any, slope: Any, /, *, out: Any = None) -> Any:
    """ONNX's PRelu. x, times slope where it is negative."""

def qlinear_conv(
    x: Any,
    x_scale: Any,
    x_zero_point: Any,
    w: Any,
    w_scale: Any,
    w_zero_point: Any,
    y_scale: Any,
    y_zero_point: Any,
    b: Any = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's QLinearConv. The quantised result of ConvInteger, whose attributes it takes, plus an int32 bias."""

def qlinear_mat_mul(
    a: Any,
    a_scale: Any,
    a_zero_point: Any,
    b: Any,
    b_scale: Any,
    b_zero_point: Any,
    y_scale: Any,
    y_zero_point: Any,
    /,
    *,
    out: Any = None,
) -> Any:
    """ONNX's QLinearMatMul. The quantised product of two quantised matrices."""

def qlinear_matmul(
    a: Any,
    a_scale: Any,
    a_zero_point: Any,
    b: Any,
    b_scale: Any,
    b_zero_point: Any,
    y_scale: Any,
    y_zero_point: Any,
    /,
    *,
    out: Any = None,
) -> Any:
    """ONNX's QLinearMatMul. The quantised product of two quantised matrices."""

def quantize_linear(
    x: Any,
    y_scale: Any,
    y_zero_point: Any = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Any = 0,
    precision: int = 0,
    saturate: int = 1,
    out: Any = None,
) -> Any:
    """ONNX's QuantizeLinear. saturate(round(x / y_scale) + y_zero_point)."""

def random_normal(
    *, shape: Any, dtype: Any = 1, mean: float = 0.0, scale: float = 1.0, seed: Any = None, out: Any = None
) -> Any:
    """ONNX's RandomNormal. Normally distributed numbers, whose standard deviation is `scale`."""

def random_normal_like(
    x: Any, /, *, dtype: Any = None, mean: float = 0.0, scale: float = 1.0, seed: Any = None, out: Any = None
) -> Any:
    """ONNX's RandomNormalLike. Normally distributed numbers in the shape of x."""

def random_uniform(
    *, shape: Any, dtype: Any = 1, low: float = 0.0, high: float = 1.0, seed: Any = None, out: Any = None
) -> Any:
    """ONNX's RandomUniform. Numbers spread evenly from low to high."""

def random_uniform_like(
    x: Any, /, *, dtype: Any = None, low: float = 0.0, high: float = 1.0, seed: Any = None, out: Any = None
) -> Any:
    """ONNX's RandomUniformLike. Numbers spread evenly from low to high, in the shape of x."""

def range(start: Any, limit: Any, delta: Any, /, *, stash_type: Any = 1, out: Any = None) -> Any:
    """ONNX's Range. start, start + delta, ... up to but without limit. Narrow floats are always computed in float32."""

def reciprocal(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Reciprocal. 1 / x."""

def reduce_l1(
    data: Any, axes: Any = None, /, *, keepdims: int = 1, noop_with_empty_axes: int = 0, out: Any = None
) -> Any:
    """ONNX's ReduceL1. The sum of magnitudes."""

def reduce_l2(
    data: Any, axes: Any = None, /, *, keepdims: int = 1, noop_with_empty_axes: int = 0, out: Any = None
) -> Any:
    """ONNX's ReduceL2. The Euclidean norm."""

def reduce_log_sum(
    data: Any, axes: Any = None, /, *, keepdims: int = 1, noop_with_empty_axes: int = 0, out: Any = None
) -> Any:
    """ONNX's ReduceLogSum. The logarithm of the sum."""

def reduce_log_sum_exp(
    data: Any, axes: Any = None, /, *, keepdims: int = 1, noop_with_empty_axes: int = 0, out: Any = None
) -> Any:
    """ONNX's ReduceLogSumExp. The logarithm of the sum of exponentials, without overflow."""

def reduce_max(
    data: Any, axes: Any = None, /, *, keepdims: int = 1, noop_with_empty_axes: int = 0, out: Any = None
) -> Any:
    """ONNX's ReduceMax. The largest element."""

def reduce_mean(
    data: Any, axes: Any = None, /, *, keepdims: int = 1, noop_with_empty_axes: int = 0, out: Any = None
) -> Any:
    """ONNX's ReduceMean. The average. That of nothing is 0, as in onnxruntime."""

def reduce_min(
    data: Any, axes: Any = None, /, *, keepdims: int = 1, noop_with_empty_axes: int = 0, out: Any = None
) -> Any:
    """ONNX's ReduceMin. The smallest element."""

def reduce_prod(
    data: Any, axes: Any = None, /, *, keepdims: int = 1, noop_with_empty_axes: int = 0, out: Any = None
) -> Any:
    """ONNX's ReduceProd. The product."""

def reduce_sum(
    data: Any, axes: Any = None, /, *, keepdims: int = 1, noop_with_empty_axes: int = 0, out: Any = None
) -> Any:
    """ONNX's ReduceSum. The sum."""

def reduce_sum_square(
    data: Any, axes: Any = None, /, *, keepdims: int = 1, noop_with_empty_axes: int = 0, out: Any = None
) -> Any:
    """ONNX's ReduceSumSquare. The sum of squares."""

def relu(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Relu. max(x, 0)."""

def reshape(data: Any, shape: Any, /, *, allowzero: int = 0, out: Any = None) -> Any:
    """ONNX's Reshape. The same elements in another shape. One -1 takes what is left; a 0 keeps a size, unless
    `allowzero`."""

def resize(
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    /,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    out: Any = None,
) -> Any:
    """ONNX's Resize. Resample `axes` by `scales` or to `sizes`."""

def reverse_sequence(x: Any, sequence_lens: Any, /, *, batch_axis: int = 1, time_axis: int = 0, out: Any = None) -> Any:
    """ONNX's ReverseSequence. Reverse the first `sequence_lens[i]` steps of each sequence i."""

def rms_normalization(
    x: Any, scale: Any, /, *, axis: int = -1, epsilon: float = 1e-05, stash_type: Any = 1, out: Any = None
) -> Any:
    """ONNX's RMSNormalization. Divide by the root mean square over the axes from `axis` on. The result has the
    scale's type."""

def rnn(
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    sequence_lens: Any = None,
    initial_h: Any = None,
    /,
    *,
    activation_alpha: Any = None,
    activation_beta: Any = None,
    activations: Any = None,
    clip: Any = None,
    direction: str = "forward",
    hidden_size: Any = None,
    layout: int = 0,
    output_count: int = 2,
    out: Any = None,
) -> Any:
    """ONNX's RNN. A simple recurrent layer: the state at every step, and the last one."""

def roi_align(
    x: Any,
    rois: Any,
    batch_indices: Any,
    /,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    out: Any = None,
) -> Any:
    """ONNX's RoiAlign. Pool each region (x1, y1, x2, y2) into a fixed number of bins, from bilinear samples."""

def rotary_embedding(
    x: Any,
    cos_cache: Any,
    sin_cache: Any,
    position_ids: Any = None,
    /,
    *,
    interleaved: int = 0,
    num_heads: Any = None,
    rotary_embedding_dim: int = 0,
    out: Any = None,
) -> Any:
    """ONNX's RotaryEmbedding. Rotate pairs of each head's leading features by the angles of the token's position."""

def round(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Round. The nearest whole number, and the even one of two."""

def scaler(x: Any, /, *, offset: Any = None, scale: Any = None, out: Any = None) -> Any:
    """ONNX's Scaler. (x - offset) * scale, as float32."""

def scan(
    *inputs: Any,
    body: Any,
    num_scan_inputs: Any,
    scan_input_axes: Any = None,
    scan_input_directions: Any = None,
    scan_output_axes: Any = None,
    scan_output_directions: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's Scan. Run `*states, *scans = body(*states, *elements)` along the last `num_scan_inputs` inputs."""

def scatter(
    data: Any, indices: Any, updates: Any, /, *, axis: int = 0, reduction: str = "none", out: Any = None
) -> Any:
    """ONNX's Scatter. A copy of `data` in which the elements that GatherElements would read take `updates`."""

def scatter_elements(
    data: Any, indices: Any, updates: Any, /, *, axis: int = 0, reduction: str = "none", out: Any = None
) -> Any:
    """ONNX's ScatterElements. A copy of `data` in which the elements that GatherElements would read take `updates`."""

def scatter_nd(data: Any, indices: Any, updates: Any, /, *, reduction: str = "none", out: Any = None) -> Any:
    """ONNX's ScatterND. A copy of `data` in which the slices that GatherND would read take `updates`."""

def selu(x: Any, /, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323, out: Any = None) -> Any:
    """ONNX's Selu. gamma * elu(x)."""

def shape(data: Any, /, *, start: int = 0, end: Any = None, out: Any = None) -> Any:
    """ONNX's Shape. The sizes of the axes from `start` up to `end`."""

def shrink(x: Any, /, *, bias: float = 0.0, lambd: float = 0.5, out: Any = None) -> Any:
    """ONNX's Shrink. 0 within lambd of zero, and elsewhere x moved towards zero by bias."""

def sigmoid(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Sigmoid. 1 / (1 + exp(-x))."""

def sign(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Sign. 1 above zero and -1 below it. Zero and NaN stay."""

def sin(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Sin. The sine."""

def sinh(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Sinh. The hyperbolic sine."""

def size(data: Any, /, *, out: Any = None) -> Any:
    """ONNX's Size. The number of elements."""

def slice(data: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None, /, *, out: Any = None) -> Any:
    """ONNX's Slice. data[start:end:step] on each of the given axes."""

def softmax(x: Any, /, *, axis: int = -1, out: Any = None) -> Any:
    """ONNX's Softmax. exp(x), scaled to sum to 1 along an axis."""

def softmax_cross_entropy_loss(
    scores: Any,
    labels: Any,
    weights: Any = None,
    /,
    *,
    ignore_index: Any = None,
    reduction: str = "mean",
    output_count: int = 1,
    out: Any = None,
) -> Any:
    """ONNX's SoftmaxCrossEntropyLoss. Computed by the function body in its schema."""

def softplus(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Softplus. log(1 + exp(x)), without overflow."""

def softsign(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Softsign. x / (1 + |x|)."""

def space_to_depth(x: Any, /, *, blocksize: Any, mode: str = "DCR", out: Any = None) -> Any:
    """ONNX's SpaceToDepth. Gather square blocks of pixels into channels: the inverse of `depth_to_space`."""

def split(x: Any, split: Any = None, /, *, axis: int = 0, num_outputs: Any = None, out: Any = None) -> Any:
    """ONNX's Split. x cut along an axis into the given sizes, or evenly. With `num_outputs` the last part may be
    smaller."""

def sqrt(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Sqrt. The square root."""

def squeeze(data: Any, axes: Any = None, /, *, out: Any = None) -> Any:
    """ONNX's Squeeze. Remove the given axes of size 1, or all of them."""

def stft(
    signal: Any, frame_step: Any, window: Any = None, frame_length: Any = None, /, *, onesided: int = 1, out: Any = None
) -> Any:
    """ONNX's STFT. The spectra [batch, frames, bins, 2] of overlapping, windowed frames of signal [batch, samples,
    parts]."""

def sub(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's Sub. a - b."""

def sum(first: Any, /, *others: Any, out: Any = None) -> Any:
    """ONNX's Sum. The sum of the inputs."""

def svm_classifier(
    x: Any,
    /,
    *,
    classlabels_ints: Any = None,
    classlabels_strings: Any = None,
    coefficients: Any = None,
    kernel_params: Any = None,
    kernel_type: Any = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Any = None,
    prob_b: Any = None,
    rho: Any = None,
    support_vectors: Any = None,
    vectors_per_class: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's SVMClassifier. The class that wins most pairs, and each pair's margin, or with `prob_a` each class's
    probability."""

def svm_regressor(
    x: Any,
    /,
    *,
    coefficients: Any = None,
    kernel_params: Any = None,
    kernel_type: Any = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Any = None,
    support_vectors: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's SVMRegressor. A weighted sum of kernels, or its sign with `one_class`. As in onnxruntime,
    `post_transform` is ignored."""

def swiglu(a: Any, b: Any, /, *, alpha: float = 1.0, out: Any = None) -> Any:
    """ONNX's SwiGLU. swish(a) * b, for inputs of one shape."""

def swish(x: Any, /, *, alpha: float = 1.0, out: Any = None) -> Any:
    """ONNX's Swish. x * sigmoid(alpha * x)."""

def tan(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Tan. The tangent."""

def tanh(x: Any, /, *, out: Any = None) -> Any:
    """ONNX's Tanh. The hyperbolic tangent."""

def tensor_scatter(
    past_cache: Any, update: Any, write_indices: Any = None, /, *, axis: int = -2, mode: str = "linear", out: Any = None
) -> Any:
    """ONNX's TensorScatter. A copy of the cache with each sample's `update` written along `axis` from its write
    index."""

def tf_idf_vectorizer(
    x: Any,
    /,
    *,
    max_gram_length: Any,
    max_skip_count: Any,
    min_gram_length: Any,
    mode: Any,
    ngram_counts: Any,
    ngram_indexes: Any,
    pool_int64s: Any = (),
    pool_strings: Any = (),
    weights: Any = (),
    out: Any = None,
) -> Any:
    """ONNX's TfIdfVectorizer. How often each n-gram of a pool occurs in each row, or whether it does, times its
    weight."""

def thresholded_relu(x: Any, /, *, alpha: float = 1.0, out: Any = None) -> Any:
    """ONNX's ThresholdedRelu. x where it exceeds alpha, and 0 elsewhere."""

def tile(x: Any, repeats: Any, /, *, out: Any = None) -> Any:
    """ONNX's Tile. x repeated a number of times along each axis."""

def top_k(x: Any, k: Any, /, *, axis: int = -1, largest: int = 1, sorted: int = 1, out: Any = None) -> Any:
    """ONNX's TopK. The k largest or smallest elements along an axis, always in order, and their positions."""

def transpose(data: Any, /, *, perm: Any = None, out: Any = None) -> Any:
    """ONNX's Transpose. The axes in the order `perm`, or reversed."""

def tree_ensemble(
    x: Any,
    /,
    *,
    aggregate_function: int = 1,
    n_targets: int = 0,
    post_transform: int = 0,
    leaf_targetids: Any,
    leaf_weights: Any,
    membership_values: Any = None,
    nodes_falseleafs: Any,
    nodes_falsenodeids: Any,
    nodes_featureids: Any,
    nodes_hitrates: Any = None,
    nodes_missing_value_tracks_true: Any = None,
    nodes_modes: Any,
    nodes_splits: Any,
    nodes_trueleafs: Any,
    nodes_truenodeids: Any,
    tree_roots: Any,
    out: Any = None,
) -> Any:
    """ONNX's TreeEnsemble. For each target, the average, sum, min or max of the leaves that each row reaches."""

def tree_ensemble_classifier(
    x: Any,
    /,
    *,
    classlabels_int64s: Any = None,
    classlabels_strings: Any = None,
    post_transform: str = "NONE",
    base_values: Any = None,
    base_values_as_tensor: Any = None,
    class_ids: Any = None,
    class_nodeids: Any = None,
    class_treeids: Any = None,
    class_weights: Any = None,
    class_weights_as_tensor: Any = None,
    nodes_falsenodeids: Any = None,
    nodes_featureids: Any = None,
    nodes_hitrates: Any = None,
    nodes_hitrates_as_tensor: Any = None,
    nodes_missing_value_tracks_true: Any = None,
    nodes_modes: Any = None,
    nodes_nodeids: Any = None,
    nodes_treeids: Any = None,
    nodes_truenodeids: Any = None,
    nodes_values: Any = None,
    nodes_values_as_tensor: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's TreeEnsembleClassifier. The class whose leaves' weights and base value add up to most, and each class's
    score."""

def tree_ensemble_regressor(
    x: Any,
    /,
    *,
    aggregate_function: str = "SUM",
    n_targets: int = 0,
    post_transform: str = "NONE",
    base_values: Any = None,
    base_values_as_tensor: Any = None,
    nodes_falsenodeids: Any = None,
    nodes_featureids: Any = None,
    nodes_hitrates: Any = None,
    nodes_hitrates_as_tensor: Any = None,
    nodes_missing_value_tracks_true: Any = None,
    nodes_modes: Any = None,
    nodes_nodeids: Any = None,
    nodes_treeids: Any = None,
    nodes_truenodeids: Any = None,
    nodes_values: Any = None,
    nodes_values_as_tensor: Any = None,
    target_ids: Any = None,
    target_nodeids: Any = None,
    target_treeids: Any = None,
    target_weights: Any = None,
    target_weights_as_tensor: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's TreeEnsembleRegressor. For each target, its base value plus the AVERAGE, SUM, MIN or MAX of the leaves
    that each row reaches."""

def trilu(x: Any, k: Any = None, /, *, upper: int = 1, out: Any = None) -> Any:
    """ONNX's Trilu. The upper or lower triangle of each matrix, from the k-th diagonal, with zeros elsewhere."""

def unique(x: Any, /, *, axis: Any = None, sorted: int = 1, output_count: int = 1, out: Any = None) -> Any:
    """ONNX's Unique. The distinct elements or slices, where each first occurs, which of them each of x's is, and
    their counts."""

def unpack(
    x: Any,
    count: Any,
    /,
    *,
    axis: int = -1,
    bits: Any = None,
    group_size: Any = None,
    radix: Any = None,
    out: Any = None,
) -> Any:
    """ONNX's Unpack. Computed by the function body in its schema."""

def unsqueeze(data: Any, axes: Any, /, *, out: Any = None) -> Any:
    """ONNX's Unsqueeze. Insert axes of size 1, at these positions of the result."""

def upsample(x: Any, scales: Any, /, *, mode: str = "nearest", out: Any = None) -> Any:
    """ONNX's Upsample. Resample every axis by its scale, with the first pixels of input and result aligned."""

def where(condition: Any, x: Any, y: Any, /, *, out: Any = None) -> Any:
    """ONNX's Where. x where the condition holds, and y elsewhere."""

def xor(a: Any, b: Any, /, *, out: Any = None) -> Any:
    """ONNX's Xor. The truth values or bits that differ."""
