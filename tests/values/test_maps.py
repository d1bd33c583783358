"""Maps, n-grams, and the text pipelines that skl2onnx makes of them."""

import numpy as np
import pytest
import skl2onnx
from models import noise
from sklearn import linear_model, pipeline
from sklearn.feature_extraction import text

from onnxjit.errors import InvalidArgument


@pytest.mark.parametrize(("key", "labels"), [("int64", "int64s = [7, -1, 3]"), ("string", 'strings = ["b", "c", "a"]')])
def test_zip_map(compared, key, labels):
    model = f"(float[n, 3] x) => (seq(map({key}, float)) y) {{ y = ai.onnx.ml.ZipMap<classlabels_{labels}>(x) }}"
    session = compared(model, *({"x": noise(rows, 3)} for rows in (0, 1, 5)))
    assert session.get_outputs()[0].shape == []
    assert all(list(row) == sorted(row) for row in session.run(None, {"x": noise(2, 3)})[0])


def test_dict_vectorizer(compared):
    model = """(map(string, float) x) => (float[1, 4] y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "a", "c", "a"]>(x) }"""
    session = compared(model, {"x": {"a": 1.5, "other": 2.0, "c": -1.0}}, {"x": {"b": 2.0}})
    assert session.run(None, {"x": {}})[0].tolist() == [[0] * 4]
    with pytest.raises(InvalidArgument, match="the keys of input 'x' must be of type string, got 1"):
        session.run(None, {"x": {1: 1.0}})


def test_dict_vectorizer_of_strings(opened):
    model = "(map(int64, string) x) => (string[] y) { y = ai.onnx.ml.DictVectorizer<int64_vocabulary = [5, 2]>(x) }"
    assert opened(model).run(None, {"x": {2: "two", 9: "nine"}})[0].tolist() == [["", "two"]]


@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
@pytest.mark.parametrize("to", ["float", "int64", "string"])
def test_cast_map(compared, form, to):
    model = f"""(map(int64, float) x) => ({to}[] y) {{
        y = ai.onnx.ml.CastMap<cast_to = "TO_{to.upper()}", map_form = "{form}", max_map = 5>(x) }}"""
    compared(model, {"x": {3: 2.5, 0: -1.0, 8: 4.0}})


@pytest.mark.parametrize(("mode", "least", "skips"), [("TF", 1, 0), ("IDF", 2, 2), ("TFIDF", 1, 50)])
def test_ngrams(compared, mode, least, skips):
    rng = np.random.default_rng(0)
    grams = [np.unique(rng.integers(-2, 3, (12, length)), axis=0) for length in (1, 2, 3)]
    count = sum(map(len, grams))
    model = f"""(int64[n, c] x) => (float[] y) {{ y = TfIdfVectorizer<mode = "{mode}", max_skip_count = {skips},
        min_gram_length = {least}, max_gram_length = 3,
        ngram_counts = [0, {grams[0].size}, {grams[0].size + grams[1].size}],
        pool_int64s = {np.concatenate(grams, axis=None).tolist()}, ngram_indexes = {rng.permutation(count).tolist()},
        weights = {rng.random(count).round(2).tolist()}>(x) }}"""
    compared(model, *({"x": rng.integers(-2, 4, shape)} for shape in ((3, 20), (2, 1), (1, 0))))


def test_a_text_pipeline_gives_its_source_s_answers(compared):
    rng, words = (
        np.random.default_rng(0),
        ["The", "cat", "sat", "on", "My", "mat,", "dogs", "bark", "at", "cars.", "rain", "falls", "in", "spring"],
    )
    documents = np.array([" ".join(rng.choice(words, rng.integers(1, 12))) for _ in range(60)], object)
    vectorizer = text.TfidfVectorizer(ngram_range=(1, 2))
    source = pipeline.make_pipeline(vectorizer, linear_model.LogisticRegression())
    source.fit(documents[:40], rng.choice(["pets", "weather", "cars"], 40))
    types = [("text", skl2onnx.common.data_types.StringTensorType([None, 1]))]
    model = skl2onnx.convert_sklearn(source, initial_types=types, options={id(vectorizer): {"locale": "C"}})
    feed = {"text": documents[40:, None]}
    labels, scores = compared(model, feed, {"text": documents[:1, None]}).run(None, feed)
    assert labels.tolist() == source.predict(documents[40:]).tolist()
    np.testing.assert_allclose([list(row.values()) for row in scores], source.predict_proba(documents[40:]), atol=1e-5)
