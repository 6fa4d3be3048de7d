"""Behaviour policies for data collection."""

import numpy as np

from mbmrl_ros.control.loop import ControlLoop
from mbmrl_ros.models.actor_critic import ContextFeatures
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.robot.state import State
from mbmrl_ros.sensors.state_estimation import StateEstimator
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.tasks import Task
from mbmrl_ros.training.replay_buffer import ReplayBuffer
from mbmrl_ros.utils.arrays import as_float32
from mbmrl_ros.utils.errors import ActionError

CONTEXT_TIME_CONSTANT = 0.08
"""Time constant (s) with which the policy's estimated context follows the true one."""


class CollectionPolicy:
    """The base policy, whose actions are the exploration noise alone."""

    def act(
        self, simulators: list[Simulator], latest_rows: ReplayBuffer, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Selects an action for each simulator.

        Args:
            simulators: One for each episode.
            latest_rows: The true state of each simulator.
            noise: (simulators, joints) exploration noise.

        Returns:
            The (simulators, joints) actions and the (simulators, memory size) next task memory.
        """
        task = simulators[0].task
        memory = latest_rows.memory
        memory[:, task.body.travel] = [simulator.cmd_vel for simulator in simulators]
        action, state = self._compute_action(task, latest_rows)
        action = (action + noise).clip(-1, 1)
        return action, task.record_state(task.remember(memory, action), state)

    def _compute_action(self, task: Task, latest_rows: ReplayBuffer) -> tuple[np.ndarray, State]:
        """Returns the actions without noise, and the states that they are based on."""
        return 0 * latest_rows.action, latest_rows.states


class ActorPolicy(CollectionPolicy):
    """The policy network on noisy sensors and a lagged true context, for a batch of simulators."""

    def __init__(self, checkpoint: Checkpoint, rng: np.random.Generator) -> None:
        self._checkpoint = checkpoint
        self._rng = rng
        self._estimator = StateEstimator(checkpoint.robot, checkpoint)
        self._estimated_context = checkpoint.dynamics.context_space.nominal

    def _compute_action(self, task: Task, latest_rows: ReplayBuffer) -> tuple[np.ndarray, State]:
        robot = self._checkpoint.robot
        dynamics = self._checkpoint.dynamics
        positions, velocities = (
            as_float32(values + std * self._rng.standard_normal(values.shape))
            for values, std in zip(latest_rows[:2], robot.sensor_noise, strict=True)
        )
        noisy = latest_rows.states._replace(positions=positions, velocities=velocities)
        state = self._estimator.estimate_state(noisy, latest_rows.action, latest_rows.age == 0)
        motion = dynamics.compute_motion(state)

        context_error = latest_rows.context - self._estimated_context
        lag_steps = robot.count_steps(CONTEXT_TIME_CONSTANT)
        self._estimated_context = self._estimated_context + context_error / lag_steps
        features = ContextFeatures.from_context(
            dynamics.context_space.split(self._estimated_context)
        )
        inputs = features.compute_inputs(task, motion, latest_rows.memory)
        return self._checkpoint.get_actor_critic().compute_action(inputs, features), state


class ControllerPolicy(CollectionPolicy):
    """The whole controller as it is deployed, for a single simulator."""

    def __init__(self, loop: ControlLoop) -> None:
        self._loop = loop

    def act(
        self, simulators: list[Simulator], latest_rows: ReplayBuffer, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        (simulator,) = simulators
        loop = self._loop
        action = latest_rows.action
        if (state := simulator.read_sensors()) is not None:
            loop.set_cmd_vel(simulator.clock, simulator.cmd_vel)
            try:
                action = (loop.step(simulator.clock, state) + noise).clip(-1, 1)
            except ActionError:  # An untrained model can overflow; exploration noise is valid data.
                action = noise.clip(-1, 1)
            loop.record_action(simulator.clock, action[0])
        return action, loop.controller.memory
