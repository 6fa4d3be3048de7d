"""Model-predictive control: CEM over rollouts of the adapted model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mbmrl_ros.config.groups import Control
from mbmrl_ros.config.plugins import TASKS
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.network import Weights
from mbmrl_ros.planning.backend import Backend
from mbmrl_ros.planning.cem import Cem
from mbmrl_ros.planning.limits import TorqueLimits
from mbmrl_ros.planning.rollout import RolloutModel, RolloutState
from mbmrl_ros.planning.scoring import PlanScorer
from mbmrl_ros.planning.task_validation import validate_task
from mbmrl_ros.robot.state import State
from mbmrl_ros.tasks import Task
from mbmrl_ros.utils.arrays import Array, as_float32


class Model(NamedTuple):
    """The model parameters θ.

    Attributes:
        weights: The dynamics network's weights.
        context: The context as a vector, shape (context,).
    """

    weights: Weights
    context: np.ndarray


class Planner:
    """A sampling MPC. Plans are scored in the configured precision; the action is float32.

    Attributes:
        limits: The torque limits of plans. They may be set at any time, and `reset` keeps them.
        cem: The optimiser.
        start_state: The predicted state at the time when the last action takes effect.
    """

    def __init__(self, task: Task, checkpoint: Checkpoint, settings: Control) -> None:
        if settings.task not in TASKS:
            validate_task(task, checkpoint.dynamics)
        self.limits = TorqueLimits()
        self.cem = Cem(settings, len(task.robot.joints))
        self._sampling_backend = Backend(task, checkpoint, settings)
        self._float32_backend = Backend(
            task, checkpoint, replace(settings, precision="float32", device="cpu")
        )
        scorer = PlanScorer(task, checkpoint, settings)
        self._compute_returns = self._sampling_backend.compile_function(
            lambda *arguments: [scorer.compute_returns(*arguments)]
        )
        self._compute_returns_ahead = self._sampling_backend.compile_function(
            lambda model, start, plans, action: [
                scorer.compute_returns(model, _advance_state(model, start, action), plans)
            ],
            argument_count=2,
        )
        self._predict_state = self._float32_backend.compile_function(
            lambda *arguments: _advance_state(*arguments).motion.state
        )
        self._compute_action = self._float32_backend.compile_function(_compute_action_and_torques)
        self._rollout_start: tuple[tuple[np.ndarray, ...], np.ndarray | None]
        """The last plan's arguments of `prepare_rollout`, and the action that precedes the plan."""
        self.reset()

    def reset(self) -> None:
        """Clears the last plan and the last torques."""
        self.cem.reset()
        self._last_torques = 0 * self.cem.plan[:1]

    def plan(
        self,
        model: Model,
        state: State,
        memory: np.ndarray,
        pending_actions: Sequence[np.ndarray] = (),
    ) -> np.ndarray:
        """Optimises a plan, and returns its first action.

        Args:
            model: The adapted model.
            state: Centred state, with arrays of shape (1, values).
            memory: The task's memory, shape (1, memory_size).
            pending_actions: Sent actions that take effect first, in order, each (1, joints).

        Returns:
            The action that follows `pending_actions`, shape (1, joints).
        """
        inputs = self._prepare_inputs(model, state, memory, pending_actions)
        self._rollout_start = inputs, None
        self._optimise_plan(model, self._compute_returns, inputs)
        return self._compute_first_action(inputs)

    def plan_ahead(self, model: Model, memory: np.ndarray, action: np.ndarray) -> None:
        """Optimises the plan for the next step, whose state the model predicts.

        Args:
            model: The adapted model.
            memory: The task's memory after `action`, shape (1, memory_size).
            action: The action that is applied in `start_state`, shape (1, joints).
        """
        inputs = self._prepare_inputs(model, self.start_state, memory, ())
        self._rollout_start = inputs, action
        self._optimise_plan(model, self._compute_returns_ahead, (action, *inputs))

    def follow_plan(
        self,
        model: Model,
        state: State,
        memory: np.ndarray,
        pending_actions: Sequence[np.ndarray] = (),
    ) -> np.ndarray:
        """As `plan`, but returns the policy's action plus the first offset of `plan_ahead`."""
        inputs = self._prepare_inputs(model, state, memory, pending_actions)
        return self._compute_first_action(inputs)

    def predict_path(self) -> State:
        """Predicts the last plan's trajectory, as states with arrays of shape (horizon, values)."""
        inputs, last_action = self._rollout_start
        rollout_model, start = self._float32_backend.prepare_rollout(*inputs)
        if last_action is not None:
            start = _advance_state(rollout_model, start, last_action)
        states = rollout_model.run_rollout(start, self.cem.plan[:, None]).path.state
        if last_action is not None:
            states = start.motion.state.map(
                lambda first, rest: np.vstack([[first], rest[:-1]]), states
            )
        return states.select_rows((..., 0, slice(None)))

    def _prepare_inputs(
        self, model: Model, state: State, memory: np.ndarray, pending_actions: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, ...]:
        """Advances `state` to `start_state`, and returns the arguments of `prepare_rollout`."""
        self._float32_backend.set_weights(model.weights)
        fixed_inputs = model.context[None], as_float32([self.limits]), memory, self._last_torques
        for pending_action in pending_actions:
            state = State(*self._predict_state(pending_action, *fixed_inputs, *state))
        self.start_state = state
        return (*fixed_inputs, *state)

    def _optimise_plan(
        self,
        model: Model,
        compute_returns: Callable[..., list[np.ndarray]],
        inputs: Sequence[Array],
    ) -> None:
        self._sampling_backend.set_weights(model.weights)
        self.cem.optimise_plan(lambda plans: compute_returns(plans.swapaxes(0, 1), *inputs)[0])

    def _compute_first_action(self, inputs: tuple[np.ndarray, ...]) -> np.ndarray:
        action, torques = self._compute_action(self.cem.plan[:1], *inputs)
        if math.isfinite(torques.sum()):
            self._last_torques = torques
        return action


def _advance_state(rollout_model: RolloutModel, start: RolloutState, action: Array) -> RolloutState:
    """Applies an `action` that has been sent, and that the task's memory includes already."""
    _, next_state = rollout_model.step(start, action)
    return next_state._replace(memory=start.memory)


def _compute_action_and_torques(
    rollout_model: RolloutModel, start: RolloutState, offset: Array
) -> tuple[Array, Array]:
    action = rollout_model.compute_action(start, offset)
    return action, rollout_model.dynamics.compute_torques(start.motion, action)
