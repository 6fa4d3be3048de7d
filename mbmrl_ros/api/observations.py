"""Conversion of Gymnasium observations to measured states. The size identifies the format."""

from abc import ABC, abstractmethod
from typing import Any

import mujoco
import numpy as np

from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.sim.environment import get_observation_layout
from mbmrl_ros.tasks import Task
from mbmrl_ros.utils.errors import StateError


class ObservationFormat(ABC):
    """The observation and action layout of one type of environment."""

    @abstractmethod
    def to_measured(self, observation: np.ndarray) -> np.ndarray:
        """Converts an observation to a measured state.

        Args:
            observation: Shape (observation size,).

        Returns:
            Positions (m, rad) and velocities (m/s, rad/s), shape (robot.layout.size,). A horizontal
            position that is not observed is 0.
        """

    def get_cmd_vel(self, observation: np.ndarray) -> np.ndarray | None:
        """Returns the observed command (forward m/s, left m/s, yaw rad/s), shape (3,), or None."""
        return None

    def to_controls(self, action: np.ndarray) -> np.ndarray:
        """Converts a normalized action to the environment's controls, both of shape (joints,)."""
        return action


class NativeFormat(ObservationFormat):
    """The format of `mbmrl/DisabledJoint-v0`."""

    def __init__(self, task: Task) -> None:
        self._layout = get_observation_layout(task)
        self._state_size = task.robot.layout.size
        self.size = self._layout.command.stop

    def to_measured(self, observation: np.ndarray) -> np.ndarray:
        state = observation[self._layout.state]
        return np.concatenate([np.zeros(self._state_size - len(state)), state])

    def get_cmd_vel(self, observation: np.ndarray) -> np.ndarray:
        command = observation[self._layout.command]
        return np.concatenate([command, np.zeros(3 - len(command))])


class MujocoFormat(ObservationFormat):
    """The format of Gymnasium's MuJoCo environments: `qpos[omitted_count:]`, then `qvel`."""

    def __init__(self, kinematics: Kinematics, omitted_count: int) -> None:
        self._kinematics = kinematics
        self._omitted_count = omitted_count
        model = kinematics.model
        self.size = model.nq + model.nv - omitted_count
        self._joint_indices = list(
            map(kinematics.joints.tolist().index, model.actuator_trnid[:, 0])
        )
        self._control_scale = (
            kinematics.robot.limits[self._joint_indices] / model.actuator_gear[:, 0]
        )

    @staticmethod
    def is_compatible(kinematics: Kinematics) -> bool:
        """Returns whether the robot's model has a torque motor for each joint."""
        actuated_joints = sorted(kinematics.model.actuator_trnid[:, 0])
        return not kinematics.robot.pd and actuated_joints == sorted(kinematics.joints)

    def to_measured(self, observation: np.ndarray) -> np.ndarray:
        kinematics = self._kinematics
        values = np.concatenate([np.zeros(self._omitted_count), observation])
        positions = values[kinematics.qpos]
        velocities = values[kinematics.model.nq + kinematics.dofs]
        if not kinematics.robot.base:  # MuJoCo's linear velocity is in the world frame.
            inverse_orientation = positions[3:7] * (1, -1, -1, -1)
            mujoco.mju_normalize4(inverse_orientation)
            mujoco.mju_rotVecQuat(velocities[:3], velocities[:3].copy(), inverse_orientation)
        return np.concatenate([positions, velocities])

    def to_controls(self, action: np.ndarray) -> np.ndarray:
        return (action[self._joint_indices] * self._control_scale).astype(np.float32)


class ObservationParser:
    """Validates the observations of a task's robot, and identifies their format."""

    def __init__(self, task: Task, kinematics: Kinematics) -> None:
        self._robot = task.robot
        native_format = NativeFormat(task)
        self._formats_by_size: dict[int, ObservationFormat] = {native_format.size: native_format}
        if MujocoFormat.is_compatible(kinematics):
            # Ant-v5 appends the contact wrench of each body.
            contact_force_count = 0 if self._robot.base else 6 * (kinematics.model.nbody - 1)
            horizontal_count = self._robot.layout.size - get_observation_layout(task).state.stop
            for omitted_count in (0, horizontal_count):
                mujoco_format = MujocoFormat(kinematics, omitted_count)
                self._formats_by_size[mujoco_format.size] = mujoco_format
                self._formats_by_size[mujoco_format.size + contact_force_count] = mujoco_format

    def parse_observation(self, observation: Any) -> tuple[ObservationFormat, np.ndarray]:
        """Returns the format of `observation` and its float64 values, shape (observation size,).

        Raises:
            StateError: If it is not a flat array of finite numbers with a known size.
        """
        try:
            values = np.asarray(observation, float)
        except (TypeError, ValueError):
            raise StateError(
                "an observation must be a flat array of numbers, "
                "such as the first result of `reset` or `step`"
            ) from None
        if values.ndim != 1 or len(values) not in self._formats_by_size:
            native_size, *mujoco_sizes = self._formats_by_size
            sizes_text = " or ".join(map(str, sorted(mujoco_sizes)))
            alternatives = f", or {sizes_text} from Gymnasium's own" if mujoco_sizes else ""
            raise StateError(
                f"the observation has shape {values.shape}, but one of robot {self._robot.name} "
                f"has {native_size} numbers from mbmrl/DisabledJoint-v0{alternatives}; "
                "each controller drives one environment, of its own `config`"
            )
        if len(invalid_indices := np.flatnonzero(~np.isfinite(values))):
            index = invalid_indices[0]
            raise StateError(f"entry {index} of the observation is {values[index]}")
        return self._formats_by_size[len(values)], values
