"""Interleaved timing, so that all benchmark cases run under the same machine load."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import numpy as np

CALLS_PER_BLOCK = 20
"""Consecutive calls of one case, so that its data stays in the CPU caches as if it ran alone."""
PERCENTILES = {"median": 50, "p10": 10, "p90": 90}

type Percentiles = dict[str, dict[str, float]]
"""The `PERCENTILES` of durations in milliseconds, by the name of the timed function."""


class Stopwatch:
    """Records the duration of each call of the functions that it wraps.

    Attributes:
        durations: The durations in milliseconds, by name.
    """

    def __init__(self) -> None:
        self.durations: dict[str, list[float]] = defaultdict(list)

    def wrap_function(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns a wrapper of `function` that records each call's duration under `name`."""
        durations = self.durations[name]

        def time_call(*args: Any, **kwargs: Any) -> Any:
            start_time = time.perf_counter()
            result = function(*args, **kwargs)
            durations.append(1000 * (time.perf_counter() - start_time))
            return result

        return time_call

    def compute_percentiles(self, call_count: int) -> Percentiles:
        """Summarises the last `call_count` calls of each function. Earlier calls are warm-up."""
        return {
            name: {
                label: float(np.percentile(durations[-call_count:], percentile))
                for label, percentile in PERCENTILES.items()
            }
            for name, durations in self.durations.items()
        }


def time_interleaved(cases: Iterable[Callable[[int], object]], call_count: int) -> None:
    """Calls each case with each index below `call_count`, round-robin in blocks."""
    for start, case in product(range(0, call_count, CALLS_PER_BLOCK), cases):
        for index in range(start, min(start + CALLS_PER_BLOCK, call_count)):
            case(index)
