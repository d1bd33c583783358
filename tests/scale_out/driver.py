"""The Ray jobs of test_ray.py, in a process of their own. They leave their results in the working folder."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path

import embed_parquet
import ray
from local_ray import local_ray

import onnxjit.ray

HERE = Path.cwd()


def note(**fields):
    with open(HERE / "notes.jsonl", "a") as file:
        print(json.dumps({"pid": os.getpid(), **fields}), file=file)


class Doomed(embed_parquet.Embedder):
    """The first worker to reach its third batch is killed there."""

    batches = 0

    def open(self, *arguments):
        session = super().open(*arguments)
        note(event="opened", threads=session.get_session_options().intra_op_num_threads)
        return session

    def __call__(self, batch):
        self.batches += 1
        note(event="batch", task=ray.get_runtime_context().get_task_id(), rows=len(batch["id"]))
        if self.batches == 3:
            with contextlib.suppress(FileExistsError):
                (HERE / "killed").touch(exist_ok=False)
                note(event="killed")
                os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(batch)


def run_the_manual():
    page, names = Path(__file__).parents[2] / "docs" / "ray.md", {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, names)


if __name__ == "__main__":
    files = embed_parquet.download()
    with local_ray(2):
        note(event="started", address=ray.util.get_node_ip_address())
        embed_parquet.embed(str(HERE / "texts.parquet"), str(HERE / "vectors"), files, 2, Doomed)
        share = ray.remote(onnxjit.ray.thread_share)
        note(event="shares", threads=[ray.get(share.options(num_cpus=cpus).remote()) for cpus in (0, 0.5, 1, 2)])
        run_the_manual()
