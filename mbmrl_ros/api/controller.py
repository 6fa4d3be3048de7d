"""The controller's interface for a Gymnasium loop."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from mbmrl_ros.api.observations import MujocoFormat, ObservationParser
from mbmrl_ros.api.step_timing import PeriodCheck, is_episode_reset
from mbmrl_ros.config import load_settings
from mbmrl_ros.config.keywords import convert_keywords, format_value
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.control.startup_log import check_physics_digest
from mbmrl_ros.tasks import parse_command
from mbmrl_ros.utils.errors import SettingError


class Controller:
    """Adapts and plans for one robot. Any setting is a keyword, as in `Controller(config="go2")`.

    Call `act` once for each step of the environment, and apply the action that it returns.
    """

    def __init__(self, **settings: Any) -> None:
        overrides = convert_keywords(settings)
        self.settings = load_settings(overrides)
        self._loop = load_loop(self.settings)
        self._thread_pools = ThreadpoolController().select(user_api="blas")
        self._controller = self._loop.controller
        checkpoint = self._controller.checkpoint
        kinematics = self._controller.kinematics
        if physics_warning := check_physics_digest(
            checkpoint, kinematics, self.settings, self.settings.is_on_robot
        ):
            warnings.warn(physics_warning, stacklevel=2)
        self._observation_parser = ObservationParser(self._controller.task, kinematics)
        self._default_cmd_vel = parse_command(self.settings.cmd_vel)
        self.cmd_vel = overrides.get("cmd_vel")
        self._period_check = PeriodCheck(
            kinematics, checkpoint.dynamics.scales.integration_weight[0]
        )
        self.reset()

    def reset(self) -> None:
        """Resets the adapted model and the diagnosis. `cmd_vel` is kept."""
        self._loop.reset()
        self._stamp = 0
        self._previous_state: np.ndarray | None = None

    def act(self, observation: ArrayLike) -> np.ndarray:
        """Runs one control step. A fallen robot gets up, if the checkpoint can do that.

        Args:
            observation: The environment's observation, shape (observation size,).

        Returns:
            The action in the environment's order, float32 in [-1, 1], shape (joints,).

        Raises:
            MbmrlError: If the observation is invalid, which counts as a lost state. Also if the
                action is not finite: then stop the robot, and call `reset` before continuing.
        """
        loop = self._loop
        robot = self._controller.robot
        self._stamp += robot.period
        observation_format, values = self._observation_parser.parse_observation(observation)
        previous_state = self._previous_state
        state = observation_format.to_measured(values)
        if previous_state is not None and is_episode_reset(robot, previous_state, state):
            self.reset()
        elif previous_state is not None and isinstance(observation_format, MujocoFormat):
            self._period_check.add_transition(previous_state, state)
        self._previous_state = state

        cmd_vel_candidates = (
            self._cmd_vel,
            observation_format.get_cmd_vel(values),
            self._default_cmd_vel,
        )
        loop.set_cmd_vel(
            self._stamp, next(cmd_vel for cmd_vel in cmd_vel_candidates if cmd_vel is not None)
        )
        had_righting_error = loop.righting_error
        with self._thread_pools.limit(limits=1):  # Threads only slow such small matrices down.
            action = loop.step(self._stamp, state)
        loop.record_action(self._stamp, action)
        if loop.righting_error and not had_righting_error:
            warnings.warn(loop.righting_error, stacklevel=2)
        return observation_format.to_controls(action)

    @property
    def cmd_vel(self) -> np.ndarray | None:
        """The commanded velocity, shape (3,): forward (m/s), left (m/s) and yaw rate (rad/s).

        It persists until it is set again. While it is None, the observation's command applies, or
        the config's if the observation has none.
        """
        return self._cmd_vel

    @cmd_vel.setter
    def cmd_vel(self, value: ArrayLike | None) -> None:
        cmd_vel = None if value is None else parse_command(str(format_value(value)))
        if cmd_vel is not None and cmd_vel.any() and not self._controller.task.ranges.any():
            raise SettingError(f"task {self.settings.task} takes no cmd_vel")
        self._cmd_vel = cmd_vel

    @property
    def diagnosis(self) -> str:
        """The diagnosis text, such as `bshin: dead (3% effective)`; empty if there is no fault."""
        return str(self._controller.diagnosis)

    @property
    def faults(self) -> dict[str, str]:
        """The kind of fault of each joint in the diagnosis, such as `{"bshin": "dead"}`."""
        return dict(self._controller.diagnosis.faults_by_joint)

    @property
    def fallen(self) -> bool:
        """Whether the last observation exceeds a limit in the robot's `fall` section."""
        return self._loop.fallen

    @property
    def metrics(self) -> dict[str, float | str]:
        """The last step's metrics, under their keys in the topic `controller/metrics`."""
        return self._loop.get_metrics()
