"""Embed a Parquet file of texts with all-MiniLM-L6-v2, on Ray Data.

    embed_parquet.py TEXTS.parquet FOLDER [--workers N]

FOLDER gets Parquet files with each row's columns and an "embedding" of its "text".
"""

import argparse
import os

import numpy as np
import ray.data
from huggingface_hub import hf_hub_download
from local_ray import local_ray
from tokenizers import Tokenizer

from onnxjit.ray import Predictor
from onnxjit.runtime.threads import available

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
BATCH_SIZE = 32
BLOCK_ROWS = 4 * BATCH_SIZE  # a block goes to one worker, and Ray reads a small file as one block


class Embedder(Predictor):
    def __init__(self, model: str, tokenizer: str) -> None:
        super().__init__(model)
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # or it would take the other workers' cores
        self.tokenizer = Tokenizer.from_file(tokenizer)
        self.tokenizer.enable_padding()

    def feed(self, batch):
        encoded = self.tokenizer.encode_batch(batch["text"].tolist())
        return {name: np.array([getattr(text, field) for text in encoded]) for name, field in FIELDS.items()}

    def columns(self, batch, feed, outputs):
        pooled = (feed["attention_mask"][:, None].astype(np.float32) @ outputs["last_hidden_state"])[:, 0]
        return {**batch, "embedding": list(pooled / np.linalg.norm(pooled, axis=1, keepdims=True))}


def download() -> tuple[str, str]:
    return hf_hub_download(REPOSITORY, "onnx/model.onnx"), hf_hub_download(REPOSITORY, "tokenizer.json")


def embed(source: str, folder: str, files: tuple[str, str], workers: int, embedder: type = Embedder) -> None:
    """Each worker takes one CPU. Reading and writing need one more."""
    texts = ray.data.read_parquet(source).repartition(target_num_rows_per_block=BLOCK_ROWS)
    pool = ray.data.ActorPoolStrategy(size=workers)
    vectors = texts.map_batches(embedder, fn_constructor_args=files, batch_size=BATCH_SIZE, compute=pool, num_cpus=1)
    vectors.write_parquet(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=os.path.abspath)
    parser.add_argument("folder", type=os.path.abspath)
    parser.add_argument("--workers", type=int, default=available())
    args, files = parser.parse_args(), download()
    with local_ray(args.workers):
        embed(args.source, args.folder, files, args.workers)


if __name__ == "__main__":
    main()
