"""Inference of episode resets and the step duration from observations, which have no timestamps."""

from dataclasses import dataclass

import numpy as np

from mbmrl_ros.control.loop import REST_VELOCITY_THRESHOLD
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.utils.errors import StateError

RESET_ANGLE_THRESHOLD = 0.01
"""Median joint displacement (rad), unexplained by joint velocity, that indicates a reset."""


def is_episode_reset(robot: Robot, previous_state: np.ndarray, state: np.ndarray) -> bool:
    """Returns whether the robot is at rest in a pose that one step cannot have reached.

    Args:
        robot: The robot's description.
        previous_state: The measured state one step earlier, shape (robot.layout.size,).
        state: The current measured state, with the same shape.
    """
    layout = robot.layout
    if abs(state[layout.twist.start :]).max() >= REST_VELOCITY_THRESHOLD:
        return False
    displacement = state[layout.angles] - previous_state[layout.angles]
    minimum, maximum = robot.dt * np.sort([previous_state[layout.rates], state[layout.rates]], 0)
    unexplained_displacement = displacement - displacement.clip(minimum, maximum)
    return bool(np.median(abs(unexplained_displacement)) > RESET_ANGLE_THRESHOLD)


@dataclass(frozen=True)
class PeriodCheckConfig:
    """Thresholds of `PeriodCheck`.

    Attributes:
        min_speed: Joint speed (rad/s) below which an estimate is too inaccurate.
        max_speed: Joint speed (rad/s) above which a reading may be clipped; Walker2d-v5 clips
            at 10 rad/s.
        max_velocity_change: Maximum change of a joint's velocity in one step, as a fraction of it.
        estimate_count: Minimum number of estimates whose median is tested.
        tolerance: Maximum relative difference between the step duration and the control period.
    """

    min_speed: float = 0.2
    max_speed: float = 9.0
    max_velocity_change: float = 0.5
    estimate_count: int = 25
    tolerance: float = 0.12


class PeriodCheck:
    """Checks that the environment's step duration equals the robot's control period.

    Each joint with a nearly constant velocity gives one estimate: displacement / velocity.

    Args:
        kinematics: The robot's kinematics.
        integration_weight: The fraction of a velocity change that contributes to the joint's
            displacement in the same step.
    """

    def __init__(self, kinematics: Kinematics, integration_weight: float) -> None:
        self._config = PeriodCheckConfig()
        self._robot = kinematics.robot
        self._physics_timestep = kinematics.model.opt.timestep
        self._integration_weight = integration_weight
        self._duration_estimates: list[float] = []
        self._has_passed = False

    def add_transition(self, previous_state: np.ndarray, state: np.ndarray) -> None:
        """Adds the estimates of one step, and tests their median once there are enough.

        Args:
            previous_state: The measured state one step earlier, shape (robot.layout.size,).
            state: The current measured state, with the same shape.

        Raises:
            StateError: If the estimated step duration differs from the control period.
        """
        if self._has_passed:
            return
        config = self._config
        robot = self._robot
        layout = robot.layout
        change = state - previous_state
        velocities = (previous_state + self._integration_weight * change)[layout.rates]
        speeds = abs(velocities)
        is_steady = abs(change[layout.rates]) < config.max_velocity_change * speeds
        is_steady &= (config.min_speed < speeds) & (speeds < config.max_speed)
        displacements = change[layout.angles]
        self._duration_estimates += (displacements[is_steady] / velocities[is_steady]).tolist()
        if len(self._duration_estimates) < config.estimate_count:
            return

        step_duration = float(np.median(self._duration_estimates))
        self._duration_estimates = []
        self._has_passed = abs(step_duration / robot.dt - 1) < config.tolerance
        if not self._has_passed:
            raise StateError(
                f"the joint motion implies a step duration of {step_duration:.2g} s, but robot "
                f"{robot.name} is controlled every {robot.dt:g} s; make the environment with "
                f"frame_skip={round(robot.dt / self._physics_timestep)}, and leave its "
                "observations unscaled"
            )
