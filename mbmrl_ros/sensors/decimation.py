"""Decimation of a stream of states to the model's rate, based on their stamps."""

import statistics
from collections import deque

from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.utils.arrays import Array
from mbmrl_ros.utils.errors import StateError

INTERVAL_COUNT = 25
"""Number of intervals between stamps from which the input rate is estimated."""
MAX_INTERVAL_PERIODS = 1.25
"""Largest acceptable median interval between stamps."""


def is_one_step(elapsed: Array, period: int) -> Array:
    """Whether two states `elapsed` nanoseconds apart are consecutive at `period` (ns)."""
    return abs(elapsed - period) <= period / 2


class Decimator:
    """Keeps the state nearest to each tick of a grid that is phase-locked to the robot's clock.

    Args:
        period: Output period, in nanoseconds.
        check_rate: Whether an input rate below the output rate is an error.
    """

    def __init__(self, period: int, check_rate: bool = True) -> None:
        self._period = period
        self._is_rate_checked = check_rate
        self._intervals: deque[int] = deque(maxlen=INTERVAL_COUNT)
        self._last_stamp: int | None = None
        self._next_tick = 0

    def accept_stamp(self, stamp: int) -> bool:
        """Adds a `stamp` (ns), and returns whether its state is kept.

        Raises:
            StateError: If `check_rate` is set and the input rate is too low.
        """
        period = self._period
        if self._last_stamp is None or stamp < self._last_stamp - period:
            self._last_stamp = stamp
            self._next_tick = stamp + period
            return True
        if stamp <= self._last_stamp:  # Duplicate or out of order.
            return False
        self._intervals.append(stamp - self._last_stamp)
        self._last_stamp = stamp

        median_interval = statistics.median_low(self._intervals)
        # An interval of exactly one period indicates message loss, and not a low rate.
        is_slow = median_interval > MAX_INTERVAL_PERIODS * period and period not in self._intervals
        if self._is_rate_checked and is_slow and len(self._intervals) == INTERVAL_COUNT:
            raise StateError(
                f"states come at {NANOSECONDS / median_interval:.0f} Hz, "
                f"but the model needs {NANOSECONDS / period:.0f} Hz or more"
            )
        phase_error = stamp - self._next_tick
        if phase_error < -min(median_interval, period) / 2:
            return False
        phase_correction = phase_error if phase_error > period / 2 else phase_error // 8
        self._next_tick += period + phase_correction
        return True
