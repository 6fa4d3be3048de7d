"""State estimation, model adaptation and planning, shared by nodes, evaluation and training."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mbmrl_ros.adaptation import BlendAdapter, load_adapter_class
from mbmrl_ros.adaptation.context_descent import ContextDescent
from mbmrl_ros.config.groups import Control
from mbmrl_ros.control.diagnosis import Diagnosis
from mbmrl_ros.control.fault_evidence import FaultEvidence
from mbmrl_ros.control.posture import PostureFeedback
from mbmrl_ros.control.velocity_integrator import VelocityIntegrator
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.context import Context
from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.models.prediction_error import get_error_evaluator
from mbmrl_ros.models.storage import load_checkpoint_task
from mbmrl_ros.planning.planner import Model, Planner
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.state import State
from mbmrl_ros.sensors.state_estimation import StateEstimator
from mbmrl_ros.utils.arrays import as_float32
from mbmrl_ros.utils.errors import ActionError

DIVERGENCE_FACTOR = 3.0
"""Adaptation has diverged once its error exceeds this factor times (1 + the error of θ*)."""
RESTING_SPEED = 0.25
"""The base rests while each of its velocities is below this, in m/s and rad/s."""


@dataclass(frozen=True)
class FaultTorqueLimits:
    """Torque limits of faulty joints, as fractions of the nominal limit.

    They are large enough to detect a joint's recovery, and too small to destabilise the robot then.

    Attributes:
        locked: Limit of a locked joint.
        dead: Limit of a dead motor.
        dead_strength: Strength below which a motor counts as dead. A stronger one is not limited.
    """

    locked: float = 0.12
    dead: float = 0.4
    dead_strength: float = 0.12


FAULT_TORQUE_LIMITS = FaultTorqueLimits()


class PredictionErrors(NamedTuple):
    """RMS errors on a transition not yet adapted on, in standard deviations of the targets.

    Attributes:
        adapted: Error of the adapted model.
        meta: Error of the meta-learned model θ*.
    """

    adapted: float = math.nan
    meta: float = math.nan


class Controller:
    """Estimates the state, adapts the model and plans an action. `ControlLoop` adds the timing.

    Its actions are those of the checkpoint's drive, whose reach may differ from `robot`'s.

    Attributes:
        adapter: The adapter whose model the planner uses.
        memory: The task's memory, shape (1, memory_size).
        diagnosis: The fault diagnosis.
        fallback_count: Number of times that adaptation has diverged and restarted from θ*.
    """

    def __init__(self, robot: Robot, checkpoint: Checkpoint, settings: Control) -> None:
        self.robot = robot
        self.checkpoint = checkpoint
        self.settings = settings
        self.task = load_checkpoint_task(checkpoint, settings, robot)
        self.kinematics = Kinematics(self.task.robot)
        self.planner = Planner(self.task, checkpoint, settings)
        is_statically_stable = not (robot.base or robot.is_biped)
        self._posture = PostureFeedback(self.kinematics) if is_statically_stable else None
        self._dynamics = checkpoint.dynamics
        self._context_space = checkpoint.dynamics.context_space
        self._state_estimator = StateEstimator(robot, checkpoint)
        self._error_evaluator = get_error_evaluator(checkpoint, settings.precision)
        self.reset()

    def reset(self) -> None:
        """Restores the controller's initial state."""
        self.restart_gait()
        self.diagnosis = Diagnosis(self.robot)
        self._fault_evidence = FaultEvidence(
            self.checkpoint, self.kinematics, self.settings.precision
        )
        self.fallback_count = 0
        self._reset_adapter()

    def restart_gait(self) -> None:
        """Clears the plan and the memory of past steps, but not the adapter or the diagnosis."""
        self.planner.reset()
        self.memory = as_float32(np.zeros((1, self.task.memory_size)))
        self._last_action = as_float32(np.zeros((1, len(self.robot.joints))))
        self._integrator = VelocityIntegrator(self.task.ranges, self.robot.dt)
        self._is_standing = False
        self._slope_tilt = np.zeros(len(self.robot.body.TILT_AXES))

    def set_k(self, k: float | str) -> None:
        """Sets the blend's `k` (0 to 1, or "auto") without resetting the adapter."""
        self.settings = replace(self.settings, k=k)
        self.adapter.settings = self.settings

    @property
    def context(self) -> Context:
        """The adapted context that the diagnosis reads."""
        context = self._hold_dead_motors(self._diagnosis_adapter.model.context)
        return self._context_space.split(context)

    @property
    def normalized_residual(self) -> float:
        """The recent prediction error in `context`, in multiples of the expected error."""
        return self._diagnosis_adapter.descent.normalized_residual

    def estimate_state(self, measured: np.ndarray, action: np.ndarray, is_first: bool) -> State:
        """Converts a measured state to the model's state, and estimates the unmeasured values.

        Args:
            measured: Measured state, laid out by `Robot.layout`.
            action: The action that led to `measured`, shape (1, joints).
            is_first: Whether the preceding states are unknown, so that history is discarded.

        Returns:
            The centred state, with arrays of shape (1, values).
        """
        state = self.kinematics.to_centred(measured, None if is_first else self._slope_tilt)
        state = self._state_estimator.estimate_state(state, action, np.array([is_first]))
        self._slope_tilt = np.fmax(np.fmin(state.lean[0], 1), -1)
        return state

    def evaluate_predictions(
        self, transition: Transition, delay_index: int
    ) -> tuple[np.ndarray, PredictionErrors]:
        """Computes the prediction errors on a transition whose actual action is uncertain.

        Args:
            transition: One transition, whose `action` and `before.action` (delays, joints) have a
                candidate per delay.
            delay_index: Row of the candidate action for the current delay estimate.

        Returns:
            The mean error for each candidate action, shape (delays,), and the RMS errors of the
            adapted and the meta-learned model for the candidate at `delay_index`.
        """
        model = self.adapter.model
        context_space = self._context_space
        delay_count = len(transition.action)

        # One batch. Row 0: the adapted context. Row 1: the nominal context. Both use the action at
        # `delay_index`. The remaining rows: the diagnosis context with each candidate action.
        distinct_contexts = np.array(
            [model.context, context_space.nominal, self._diagnosis_adapter.model.context]
        )
        row_contexts = context_space.round_locks(distinct_contexts).repeat((1, 1, delay_count), 0)
        rows = [delay_index, delay_index, *range(delay_count)]
        before, actions, after = transition
        before = before._replace(action=before.action.take(rows, 0))
        transitions = Transition(before, actions.take(rows, 0), after)
        mean_errors, rms_errors = self._error_evaluator.compute_errors(transitions, row_contexts)

        # The evaluator uses the meta-learned weights, so adapted weights need their own pass.
        if model.weights is not self.checkpoint.meta:
            batch = self._error_evaluator.make_batch(transitions, row_contexts)
            _, adapted_rms_errors = batch.compute_error_norms(model.weights)
            rms_errors[0] = adapted_rms_errors[0]

        delay_errors = mean_errors[2:]
        adapted_error, meta_error = rms_errors[:2].tolist()
        return delay_errors, PredictionErrors(adapted_error, meta_error)

    def adapt_model(self, transition: Transition, errors: PredictionErrors) -> None:
        """Adapts the model and updates the diagnosis, or restarts from θ* on divergence.

        Args:
            transition: The newest transition of the adaptation window.
            errors: The prediction errors on `transition` before this update.
        """
        self.adapter.adapt(transition)
        if self._diagnosis_adapter is not self.adapter:
            self._diagnosis_adapter.adapt(transition)
        model = self.adapter.model
        parameters = [model.context + self._diagnosis_adapter.model.context]
        parameters += [] if model.weights is self.checkpoint.meta else model.weights
        is_finite = all(math.isfinite(array.sum()) for array in parameters)
        if is_finite and errors.adapted <= DIVERGENCE_FACTOR * (1 + errors.meta):
            self._update_diagnosis(transition)
        else:
            self.fallback_count += 1
            self._reset_adapter()

    def act(
        self, state: State, command: np.ndarray, pending_actions: tuple[np.ndarray, ...] = ()
    ) -> np.ndarray:
        """Computes the next action. With a policy it follows `plan_ahead`; without one it plans.

        Args:
            state: Centred state, with arrays of shape (1, values).
            command: Commanded planar velocity (forward, left, yaw), in m/s and rad/s.
            pending_actions: Sent actions that take effect first, in order, each of shape (joints,).

        Returns:
            The action, shape (joints,).

        Raises:
            ActionError: If the action is not finite, even after adaptation restarts from θ*.
        """
        if self.settings.task == "follow":
            self._integrator.integrate_error(command - state.velocities[0, self.robot.body.travel])
            command = self._integrator.correct_command(command)
            self._is_standing = not command.any()
            base_speed = abs(state.velocities[0, : self.robot.body.size]).max()
            if self._is_standing and base_speed < RESTING_SPEED and self.checkpoint.has_ppo_policy:
                self.planner.cem.reset()  # The plan's noise would make a faulty robot creep.
            # With a faulty joint, the policy moves the base over the other feet on purpose.
            if self._posture and self._is_standing and not self.diagnosis.faults_by_joint:
                state = self._posture.correct_state(state)
        return self._call_with_fallback(
            lambda model: self._compute_action(model, state, command, pending_actions)
        )

    def plan_ahead(self) -> None:
        """Plans for the next call of `act`, from the state that the last action leads to.

        Raises:
            ActionError: If no plan's return is finite, even after adaptation restarts from θ*.
        """
        self._call_with_fallback(
            lambda model: self.planner.plan_ahead(model, self.memory, self._last_action)
        )

    def _update_diagnosis(self, transition: Transition) -> None:
        context = self._diagnosis_adapter.model.context
        accepted = self.diagnosis.accepted
        evidence = self._fault_evidence.compute_evidence(transition, context, accepted)
        self.diagnosis.update_alarms(evidence, self.context, self.normalized_residual)

    def _call_with_fallback[T](self, function: Callable[[Model], T]) -> T:
        """Calls `function` with the adapted model, and with θ* if that raises `ActionError`."""
        try:
            return function(self._get_planning_model())
        except ActionError:  # Finite adapted weights can still overflow in a rollout.
            self._reset_adapter()
            result = function(self._get_planning_model())
            self.fallback_count += 1
            return result

    def _get_planning_model(self) -> Model:
        weights, context = self.adapter.model
        if self.adapter is self._diagnosis_adapter:
            context = self._hold_dead_motors(context)
        return Model(weights, self._context_space.round_locks(context))

    def _hold_dead_motors(self, context: np.ndarray) -> np.ndarray:
        """Sets the motors that are diagnosed dead to zero strength while the robot stands.

        They are unobservable at rest, so their adapted strengths return towards θ*.
        """
        if self._is_standing:
            context = context.copy()
            self._context_space.split(context).strength[self.diagnosis.dead_mask] = 0
        return context

    def _compute_action(
        self,
        model: Model,
        state: State,
        command: np.ndarray,
        pending_actions: tuple[np.ndarray, ...],
    ) -> np.ndarray:
        dynamics = self._dynamics
        strength, lock, offset, _ = self._context_space.split(model.context[None])
        self.memory[0, self.robot.body.travel] = command

        # The planner works in true joint angles, so encoder offsets are removed and added back.
        pending_actions = tuple(
            dynamics.drive.shift_action(action[None], -offset) for action in pending_actions
        )
        corrected_state = dynamics.remove_encoder_offset(state, offset)
        select_action = self.planner.follow_plan if self.settings.guide else self.planner.plan
        planned_action = select_action(model, corrected_state, self.memory, pending_actions)

        limits = FAULT_TORQUE_LIMITS
        is_dead = abs(strength) < limits.dead_strength
        limited_action = planned_action
        if np.count_nonzero(lock + is_dead):
            max_torques = np.where(lock, limits.locked, np.where(is_dead, limits.dead, np.inf))
            limited_action = dynamics.clip_action(
                self.planner.start_state, planned_action, -max_torques, max_torques
            )
        action = as_float32(dynamics.drive.shift_action(limited_action, offset)[0])
        if not math.isfinite(action.sum()):
            joints = ", ".join(np.compress(~np.isfinite(action), list(self.robot.joints)))
            raise ActionError(
                f"the action is not finite for {joints}; "
                "check the state's values, the checkpoint, and any custom task or adapter"
            )
        self._last_action = limited_action
        memory = self.task.remember(self.memory, planned_action)
        self.memory = self.task.record_state(memory, self.planner.start_state)
        return action

    def _reset_adapter(self) -> None:
        """Restarts adaptation from θ*.

        The diagnosis needs a blend of the whole context. If the configured adapter is such a blend,
        one instance is used for both planning and diagnosis.
        """
        checkpoint = self.checkpoint
        settings = self.settings
        adapter_class = load_adapter_class(settings.adapter)
        is_shared = adapter_class is BlendAdapter and checkpoint.has_actor_critic
        diagnosis_settings = settings if is_shared else replace(settings, k="auto")
        self._diagnosis_adapter = BlendAdapter(
            checkpoint, diagnosis_settings, ContextDescent(checkpoint, settings)
        )
        self.adapter = self._diagnosis_adapter if is_shared else adapter_class(checkpoint, settings)
