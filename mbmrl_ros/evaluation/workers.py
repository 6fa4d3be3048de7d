"""Runs jobs in local worker processes or on a Ray cluster."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from typing import Any

from mbmrl_ros.utils.errors import MbmrlError
from mbmrl_ros.utils.pool import open_worker_pool
from mbmrl_ros.utils.process import THREAD_VARIABLES


def run_locally(
    function: Callable[..., Any], jobs: Sequence[Any], worker_count: int
) -> Iterator[Any]:
    """Yields `function(job)` for each job in order of completion, from a process pool."""
    with open_worker_pool(worker_count) as pool:
        for future in as_completed([pool.submit(function, job) for job in jobs]):
            yield future.result()


def run_on_ray(function: Callable[..., Any], jobs: Sequence[Any], address: str) -> Iterator[Any]:
    """Yields `function(job)` for each job in order of completion, from Ray at `address`."""
    try:
        import ray
    except ImportError:
        raise MbmrlError("--ray needs this package's `ray` extra") from None
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(
            address,
            logging_level=logging.ERROR,
            runtime_env={"env_vars": dict.fromkeys(THREAD_VARIABLES, "1")},
        )
        remote_function = ray.remote(function)
        pending = [remote_function.remote(job) for job in jobs]
        while pending:
            finished, pending = ray.wait(pending)
            yield ray.get(finished[0])
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise MbmrlError(f"Ray at {address}: {str(error).strip().splitlines()[-1]}") from None
    finally:
        ray.shutdown()
