"""`onnxjit compile`, and what a C compiler makes of its files."""

import numpy as np
import onnx
import pytest
from export.machines import CORTEX_A53, HOST, Example, command, exported, needs_x86_linux
from models import model, noise
from onnx import helper
from typer.testing import CliRunner

from onnxjit.backends.cpu import targets
from onnxjit.cli import app
from onnxjit.errors import InvalidArgument

pytestmark = needs_x86_linux

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-Wl,--fatal-warnings"]
FEED = {"x": noise(4, 3), "bias": noise(4, 1)}
W = noise(3, 5)


def affine(w=W, shapes=None):
    shapes = shapes or {"x": ["batch", 3], "bias": ["batch", 1]}
    return model("z = MatMul(x, w) y = Add(z, bias)", FEED, {"w": w}, shapes=shapes)


@pytest.fixture
def compile_(tmp_path):
    def compile_(proto, *options, file="net.onnx"):
        onnx.save(proto, tmp_path / file)
        return CliRunner().invoke(app, ["compile", str(tmp_path / file), "-o", str(tmp_path / "out"), *options])

    return compile_


def test_the_files_build_and_run_as_the_manual_says(compile_, tmp_path):
    assert compile_(affine(), file="2 nets.onnx").exit_code == 0
    files = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in files] == ["main.c", *(f"model_2_nets.{kind}" for kind in ("h", "o", "weights"))]
    command("cc", *STRICT, "-std=c99", "-O2", files[0], files[2], "-lm", "-lpthread", "-o", tmp_path / "a.out")
    for name, array in FEED.items():
        array.tofile(tmp_path / name)
    result = command(tmp_path / "a.out", files[3], tmp_path / "x", tmp_path / "bias", tmp_path / "y")
    assert result.stdout == "y: float32 [4, 5]\n"
    np.testing.assert_allclose(np.fromfile(tmp_path / "y", "f").reshape(4, 5), FEED["x"] @ W + FEED["bias"], atol=1e-5)


@pytest.mark.parametrize("machine", [HOST, CORTEX_A53], ids=str)
def test_a_static_program_settles_one_input_s_sizes_from_another(machine, tmp_path):
    example = Example(affine(shapes={"x": ["batch", "depth"], "bias": ["batch", 1]}), tmp_path, machine, ["-static"])
    np.testing.assert_allclose(example.run(FEED, gives_shapes=False)[0], FEED["x"] @ W + FEED["bias"], atol=1e-5)


def test_the_example_explains_mistakes(tmp_path):
    example = Example(model("y = Neg(bias)", FEED, shapes={"x": ["batch", 3], "bias": ["rows", "columns"]}), tmp_path)
    example.run(FEED)
    files = [example.weights, tmp_path / "in0", tmp_path / "in1", tmp_path / "out0"]
    for arguments, message in [
        ([], "IN  x: float32 [?, 3]"),
        (["--fast", "1", *files], "usage"),
        (files, "give the shape of bias with --shape"),
        (["--shape", "b=1", *files], "no input named b"),
        (["--shape", "bias=4", *files], "must have rank 2"),
        (["--shape", "bias=4,1,1", *files], "must have rank 2"),
        (["--shape", "bias=4,x", *files], "bad number: x"),
        (["--shape", "bias=4,2", *files], "input 'bias' has 16 bytes, but its shape needs 32"),
        (["--shape", "bias=2147483647,2147483647", *files], "input 'bias' is too large"),
        (["--shape", "bias=4,1", "--shape", "x=3,4", *files], "input 'x' must have size 3 on axis 1, got 4"),
        (["--shape", "bias=4,1", example.code, *files[1:]], "not a weights file"),
        (["--shape", "bias=4,1", tmp_path / "none", *files[1:]], "cannot open"),
        (["--shape", "bias=4,1", *files[:3], tmp_path], "cannot write"),
    ]:
        result = example.call(*arguments)
        assert result.returncode in (1, 2) and message in result.stderr, (arguments, result)
    assert " ms a run\ny: float32 [2, 2]" in example.call("--shape", "bias=2,2", "--repeat", "3", *files).stdout


def test_shapes_that_break_an_assumption_get_the_general_program(tmp_path):
    both, lean = (Example(affine(), tmp_path / str(general), general=general) for general in (True, False))
    for feed in (FEED, broadcast := FEED | {"bias": noise(1, 1)}):
        np.testing.assert_allclose(both.run(feed)[0], feed["x"] @ W + feed["bias"], atol=1e-5)
    with pytest.raises(InvalidArgument, match=r"Add node 'y': .*broadcast"):
        both.run(FEED | {"bias": noise(3, 1)})
    with pytest.raises(InvalidArgument, match="dimensions with one name differ; this export has no general program"):
        lean.run(broadcast)
    assert both.weights.read_bytes() == lean.weights.read_bytes()


def test_a_shape_pins_the_sizes_that_share_its_names(compile_, tmp_path):
    assert compile_(affine(), "--shape", "x=7,3").exit_code == 0
    header = (tmp_path / "out/net.h").read_text()
    assert '{"bias", "float32", 4, 2, {7, 1}}' in header and '{"y", "float32", 4, 2, {7, 5}}' in header


TWO_MODELS = r"""
#include <stdio.h>
#include <stdlib.h>
#include "one/one.h"
#include "two/two.h"
#define RUN(name, path) { \
    alignas(64) static char weights[4096]; \
    float x[] = {1, 2, 3}, bias = 0.5; \
    name##_model *model; \
    name##_tensor in[] = {{x, sizeof x, 2, {1, 3}}, {&bias, sizeof bias, 2, {1, 1}}}, out; \
    size_t bytes = fread(weights, 1, sizeof weights, fopen(path, "rb")); \
    int status = name##_open(&model, weights, bytes, NULL, NULL); \
    if (!status && !name##_run(model, in, &out, NULL)) printf("%g ", *(float *)out.data), free(out.data); \
    if (status == ONE_BAD_WEIGHTS) printf("refused"); \
    name##_close(model); }
int main(int, char **argv) { RUN(one, argv[1]) RUN(two, argv[2]) RUN(one, argv[2]) }
"""


def test_two_models_link_into_one_cpp_program(tmp_path):
    one, two = (
        exported(affine(np.full_like(W, n)), tmp_path / name, name=name) for n, name in [(1, "one"), (2, "two")]
    )
    (tmp_path / "both.cpp").write_text(TWO_MODELS)
    command("c++", *STRICT, tmp_path / "both.cpp", one[0], two[0], "-lm", "-lpthread", "-o", tmp_path / "a.out")
    assert command(tmp_path / "a.out", one[1], two[1]).stdout == "6.5 12.5 refused"


def test_names_stay_text(tmp_path):
    name = 'a"; */ \\ ??/ %s%n {} {0} $name é\n#error'
    proto = model("y = Gather(table, at)", {"at": np.array([0])}, {"table": noise(3)}, shapes={"at": [name]})
    node = proto.graph.node[0]
    proto.graph.input[0].name, node.input[1], node.name = name, name, name + "\0"
    proto.graph.output[0].name = node.output[0] = name * 2
    example = Example(proto, tmp_path, flags=[*STRICT, "-std=c99"])
    assert example.run({name: np.array([2])})[0] == noise(3)[2]
    assert f"IN  {name}: int64" in example.call().stderr
    for feed, shown in [(np.array([3]), name + "\0"), (np.array([3], np.int32), name)]:
        with pytest.raises(InvalidArgument) as caught:
            example.run({name: feed})
        assert repr(shown) in str(caught.value)


LIBC = {
    *("free", "posix_memalign", "memcpy", "memset", "bzero", "__bzero", "snprintf", "sched_yield", "sinf"),
    *(f"pthread_{name}" for name in ("atfork", "create", "join", "cond_signal", "cond_wait")),
    *(f"pthread_{kind}_{verb}" for kind in ("mutex", "cond") for verb in ("init", "destroy", "lock", "unlock")),
}
LINUX, APPLE = {"sched_getaffinity", "getauxval"}, {"sysconf", "sysctlbyname"}


@pytest.mark.parametrize(
    ("target", "triple", "kind"),
    [
        ("neon-dotprod", "aarch64-linux-android24", "elf64-littleaarch64"),
        (None, "x86_64-linux-android", "elf64-x86-64"),
        ("avx2-vnni", "x86_64-alpine-linux-musl", "elf64-x86-64"),
        ("neon-dotprod", "arm64-apple-macos11", "mach-o arm64"),
        (None, "arm64-apple-ios14.0", "mach-o arm64"),
        ("avx512-vnni", "x86_64-apple-macosx10.15", "mach-o 64-bit x86-64"),
    ],
)
def test_other_platforms_get_their_format_and_need_only_their_c_library(target, triple, kind, tmp_path):
    body = "a = Cast<to=1>(x) b = Sin(a) y = Cast<to=16>(b) z = Cast<to=10>(b)"
    code, *_ = exported(model(body, {"x": noise(50, dtype=np.float16)}, outputs="yz"), tmp_path, target, triple=triple)
    assert f"file format {kind}" in command("llvm-objdump", "-h", code).stdout
    is_apple, symbols = (
        "apple" in triple,
        [line.split() for line in command("llvm-nm", "-gP", code).stdout.splitlines()],
    )
    defined, needed = ({name for name, letter, *_ in symbols if (letter == "U") == side} for side in (False, True))
    assert defined == {f"{'_' * is_apple}model_{verb}" for verb in ("open", "run", "close")}
    assert needed <= {"_" * is_apple + name for name in LIBC | (APPLE if is_apple else LINUX)}


def identity(kind):
    proto = model("y = Identity(x)", {"x": noise(2)})
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.CopyFrom(kind)
    return proto


NEEDS_PYTHON = """y = If(x) <
    then_branch = decode () => (uint8[?, ?, ?] image) { image = ImageDecoder(data) },
    else_branch = keep () => (uint8[?, ?, ?] same) { axes = Constant<value_ints=[0, 1]>() same = Unsqueeze(data, axes) }
>"""
FLOATS, STRINGS = (
    helper.make_tensor_type_proto(kind, None) for kind in (onnx.TensorProto.FLOAT, onnx.TensorProto.STRING)
)


@pytest.mark.parametrize(
    ("proto", "options", "message"),
    [
        (affine(), ["--target", "mips"], ", ".join(targets.TARGETS)),
        (affine(), ["--triple", "x86_64-pc-windows-msvc"], "Linux, Android, macOS or iOS"),
        (affine(), ["--target", "avx2", "--triple", "arm64-apple-ios14"], "the target avx2 is for x86_64"),
        (affine(), ["--name", "../up"], "the name must be a letter"),
        (affine(), ["--shape", "z=1"], "the inputs are ['x', 'bias']"),
        (affine(), ["--shape", "x=3"], "input 'x' must have rank 2, shape [batch, 3], got rank 1"),
        (affine(), ["--shape", "x=1,4"], "input 'x' must have size 3 on axis 1"),
        (affine(), ["--shape", "x=2147483648,3"], "an axis holds at most"),
        (identity(FLOATS), [], "the input 'x' declares no rank"),
        (identity(STRINGS), [], "the input 'x' has type tensor(string), the output 'y' has type tensor(string)"),
        (identity(helper.make_sequence_type_proto(FLOATS)), [], "the input 'x' has type seq(tensor(float))"),
        (model("y = ReduceSum(x, axes)", {"x": W, "axes": np.array([0])}), [], "the values of ['axes']"),
        (model("y = Reshape(x, to)", {"x": W, "to": np.array([15])}, shapes={"to": ["n"]}), [], "with --shape"),
        (model(NEEDS_PYTHON, {"x": np.array(True), "data": np.zeros(9, np.uint8)}), [], "ImageDecoder node 'image'"),
        (onnx.ModelProto(), [], "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(compile_, tmp_path, proto, options, message):
    result = compile_(proto, *options)
    assert result.exit_code == 1 and result.stderr.startswith("error: ") and message in result.stderr, result.output
    assert not (tmp_path / "out").exists()


def test_only_an_earlier_export_s_files_are_replaced(compile_, tmp_path):
    assert [compile_(affine()).exit_code for _ in range(2)] == [0, 0]
    (source := tmp_path / "out/main.c").write_text("int main() {}")
    assert "main.c' is not from an earlier export" in compile_(affine()).stderr
    assert source.read_text() == "int main() {}"
