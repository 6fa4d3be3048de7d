"""The simulator as a Gymnasium environment. `mbmrl_ros.api.environment` adds rendering."""

from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from mbmrl_ros.config import load_settings
from mbmrl_ros.config.keywords import convert_keywords
from mbmrl_ros.robot.faults import sample_training_schedule
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.tasks import Task
from mbmrl_ros.utils.errors import SimulationError

OBSERVATION_LIMIT = 1e9


class ObservationLayout(NamedTuple):
    """Slices of an observation, in order.

    Attributes:
        state: The measured state, without its leading horizontal position.
        centre_of_mass: x, y and z, in m.
        command: The limited `cmd_vel`, in m/s and rad/s; empty if the task takes no command.
    """

    state: slice
    centre_of_mass: slice
    command: slice


def get_observation_layout(task: Task) -> ObservationLayout:
    """Returns the slices of the environment's observation for `task` and its robot."""
    state_size = task.robot.layout.size - (1 if task.robot.base else 2)
    command_size = task.body.TRAVEL_SIZE * task.ranges.any()
    offsets = np.cumsum([0, state_size, 3, command_size]).tolist()
    return ObservationLayout(*map(slice, offsets, offsets[1:]))


class DisabledJointEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """A robot whose joints can fail. `ObservationLayout` describes its observations.

    An action has the shape (joints,), and is clipped to [-1, 1].

    Args:
        training: If true, faults follow the paper's random schedule and commands are random.
            Otherwise both follow `settings`.
        settings: The package's settings, such as `joint`, `fault_step`, `scenario` and `cmd_vel`.
    """

    def __init__(self, training: bool = False, **settings: object) -> None:
        parsed_settings = load_settings(convert_keywords(settings))
        # Gymnasium's TimeLimit ends an episode.
        parsed_settings = replace(parsed_settings, steps=0)
        robot = load_robot(parsed_settings.robot)
        self._is_training = training
        self.simulator = Simulator(robot, parsed_settings, {0: {}} if training else None)
        self.plant = self.simulator.plant
        self._observation_layout = get_observation_layout(self.simulator.task)
        self.action_space = gymnasium.spaces.Box(-1, 1, (len(robot.joints),), np.float32)
        self.observation_space = gymnasium.spaces.Box(
            -OBSERVATION_LIMIT,
            OBSERVATION_LIMIT,
            (self._observation_layout.command.stop,),
            np.float64,
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        simulator = self.simulator
        rng = self.np_random
        if self._is_training:
            simulator.schedule = sample_training_schedule(simulator.robot, rng)
            simulator.cmd_vel = simulator.task.random_commands(1, rng)[0]
        simulator.reset(int(rng.integers(2**31)) if seed is None else seed)
        return self._get_observation(), {"fallen": simulator.fallen}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        simulator = self.simulator
        self._validate_action(action)
        simulator.set_setpoint(simulator.robot.drive.to_setpoint(np.clip(action, -1, 1)))
        reward = simulator.step()
        info = {"faults": dict(self.plant.faults), "fallen": simulator.fallen}
        return self._get_observation(), reward, False, False, info

    def _validate_action(self, action: np.ndarray) -> None:
        joints = list(self.simulator.robot.joints)
        if np.shape(action) != (len(joints),):
            raise SimulationError(
                f"action has shape {np.shape(action)}; it must be ({len(joints)},), "
                "with one value for each joint"
            )
        is_finite = np.isfinite(action)
        if not is_finite.all():
            index = int(is_finite.argmin())
            raise SimulationError(
                f"action[{index}], for {joints[index]}, is {action[index]}; it must be finite"
            )

    def _get_observation(self) -> np.ndarray:
        simulator = self.simulator
        task = simulator.task
        while (state := simulator.read_sensors()) is None:
            pass  # Each step must have an observation, so `loss` drops only actions.
        command = task.limit_command(simulator.cmd_vel) if task.ranges.any() else ()
        return np.concatenate(
            [state[-self._observation_layout.state.stop :], self.plant.centre_of_mass, command]
        )
