"""Semantic search with all-MiniLM-L6-v2 from the Hugging Face hub, timed beside onnxruntime."""

import os
import statistics
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnxjit

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTION = "How do I keep bread from going stale?"
ANSWERS = [
    "The train to Lyon leaves from platform nine.",
    "Wrap the loaf in a cloth and store it somewhere cool.",
    "Sourdough needs a lively starter and a hot oven.",
    "Restart the router if the connection keeps dropping.",
]


def embed(session, feed) -> np.ndarray:
    pooled = (session.run(None, feed)[0] * feed["attention_mask"][..., None]).sum(axis=1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def milliseconds(session, feed) -> float:
    time.sleep(0.2)  # lets the other engine's threads stop spinning
    times = []
    for _ in range(50):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def main() -> None:
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch([QUESTION, *ANSWERS])
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feed = {name: np.array([getattr(text, field) for text in encoded]) for name, field in fields.items()}

    ours, theirs = onnxjit.InferenceSession(path), onnxruntime.InferenceSession(path)
    vectors = embed(ours, feed)
    print(QUESTION)
    for similarity, answer in sorted(zip(vectors[1:] @ vectors[0], ANSWERS, strict=True), reverse=True):
        print(f"  {similarity:5.2f}  {answer}")
    print(f"largest difference from onnxruntime: {np.abs(vectors - embed(theirs, feed)).max():.0e}")
    print(f"onnxjit {milliseconds(ours, feed):.2f} ms, onnxruntime {milliseconds(theirs, feed):.2f} ms")


if __name__ == "__main__":
    main()
