"""Tensors of strings."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from onnxjit.errors import InvalidArgument, Unsupported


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


def test_strings_pass_through_branches_loops_and_scans(compared):
    model = """(string[n] x, bool c) => (string[] chosen, string all, string[n] partial) <string empty = {""}> {
        chosen = If(c) <then_branch = g () => (string[] a) { a = StringConcat(x, x) },
                        else_branch = g () => (string[] b) { b = Constant<value_strings = ["no"]>() }>
        all, partial = Scan(empty, x) <num_scan_inputs = 1,
            body = b (string s, string e) => (string t, string u) { t = StringConcat(s, e) u = Identity(t) }>
    }"""
    compared(model, *({"x": texts("a", "b", "c"), "c": np.array(c)} for c in (True, False)))


def test_unique_sorts_by_text(compared):
    model = "(string[n] x) => (string[] y, int64[] a, int64[] b, int64[] c) { y, a, b, c = Unique(x) }"
    compared(model, {"x": texts("pear", "apple", "pear", "", "é", "Zoo")})


def test_casts(compared):
    model = """(float[n] x, int64[k] i, string[m] s) => (string[] a, string[] b, float[] c, int32[] d, string[] e) {
        a = Cast<to = 8>(x) b = Cast<to = 8>(i) c = Cast<to = 1>(s) d = Cast<to = 6>(b)
        truth = Cast<to = 9>(i) e = CastLike(truth, s)
    }"""
    x = np.array([0.1, -2, 1e20, 1.5e-7, np.nan, np.inf, -np.inf], np.float32)
    session = compared(model, {"x": x, "i": np.array([0, -7]), "s": texts("1e-3", "-INF", "NaN", " 4")})
    with pytest.raises(InvalidArgument, match=r"Cast node 'c'.*'four'"):
        session.run(None, {"x": x, "i": [], "s": ["four"]})
    assert session.run(["c"], {"x": x, "i": [], "s": ["4"]})[0] == 4


def test_each_thread_has_its_own_strings(opened):
    session = opened("(string[1] x) => (string[1] y) { y = StringConcat(x, x) }")
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda n: session.run(None, {"x": [f"{n},"]})[0][0], range(200))
    assert list(found) == [f"{n},{n}," for n in range(200)]


SENTENCES = texts("The quick, brown fox's den.", "", "naïve café 12 a b", " x  y ", "aab,,abab")


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    ("how", "shortest"),
    [
        ('tokenexp = "[a-zA-Z0-9_]+"', 1),
        (r'tokenexp = "\\b\\w\\w+\\b"', 1),
        (r'tokenexp = "\\pL+"', 3),
        ('tokenexp = "a|ab|[[:digit:]]*"', 1),
        ('tokenexp = "."', 1),
        ('separators = [""]', 1),
        (r'separators = [" ", "\\.|,"]', 2),
    ],
)
def test_tokenizer(compared, how, shortest, mark):
    attributes = f'{how}, mark = {mark}, mincharnum = {shortest}, pad_value = "#"'
    model = f"(string[n] x) => (string[] y) {{ y = com.microsoft.Tokenizer<{attributes}>(x) }}"
    compared(model, {"x": SENTENCES}, {"x": texts("")})


@pytest.mark.parametrize("attributes", ['delimiter = ","', "maxsplit = 1", 'delimiter = " ", maxsplit = 2'])
def test_split(compared, attributes):
    compared(f"(string[n] x) => (string[] y, int64[] k) {{ y, k = StringSplit<{attributes}>(x) }}", {"x": SENTENCES})


def test_normalizer_changes_letters_one_by_one(opened):
    model = """(string[n] x) => (string[] y) {
        y = StringNormalizer<case_change_action = "UPPER", stopwords = ["Él"]>(x) }"""
    assert opened(model).run(None, {"x": ["straße", "éL", "né"]})[0].tolist() == ["STRAßE", "NÉ"]


def test_a_bad_pattern_is_refused_when_the_model_is_opened(opened):
    with pytest.raises(InvalidArgument, match=r"RegexFullMatch.*no regular expression: missing \)"):
        opened('(string[n] x) => (bool[n] y) { y = RegexFullMatch<pattern = "(a">(x) }')


def test_a_damaged_image(opened):
    with pytest.raises(InvalidArgument, match=r"ImageDecoder.*cannot decode"):
        opened("(uint8[n] x) => (uint8[] y) { y = ImageDecoder(x) }").run(None, {"x": [1, 2, 3]})


@pytest.mark.parametrize("node", ['ScatterElements<reduction = "add">(x, i, x)', 'Resize(x, "", "", i)'])
def test_ids_are_never_computed_with(opened, node):
    with pytest.raises(Unsupported, match="cannot be strings"):
        opened(f"(string[1] x) => (string[] y) <int64[1] i = {{0}}> {{ y = {node} }}")


def test_gradients_pass_through_strings_that_choose(opened):
    session = opened("""(string[n] s, float[n] x) => (float[n] y) <string yes = {"yesyes"}> {
        twice = StringConcat(s, s) is = Equal(twice, yes) square = Mul(x, x) y = Where(is, square, x) }""")
    feed = {"s": texts("no", "yes"), "x": np.array([3, 4], np.float32)}
    assert session.vjp(feed, {"y": np.ones(2, np.float32)})["x"].tolist() == [1, 8]


def test_a_session_with_strings_survives_pickling(opened):
    session = pickle.loads(pickle.dumps(opened("(string[1] x) => (string[1] y) { y = StringConcat(x, x) }")))
    assert session.run(None, {"x": ["ab"]})[0].tolist() == ["abab"]
