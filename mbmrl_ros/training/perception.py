"""Training of the networks that read sensor data: estimator, error model and recurrent network."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from mbmrl_ros.models import inference
from mbmrl_ros.models.dynamics import Dynamics, Transition
from mbmrl_ros.models.estimator import FRAME_COUNT, Estimator
from mbmrl_ros.models.network import Network
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.state import State
from mbmrl_ros.training.domain_randomization import SENSOR_BIAS_KEYS
from mbmrl_ros.training.fitting import (
    compute_rate_decay,
    compute_robust_loss,
    make_mixed_precision_network,
    sample_recent_rows,
)
from mbmrl_ros.training.replay_buffer import ReplayBuffer
from mbmrl_ros.training.soap import Soap


@dataclass(frozen=True)
class PerceptionConfig:
    """Hyperparameters of `PerceptionTrainer`.

    Attributes:
        learning_rate: Before `rate_scale` is applied.
        estimator_batch_shape: Sequences per batch, and states per sequence.
        inference_batch_shape: The same for the error model and the recurrent network.
        max_noise_scale: Maximum sensor noise, in multiples of the robot's.
        nominal_offset_std: Std (rad) of a working encoder's offset.
        faulty_offset_std: Std (rad) of a faulty encoder's offset.
        faulty_encoder_fraction: Fraction of the encoders that are faulty.
        max_bias_scale: Maximum sensor bias, in multiples of that in the robot's `plant`.
        strength_std: Relative error of the strengths that the error model is given.
        max_trait_std: Maximum std of the error of the traits that it is given.
    """

    learning_rate: float = 2e-3
    estimator_batch_shape: tuple[int, int] = (96, 10)
    inference_batch_shape: tuple[int, int] = (48, 41)
    max_noise_scale: float = 1.5
    nominal_offset_std: float = 0.005
    faulty_offset_std: float = 0.2
    faulty_encoder_fraction: float = 0.01
    max_bias_scale: float = 1.8
    strength_std: float = 0.06
    max_trait_std: float = 0.3


CONFIG = PerceptionConfig()


class ObservationBatch(NamedTuple):
    """Recorded sequences with simulated sensor errors. Arrays are (sequences, steps, values).

    Attributes:
        rows: (sequences, steps) indices into the replay buffer.
        states: As the controller would measure or estimate them.
        context: True context, including the offsets of the faulty encoders.
        estimation_errors: The estimator's outputs minus their targets, if the robot has one.
    """

    rows: torch.Tensor
    states: State
    context: torch.Tensor
    estimation_errors: torch.Tensor | None


class TransitionBatch(NamedTuple):
    """Sequences from which to infer the context. Arrays are (sequences, steps, values).

    Attributes:
        transitions: With simulated sensor errors.
        context: True context.
        is_valid: False where a transition crosses an episode boundary.
    """

    transitions: Transition
    context: torch.Tensor
    is_valid: torch.Tensor


class PerceptionTrainer:
    """Updates the networks in `optimizers`. All arguments hold tensors on one device."""

    def __init__(
        self,
        robot: Robot,
        dynamics: Dynamics,
        estimator: Estimator | None,
        replay_buffer: ReplayBuffer,
        optimizers: dict[str, Soap],
    ) -> None:
        self._robot = robot
        self._dynamics = dynamics
        self._estimator = estimator
        self._replay_buffer = replay_buffer
        self._optimizers = optimizers
        self._noise_stds = [replay_buffer.age.new_tensor(std) for std in robot.sensor_noise]
        self._indices = torch.arange(len(replay_buffer.age), device=replay_buffer.age.device)

    def fit_estimator(self, update_count: int, rate_scale: float) -> None:
        """Fits the state estimator, if there is one. `rate_scale` multiplies the learning rate."""
        if not self._estimator:
            return
        for index in range(update_count):
            batch = self._sample_observations(*CONFIG.estimator_batch_shape)
            assert batch.estimation_errors is not None
            loss = compute_robust_loss(batch.estimation_errors)
            decay = compute_rate_decay(index, update_count)
            self._optimizers["estimator"].step(loss, CONFIG.learning_rate * rate_scale * decay)

    def fit_inference_networks(
        self, names: list[str], model: Network, update_count: int, rate_scale: float
    ) -> None:
        """Fits the networks that infer the context from the errors of `model`.

        Args:
            names: Any of `error_model` and `recurrent`.
            model: The frozen dynamics model.
            update_count: Gradient steps for each network.
            rate_scale: Factor on the learning rate.
        """
        loss_functions = {
            "error_model": self._compute_error_model_loss,
            "recurrent": self._compute_recurrent_loss,
        }
        for index in range(update_count):
            batch = self._sample_transitions()
            decay = compute_rate_decay(index, update_count)
            for name in names:
                optimizer = self._optimizers[name]
                network = make_mixed_precision_network(optimizer.weights)
                loss = loss_functions[name](network, model, batch)
                optimizer.step(loss, CONFIG.learning_rate * rate_scale * decay, max_norm=1.0)

    @torch.no_grad()
    def _sample_transitions(self) -> TransitionBatch:
        rows, states, context, _ = self._sample_observations(*CONFIG.inference_batch_shape)
        before = states.select_rows(np.s_[:, :-1])
        after = states.select_rows(np.s_[:, 1:])
        is_valid = self._replay_buffer.age[rows[:, 1:], None] > 0
        return TransitionBatch(Transition(before, after.action, after), context[:, 1:], is_valid)

    def _compute_error_model_loss(
        self, network: Network, model: Network, batch: TransitionBatch
    ) -> torch.Tensor:
        dynamics = self._dynamics
        context = dynamics.context_space.split(batch.context)
        if self._robot.plant:  # Adaptation does not find such a robot's exact context.
            strength_errors = CONFIG.strength_std * torch.randn_like(context.strength[:, :1])
            trait_stds = CONFIG.max_trait_std * torch.rand_like(context.strength[:, :1, :1])
            context = context._replace(
                strength=context.strength * (1 + strength_errors),
                traits=context.traits + trait_stds * torch.randn_like(context.traits[:, :1]),
            )
        model_batch = dynamics.make_batch(batch.transitions, context)
        loss = inference.compute_likelihood(network, model, model_batch).loss
        return (batch.is_valid[..., 0] * loss).mean() / dynamics.size

    def _compute_recurrent_loss(
        self, network: Network, model: Network, batch: TransitionBatch
    ) -> torch.Tensor:
        dynamics = self._dynamics
        contexts = dynamics.context_space
        nominal_context = contexts.split(contexts.nominal.expand_as(batch.context))
        model_batch = dynamics.make_batch(batch.transitions, nominal_context)
        errors = model_batch.compute_errors(model)
        inputs = inference.compute_recurrent_inputs(dynamics, model_batch, errors)
        hidden_states = [inputs.new_zeros(len(inputs), contexts.size + inference.HIDDEN_SIZE)]
        for step_inputs, is_valid in zip(inputs.unbind(1), batch.is_valid.unbind(1), strict=True):
            hidden_state = inference.step_recurrent_cell(network, hidden_states[-1], step_inputs)
            hidden_states.append(hidden_state * is_valid)
        inferred = torch.stack(hidden_states[1:], 1)[..., : contexts.size] + contexts.nominal
        squared_errors = contexts.split(batch.is_valid * (inferred - batch.context).square())
        fault_loss = squared_errors.strength + squared_errors.lock + 4 * squared_errors.offset
        return fault_loss.mean() + 0.02 * squared_errors.traits.nanmean().nan_to_num()

    def _sample_observations(self, sequence_count: int, step_count: int) -> ObservationBatch:
        buffer = self._replay_buffer
        dynamics = self._dynamics
        estimator = self._estimator
        history_length = FRAME_COUNT - 1 if estimator else 0
        step_indices = self._indices[: history_length + step_count]
        end_rows = sample_recent_rows(self._indices, sequence_count)
        rows = (end_rows[:, None] - step_indices.flip(0)).clamp(min=0)
        true_states = buffer.states.select_rows(rows)
        action = true_states.action
        context = buffer.context[rows]

        noise_scale = CONFIG.max_noise_scale * torch.rand_like(action[:, :1, :1])
        biased_states = self._add_sensor_biases(true_states)
        positions, velocities = (
            values + noise_scale * std * torch.randn_like(values)
            for values, std in zip(biased_states[:2], self._noise_stds, strict=True)
        )
        is_faulty = torch.rand_like(action[:, :1]) < CONFIG.faulty_encoder_fraction
        offset_std = torch.where(
            is_faulty, CONFIG.faulty_offset_std, CONFIG.nominal_offset_std * noise_scale
        )
        offset = offset_std * torch.randn_like(action[:, :1])
        context[..., dynamics.context_space.parts.offset] += offset
        noisy_states = biased_states._replace(positions=positions, velocities=velocities)
        states = dynamics.remove_encoder_offset(noisy_states, -offset)
        if not estimator:
            return ObservationBatch(rows, states.with_flat_floor(), context, None)

        masked_states = estimator.mask_unmeasured(states)
        selection = np.s_[:, history_length:]
        # At the start of an episode, its first frame is repeated.
        lags = step_indices[:FRAME_COUNT].minimum(buffer.age[rows[selection]].long()[..., None])
        frame_indices = step_indices[history_length:, None] - lags
        sequence_indices = self._indices[:sequence_count, None, None]
        frames = estimator.compute_frame(masked_states)[sequence_indices, frame_indices]
        network = make_mixed_precision_network(self._optimizers["estimator"].weights)
        estimates = network(frames.flatten(2))
        states = estimator.complete_state(masked_states.select_rows(selection), estimates)
        errors = estimates - estimator.compute_targets(biased_states.select_rows(selection))
        return ObservationBatch(rows[selection], states, context[selection], errors)

    def _add_sensor_biases(self, states: State) -> State:
        """Adds a random constant error to the encoders and the IMU of each sequence.

        The context does not contain these errors. So the floor is moved, to keep the clearance of
        each contact point, and the tilt of an IMU appears as a slope.

        Args:
            states: True states, with arrays of shape (sequences, steps, values).
        """
        dynamics = self._dynamics
        body = dynamics.body
        zero_error, imu_tilt, gyro_bias = (
            self._robot.plant.get(key, 0) for key in SENSOR_BIAS_KEYS
        )
        if not (zero_error or imu_tilt or gyro_bias):
            return states
        scales = CONFIG.max_bias_scale * torch.rand_like(states.action[:, :1, :1])

        def sample_errors(values: torch.Tensor, bound: float) -> torch.Tensor:
            return bound * scales * (2 * torch.rand_like(values[:, :1]) - 1)

        biased = dynamics.remove_encoder_offset(states, sample_errors(states.action, zero_error))
        true_heights, heights = (
            dynamics.contacts.compute_heights(each.positions) for each in (states, biased)
        )
        velocities = states.velocities.clone()
        angular_velocities = velocities[..., body.rotation_indices]
        velocities[..., body.rotation_indices] += sample_errors(angular_velocities, gyro_bias)
        tilt_errors = sample_errors(states.lean, imu_tilt)
        if not self._estimator:
            biased.positions[..., body.tilts] += tilt_errors
        return biased._replace(
            velocities=velocities,
            lean=states.lean + tilt_errors,
            ground=states.ground + heights - true_heights,
        )
