"""Supervised fitting of the dynamics model, and the utilities that all trainers share."""

import torch
from llvmlite.binding import get_host_cpu_features

from mbmrl_ros.models.dynamics import Dynamics, ModelBatch
from mbmrl_ros.models.network import Network, Weights
from mbmrl_ros.training.replay_buffer import ReplayBuffer
from mbmrl_ros.training.soap import Soap

BATCH_SIZE = 1024
LEARNING_RATE = 2e-3
ROBUST_LOSS_THRESHOLD = 0.1
"""Normalized error above which the loss is linear, so that rare impacts do not dominate it."""
HAS_BFLOAT16 = get_host_cpu_features().get("avx512bf16", False)


def make_mixed_precision_network(weights: Weights) -> Network:
    """Returns a float32 network that uses bfloat16 inside if it runs on a CPU that supports it.

    On such CPUs bfloat16 is three times as fast.
    """
    if not (HAS_BFLOAT16 and weights.first.matrix.is_cpu):
        return weights
    converted = weights.map(torch.Tensor.bfloat16)
    return lambda inputs: converted(inputs.bfloat16()).float()


def make_frozen_network(weights: Weights) -> Network:
    """Returns a mixed-precision network that is differentiable only with respect to its inputs."""
    return make_mixed_precision_network(weights.map(torch.detach))


def sample_recent_rows(rows: torch.Tensor, count: int) -> torch.Tensor:
    """Samples `count` of `rows`, biased toward the later ones, where the robot performs best."""
    fractions = torch.rand(count, device=rows.device).sqrt()
    return rows[(len(rows) * fractions).long().clamp(max=len(rows) - 1)]


def select_rows_by_age(replay_buffer: ReplayBuffer, min_age: int) -> torch.Tensor:
    """Returns the free robot's states that end at least `min_age` consecutive transitions."""
    return torch.nonzero((replay_buffer.age >= min_age) & (replay_buffer.is_hanging == 0))[:, 0]


def compute_robust_loss(errors: torch.Tensor) -> torch.Tensor:
    """Returns the mean Charbonnier loss of `errors`."""
    return ((errors.square() + ROBUST_LOSS_THRESHOLD**2).sqrt() - ROBUST_LOSS_THRESHOLD).mean()


def compute_rate_decay(update_index: int, update_count: int) -> float:
    """Returns a learning rate factor: 1 for half of the updates, then falling linearly to 0."""
    return min(1, 2 * (1 - update_index / update_count))


def make_training_batch(
    dynamics: Dynamics, replay_buffer: ReplayBuffer, rows: torch.Tensor
) -> ModelBatch:
    """Returns the transitions that end in `rows`, in their true context."""
    context = dynamics.context_space.split(replay_buffer.context[rows])
    return dynamics.make_batch(replay_buffer.get_transitions(rows), context)


def fit_model(
    optimizer: Soap,
    dynamics: Dynamics,
    replay_buffer: ReplayBuffer,
    update_count: int,
    rate_scale: float,
) -> None:
    """Fits the weights of `optimizer` to recorded transitions in their true context.

    Args:
        optimizer: Holds the model's weights.
        dynamics: On tensors.
        replay_buffer: On tensors.
        update_count: Number of gradient steps.
        rate_scale: Factor on the learning rate.
    """
    rows = select_rows_by_age(replay_buffer, 1)
    for index in range(update_count):
        batch = make_training_batch(dynamics, replay_buffer, sample_recent_rows(rows, BATCH_SIZE))
        errors = batch.compute_errors(make_mixed_precision_network(optimizer.weights))
        learning_rate = LEARNING_RATE * rate_scale * compute_rate_decay(index, update_count)
        optimizer.step(compute_robust_loss(errors), learning_rate)
