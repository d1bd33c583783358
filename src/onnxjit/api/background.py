"""The threads of `run_async`."""

import functools
import os
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Callback = Callable[[list[Any], Any, str], object]


@functools.cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="onnxjit")


os.register_at_fork(after_in_child=_executor.cache_clear)


def submit(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    def task() -> None:
        try:
            outputs, problem = run(), ""
        except Exception as error:
            outputs, problem = [], str(error) or repr(error)
        try:
            callback(outputs, user_data, problem)
        except Exception:
            traceback.print_exc()  # no one holds the future, so this would be lost

    _executor().submit(task)
