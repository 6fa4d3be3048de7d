"""The watchdog's timeout and the guard's heartbeat schedule.

Neither class reads a clock: every `now` is a monotonic time in seconds. The watchdog timeout is the
guard's `timeout` setting, as returned by `mbmrl_ros.robot.safe_command.resolve_timeout`.
"""

import math

MAX_HEARTBEAT_PERIOD = 0.008
"""Time (s) between two heartbeats, unless the watchdog timeout requires a shorter one."""
MIN_HEARTBEATS_PER_TIMEOUT = 3
"""The heartbeat period is at most the watchdog timeout divided by this number."""


class WatchdogTimer:
    """Expires when no heartbeat has arrived for the watchdog timeout.

    It starts at the first heartbeat. Until then the guard does not command the drives, so the
    watchdog must not either. A heartbeat also restarts an expired timer.

    Args:
        timeout: The watchdog timeout (s).
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._deadline = math.inf

    @property
    def has_started(self) -> bool:
        """Whether a heartbeat has ever arrived."""
        return self._deadline < math.inf

    def record_heartbeat(self, now: float) -> None:
        """Moves the deadline to one timeout after `now`."""
        self._deadline = now + self._timeout

    def is_expired(self, now: float) -> bool:
        """Returns whether the watchdog must send the safe command."""
        return now > self._deadline

    def compute_wait_time(self, now: float) -> float:
        """Returns the time (s) to block for a heartbeat before checking `is_expired` again.

        The wait ends at the deadline at the latest. After expiry, it is the period at which the
        safe command is repeated.
        """
        remaining_time = self._deadline - now
        return remaining_time if 0 < remaining_time < MAX_HEARTBEAT_PERIOD else MAX_HEARTBEAT_PERIOD


class HeartbeatScheduler:
    """Schedules the guard's polls of its watchdog. While it is engaged, each sends a heartbeat.

    Args:
        timeout: The watchdog timeout (s).
    """

    def __init__(self, timeout: float) -> None:
        self._period = min(MAX_HEARTBEAT_PERIOD, timeout / MIN_HEARTBEATS_PER_TIMEOUT)
        self._last_poll_time = -math.inf
        self._last_heartbeat_time = math.inf

    def is_due(self, now: float, is_engaged: bool) -> bool:
        """Returns whether to poll the watchdog.

        The first heartbeat is due as soon as the guard `is_engaged`, because it must precede the
        first setpoint.
        """
        needs_first_heartbeat = is_engaged and self._last_heartbeat_time == math.inf
        return needs_first_heartbeat or now >= self._last_poll_time + self._period

    def record_poll(self, now: float) -> None:
        """Starts the next period at `now`."""
        self._last_poll_time = now

    def record_heartbeat(self, now: float) -> None:
        """Records that a heartbeat was sent at `now`."""
        self._last_heartbeat_time = now

    def measure_gap(self, now: float) -> float:
        """Returns the time (s) since the last heartbeat, or 0 before the first one."""
        return max(0, now - self._last_heartbeat_time)
