"""Fine-tuning, on bags alone, of a checkpoint that has an actor-critic.

Bags cover a small part of the training distribution: one or two gaits, few faults, and no ground
truth for an estimator. So only the dynamics model is trained, and only on its residual on the
bags. Its response to the context, and all other networks, are preserved.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from mbmrl_ros.config import Settings
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.dynamics import Dynamics, ModelBatch
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.training.domain_randomization import sample_faults, sample_robot_variation
from mbmrl_ros.training.fitting import compute_robust_loss, make_training_batch, select_rows_by_age
from mbmrl_ros.training.learner import VALIDATION_SIZE, Learner
from mbmrl_ros.training.replay_buffer import ReplayBuffer


@dataclass(frozen=True)
class FineTuningConfig:
    """Hyperparameters of fine-tuning.

    Attributes:
        batch_size: Transitions per update.
        learning_rate: Before `rate_scale` is applied.
        context_count: Number of random contexts to which the correction is extended.
        perturbation_std: Std of the noise on the normalized inputs at which the model is
            regularized toward its initial predictions.
        block_size: Consecutive rows that are on the same side of the validation split.
        validation_block_interval: One in this many blocks is held out for early stopping.
        validation_interval: Updates between two evaluations of the validation loss.
    """

    batch_size: int = 256
    learning_rate: float = 1e-3
    context_count: int = 1000
    perturbation_std: float = 0.7
    block_size: int = 25
    validation_block_interval: int = 5
    validation_interval: int = 20


CONFIG = FineTuningConfig()


class _Snapshot(NamedTuple):
    validation_loss: float
    weights: list[torch.Tensor]


class FineTuner(Learner):
    """A `Learner` that trains only the dynamics model of `initial_checkpoint`."""

    def __init__(self, robot: Robot, settings: Settings, initial_checkpoint: Checkpoint) -> None:
        if settings.task != "run":  # The actor-critic keeps the gait that it has learned.
            robot = replace(robot, follow=initial_checkpoint.robot.follow)
        super().__init__(robot, settings, initial_checkpoint, is_offline=True)
        self.trains_actor_critic = False
        self._initial_model = initial_checkpoint.meta.map(self._to_tensor)
        dynamics = initial_checkpoint.dynamics
        rng = np.random.default_rng(settings.seed)
        kinematics = Kinematics(robot)
        contexts = [
            dynamics.context_space.encode_faults(
                sample_robot_variation(kinematics, self.traits, rng)
                | sample_faults(kinematics, rng)
            )
            for _ in range(CONFIG.context_count)
        ]
        self._random_contexts = self._to_tensor(np.array(contexts))
        measured_mask = np.ones(dynamics.size)
        if robot.senses == "imu":
            measured_mask[robot.body.translation_indices] = 0
        self._measured_mask = self._to_tensor(np.tile(measured_mask, 2))

    def train_round(self, replay_buffer: ReplayBuffer, rate_scale: float) -> float:
        """Fits the dynamics model, and keeps the weights with the lowest validation loss.

        Args:
            replay_buffer: The transitions from the bags.
            rate_scale: Factor on the learning rate.

        Returns:
            The RMS validation error of the velocity changes, with 0 for unmeasured coordinates.
        """
        dynamics = self._make_dynamics().map(self._to_tensor)
        buffer = ReplayBuffer(*map(self._to_tensor, replay_buffer))
        rows = select_rows_by_age(buffer, 1)
        block_indices = torch.arange(len(rows), device=rows.device) // CONFIG.block_size
        is_held_out = block_indices % CONFIG.validation_block_interval == 0
        training_rows = rows[~is_held_out]
        validation = make_training_batch(dynamics, buffer, rows[is_held_out][-VALIDATION_SIZE:])

        best = self._take_snapshot(validation)
        for update in range(1, self.settings.fit_updates + 1):
            batch_rows = training_rows[torch.randint(len(training_rows), (CONFIG.batch_size,))]
            loss = self._compute_loss(dynamics, buffer, batch_rows)
            self._optimizers["meta"].step(loss, CONFIG.learning_rate * rate_scale)
            if update % CONFIG.validation_interval == 0 or update == self.settings.fit_updates:
                snapshot = self._take_snapshot(validation)
                if snapshot.validation_loss < best.validation_loss:
                    best = snapshot
        for tensor, best_tensor in zip(self._model, best.weights, strict=True):
            tensor.detach().copy_(best_tensor)
        errors = validation.compute_errors(self._model).detach() * self._measured_mask
        return float(errors[:, : dynamics.size].square().mean().sqrt())

    def train_final_networks(self, replay_buffer: ReplayBuffer) -> None:
        """Does nothing, since the other networks are preserved."""

    @torch.no_grad()
    def _take_snapshot(self, validation: ModelBatch) -> _Snapshot:
        """Returns the current validation loss, and a copy of the weights."""
        loss = compute_robust_loss(validation.compute_errors(self._model) * self._measured_mask)
        return _Snapshot(float(loss), [tensor.clone() for tensor in self._model])

    def _compute_loss(
        self, dynamics: Dynamics, buffer: ReplayBuffer, rows: torch.Tensor
    ) -> torch.Tensor:
        """Returns the regression loss on the initial model's predictions plus a correction.

        The correction is the residual on the recorded `rows`. It applies in the recorded context
        and in random contexts, and is zero on inputs with added noise.
        """
        batch = make_training_batch(dynamics, buffer, rows)
        residuals = batch.compute_errors(self._initial_model) * self._measured_mask
        context_rows = torch.randint(CONFIG.context_count, (CONFIG.batch_size,))
        context = dynamics.context_space.split(self._random_contexts[context_rows])
        relabelled = dynamics.make_batch(buffer.get_transitions(rows), context).inputs
        perturbed = relabelled + CONFIG.perturbation_std * torch.randn_like(relabelled)
        inputs = torch.cat([batch.inputs, relabelled, perturbed])
        targets = self._initial_model(inputs) - torch.cat([residuals, residuals, 0 * residuals])
        return compute_robust_loss(self._model(inputs) - targets)
