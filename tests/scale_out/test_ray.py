"""The predictor for Ray Data, alone and on a real local instance."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from models import model, noise

import onnxjit
from onnxjit.errors import InvalidArgument
from onnxjit.runtime import threads

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = 512
X, W = noise(5, 3), noise(3, 4)
SCORER = model(
    "scores = MatMul(x, w) total = ReduceSum<keepdims=0>(x)",
    {"x": X},
    {"w": W},
    ["scores", "total"],
    shapes={"x": ["n", 3]},
)


@pytest.fixture(scope="module")
def predictor(request):
    if not request.config.getoption("full"):
        pytest.skip("it needs Ray: use --full")
    return importlib.import_module("onnxjit.ray").Predictor


def test_without_ray_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "onnxjit.ray", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'onnxjit\[ray\]'"):
        importlib.import_module("onnxjit.ray")


def test_outputs_replace_the_inputs_and_other_columns_pass(predictor):
    batch = predictor(SCORER.SerializeToString(), ["scores"])({"id": np.arange(5), "x": X})
    assert list(batch) == ["id", "scores"] and batch["scores"] == pytest.approx(X @ W, abs=1e-5)


def test_a_column_of_text(predictor):
    words = np.array(["a", "bc"], object)
    batch = predictor(model("y = StringConcat(x, x)", {"x": words}).SerializeToString())({"x": words})
    assert batch["y"].tolist() == ["aa", "bcbc"]


def test_a_chosen_thread_count_is_kept_and_the_options_are_left_alone(predictor):
    options = onnxjit.SessionOptions()
    for chosen, expected in [(0, threads.available()), (7, 7)]:
        options.intra_op_num_threads = chosen
        session = predictor(SCORER.SerializeToString(), options=options).session
        assert (session.get_session_options().intra_op_num_threads, options.intra_op_num_threads) == (expected, chosen)


@pytest.mark.parametrize(
    ("batch", "message"),
    [({"z": X}, r"needs the columns \['x'\], but the batch has \['z'\]"), ({"x": X}, r"'total' has shape \[\]")],
)
def test_a_batch_that_does_not_fit(predictor, batch, message):
    with pytest.raises(InvalidArgument, match=message):
        predictor(SCORER.SerializeToString())(batch)


def expected_embeddings(texts):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path, vocabulary = (hf_hub_download("Xenova/all-MiniLM-L6-v2", n) for n in ("onnx/model.onnx", "tokenizer.json"))
    session, tokenizer = onnxruntime.InferenceSession(path), Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, feed)[0][0].mean(axis=0)
        yield mean / np.linalg.norm(mean)


@pytest.mark.usefixtures("predictor")
def test_every_row_comes_once_though_a_worker_is_killed(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    texts = [f"row {number}" + " and more" * (number % 3) for number in range(ROWS)]
    pq.write_table(pa.table({"id": range(ROWS), "text": texts}), tmp_path / "texts.parquet")
    pq.write_table(pa.table({"id": range(len(X)), "x": X.tolist()}), tmp_path / "features.parquet")
    onnx.save(SCORER, tmp_path / "model.onnx")
    search_path = os.pathsep.join(filter(None, [str(EXAMPLES), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, Path(__file__).with_name("driver.py")]
    variables = {"PYTHONPATH": search_path, "RAY_worker_niceness": "0"}  # or other tests would starve the workers
    subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True, timeout=600)

    table = pq.read_table(tmp_path / "vectors").sort_by("id").to_pydict()
    assert table["id"] == list(range(ROWS)) and table["text"] == texts
    np.testing.assert_allclose(table["embedding"], list(expected_embeddings(texts)), atol=1e-5)

    started, *workers, shares = map(json.loads, (tmp_path / "notes.jsonl").read_text().splitlines())
    opened, killed, batches = ([x for x in workers if x["event"] == kind] for kind in ("opened", "killed", "batch"))
    assert started["address"] in ("127.0.0.1", "::1") and len(killed) == 1
    shared = [sum(note["rows"] for note in batches if note["task"] == task) for task in {x["task"] for x in batches}]
    assert max(shared) < ROWS, "the file must be split, for workers to share it"
    assert len(opened) == len({note["pid"] for note in opened}) <= 3
    assert {note["threads"] for note in opened} == {1}
    assert shares["threads"] == [1, 1, 1, min(2, threads.available())]

    scored = pq.read_table(tmp_path / "scored").sort_by("id")
    assert scored.column_names == ["id", "scores"]
    np.testing.assert_allclose(scored["scores"].to_pylist(), X @ W, atol=1e-5)
