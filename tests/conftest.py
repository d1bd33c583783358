"""Where tests compile to, on which provider and instruction sets, and how large grids of cases are cut down."""

import itertools
import os
import random
import signal
import threading

import pytest

from onnxjit.api import providers
from onnxjit.backends.cpu import targets

# PoCL would otherwise compile each kernel twice, which takes far longer than any test's kernels run.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the large slice of each grid of cases")
    parser.addoption("--provider", help="the execution provider of each session and jitted function that names none")


def pytest_configure(config):
    config.addinivalue_line("markers", "grid(quick, full, **axes): run a seeded slice of the axes' product")


def grid_slice(sizes, count, seed):
    """`count` points of a grid. The first few cover every value of every axis, and a larger count only adds."""
    rng = random.Random(seed)
    columns = [itertools.cycle(rng.sample(range(size), size)) for size in sizes]
    covering = [tuple(map(next, columns)) for _ in range(max(sizes))]
    assert count >= len(covering), f"{seed} needs {len(covering)} cases to cover its values"
    others = list(itertools.product(*map(range, sizes)))
    rng.shuffle(others)
    return list(dict.fromkeys(covering + others))[:count]


def _label(value):
    return getattr(value, "__name__", str(value)).replace(" ", "")


def pytest_generate_tests(metafunc):
    if "instruction_set" in metafunc.fixturenames:
        names, is_cpu = (
            [x.name for x in targets.supported()],
            metafunc.config.getoption("provider") in (None, providers.CPU),
        )
        metafunc.parametrize("instruction_set", names if is_cpu else names[:1], indirect=True)
    if marker := metafunc.definition.get_closest_marker("grid"):
        (quick, full), axes = marker.args, marker.kwargs
        count = full if metafunc.config.getoption("full") else quick
        points = grid_slice([len(values) for values in axes.values()], count, metafunc.function.__name__)
        cases = [[values[at] for values, at in zip(axes.values(), point, strict=True)] for point in points]
        ids = ["-".join(f"{name}={_label(value)}" for name, value in zip(axes, case, strict=True)) for case in cases]
        metafunc.parametrize(list(axes), cases, ids=ids)


@pytest.fixture(scope="session", autouse=True)
def empty_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNXJIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def provider(request):
    """The name of the provider under test. One that is unavailable is an error."""
    name = request.config.getoption("provider") or providers.CPU
    with pytest.MonkeyPatch.context() as patch:
        if name != providers.CPU:
            chosen = providers.choose([name], None, may_fall_back=False)
            patch.setattr(providers, "default", lambda: chosen)
        yield name


@pytest.fixture
def instruction_set(request, monkeypatch):
    """Repeats a test on each instruction set that this machine can run, unless another provider is under test."""
    monkeypatch.setenv("ONNXJIT_CPU", request.param)
    return request.param


@pytest.fixture
def ctrl_c_soon():
    """Each call sends SIGINT a moment later. Its handler is restored first, as background jobs ignore it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
    signal.signal(signal.SIGINT, previous)
