"""Tensors of strings."""

import numpy as np
import pytest

from onnxjit.errors import InvalidArgument


def texts(*items):
    return np.array(items, object)


def test_strings_move_and_compare_with_constants(compared):
    model = """(string[n] x, int64[k] at) => (string[k] picked, bool[n] same, string[m] joined)
        <string[2] labels = {"cat", "dög"}> {
        picked = Gather(labels, at)
        cat = Constant<value_string = "cat">()
        same = Equal(x, cat)
        chosen = Where(same, x, cat)
        joined = Concat<axis = 0>(x, labels, chosen)
    }"""
    at = np.array([1, 0, 1])
    forms = (texts("cat", "", "new", "new", "dög"), np.array(["b", "cat"]), texts(1.5, np.nan), texts())
    compared(model, *({"x": x, "at": at} for x in forms))


def test_an_undeclared_output_is_found_to_hold_strings(opened):
    session = opened('(int64[k] at) => (y) <string[2] labels = {"a", "b"}> { y = Gather(labels, at) }')
    assert session.get_outputs() == [("y", "tensor(string)", ["k"])]
    assert session.run(["y"], {"at": [1, 1, 0]})[0].tolist() == ["b", "b", "a"]


def test_numbers_are_no_strings(opened):
    with pytest.raises(InvalidArgument, match="'x' must be an array or a list of strings, got int64"):
        opened("(string[n] x) => (string[n] y) { y = Identity(x) }").run(None, {"x": np.arange(2)})
