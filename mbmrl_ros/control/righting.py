"""Self-righting: decides when a robot has to get up, and runs the policy that does it."""

import math
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.network import Network
from mbmrl_ros.models.righting import RightingEncoder, SensorReading
from mbmrl_ros.robot.description import Robot, compute_action_scale
from mbmrl_ros.utils.arrays import as_float32


@dataclass(frozen=True)
class RightingConfig:
    """Thresholds of `Righting`.

    Attributes:
        attempt_count: Attempts after which it gives up.
        attempt_duration: Of one attempt, in s.
        pause_duration: Time (s) after a failed attempt, in which the legs return to the stance.
        upright_tilt: Fraction of `fall.pitch` below which the robot is upright.
        upright_duration: Time (s) for which it must be so, before the gait takes over.
        walking_duration: Time (s) after which a new fall gets all attempts again.
    """

    attempt_count: int = 3
    attempt_duration: float = 4.0
    pause_duration: float = 0.6
    upright_tilt: float = 0.5
    upright_duration: float = 0.5
    walking_duration: float = 3.0


CONFIG = RightingConfig()


class Righting:
    """Controls the robot from when its tilt exceeds `fall.pitch` until it is upright again.

    Args:
        policy: Maps the inputs of `RightingEncoder` to actions before the tanh.
        trained_robot: The robot with the reach of those actions.
        robot: The robot whose actions `compute_action` returns.

    Attributes:
        is_active: Whether it has computed the last action.
    """

    _action: np.ndarray
    _averages: np.ndarray

    def __init__(self, policy: Network, trained_robot: Robot, robot: Robot) -> None:
        self._policy = policy
        self._robot = trained_robot
        self._encoder = RightingEncoder(trained_robot)
        self._action_scale = compute_action_scale(trained_robot, robot)
        self._attempt_steps = robot.count_steps(CONFIG.attempt_duration + CONFIG.pause_duration)
        self.reset()

    def reset(self) -> None:
        """Ends an attempt, and clears the count of attempts."""
        self.is_active = False
        self._step_count = 0
        """The number of steps of all attempts so far."""
        self._upright_steps = 0

    @property
    def error(self) -> str:
        """A message once all attempts have failed, after which the joints only brake; or empty."""
        if not self.is_active or self._step_count < CONFIG.attempt_count * self._attempt_steps:
            return ""
        return (
            f"the robot could not get up in {CONFIG.attempt_count} attempts; turn it over by hand"
        )

    def compute_action(self, measured: np.ndarray) -> np.ndarray | None:
        """Returns the action (joints,) for a measured state, or None if the gait is in control."""
        robot = self._robot
        pose, angles, twist, rates = (measured[part] for part in robot.layout)
        rotation = np.empty(9)
        mujoco.mju_quat2Mat(rotation, pose[3:] / math.hypot(*pose[3:]))
        reading = SensorReading(rotation[6:], twist[3:], angles, rates)
        self._update_activity(reading)
        if not self.is_active:
            return None

        attempt_time = self._step_count % self._attempt_steps * robot.dt
        if self.error:
            action = self._convert_angles(angles)
        elif attempt_time >= CONFIG.attempt_duration and not self._upright_steps:
            action = (1 - 5 * robot.dt / CONFIG.pause_duration) * self._action
        else:
            inputs, self._averages = self._encoder.compute_inputs(
                reading, self._action, self._averages
            )
            action = np.tanh(self._policy(as_float32(inputs[None]))[0])
        self._step_count += 1
        self._action = self._encoder.limit_action(action, reading).clip(-1, 1)
        return as_float32(self._action_scale * self._action)

    def _update_activity(self, reading: SensorReading) -> None:
        robot = self._robot
        max_tilt = robot.fall["pitch"]
        is_upright = reading.up[2] > math.cos(CONFIG.upright_tilt * max_tilt)
        self._upright_steps = self._upright_steps + 1 if is_upright else 0
        if self.is_active and self._upright_steps >= robot.count_steps(CONFIG.upright_duration):
            self.is_active = False
            # A fall soon afterwards starts the next attempt.
            self._step_count += -self._step_count % self._attempt_steps
        elif not self.is_active and reading.up[2] < math.cos(max_tilt):
            self.is_active = True
            self._action = self._convert_angles(reading.angles)
            self._averages = np.zeros(self._encoder.average_count)
        elif self._upright_steps >= robot.count_steps(CONFIG.walking_duration):
            self._step_count = 0

    def _convert_angles(self, angles: np.ndarray) -> np.ndarray:
        """Returns the action whose targets are `angles`."""
        drive = self._robot.drive
        return drive.to_action(drive.to_setpoint(0 * angles)._replace(position=angles))


def load_righting(checkpoint: Checkpoint, robot: Robot) -> Righting | None:
    """Returns None if `checkpoint` has no self-righting policy, or `robot` lacks its reach."""
    if "righting" not in checkpoint.networks:
        return None
    trained_robot = replace(robot, pd=checkpoint.robot.pd)
    if (compute_action_scale(trained_robot, robot) > 1).any():
        return None
    return Righting(checkpoint.networks["righting"], trained_robot, robot)
