"""The disk cache."""

import os
import shutil

import numpy as np
import pytest

from onnxjit.errors import InvalidArgument
from onnxjit.runtime import cache
from onnxjit.runtime.artifact import Artifact


def test_a_warm_start_imports_no_compiler(affine, tmp_path, python):
    affine.save(tmp_path / "m.onnx")
    script = (
        "import sys, onnxjit; onnxjit.InferenceSession('m.onnx').run(None, {'x': [[1, 2, 3]]}); print(*sys.modules)"
    )
    python("-c", script)
    slow = {"onnx", "ml_dtypes", "typer", "logging", "onnxjit.ir", "onnxjit.compiler", "concurrent.futures"}
    assert not slow & set(python("-c", script).split())


@pytest.mark.parametrize("pattern", ["*.entry", "*.weights"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1])),
        lambda path: path.chmod(0o666),
    ],
    ids=["deleted", "emptied", "flipped", "writable by others"],
)
def test_a_damaged_file_is_made_again(affine, own_cache, compiled, pattern, damage):
    affine.open()
    for path in own_cache.glob(pattern):
        damage(path)
    for _ in range(2):
        affine.check(affine.open())
    assert len(compiled) == 2


def test_an_unwritable_cache_is_done_without(affine, own_cache):
    own_cache.write_text("a file is in the folder's place")
    affine.check(affine.open())


def test_mapped_weights_outlive_the_cache(own_cache):
    cache.store("key", Artifact({}, b"", np.full(cache.MAPPED_BYTES, 7, np.uint8)))
    artifact = cache.load("key")
    shutil.rmtree(own_cache)
    assert (artifact.weights == 7).all()


def test_the_least_recently_used_entries_are_evicted(own_cache, monkeypatch):
    monkeypatch.setenv("ONNXJIT_CACHE_MB", "1")
    own_cache.mkdir()
    (own_cache / "notes.txt").write_text("not ours")
    for number in range(8):
        cache.store(number, Artifact({}, bytes(300_000)))
        for path in own_cache.iterdir():  # a second passes
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert cache.load(0)
        assert sum(path.stat().st_size for path in own_cache.iterdir()) <= 1 << 20
    cache.store("too large", Artifact({}, bytes(2 << 20)))
    assert [key for key in [*range(8), "too large"] if cache.load(key)] == [0, 6, 7]
    assert (own_cache / "notes.txt").exists()


def test_a_malformed_limit(affine, own_cache, monkeypatch):
    monkeypatch.setenv("ONNXJIT_CACHE_MB", "2G")
    with pytest.raises(InvalidArgument, match="ONNXJIT_CACHE_MB"):
        affine.open()
