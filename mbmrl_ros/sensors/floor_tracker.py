"""Tracks the height of the floor under a robot that has only an IMU and encoders."""

from collections import deque
from dataclasses import dataclass

from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.state import State


@dataclass(frozen=True)
class FloorTrackerConfig:
    """Thresholds of `FloorTracker`.

    Attributes:
        window: Time (s) over which a change of height is tested.
        min_change: Change (m) within the window up to which the floor counts as level.
        min_grade: The increase of `min_change` per distance walked. It covers an IMU's tilt error.
        hold_time: Time (s) after the last significant change for which all changes count.
    """

    window: float = 0.9
    min_change: float = 0.025
    min_grade: float = 0.05
    hold_time: float = 0.5


CONFIG = FloorTrackerConfig()


class FloorTracker:
    """Integrates the base's vertical velocity, less the change of its height above the floor.

    The velocity has a bias, so the integral is used only while it changes significantly.

    Attributes:
        height: The floor's height relative to that at the start, in m.
        total_change: The sum of all ascents and descents, in m.
    """

    def __init__(self, robot: Robot) -> None:
        self.height = 0.0
        self.total_change = 0.0
        self._steps: deque[tuple[float, float]] = deque(maxlen=robot.count_steps(CONFIG.window))
        """Each recent step's change of the floor's height, and distance walked, in m."""
        self._pending_count = 0
        """The number of those steps that are not yet part of `height`."""
        self._hold_time_left = 0.0
        self._base_height = 0.0

    def update_height(self, centred: State, dt: float) -> None:
        """Adds one state of a floating base, `dt` (s) after the last; 0 if the time is unknown."""
        forward, left, _, up = centred.velocities[0, :4].tolist()
        roll, pitch = centred.lean[0].tolist()
        base_height = float(centred.positions[0, 3])
        change = dt * (up + roll * left - pitch * forward) - (base_height - self._base_height)
        self._base_height = base_height
        if not dt:
            return
        self._steps.append((change, dt * (forward**2 + left**2) ** 0.5))
        self._pending_count = min(self._pending_count + 1, len(self._steps))
        changes, distances = zip(*self._steps, strict=True)
        self._hold_time_left -= dt
        if abs(sum(changes)) > CONFIG.min_change + CONFIG.min_grade * sum(distances):
            self._hold_time_left = CONFIG.hold_time
        if self._hold_time_left > 0:
            self.height += sum(changes[-self._pending_count :])
            self.total_change += self._pending_count * abs(sum(changes)) / len(changes)
            self._pending_count = 0
