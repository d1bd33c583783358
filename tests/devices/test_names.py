"""A model's names become no back end's code. `cli/test_terminal.py` and `export/test_command.py` cover markup and C."""

import json
from pathlib import Path

import numpy as np
import pytest
from devices.comparison import session_on
from devices.cuda.tools import kernels
from models import model, noise

import onnxjit
from onnxjit import compiler
from onnxjit.api.providers import CPU
from onnxjit.backends.cpu import targets
from onnxjit.backends.cpu.compile import write_plan
from onnxjit.backends.cpu.language import Module
from onnxjit.backends.opencl.compile import Generator
from onnxjit.errors import InvalidArgument
from onnxjit.runtime.variant import Variant

ODD = "\"'''; */ }\\ {0} {x.y} {} %s%n @f $g\0\n#error é\x1b[2J [/b] ../"
FEED = {"x": noise(5, 4), "at": np.array([4, 0, 2])}
BODY = """g = Gather(x, at) p = MatMul(g, w) s = Softmax(p) shape = Shape(g) r = Reshape(s, shape)
    y = Loop(n, "", r) <body = b (int64 i, bool c, float[] v) => (bool d, float[] u) { d = Identity(c) u = Cos(v) }>"""


def named(prefix):
    """One model, with `prefix` before the name of each tensor, node, graph and dimension."""
    proto = model(BODY, FEED, {"w": noise(4, 4), "n": 2}, shapes={"x": [prefix + "m", 4], "at": [prefix + "k"]})
    for graph in (proto.graph, proto.graph.node[-1].attribute[0].g):
        for owner in (graph, *graph.input, *graph.output, *graph.initializer, *graph.node):
            owner.name = prefix + owner.name
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [name and prefix + name for name in names]
    return proto


def fed(prefix, **changes):
    return {prefix + name: value for name, value in (FEED | changes).items()}


def variant(prefix):
    return Variant(((prefix + "x", "float32", (prefix + "m", 4)), (prefix + "at", "int64", (prefix + "k",))), False)


def llvm(prefix, _):
    module = Module(targets.chosen())
    write_plan(compiler.Compiler(named(prefix), None).plan(variant(prefix), module.target), module)
    return module.text()


def triton(prefix, _):
    return "".join(code.text for code in kernels(named(prefix)))


def opencl(prefix, request):
    generator = Generator(request.getfixturevalue("opencl").generator().limits, str.encode)
    return compiler.Compiler(named(prefix), None).program(variant(prefix), generator).code


@pytest.mark.parametrize("source", [llvm, triton, opencl])
def test_generated_source_does_not_depend_on_names(source, request):
    plain = source("plain", request)
    assert plain
    assert source(ODD, request) == plain


@pytest.mark.parametrize("on_device", [False, True])
def test_results_are_the_same_and_errors_quote_the_name(on_device, request):
    provider = request.getfixturevalue("device").name if on_device else CPU
    session, (expected,) = session_on(provider, named(ODD)), session_on(provider, named("a")).run(None, fed("a"))
    np.testing.assert_array_equal(session.run([ODD + "y"], fed(ODD))[0], expected)
    with pytest.raises(InvalidArgument) as caught:
        session.run(None, fed(ODD, at=np.array([7])))
    assert str(caught.value).startswith(f"Gather node {ODD!r}: index 7 is out of range")


def test_names_reach_a_trace_as_json_and_reach_no_file_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONNXJIT_CACHE_DIR", "cache")
    options = onnxjit.SessionOptions()
    options.enable_profiling = True
    session = session_on(CPU, named(ODD), options=options)
    session.run(None, fed(ODD))
    events = json.loads((trace := Path(session.end_profiling())).read_text())
    assert f"MatMul node {ODD!r}" in [node for event in events for node in event["args"].get("nodes", ())]
    assert {path.name for path in tmp_path.iterdir()} == {"cache", trace.name}
    assert all(path.stem.isalnum() for path in Path("cache").iterdir())
