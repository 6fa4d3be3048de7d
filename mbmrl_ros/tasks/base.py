"""The interface of a task: the reward, the planning objective and the fall conditions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mbmrl_ros.config.declaration import Spec
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.state import Motion, State
from mbmrl_ros.utils.arrays import Array, ArrayContainer, library
from mbmrl_ros.utils.errors import SettingError

RECOVERY_FRACTION = 0.9
"""The fraction of its speed before a fault that a robot must regain to count as recovered."""
VELOCITY_SPEC = Spec(float, 0, "", (-1000, 1000))


@dataclass(frozen=True)
class FallRamps:
    """The widths of the ramps over which survival drops from 1 to 0 before each fall threshold.

    Attributes:
        tilt: A fraction of `fall.pitch`.
        height: A fraction of `fall.height`.
        ceiling: A fraction of `fall.ceiling`.
        trunk_height: The trunk's height above the floor, in m.
    """

    tilt: float = 0.3
    height: float = 0.3
    ceiling: float = 0.25
    trunk_height: float = 0.05


FALL_RAMPS = FallRamps()


class Step(NamedTuple):
    """A batch of steps that the dynamics model predicted.

    Attributes:
        memory: (..., memory_size) the task's memory before the step.
        action: (..., joints) in [-1, 1].
        applied: (..., joints) the delivered torques, as fractions of their limits.
        motion: The state after the step.
    """

    memory: Array
    action: Array
    applied: Array
    motion: Motion


def parse_command(text: str) -> np.ndarray:
    """Parses a `cmd_vel` setting of up to three numbers, such as `0.5,0,0.3`.

    Returns:
        (3,) forward and left velocity in m/s, and yaw rate in rad/s. Omitted values are 0.
    """
    velocities = [VELOCITY_SPEC.parse("cmd_vel", item) for item in text.split(",") if text]
    if len(velocities) > 3:
        raise SettingError(f"cmd_vel must be forward,left,turn, not {text!r}")
    return np.pad(velocities, (0, 3 - len(velocities)))


class Task(ArrayContainer, ABC):
    """Defines the robot's goal. A subclass implements `reward` and `inputs`.

    A *travel* velocity is the base's planar velocity in the level frame: forward and left in m/s,
    and yaw rate in rad/s. A planar base has only the first, so its `TRAVEL_SIZE` is 1. A *command*
    is a target travel velocity. The *memory* is all the state that a task carries from one step to
    the next, and starts with the command.

    Attributes:
        robot: The robot's description.
        body: The robot's base, which has the indices of the centred coordinates.
        ranges: (2, TRAVEL_SIZE) the minimum and the maximum command.
        memory_size: The length of the memory.
    """

    def __init__(self, kinematics: Kinematics) -> None:
        self.robot = kinematics.robot
        self.body = self.robot.body
        self.ranges = np.zeros((2, self.body.TRAVEL_SIZE))
        self.memory_size = self.body.TRAVEL_SIZE

    @abstractmethod
    def reward(self, positions: Array, travel: Array, applied: Array, command: Array) -> Array:
        """Computes the reward of a step, which the simulator reports.

        Args:
            positions: (..., coordinates) centred positions after the step.
            travel: (..., TRAVEL_SIZE) travel velocity.
            applied: (..., joints) the delivered torques, as fractions of their limits.
            command: (..., TRAVEL_SIZE) target travel velocity.

        Returns:
            (...,) rewards.
        """

    @abstractmethod
    def inputs(self, motion: Motion, memory: Array) -> list[Array]:
        """Computes the task-specific inputs of the policy and the critic.

        Args:
            motion: The current state.
            memory: (..., memory_size) the current memory.

        Returns:
            Arrays (..., features), which are concatenated to the networks' other inputs.
        """

    def objective(self, step: Step, broken: Array) -> Array:
        """Computes what the planner and the policy maximise: the reward plus any shaping terms.

        Args:
            step: The predicted steps.
            broken: (..., joints) fault severity, from 0 (working) to 1 (dead or locked).

        Returns:
            (...,) objective values.
        """
        motion = step.motion
        travel = motion.velocities[..., self.body.travel]
        command = step.memory[..., self.body.travel]
        return self.reward(motion.positions, travel, step.applied, command)

    def remember(self, memory: Array, action: Array) -> Array:
        """Returns the `memory` (..., memory_size) after a step with `action` (..., joints)."""
        return memory

    def record_state(self, memory: Array, state: State | Motion) -> Array:
        """Returns the `memory` (..., memory_size) after an action has been chosen in `state`."""
        return memory

    def limit_command(self, cmd_vel: np.ndarray) -> np.ndarray:
        """Limits a velocity to `ranges` by uniform scaling, which preserves the path's curvature.

        Args:
            cmd_vel: (3,) forward and left velocity in m/s, and yaw rate in rad/s.

        Returns:
            (TRAVEL_SIZE,) command. A component whose limit is 0 is zeroed, and does not scale the
            others.
        """
        command = cmd_vel[self.body.travel]
        clipped = command.clip(*self.ranges)
        ratios = [
            limited / requested
            for limited, requested in zip(clipped.tolist(), command.tolist(), strict=True)
            if requested
        ]
        scale = min((ratio for ratio in ratios if ratio > 0), default=1)
        return (scale * command).clip(*self.ranges) if scale < 1 else clipped

    def random_commands(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Samples (count, TRAVEL_SIZE) commands for training."""
        return np.zeros((count, self.body.TRAVEL_SIZE))

    def speed(self, positions: Array, travel: Array) -> Array:
        """Returns the speed (...,) in the task's direction, in m/s. See `reward` for shapes."""
        return travel[..., 0]

    def errors(self, excess: np.ndarray) -> dict[str, np.ndarray]:
        """Computes the tracking errors that are reported beside the reward.

        Args:
            excess: (..., TRAVEL_SIZE) travel velocity minus the command.

        Returns:
            Errors (...,) by metric name.
        """
        return {}

    def keeps_up(self, speed: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """Tests at each step after a fault whether the robot meets the task's recovery criterion.

        Args:
            speed: (steps,) results of `speed`, in m/s. The first is from before the fault.
            excess: (steps, TRAVEL_SIZE) travel velocity minus the command.

        Returns:
            (steps,) booleans.
        """
        return speed >= RECOVERY_FRACTION * speed[0]

    def compute_fall_margin(self, positions: Array) -> Array:
        """Computes a continuous margin to the `fall` thresholds on tilt and height.

        Args:
            positions: (..., coordinates) centred positions.

        Returns:
            (...,) 1 far from all thresholds, decreasing to 0 at any of them. See `FallRamps`.
        """
        fall = self.robot.fall
        height = self.body.get_height(positions)
        margins = [(1 - self.body.compute_tilt(positions) / fall["pitch"]) / FALL_RAMPS.tilt]
        if fall["height"]:
            margins.append((height / fall["height"] - 1) / FALL_RAMPS.height)
        if fall["ceiling"]:
            margins.append((1 - height / fall["ceiling"]) / FALL_RAMPS.ceiling)
        return library(positions).stack(margins).clip(0, 1).prod(0)

    def compute_survival(self, motion: Motion) -> Array:
        """Returns the fall margin (...,) in [0, 1], including trunk contact if that is a fall."""
        fall_margin = self.compute_fall_margin(motion.positions)
        if not motion.trunk.shape[-1]:
            return fall_margin
        trunk_height = library(fall_margin).amin(motion.trunk, -1)
        return fall_margin * (trunk_height / FALL_RAMPS.trunk_height).clip(0, 1)

    def is_flipped(self, positions: np.ndarray) -> bool:
        """Whether the tilt exceeds `fall.flip` in any row of `positions` (..., coordinates)."""
        return bool((self.body.compute_tilt(positions) > self.robot.fall["flip"]).any())
