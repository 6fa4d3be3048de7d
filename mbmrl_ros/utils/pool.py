"""A pool of single-threaded worker processes."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager

import loky

from mbmrl_ros.utils.errors import MbmrlError
from mbmrl_ros.utils.process import THREAD_VARIABLES


@contextmanager
def open_worker_pool(worker_count: int) -> Iterator[Executor]:
    """Yields a pool of `worker_count` single-threaded processes, and kills them on exit.

    Workers start on demand, and do not re-import the user's `__main__` module.
    """
    pool = loky.ProcessPoolExecutor(
        worker_count,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env=dict.fromkeys(THREAD_VARIABLES, "1"),
    )
    try:
        yield pool
    except BrokenExecutor:
        raise MbmrlError("a worker died; run the command again to resume") from None
    finally:
        pool.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int) -> None:
    """Ignores SIGINT, which the parent handles, and exits when the parent does, even by SIGKILL."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
