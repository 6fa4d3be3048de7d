"""The policy's loss: the negated λ-return of short rollouts in the learned model.

This is plain array code. `traced_gradient` differentiates it on the CPU, and `torch_gradient` on a
GPU.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mbmrl_ros.models.actor_critic import ActorCritic, ContextFeatures
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.models.network import Network
from mbmrl_ros.planning.rollout import RolloutModel, RolloutState
from mbmrl_ros.robot.state import Motion, State
from mbmrl_ros.tasks import Task
from mbmrl_ros.training.rollout_sampler import BATCH_SIZE, CONTEXT_NOISE, RolloutBatch
from mbmrl_ros.utils.arrays import Array, concatenate, library

type GradientClipper = Callable[[Array, Array], Array]
"""Maps `values` (rollouts, n) and a `scale` to equal values, whose gradient is clipped."""


@dataclass(frozen=True)
class RolloutLossConfig:
    """Hyperparameters of the policy's loss.

    Attributes:
        segment_steps: Steps between two evaluations of the critic along a rollout.
        return_lambda: λ of the λ-return, per segment.
        saturation_cost: Weight of the mean squared policy output, before tanh, at the first step.
        gradient_limit: Maximum norm of one rollout's state gradient, in multiples of the batch
            mean. Without it, the few rollouts that graze a contact dominate the update.
        swing_clearance: Height (m) above the floor from which a foot may land on another bump.
        divergence_threshold: Standard deviations from the training data beyond which a rollout
            is restarted.
    """

    segment_steps: int = 6
    return_lambda: float = 0.6
    saturation_cost: float = 0.01
    gradient_limit: float = 4.0
    swing_clearance: float = 0.035
    divergence_threshold: float = 10.0


CONFIG = RolloutLossConfig()


class RolloutStorage(NamedTuple):
    """The results of a batch of rollouts. The last six fields are the final state and memory.

    Attributes:
        critic_inputs: (rollouts, segments, inputs) at the start of each segment.
        returns: (rollouts, segments) λ-return from there, as a mean reward per step.
        is_alive: (rollouts,) nonzero unless the rollout has fallen or diverged.
    """

    critic_inputs: Array
    returns: Array
    is_alive: Array
    positions: Array
    velocities: Array
    lean: Array
    ground: Array
    action: Array
    memory: Array


def compute_rollout_loss(
    task: Task,
    dynamics: Dynamics,
    model: Network,
    actor_critic: ActorCritic,
    clip_gradient: GradientClipper,
    batch: RolloutBatch,
) -> tuple[Array, RolloutStorage]:
    """Runs `batch`, and returns each rollout's term (rollouts,) of the loss, and the results."""
    input_noise = iter(batch.input_noise.swapaxes(0, 1))
    output_noise = iter(batch.output_noise.swapaxes(0, 1))
    policy_inputs = []
    policy_outputs = []

    def evaluate_policy(inputs: Array) -> Array:
        policy_inputs.append(inputs)
        noisy_inputs = inputs + CONTEXT_NOISE.input_std * next(input_noise)
        policy_outputs.append(actor_critic.policy(noisy_inputs))
        return policy_outputs[-1]

    def evaluate_model(inputs: Array) -> Array:
        shifts = batch.output_shifts + CONTEXT_NOISE.model_std * next(output_noise)
        return model(inputs) * batch.output_scales + shifts

    def clip_state_gradient(state: State) -> State:
        scale = dynamics.scales.state_scale
        return state._replace(
            positions=clip_gradient(state.positions, scale[: -dynamics.size]),
            velocities=clip_gradient(state.velocities, scale[-dynamics.size :]),
        )

    contexts = dynamics.context_space
    rollout_model = RolloutModel(
        task,
        dynamics,
        evaluate_model,
        contexts.split(batch.context),
        ActorCritic(evaluate_policy, actor_critic.critic, actor_critic.discount),
        ContextFeatures.from_context(contexts.split(batch.estimated_context)),
        state_hook=clip_state_gradient,
    )
    start = RolloutState(dynamics.compute_motion(State(*batch[:5])), batch.memory)
    returns, end = _compute_returns(rollout_model, start, batch.action_noise.swapaxes(0, 1))
    returns = (1 - actor_critic.discount) * returns
    saturation = (policy_outputs[0] ** 2).sum(-1) / len(task.robot.joints)
    loss = CONFIG.saturation_cost * saturation - returns.sum(-1) / returns.shape[-1]

    array_library = library(loss)
    deviation = array_library.amax(abs(end.motion.standard), -1)
    is_alive = (deviation < CONFIG.divergence_threshold) & (task.compute_survival(end.motion) > 0)
    critic_inputs = array_library.stack(policy_inputs[:: CONFIG.segment_steps], 1)
    storage = RolloutStorage(critic_inputs, returns, is_alive, *end.motion.state, end.memory)
    return loss / BATCH_SIZE, storage


def clip_gradients(gradients: Array, scale: Array, compute_mean: Callable[[Array], Array]) -> Array:
    """Limits each rollout's gradient to `CONFIG.gradient_limit` times the mean norm.

    Args:
        gradients: (rollouts, values). A non-finite row becomes 0, so that a singular derivative
            in one rollout does not void the update.
        scale: Std of the last values, which are those that count towards the norm.
        compute_mean: Averages a (rollouts, 1) array over the batch.
    """
    array_library = library(gradients)
    norms = (gradients[:, -len(scale) :] ** 2 @ scale**2)[:, None] ** 0.5
    is_finite = norms < math.inf
    max_norm = CONFIG.gradient_limit * compute_mean(array_library.where(is_finite, norms, 0))
    return array_library.where(is_finite, gradients * (max_norm / (norms + 1e-20)).clip(max=1), 0)


def _compute_returns(
    rollout_model: RolloutModel, state: RolloutState, action_noise: Array
) -> tuple[Array, RolloutState]:
    """Returns the (rollouts, segments) λ-return from each segment's start, and the final state."""
    segments = []
    for start in range(0, len(action_noise), CONFIG.segment_steps):
        segment = rollout_model.run_rollout(state, action_noise[start:][: CONFIG.segment_steps])
        segments.append(segment)
        state = segment.end._replace(motion=_resample_bumps(segment.end.motion))

    returns: list[Array] = []
    for _, end, rewards, terminal_discount in reversed(segments):
        value = rollout_model.compute_value(end)
        bootstrap = value + CONFIG.return_lambda * (returns[0] - value) if returns else value
        returns.insert(0, rewards + terminal_discount * bootstrap)
    return library(action_noise).stack(returns, 1), state


def _resample_bumps(motion: Motion) -> Motion:
    """Gives each contact point in swing the ground height of the preceding contact point."""
    ground = motion.ground
    array_library = library(ground)
    next_ground = concatenate([ground[:, -1:], ground[:, :-1]])
    clearance = motion.heights - array_library.maximum(next_ground, ground)
    is_swinging = clearance > CONFIG.swing_clearance
    return motion._replace(ground=array_library.where(is_swinging, next_ground, ground))
