"""The thread pool, written in the kernel language.

A job's tasks are dealt out in contiguous ranges, one for each thread, so that the same rows meet the same
core layer after layer. A thread takes tasks from the front of its own range, then from the back of the
others'. The caller works too and waits only for tasks that were taken, never for a thread.

A range is one word: the job's thread count, the next task and the end. Taking a task swaps that word, which
succeeds only while its job is unfinished. So a thread that wakes late can never act on an old job.

Nothing relies on x86's ordering of memory. A job's fields are written before its ranges and read after a task is
taken, results are written before PENDING falls, and all of those words change by sequentially consistent atomics.
"""

from onnxjit.backends.cpu import float_mode
from onnxjit.backends.cpu.language import Function, Module, Variable
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim
from onnxjit.ir.dtypes import I32, I64, U8
from onnxjit.runtime.abi import MAX_THREADS

SPINS = 30_000  # about a millisecond, before a worker sleeps or the caller yields
TASK_BITS = 26
TASK_MASK = (1 << TASK_BITS) - 1
QUIT = -1  # a range with no task in it, which ends its worker

# The state, in 64-bit words. Fields that different threads write lie on different cache lines.
BUSY, STARTED = 0, 1
FUNCTION, ARGUMENTS, SCRATCH, SCRATCH_STRIDE, FLOAT_MODE, PENDING = range(16, 22)
FIRST_LANE, LANE_WORDS = 32, 64
# Within a lane. A mutex and a condition get 128 bytes each, twice what glibc, musl, Android or Apple need.
RANGE, SLEEPING, THREAD, IS_ALIVE, MUTEX, CONDITION = 0, 16, 17, 18, 32, 48
STATE_WORDS = FIRST_LANE + LANE_WORDS * MAX_THREADS


def _state(f: Function) -> Pointer:
    f.module.declarations["state"] = f"@state = internal global [{STATE_WORDS} x i64] zeroinitializer, align 128"
    return Pointer(f, "@state", I64)


def _lane(f: Function, thread: Dim | Value) -> Pointer:
    return _state(f) + (f.value(thread) * LANE_WORDS + FIRST_LANE)


def _pthread(f: Function, name: str, *arguments: object) -> Value:
    return Value(f, f.call(f"pthread_{name}", *arguments, returns="i32"), I32)


def _pause(f: Function) -> None:
    if f.target.architecture == "x86_64":
        f.call("llvm.x86.sse2.pause")
    else:
        f.call("llvm.aarch64.isb", "i32 15")  # `yield` takes no time on most cores


def _work(f: Function) -> None:
    """Do tasks until none is left, for a job of `threads` threads."""
    me, threads, state = f.integer_parameter(), f.integer_parameter(), _state(f)
    done = f.variable(0)
    for distance in f.loop(threads):
        lane, is_own = _lane(f, (me + distance) % threads) + RANGE, f.value(distance).equals(0)
        word = f.variable(0)

        def has_work(lane: Pointer = lane, word: Variable = word) -> Value:
            word.set(seen := lane.atomic_load())
            return ((seen >> TASK_BITS & TASK_MASK) < (seen & TASK_MASK)) & (seen >> 2 * TASK_BITS > me)

        with f.repeat(has_work):
            seen = word.value
            with f.when(lane.replace_if(seen, is_own.select(seen + (1 << TASK_BITS), seen - 1))):
                task = is_own.select(seen >> TASK_BITS & TASK_MASK, (seen & TASK_MASK) - 1)
                scratch = f.pointer(state[SCRATCH] + state[SCRATCH_STRIDE] * me, U8)
                float_mode.adopt(f, state[FLOAT_MODE])
                f.call(f.pointer(state[FUNCTION], U8), f.pointer(state[ARGUMENTS], I64), task, scratch)
                done.set(done.value + 1)
    with f.when(done.value > 0):
        (state + PENDING).atomic("add", -done.value)


def _worker(f: Function) -> None:
    me = f.symbol(f.pointer_parameter(U8).address())
    lane, seen, spins = _lane(f, me), f.variable(0), f.variable(0)
    with f.repeat(lambda: 1):
        word = (lane + RANGE).atomic_load()
        for is_new in f.branches(word.differs(seen.value)):
            if is_new:
                with f.when(word.equals(QUIT)):
                    f.leave(0)
                f.call(f.module.routine(_work), me, word >> 2 * TASK_BITS)
                # Forget a word that held work: the next job's may look the same.
                has_work = (word >> TASK_BITS & TASK_MASK) < (word & TASK_MASK)
                seen.set(has_work.select(0, word))
                spins.set(0)
                continue
            _pause(f)
            spins.set(spins.value + 1)
            with f.when(spins.value > SPINS):
                _pthread(f, "mutex_lock", lane + MUTEX)
                (lane + SLEEPING).atomic("xchg", 1)
                with f.when((lane + RANGE).atomic_load().equals(word)):
                    _pthread(f, "cond_wait", lane + CONDITION, lane + MUTEX)
                (lane + SLEEPING).atomic("xchg", 0)
                _pthread(f, "mutex_unlock", lane + MUTEX)
                spins.set(0)


def _start_workers(f: Function, threads: Dim) -> None:
    """A worker that cannot be started is not missed: the others take its range."""
    state = _state(f)
    with f.repeat(lambda: state[STARTED] + 1 < threads):
        state[STARTED] = number = state[STARTED] + 1
        lane = _lane(f, number)
        _pthread(f, "mutex_init", lane + MUTEX, "ptr null")
        _pthread(f, "cond_init", lane + CONDITION, "ptr null")
        start = f"ptr @{f.module.routine(_worker)}", f.pointer(number, U8)
        lane[IS_ALIVE] = _pthread(f, "create", lane + THREAD, "ptr null", *start).equals(0).to(I64)


def _post(f: Function, lane: Pointer, word: Value | int) -> None:
    (lane + RANGE).atomic("xchg", word)
    with f.when((lane + SLEEPING).atomic_load()):
        _pthread(f, "mutex_lock", lane + MUTEX)
        _pthread(f, "cond_signal", lane + CONDITION)
        _pthread(f, "mutex_unlock", lane + MUTEX)


def parallel(f: Function) -> None:
    """Call `function(arguments, task, scratch)` for each task. Each thread has `stride` bytes of scratch."""
    function, arguments, tasks = f.pointer_parameter(U8), f.pointer_parameter(I64), f.integer_parameter()
    threads, scratch, stride = f.integer_parameter(), f.pointer_parameter(U8), f.integer_parameter()
    state = _state(f)
    with f.when((f.value(threads) > 1) & (f.value(tasks) <= TASK_MASK)):
        with f.when((state + BUSY).replace_if(0, 1)):
            _start_workers(f, threads)
            state[FUNCTION], state[ARGUMENTS], state[PENDING] = function.address(), arguments.address(), tasks
            state[SCRATCH], state[SCRATCH_STRIDE], state[FLOAT_MODE] = scratch.address(), stride, float_mode.current(f)
            for thread in f.loop(threads):
                first, end = (f.value((thread + step) * tasks // threads) for step in (0, 1))
                _post(f, _lane(f, thread), f.value(threads) << 2 * TASK_BITS | first << TASK_BITS | end)
            f.call(f.module.routine(_work), 0, threads)
            spins = f.variable(0)
            with f.repeat(lambda: (state + PENDING).atomic_load() > 0):
                _pause(f)
                spins.set(spins.value + 1)
                with f.when(spins.value > SPINS):
                    f.call("sched_yield", returns="i32")
            (state + BUSY).atomic("xchg", 0)
            f.leave()
    # Another run has the pool. The tasks are the same, and so are the results.
    for task in f.loop(tasks):
        f.call(function, arguments, task, scratch)


def end_workers(f: Function) -> None:
    """Join the workers, unless a run has the pool. The next job starts them again."""
    state = _state(f)
    with f.when((state + BUSY).replace_if(0, 1)):
        for number in f.loop(f.symbol(state[STARTED])):
            lane = _lane(f, number + 1)
            with f.when(lane[IS_ALIVE]):
                _post(f, lane, QUIT)
                _pthread(f, "join", lane[THREAD], "ptr null")
                (lane + RANGE).atomic("xchg", 0)
            _pthread(f, "mutex_destroy", lane + MUTEX)
            _pthread(f, "cond_destroy", lane + CONDITION)
        state[STARTED] = 0
        (state + BUSY).atomic("xchg", 0)


def forget_workers(f: Function) -> None:
    """For the child of a fork, which has none."""
    for word in f.loop(STATE_WORDS):
        _state(f)[word] = 0


def define(module: Module) -> None:
    for write in (parallel, forget_workers):
        write(function := Function(module))
        module.define(function, export=write.__name__)
