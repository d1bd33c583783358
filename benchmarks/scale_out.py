#!/usr/bin/env python3
"""Time examples/embed_parquet.py on a local Ray instance, beside the same pipeline on onnxruntime.

    scale_out.py [--rows N] [--workers N] [--rounds N]

A time runs from Parquet to Parquet, and includes starting the workers and opening the model. The engines take turns,
after a small round that fills onnxjit's cache and is reported as `start`.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
sys.path.append(str(Path(__file__).parents[1] / "examples"))

import embed_parquet
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray
from local_ray import local_ray

from onnxjit.runtime.threads import available

WORDS = "the a of train bread river model leaves quickly under warm station cloth number seven green opens".split()  # noqa: SIM905


class OnOnnxruntime(embed_parquet.Embedder):
    def open(self, model, options, providers):
        import onnxruntime

        theirs = onnxruntime.SessionOptions()
        theirs.intra_op_num_threads = options.intra_op_num_threads
        return onnxruntime.InferenceSession(model, theirs)


ENGINES = {"onnxjit": embed_parquet.Embedder, "onnxruntime": OnOnnxruntime}


def write_texts(path: Path, rows: int) -> None:
    """Seeded texts of 8 to 48 words."""
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, length)) for length in rng.integers(8, 49, rows)]
    pq.write_table(pa.table({"id": range(rows), "text": texts}), path)


def read_embeddings(folder: Path, rows: int) -> np.ndarray:
    table = pq.read_table(folder).sort_by("id")
    assert table["id"].to_pylist() == list(range(rows)), "a row is missing or repeated"
    return np.array(table["embedding"].to_pylist())


def one_round(rows: int, files: tuple[str, str], workers: int) -> tuple[dict[str, float], float]:
    """Each engine's seconds, and the largest difference between their embeddings."""
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        write_texts(source := Path(folder, "texts.parquet"), rows)
        for engine, embedder in ENGINES.items():
            start = time.perf_counter()
            embed_parquet.embed(str(source), f"{folder}/{engine}", files, workers, embedder)
            seconds[engine] = time.perf_counter() - start
        ours, theirs = (read_embeddings(Path(folder, engine), rows) for engine in ENGINES)
    return seconds, float(np.abs(ours - theirs).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=4096)
    parser.add_argument("--workers", type=int, default=available())
    parser.add_argument("--rounds", type=int, default=3)
    args, files = parser.parse_args(), embed_parquet.download()
    ray.cloudpickle.register_pickle_by_value(embed_parquet)  # the workers cannot import it
    with local_ray(args.workers):
        first, _ = one_round(64, files, args.workers)
        rounds, differences = zip(*(one_round(args.rows, files, args.workers) for _ in range(args.rounds)), strict=True)
    print(f"{args.rows} rows, {args.workers} workers with one thread each")
    for engine in ENGINES:
        seconds = statistics.median(times[engine] for times in rounds)
        print(f"  {engine:12}{seconds:7.1f} s {args.rows / seconds:7.0f} rows/s  start {first[engine]:.1f} s")
    speedup = statistics.median(times["onnxruntime"] / times["onnxjit"] for times in rounds)
    print(f"ours is {speedup:.2f}x; largest difference {max(differences):.0e}")


if __name__ == "__main__":
    main()
