"""Decides when the guard sends and resends its safe command."""

GUARD_POLL_PERIOD = 0.002
"""Maximum time (s) between two runs of the guard's checks."""


class SafeCommandScheduler:
    """Sends a new safe command immediately, and then resends it once per control period.

    It reads no clock: every `now` is a monotonic time in seconds. A resend is due one
    `GUARD_POLL_PERIOD` early, so that the interval does not exceed the control period.

    Args:
        control_period: The robot's control period (s).

    Attributes:
        has_sent_command: Whether the guard has ever sent a command, safe or not.
    """

    def __init__(self, control_period: float) -> None:
        self._resend_period = control_period - GUARD_POLL_PERIOD
        self._last_send_time = 0.0
        self._was_safe = False
        self.has_sent_command = False

    def is_due(self, now: float, has_phase_changed: bool) -> bool:
        """Returns whether to send the safe command, given that the guard requires one.

        Args:
            now: Monotonic time (s).
            has_phase_changed: Whether the guard's phase has changed since the last poll. The safe
                command depends on the phase.
        """
        is_resend = self._was_safe and not has_phase_changed
        return not is_resend or now - self._last_send_time >= self._resend_period

    def record_command(self, now: float, is_safe: bool) -> None:
        """Records that the drives were commanded at `now`, and whether with the safe command."""
        self._last_send_time = now
        self._was_safe = is_safe
        self.has_sent_command = True
