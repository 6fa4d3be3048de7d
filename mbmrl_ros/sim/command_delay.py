"""The delay of setpoints on their way to the motors, by any fraction of a control period."""

from mbmrl_ros.robot.drives import Setpoint

MAX_LATENCY = 0.4
"""Bound (s) on the sum of `latency` and `latency_error`."""


class CommandDelay:
    """A delay line that receives one setpoint in each control period.

    Args:
        period: The control period, in s.

    Attributes:
        latency: The delay, in s. It may change at any time.
    """

    def __init__(self, period: float) -> None:
        self.latency = 0.0
        self._period = period
        self._max_length = 2 + int(MAX_LATENCY / period)
        self._history: list[Setpoint] = []
        """The newest first. The episode's first setpoint also stands for those before it."""

    def advance_period(self, setpoint: Setpoint, substep_count: int) -> list[Setpoint]:
        """Sends `setpoint`, and returns the active setpoint in each physics step of the period.

        The step in which a setpoint arrives gets the time-weighted mean of the old and the new one.
        """
        history = [setpoint, *self._history[: self._max_length - 1]]
        self._history = history
        whole_periods, fraction = divmod(self.latency / self._period, 1)
        new, old = (history[min(int(whole_periods) + age, len(history) - 1)] for age in (0, 1))
        old_count, old_weight = divmod(fraction * substep_count, 1)
        setpoints = int(old_count) * [old]
        if old_weight:
            fields = zip(old, new, strict=True)
            setpoints.append(Setpoint._make(b + old_weight * (a - b) for a, b in fields))
        return setpoints + (substep_count - len(setpoints)) * [new]
