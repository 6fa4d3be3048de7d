"""Estimation of a message's age from a sender's clock with unknown offset and drift."""

import math

MAX_DRIFT = 1e-3
"""Seconds per second by which two healthy clocks may diverge. NTP slews by at most half of it."""
MAX_WALL_CLOCK_LAG = 1.0
"""Stamps that arrive within this many seconds of the wall clock are taken from a wall clock."""
TICK_MODULUS = 2**32
RESYNC_MARGIN = 1.0
"""Time (s) beyond the timeout after which a tick that has jumped is accepted as the new clock."""
MAX_RESYNC_JITTER = 0.02
"""Change of age (s) up to which stale messages indicate a clock step, and not a growing delay."""


class LagEstimator:
    """Separates queueing delay from clock offset.

    The offset estimate is the minimum lag so far, which may increase by `MAX_DRIFT`.
    """

    def __init__(self) -> None:
        self.is_wall_clock = False
        """Whether the sender's clock is the wall clock, apart from accumulated drift."""
        self._lag = math.inf
        self._offset = math.inf
        self._updated_at = -math.inf

    @property
    def delay(self) -> float:
        """Seconds by which the latest lag exceeds the offset estimate."""
        return self._lag - self._offset if self._lag > self._offset else 0.0

    def update(self, lag: float, now: float) -> None:
        """Updates the offset estimate with one message.

        Args:
            lag: The message's arrival time minus its stamp, in seconds.
            now: Monotonic time, in seconds.
        """
        self._offset = min(lag, self._offset + MAX_DRIFT * (now - self._updated_at))
        self._lag = lag
        self._updated_at = now
        self.is_wall_clock |= abs(self._offset) < MAX_WALL_CLOCK_LAG

    def reset_offset(self) -> None:
        """Takes the latest lag as the offset, as is necessary after a clock step."""
        self.is_wall_clock &= self.delay < MAX_WALL_CLOCK_LAG
        self._offset = self._lag


class TickClock:
    """Computes the age of messages that carry a uint32 millisecond counter and no stamp.

    After the counter restarts or pauses, the clock resynchronizes, but only once messages have been
    unusable for longer than `timeout` (s). The guard has therefore stopped the robot by then.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._resync_duration = timeout + RESYNC_MARGIN
        self._last_advance_time = -math.inf
        self._reference_age = 0.0
        self._reference_time = -math.inf
        self._restart_clock(0)

    def measure_age(self, tick: int, now: float) -> float | None:
        """Updates the clock with one message, and returns the message's age.

        Args:
            tick: The message's counter, in milliseconds modulo 2**32.
            now: Monotonic time at which it is processed, in seconds.

        Returns:
            The age in seconds; 0 while the sender leaves `tick` at 0; None if `tick` has not
            advanced, so that the message is a duplicate or out of order.
        """
        half_modulus = TICK_MODULUS // 2
        increment = (tick - self._unwrapped_tick + half_modulus) % TICK_MODULUS - half_modulus
        has_restarted = increment < 0 and now - self._last_advance_time > self._resync_duration
        if self._unwrapped_tick == 0 or has_restarted:
            self._restart_clock(tick)
        elif increment <= 0:
            return None
        else:
            self._unwrapped_tick += increment
        self._last_advance_time = now
        self._estimator.update(now - self._unwrapped_tick / 1000, now)

        age = self._estimator.delay
        if age <= self._timeout or abs(age - self._reference_age) > MAX_RESYNC_JITTER:
            self._reference_age = age
            self._reference_time = now
        elif now - self._reference_time > self._resync_duration:
            self._estimator.reset_offset()
        return self._estimator.delay

    def _restart_clock(self, tick: int) -> None:
        self._unwrapped_tick = tick
        self._estimator = LagEstimator()
