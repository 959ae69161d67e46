"""Thread control. On a busy machine BLAS threads make a small product 100 times slower, so BLAS gets one."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

#: With more threads than this, memory bandwidth is the limit.
MAX_THREADS = 8

_thread_limit_lock = threading.Lock()


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run the block, or the decorated function, with one BLAS thread."""
    with contextlib.ExitStack() as stack:
        # The limit is process-wide, so only the first of concurrent callers may set and restore it.
        if _thread_limit_lock.acquire(blocking=False):
            stack.callback(_thread_limit_lock.release)
            stack.enter_context(_get_threadpool_controller().limit(limits=1, user_api="blas"))
        yield


@functools.cache
def _get_threadpool_controller() -> Any:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController()


def map_in_threads[T](process: Callable[[list[slice]], T], chunks: list[slice], max_threads: int) -> list[T]:
    """Distribute `chunks` round-robin over threads, and return the result of each thread in a fixed order."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    thread_limit = int(setting) if setting.isdecimal() else MAX_THREADS
    count = min(max_threads, thread_limit, os.process_cpu_count() or 1)
    with limit_blas_threads():
        if count <= 1:
            return [process(chunks)]
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(process, (chunks[first::count] for first in range(count))))
