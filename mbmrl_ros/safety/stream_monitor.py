"""Timeout detection for the guard's input streams: states and commands."""

import math

from mbmrl_ros.sensors.lag import LagEstimator


class StreamMonitor:
    """Tracks the age of the latest valid state and command.

    Times are in seconds on a monotonic clock, which the caller reads and passes as `now`.

    Attributes:
        state_error: Why there is no valid state; empty if there is one, of any age.
    """

    def __init__(self) -> None:
        self.state_error = "none received"
        self._command_error = "none received"
        self._state_time = -math.inf
        self._command_time = -math.inf
        self._lag_estimator = LagEstimator()

    def record_state(self, now: float, lag: float) -> None:
        """Records a valid state that arrived `lag` seconds after its stamp, by the wall clock."""
        self._state_time = now
        self.state_error = ""
        self._lag_estimator.update(lag, now)

    def record_command(self, now: float) -> float:
        """Records a valid command, and returns the seconds since the previous one, or infinity."""
        interval = now - self._command_time
        self._command_time = now
        self._command_error = ""
        return interval

    def invalidate_state(self, reason: str) -> None:
        """Marks the state stream as timed out until the next valid state."""
        self._state_time = -math.inf
        self.state_error = reason

    def invalidate_command(self, reason: str) -> None:
        """Marks the command stream as timed out until the next valid command."""
        self._command_time = -math.inf
        self._command_error = reason

    def reset_clock_offset(self) -> None:
        """Takes the latest state's lag as the offset between the robot's and the local clock."""
        self._lag_estimator.reset_offset()

    def find_timeout(self, now: float, timeout: float, include_commands: bool) -> str:
        """Describes the first stream that has timed out.

        A state's age includes its queueing delay if it has a wall-clock stamp. So a stream with a
        growing backlog times out although states keep arriving.

        Args:
            now: Monotonic time in s.
            timeout: Maximum age in s.
            include_commands: Whether to test the commands as well as the states.

        Returns:
            An error message; empty if no stream has timed out.
        """
        queue_delay = self._lag_estimator.delay if self._lag_estimator.is_wall_clock else 0
        if (age := now - self._state_time + queue_delay) > timeout:
            detail = self.state_error or f"the last is {1000 * age:.0f} ms old"
            return f"no fresh state: {detail}"
        if include_commands and (age := now - self._command_time) > timeout:
            detail = self._command_error or f"the controller has sent none for {1000 * age:.0f} ms"
            return f"no fresh command: {detail}"
        return ""
