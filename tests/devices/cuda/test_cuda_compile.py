"""Triton compiles the kernels for real devices, into the instructions that they were designed around."""

import importlib
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import triton
from devices.cuda import networks
from devices.cuda.cases import CASES, product
from devices.cuda.tools import TARGETS, kernels
from ml_dtypes import bfloat16
from models import model, noise, with_dynamic_sizes

from onnxjit.backends.cuda.build import compiled, cubins
from onnxjit.backends.cuda.target import H100

WIDE_LOAD = r"ld\.global\.v4\.b32|cp\.async\.cg\.shared\.global.*0x10"


def assembly(proto, name, target=H100):
    return [compiled(code, target).asm["ptx"] for code in kernels(proto, target) if code.name == name]


def tensor_cores(ptx):
    return set(re.findall(r"wgmma\.mma_async|mma\.sync", ptx))


@pytest.mark.grid(len(CASES), 3 * len(CASES), name=list(CASES), device=list(TARGETS))
def test_every_path_compiles(name, device):
    for code in kernels(CASES[name].model(), TARGETS[device]):
        ptx = compiled(code, TARGETS[device]).asm["ptx"]
        # The driver passes 64 bits for each argument, and for two pointers of Triton's.
        declared = re.findall(r"\.param (\S+)", re.search(r"\.entry[^)]*", ptx)[0])
        assert declared == [".u64"] * (len(code.parameters) + 2)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize(
    ("device", "expected"), [("sm_90", {"wgmma.mma_async"}), ("sm_80", {"mma.sync"}), ("sm_61", set())]
)
def test_narrow_products_use_tensor_cores(dtype, device, expected):
    (ptx,) = assembly(product("matmul", dtype, 65, 37, 19).model(), "matmul", TARGETS[device])
    assert tensor_cores(ptx) == expected


@pytest.mark.parametrize("use_tf32", [False, True])
def test_float32_uses_tensor_cores_only_if_asked(use_tf32):
    (ptx,) = assembly(CASES["gemm-float32"].model(), "matmul", H100._replace(use_tf32=use_tf32))
    assert bool(tensor_cores(ptx)) == use_tf32


@pytest.mark.parametrize("network", [networks.resnet, networks.mobilenet, networks.bert, networks.vae])
def test_a_float16_network_stays_float16_between_its_products(network):
    products = [code for code in kernels(network(np.float16)[0]) if "tl.dot" in code.text]
    assert products
    for code in products:
        if code.name == "attention":  # queries, keys and values are all read from its first buffer
            assert code.parameters[0] == "*fp16:16" and code.text.count("= a0 + ") == 3
        else:
            assert code.parameters[:2] == ("*fp16:16",) * 2


@pytest.mark.parametrize("channels", [24, 128])
@pytest.mark.parametrize("batch", [32, "batch"])
def test_convolution_copies_whole_vectors_ahead_of_their_use(channels, batch):
    feed, weights = (
        {"x": noise(1, channels, 14, 14, dtype=np.float16)},
        {"w": noise(64, channels, 3, 3, dtype=np.float16)},
    )
    proto = model("y = Conv<pads=[1, 1, 1, 1]>(x, w)", feed, weights, shapes={"x": [batch, channels, 14, 14]})
    for ptx in assembly(proto, "conv"):
        assert tensor_cores(ptx) == {"wgmma.mma_async"}
        assert re.search(WIDE_LOAD, ptx) and "ld.global" not in ptx


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("y = HardSigmoid(x)", {"x": [64, 1024, 1024]}),
        ("y = GatherND(x, i)", {"x": [64, 1024, 256], "i": [65536, 2]}),
        ("y = GroupNormalization<num_groups=32>(x, g, g)", {"x": [32, 128, 128, 128]}),
    ],
)
def test_streaming_kernels_move_whole_vectors(body, shapes):
    feed = {name: np.zeros(1, np.int64 if name == "i" else np.float16) for name in shapes}
    for code in kernels(model(body, feed, {"g": np.ones(128, np.float16)}, shapes=shapes)):
        ptx = compiled(code, H100).asm["ptx"]
        assert re.search(WIDE_LOAD, ptx) and not re.search(r"(ld|st)\.global\.b16", ptx)


def test_open_sizes_get_a_twin_for_aligned_ones():
    proto = with_dynamic_sizes(model("y = Relu(x)", {"x": noise(2, 2)}))
    assert sorted(bool(re.search(WIDE_LOAD, ptx)) for ptx in assembly(proto, "loop")) == [False, True]


@pytest.mark.parametrize(("rows", "is_wide"), [(2**15 - 1, False), (2**15 + 1, True)])
def test_offsets_have_64_bits_only_where_they_must(rows, is_wide):
    (code,) = kernels(model("y = Relu(x)", {"x": noise(1)}, shapes={"x": [rows, 2**16]}))
    assert ("int64" in code.text) == is_wide


def test_neighbours_in_a_negative_range_get_quotients_of_their_own():
    """-240 / 24 and -239 / 24 differ, but Triton would divide once for both. Its interpreter does not show that."""
    weights = {"first": np.array(-240), "one": np.array(1), "k": np.array(24)}
    proto = model("n = Size(x) r = Range(first, n, one) y = Div(r, k)", {"x": noise(1)}, weights, shapes={"x": ["n"]})
    ((first, second),) = re.findall(r"st\.global\.v2\.b64 .*{ (\S+), (\S+) }", "".join(assembly(proto, "loop")))
    assert first != second


def test_triton_needs_no_writable_home(monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", f"{__file__}/cache")
    with triton.knobs.cache.scope():
        image, _ = cubins(kernels(model("y = Neg(x)", {"x": noise(2)})), H100)
    assert image.startswith(b"\x7fELF")


@pytest.mark.parametrize("name", ["resnet50", "mobilenetv3", "minilm-128", "bilstm", "vae-decoder"])
def test_full_size_models_compile(name, request, monkeypatch):
    if not request.config.getoption("full"):
        pytest.skip("needs the benchmark's models; run with --full")
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    path = Path(importlib.import_module("cases").CASES[name].model())
    codes = kernels(onnx.load(path, load_external_data=False), folder=path.parent)
    image, described = cubins(codes, H100)
    assert len(image) == sum(kernel["bytes"] for kernel in described) > 0
