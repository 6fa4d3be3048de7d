"""Rollouts of the learned model, for planning and for actor-critic training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mbmrl_ros.models.actor_critic import ActorCritic, ContextFeatures
from mbmrl_ros.models.context import Context
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.models.network import Network
from mbmrl_ros.planning.limits import TorqueLimits
from mbmrl_ros.robot.state import Motion, State
from mbmrl_ros.tasks import Step, Task
from mbmrl_ros.utils.arrays import Array, library

MIN_HEALTHY_STRENGTH = 0.7
"""Motor strength above which a joint counts as healthy, so that it does not change the gait."""


class RolloutState(NamedTuple):
    """The Markov state of a rollout. Each array has shape (samples, values).

    Attributes:
        motion: The robot's state and its kinematics.
        memory: The task's memory.
        torques: The previous step's torques, as fractions of their limits. They are needed only
            with `TorqueLimits`.
    """

    motion: Motion
    memory: Array
    torques: Array = None


class Rollout(NamedTuple):
    """The result of `RolloutModel.run_rollout`.

    Attributes:
        path: The motion after each step, with arrays of shape (horizon, samples, values).
        end: The state after the last step.
        rewards: Sum of the rewards, shape (samples,). With an actor-critic they are discounted,
            and zero after a fall.
        terminal_discount: Factor on the rewards after the last step, shape (samples,).
    """

    path: Motion
    end: RolloutState
    rewards: Array
    terminal_discount: Array


@dataclass(frozen=True)
class RolloutModel:
    """A batched environment whose transitions come from the learned model.

    Attributes:
        task: Defines the objective and the memory.
        dynamics: Converts between states and the network's inputs and outputs.
        network: The dynamics network.
        context: The context in which transitions are predicted, with a row per sample.
        actor_critic: The policy and the critic, if any.
        context_features: The context as the actor-critic observes it, with a row per sample.
        limits: The torque limits that actions are clipped to, if any.
        state_hook: Applied to each predicted state.
    """

    task: Task
    dynamics: Dynamics
    network: Network
    context: Context
    actor_critic: ActorCritic | None
    context_features: ContextFeatures
    limits: TorqueLimits | None = None
    state_hook: Callable[[State], State] = lambda state: state

    def compute_policy_inputs(self, state: RolloutState) -> Array:
        """Returns the inputs of the policy and the critic, shape (samples, inputs)."""
        return self.context_features.compute_inputs(self.task, state.motion, state.memory)

    def compute_action(self, state: RolloutState, offset: Array) -> Array:
        """Converts one step of a plan to an action.

        Args:
            state: The current state.
            offset: Offset from the policy's action, or from 0 without one, (samples, joints).

        Returns:
            The action within `limits`, shape (samples, joints).
        """
        action = offset
        if self.actor_critic:
            inputs = self.compute_policy_inputs(state)
            action = offset + self.actor_critic.compute_action(inputs, self.context_features)
        action = action.clip(-1, 1)
        if self.limits is None:
            return action
        action = self.dynamics.drive.scale_action(action, self.limits.magnitude)
        min_torques, max_torques = self.limits.compute_bounds(state.torques)
        return self.dynamics.clip_action(state.motion, action, min_torques, max_torques)

    def step(self, state: RolloutState, action: Array) -> tuple[Step, RolloutState]:
        """Applies `action` (samples, joints), and returns the task's `Step` and the next state."""
        dynamics = self.dynamics
        torques = dynamics.compute_torques(state.motion, action)
        applied_torques = self.context.strength * torques
        predicted = dynamics.step(self.network, state.motion, action, self.context)
        motion = dynamics.compute_motion(self.state_hook(predicted))
        memory = self.task.record_state(self.task.remember(state.memory, action), state.motion)
        next_state = RolloutState(motion, memory, torques)
        return Step(state.memory, action, applied_torques, motion), next_state

    def run_rollout(self, state: RolloutState, plans: Array) -> Rollout:
        """Simulates `plans` (horizon, samples, joints), starting from `state`."""
        steps = []
        for offset in plans:
            step, state = self.step(state, self.compute_action(state, offset))
            steps.append(step)

        stack = library(plans).stack
        *step_fields, motions = zip(*steps, strict=True)
        path = Motion(*map(stack, zip(*motions, strict=True)))
        memories, actions, applied_torques = map(stack, step_fields)
        stacked_steps = Step(memories, actions, applied_torques, path)
        severity = compute_fault_severity(self.context.strength, self.context.lock)
        rewards = self.task.objective(stacked_steps, severity)
        if not self.actor_critic:
            return Rollout(path, state, rewards.sum(0), 1.0)
        discounts = (self.actor_critic.discount * self.task.compute_survival(path)).cumprod(0)
        discounted_sum = rewards[0] + (discounts[:-1] * rewards[1:]).sum(0)
        return Rollout(path, state, discounted_sum, discounts[-1])

    def compute_value(self, state: RolloutState) -> Array:
        """Returns the critic's value of `state`, shape (samples,), or 0 without an actor-critic."""
        if not self.actor_critic:
            return 0.0
        return self.actor_critic.compute_value(self.compute_policy_inputs(state))


def compute_fault_severity(strength: Array, lock: Array) -> Array:
    """From 0 for a healthy joint to 1 for a dead or locked one. All are (samples, joints)."""
    weakness = (1 - abs(strength) / MIN_HEALTHY_STRENGTH).clip(0)
    return (lock + weakness).clip(0, 1)
