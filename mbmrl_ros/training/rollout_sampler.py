"""Initial states and noise for the model-based rollouts that train the actor-critic."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mbmrl_ros.models.context import Context
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.planning.cem import sample_correlated_noise
from mbmrl_ros.tasks import Task
from mbmrl_ros.training.replay_buffer import ReplayBuffer
from mbmrl_ros.utils.arrays import Array

BATCH_SIZE = 192
"""Rollouts per update."""
NOISE_POOL_SIZE = 1 << 15
"""Gaussian values per step that are drawn in advance, because drawing them on demand is slow."""


@dataclass(frozen=True)
class ContextNoise:
    """Randomization of the rollouts. Probabilities are per rollout and update.

    Attributes:
        restart_probability: That a rollout restarts from a recorded state.
        new_faults_probability: That a restarted rollout gets the faults of another state.
        new_command_probability: That a restarted rollout gets a random command.
        undetected_probability: That the estimated context has only part of the faults, or none.
        false_lock_probability: That the estimated context has a false lock, per joint.
        strength_std: Of the error in the estimated strengths.
        trait_std: Of the error in the estimated traits.
        input_std: Of the noise on the policy inputs.
        model_std: Of the noise on the model outputs, so that the policy cannot overfit them.
        bias_probability: That the model outputs get a scale error; separately, a shift.
        bias_scale_std: Of that scale error.
        bias_shift_std: Of that shift.
        action_correlation: Of the exploration noise between consecutive steps. Large,
            low-frequency noise escapes poor gaits.
    """

    restart_probability: float = 0.15
    new_faults_probability: float = 0.3
    new_command_probability: float = 0.3
    undetected_probability: float = 0.07
    false_lock_probability: float = 0.002
    strength_std: float = 0.08
    trait_std: float = 0.3
    input_std: float = 0.03
    model_std: float = 0.03
    bias_probability: float = 0.1
    bias_scale_std: float = 0.12
    bias_shift_std: float = 0.05
    action_correlation: float = 0.8


CONTEXT_NOISE = ContextNoise()


class RolloutBatch(NamedTuple):
    """Everything random in a batch of rollouts. Each array is (rollouts, values) unless stated.

    The first five fields are those of `State`.

    Attributes:
        memory: Task memory.
        context: True context, which the model reads.
        estimated_context: Context that the policy and the critic read.
        output_scales: Factors on the model outputs.
        output_shifts: Offsets on the model outputs.
        output_noise: (rollouts, steps, model outputs) with unit std.
        input_noise: (rollouts, steps, policy inputs) with unit std.
        action_noise: (rollouts, steps, joints) time-correlated exploration noise.
    """

    positions: Array
    velocities: Array
    lean: Array
    ground: Array
    action: Array
    memory: Array
    context: Array
    estimated_context: Array
    output_scales: Array
    output_shifts: Array
    output_noise: Array
    input_noise: Array
    action_noise: Array


class RolloutSampler:
    """A batch of rollouts that continue from one update to the next until they fall or restart.

    Args:
        task: Provides the commands and the fall conditions.
        dynamics: On NumPy arrays.
        initial_states: Recorded states in which rollouts may start.
        input_shape: Steps per rollout, and policy inputs per step.
        action_std: Of the exploration noise.
        rng: Source of all randomness.
    """

    def __init__(
        self,
        task: Task,
        dynamics: Dynamics,
        initial_states: ReplayBuffer,
        input_shape: tuple[int, int],
        action_std: float,
        rng: np.random.Generator,
    ) -> None:
        self._task = task
        self._dynamics = dynamics
        self._initial_states = initial_states
        self._rng = rng
        step_count, self._input_count = input_shape

        survival = task.compute_survival(dynamics.compute_motion(initial_states.states))
        upright_rows = np.flatnonzero(survival > 0)
        self._initial_rows = upright_rows if len(upright_rows) else np.arange(len(survival))
        pool_shape = (step_count, NOISE_POOL_SIZE + BATCH_SIZE * self._input_count)
        self._noise_pool = rng.standard_normal(pool_shape, np.float32)
        correlation = CONTEXT_NOISE.action_correlation
        self._action_noise_pool = action_std * sample_correlated_noise(rng, pool_shape, correlation)
        self._current = self._sample_initial_conditions()
        self._is_alive = np.zeros((BATCH_SIZE, 1), bool)

    def sample_batch(self) -> RolloutBatch:
        """Restarts the rollouts that have ended, and some others, and samples new noise for all."""
        is_continued = self._is_alive & ~self._sample_mask(CONTEXT_NOISE.restart_probability)
        self._current = [
            np.where(is_continued, current, initial)
            for current, initial in zip(
                self._current, self._sample_initial_conditions(), strict=True
            )
        ]
        context = self._dynamics.context_space.split(self._current[-1])
        estimated_context = np.hstack(self._sample_estimated_context(context))
        output_scales = 1 + self._sample_output_bias(CONTEXT_NOISE.bias_scale_std)
        output_shifts = self._sample_output_bias(CONTEXT_NOISE.bias_shift_std)
        noise = (
            self._sample_sequences(self._noise_pool, 2 * self._dynamics.size),
            self._sample_sequences(self._noise_pool, self._input_count),
            self._sample_sequences(self._action_noise_pool, context.lock.shape[1]),
        )
        return RolloutBatch._make(
            [*self._current, estimated_context, output_scales, output_shifts, *noise]
        )

    def continue_rollouts(self, is_alive: np.ndarray, *final_conditions: np.ndarray) -> None:
        """Starts the next batch where this one ended.

        Args:
            is_alive: (rollouts,) nonzero unless the rollout has fallen or diverged.
            final_conditions: The fields of `RolloutBatch` up to `memory`.
        """
        self._is_alive = is_alive[:, None] > 0
        self._current = [*final_conditions, self._current[-1]]

    def _sample_initial_conditions(self) -> list[np.ndarray]:
        """Returns the fields of `RolloutBatch` up to `context`, from random recorded states."""
        buffer = self._initial_states
        rows, fault_rows = self._rng.choice(self._initial_rows, (2, BATCH_SIZE))
        commands = self._task.random_commands(BATCH_SIZE, self._rng)

        context = buffer.context[rows]
        faults = slice(self._dynamics.context_space.parts.lock.stop)
        has_new_faults = self._sample_mask(CONTEXT_NOISE.new_faults_probability)
        np.copyto(context[:, faults], buffer.context[fault_rows, faults], where=has_new_faults)

        memory = buffer.memory[rows]
        has_new_command = self._sample_mask(CONTEXT_NOISE.new_command_probability)
        np.copyto(memory[:, self._task.body.travel], commands, where=has_new_command)
        return [*buffer.states.select_rows(rows), memory, context]

    def _sample_estimated_context(self, context: Context) -> Context:
        partial_fraction = self._rng.uniform(-1, 1, (BATCH_SIZE, 1)).clip(0)
        is_undetected = self._sample_mask(CONTEXT_NOISE.undetected_probability)
        detected_fraction = np.where(is_undetected, partial_fraction, 1.0)
        strength = 1 + detected_fraction * (context.strength - 1)
        strength += CONTEXT_NOISE.strength_std * self._sample_noise(strength.shape[1])
        is_false_lock = self._rng.random(context.lock.shape) < CONTEXT_NOISE.false_lock_probability
        return Context(
            abs(strength).clip(*self._dynamics.drive.STRENGTH_RANGE),
            np.maximum((detected_fraction * context.lock).round(), is_false_lock),
            context.offset,
            context.traits + CONTEXT_NOISE.trait_std * self._sample_noise(context.traits.shape[1]),
        )

    def _sample_output_bias(self, std: float) -> np.ndarray:
        is_biased = self._sample_mask(CONTEXT_NOISE.bias_probability)
        return is_biased * std * self._sample_noise(2 * self._dynamics.size)

    def _sample_noise(self, column_count: int) -> np.ndarray:
        """Returns (rollouts, column_count) unit Gaussian noise."""
        return self._sample_sequences(self._noise_pool, column_count)[:, -1]

    def _sample_sequences(self, pool: np.ndarray, column_count: int) -> np.ndarray:
        """Returns a (rollouts, steps, column_count) view of `pool`, with contiguous rollouts."""
        shape = (column_count, BATCH_SIZE)
        start = self._rng.integers(pool.shape[1] - math.prod(shape))
        window = pool[:, start : start + math.prod(shape)]
        return window.reshape(len(pool), *shape).transpose(2, 0, 1)

    def _sample_mask(self, probability: float) -> np.ndarray:
        return self._rng.random((BATCH_SIZE, 1)) < probability
