"""Fuzz the front end and the compiler, with unreadable pages around every buffer.

A case is one feed of a compiled graph, or one model that is refused. Cases come in rounds, each with one graph: a
random graph of primitives, or one of ONNX's node tests with its fields or its bytes changed. A failure is a crash,
a hang, an exception that is not onnxjit's own, or a wrong value. `--round` repeats one round and shows its graph.
Ctrl-C ends a run with its tally.
"""

import argparse
import contextlib
import faulthandler
import functools
import itertools
import multiprocessing
import resource
import signal
import sys
import threading
import traceback
import warnings
from collections import Counter, defaultdict
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import numpy as np
import onnx
from node_cases import cases, exemption_for
from properties import check, guarded, mutations, oracles

import onnxjit
from onnxjit.errors import Error
from onnxjit.frontend import interface

ROUND_SECONDS = 20  # of CPU time
LOOP_SECONDS = 1  # a feed may rightly ask for 2**62 iterations
MEMORY_BYTES = 4 << 30
BLOCK_BYTES = 4 << 20  # a run that asks for more gets an error
FEEDS = 6  # of a mutated model
KINDS = ["generated", *["mutated", "damaged"] * 5, *["mutated"] * 2]


@functools.cache
def corpus():
    """The small node tests on plain tensors, grouped by their first operator so that each gets its share."""
    groups = defaultdict(list)
    for name, case in sorted(cases().items()):
        graph, (inputs, _) = case.model.graph, case.data_sets[0]
        if len(graph.node) <= 20 and all(interface.is_plain(x.type) for x in graph.input) and not exemption_for(name):
            arrays = [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.array(x) for x in inputs]
            if sum(array.size for array in arrays) <= 2000:
                feed = {x.name: array for x, array in zip(graph.input, arrays, strict=True)}
                groups[graph.node[0].op_type].append((name, case.model, feed))
    return list(groups.values())


def generated(seed, verbose):
    family = list(check.FAMILIES)[seed // len(KINDS) % len(check.FAMILIES)]
    yield "graph compiled"
    for is_compared in check.check(family, seed, verbose, resizings=10):
        yield "feed matches NumPy" if is_compared else "feed refused"


def _judged(model, feed, outputs):
    """A value is wrong if NumPy gives another from our own primitives, or the two other engines agree on another."""
    ours = oracles.primitives(model, feed)
    if ours is None:
        return "feed ran with no oracle"
    assert oracles.agree(outputs, ours), f"compiled code gives {outputs}, NumPy {ours}"
    reference = oracles.reference(model, feed)
    if reference is None:
        return "feed matches NumPy"
    if oracles.agree(outputs, reference):
        return "feed matches NumPy and another engine"
    peer = oracles.peer(model, feed)
    if peer is not None and oracles.agree(outputs, peer):
        return "feed matches NumPy and another engine"
    if peer is None or not oracles.agree(peer, reference):
        return "feed matches NumPy, and the other engines do not agree"
    assert oracles.is_undefined(model, feed), f"we give {outputs}, both other engines {peer}"
    return "feed matches NumPy, and ONNX leaves the result undefined"


def _outcome(session, model, feed):
    options = onnxjit.RunOptions()
    (timer := threading.Timer(LOOP_SECONDS, setattr, [options, "terminate", True])).start()
    try:
        outputs = session.run(None, feed, options)
    except Error as error:
        return "feed's loop was stopped" if "terminate" in str(error) else "feed refused"
    finally:
        timer.cancel()
    return _judged(model, feed, outputs)


def mutated(seed, verbose, is_damaged=False):
    m = mutations.Mutant(seed, corpus())
    for y in m.model.graph.output:
        if interface.is_plain(y.type):
            y.ClearField("type")
    changes = [] if is_damaged else m.choices(mutations.CHANGES, k=m.choice([0, 1, 1, 1, 2, 3]))
    for change in changes + [disguise for disguise in mutations.DISGUISES if m.random() < 0.35]:
        change(m)
    data = m.model.SerializeToString()
    data = mutations.damaged(m, data) if is_damaged else data
    if verbose:
        print(m.name, onnx.printer.to_text(m.model), data if is_damaged else "", sep="\n", flush=True)
    options = onnxjit.SessionOptions()
    options.intra_op_num_threads = m.choice([1, 1, 3])
    with guarded.sessions(at_end=m.random() < 0.7, largest=BLOCK_BYTES):
        try:
            session = onnxjit.InferenceSession(data, options)
        except Error:
            yield "model refused"
            return
        yield "graph compiled"
        model = onnx.ModelProto.FromString(data)
        for feed in [m.feed, *(m.another_feed() for _ in range(FEEDS - 1) if m.feed)]:
            if verbose:
                print(feed, flush=True)
            yield _outcome(session, model, feed)


ROUNDS = {"generated": generated, "mutated": mutated, "damaged": functools.partial(mutated, is_damaged=True)}


def play(seed, verbose=False):
    """The round's outcomes, and its traceback if it failed. It ends the process if it takes too long."""
    outcomes = []
    signal.setitimer(signal.ITIMER_PROF, ROUND_SECONDS)
    try:
        with warnings.catch_warnings(action="ignore"):
            outcomes.extend(ROUNDS[KINDS[seed % len(KINDS)]](seed, verbose))
    except Exception:
        return [*outcomes, "FAILED"], traceback.format_exc(-3)
    return outcomes, None


def _confine():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))


def played(seeds, verbose):
    """Each seed and what `play` returns for it, from a process that is replaced when it dies."""
    corpus()
    while (seed := next(seeds, None)) is not None:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _confine) as worker:
            try:
                while seed is not None:
                    yield seed, *worker.submit(play, seed, verbose).result()
                    seed = next(seeds, None)
            except BrokenProcessPool:
                yield seed, ["FAILED"], "the process crashed or ran out of time"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=1, help="the round to start with")
    parser.add_argument("--round", type=int, nargs="+", help="numbers from the reports of failures")
    given = parser.parse_args()
    np.set_printoptions(threshold=60, linewidth=120)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    seeds = iter(given.round or itertools.count(given.first))
    tally, done, seed = Counter(), 0, given.first - 1
    with contextlib.suppress(KeyboardInterrupt):
        for seed, outcomes, failure in played(seeds, verbose=len(given.round or ()) == 1):
            tally.update((KINDS[seed % len(KINDS)], outcome) for outcome in outcomes)
            done += sum(outcome != "graph compiled" for outcome in outcomes)
            if failure:
                print(f"FAILED round {seed}\n{failure[:1500]}", flush=True)
            if done >= given.cases:
                break
            if seed % 250 == 0:
                print(f"round {seed}: {done:,} cases", file=sys.stderr)
    for (kind, outcome), count in sorted(tally.items()):
        print(f"{count:7,} {kind}: {outcome}")
    print(f"{done:7,} cases; go on with --first {seed + 1}")
    return int(any(outcome == "FAILED" for _, outcome in tally))


if __name__ == "__main__":
    sys.exit(main())
