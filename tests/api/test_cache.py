"""The disk cache."""

import ctypes
import json
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import model, noise

import onnxjit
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
        lambda path: path.write_bytes(path.read_bytes()[:40]),
        lambda path: path.chmod(0o666),
        lambda path: path.unlink() or os.mkfifo(path, 0o600),
    ],
    ids=["deleted", "emptied", "flipped", "cut short", "writable by others", "a pipe"],
)
def test_a_damaged_file_is_made_again(affine, own_cache, compiled, pattern, damage):
    affine.open()
    for path in own_cache.glob(pattern):
        damage(path)
    for _ in range(2):
        affine.check(affine.open())
    assert len(compiled) == 2


def test_an_entry_under_another_name_is_not_used(own_cache):
    cache.store("mine", Artifact({}, b"my code"))
    (mine,) = own_cache.iterdir()
    cache.store("other", Artifact({}, b"other code"))
    (other,) = set(own_cache.iterdir()) - {mine}
    other.replace(mine)
    assert cache.load("mine") is None


def test_another_users_entry_is_not_used(own_cache, monkeypatch):
    cache.store("key", Artifact({}, b"code"))
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)  # only root can give a file away
    else:
        os.chown(next(own_cache.iterdir()), 12345, -1)
    assert cache.load("key") is None


def test_files_are_private_and_hold_no_pickles(affine, own_cache, children):
    def open_twice():
        os.umask(0)
        affine.open()
        unpickled = []
        sys.addaudithook(lambda event, _: unpickled.append(event) if event.startswith("pickle.") else None)
        affine.check(affine.open())
        assert not unpickled

    assert children(open_twice) == [0]
    assert {path.stat().st_mode & 0o777 for path in (own_cache, *own_cache.iterdir())} == {0o700, 0o600}
    (weights,) = own_cache.glob("*.weights")
    assert np.isin(affine.w, np.fromfile(weights, np.float32)).all()
    for path in set(own_cache.iterdir()) - {weights}:
        header, _, code = path.read_bytes()[cache.CHECKSUM_LENGTH :].partition(b"\n")
        # A program's object files each come after their length.
        assert json.loads(header) and {code[:4], code[8:12]} & {b"", b"\x7fELF", b"\xcf\xfa\xed\xfe"}


def open_with_small_files(affine, size, on_excess):
    """The kernel takes `size` bytes of each file, and then sends a signal or fails the write."""
    signal.signal(signal.SIGXFSZ, on_excess)
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    affine.check(affine.open())


@pytest.mark.parametrize("pattern", ["*.entry", "*.weights"])
@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "failed"])
def test_a_write_that_ends_half_way(affine, own_cache, compiled, children, pattern, is_killed):
    affine.open()
    victim = max(own_cache.glob(pattern), key=lambda path: path.stat().st_mtime_ns)
    half = victim.stat().st_size // 2
    victim.unlink()
    on_excess, status = (signal.SIG_DFL, -signal.SIGXFSZ) if is_killed else (signal.SIG_IGN, 0)
    assert children(lambda: open_with_small_files(affine, half, on_excess)) == [status]
    assert not victim.exists()
    assert [path.stat().st_size for path in own_cache.glob("*.partial")] == [half] * is_killed
    for _ in range(2):
        affine.check(affine.open())
    assert len(compiled) == 2


def test_a_full_disk(affine, own_cache, tmp_path):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=4k tmpfs "$ONNXJIT_CACHE_DIR"'
    own_cache.mkdir()
    if not shutil.which("unshare") or subprocess.run([*private, mount], capture_output=True).returncode:
        pytest.skip("this system does not let a process mount a small disk of its own")
    script = """
import os, shutil, onnxjit
print(onnxjit.InferenceSession("m.onnx").run(["z"], {"x": [[1, 2, 3]]})[0].tolist())
folder = os.environ["ONNXJIT_CACHE_DIR"]
print(shutil.disk_usage(folder).free, [name for name in os.listdir(folder) if "partial" in name])
"""
    affine.save(tmp_path / "m.onnx")
    command = [*private, f'{mount} && "$@"', "sh", sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines() == ["[[-1.0, -2.0, -3.0]]", "0 []"]


def give_up_privileges():
    """Without its capabilities, root is bound by permissions like any other owner."""
    if os.geteuid() == 0:
        header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_read_only_home(affine, compiled, tmp_path, monkeypatch, children, is_warm):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("ONNXJIT_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    if is_warm:
        affine.open()
    for path in (before := {home, *home.rglob("*")}):
        path.chmod(0o500)

    def child():
        give_up_privileges()
        with pytest.raises(PermissionError):
            (home / "probe").touch()
        affine.check(affine.open())
        assert len(compiled) == 1

    assert children(child) == [0]
    assert {home, *home.rglob("*")} == before


@pytest.mark.parametrize("evicts", [False, True])
def test_eight_processes_at_once(affine, own_cache, compiled, children, evicts):
    affine.open()
    shutil.rmtree(own_cache)
    start = multiprocessing.get_context("fork").Barrier(8)

    def child():
        start.wait(60)
        affine.check(affine.open())
        if evicts:
            os.environ["ONNXJIT_CACHE_MB"] = "1"
            for number in [*range(12)] * 4:
                artifact = Artifact({"number": number}, bytes([number]), np.full(200_000, number, np.uint8))
                found = cache.fetch(number, lambda artifact=artifact: artifact)
                assert found[:2] == artifact[:2] and np.array_equal(found.weights, artifact.weights)

    assert children(*[child] * 8) == [0] * 8
    assert not list(own_cache.glob("*.partial"))
    if evicts:
        assert sum(path.stat().st_size for path in own_cache.iterdir()) <= 1 << 20
    else:
        affine.check(affine.open())
        assert len(compiled) == 1


@pytest.mark.parametrize("is_external", [False, True], ids=["model", "weights file"])
def test_a_file_that_changed_but_kept_its_size_and_time(own_cache, tmp_path, is_external):
    x, w, path = noise(300), noise(300, seed=1), tmp_path / "m.onnx"
    proto = model("y = Add(x, w)", {"x": x}, {"w": w})
    onnx.save(proto, path, save_as_external_data=is_external, location="w.bin")
    before = onnxjit.InferenceSession(path)
    changed = tmp_path / "w.bin" if is_external else path
    status = changed.stat()
    changed.write_bytes(changed.read_bytes().replace(w.tobytes(), (-w).tobytes()))
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
    np.testing.assert_array_equal(onnxjit.InferenceSession(path).run(None, {"x": x})[0], x - w)
    np.testing.assert_array_equal(before.run(None, {"x": x})[0], x + w)


def test_another_onnxjit_does_not_use_this_ones_entries(own_cache, tmp_path, python):
    cache.store("key", Artifact({}, b"code"))
    copy = shutil.copytree(Path(onnxjit.__file__).parent, tmp_path / "onnxjit")  # found first, in the child's folder
    script = "import onnxjit; from onnxjit.runtime import cache; {}; print(cache.load('key') is not None)"
    assert python("-c", script.format("pass")) == "True"
    assert python("-c", script.format("onnxjit.__version__ += '.post1'")) == "False"
    with (copy / "compiler.py").open("a") as source:
        source.write("# changed")
    assert python("-c", script.format("pass")) == "False"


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
