"""The paper's adaptation step: gradient descent on all weights of the dynamics network."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from mbmrl_ros.adaptation.descent import Descent
from mbmrl_ros.config.groups import Control
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.dynamics import ModelBatch, Transition
from mbmrl_ros.models.network import Weights
from mbmrl_ros.planning.planner import Model

LIKELIHOOD_VARIANCE = 0.05
"""Variance of the likelihood of a normalized target."""


@dataclass(frozen=True)
class AutoKConfig:
    """Tuning constants of `k:=auto`, which maps an error score in [0, 1) to k.

    Attributes:
        half_score_error_ratio: The persistent error, in multiples of the training error, that
            gives a score of 0.5.
        time_constant: Time constant (s) of the score's moving average.
        score_knots: The averaged scores at which k is given. It is linear between them.
        k_knots: The k at each of `score_knots`. It stays below 1, so the weights decay to θ*.
    """

    half_score_error_ratio: float = 4.0
    time_constant: float = 0.2
    score_knots: tuple[float, ...] = (0.1, 0.3, 0.5)
    k_knots: tuple[float, ...] = (0.0, 0.8, 0.95)


AUTO_K = AutoKConfig()


class WeightDescent(Descent):
    """Adapts the dynamics network. Its θ is a `Weights`, and α is meta-learned for each weight."""

    def __init__(self, checkpoint: Checkpoint, settings: Control) -> None:
        super().__init__(checkpoint, settings)
        self.meta = checkpoint.meta
        self._recent_batches: deque[ModelBatch] = deque(maxlen=checkpoint.window)
        self._mean_error_score = 0.0

    def observe(self, newest: Transition, theta: Weights) -> None:
        nominal_context = self.dynamics.context_space.nominal[None]
        self._recent_batches.append(self.error_evaluator.make_batch(newest, nominal_context))
        self._window = ModelBatch(*map(np.concatenate, zip(*self._recent_batches, strict=True)))

    def step(self, theta: Weights) -> Weights:
        if len(self._recent_batches) < self.checkpoint.window:  # α was learned for a full window.
            return theta * 0
        step_sizes = self.checkpoint.get_network("step_sizes")
        return step_sizes * self.dynamics.compute_gradient(theta, self._window)

    def compute_loss(self, theta: Weights) -> float:
        mean_loss = self.dynamics.compute_loss(self._window.compute_errors(theta))
        return len(self._recent_batches) * mean_loss / LIKELIHOOD_VARIANCE

    def compute_auto_k(self) -> float:
        """Updates the error score, and returns a k that rises with it.

        While θ* is accurate, a high k only accumulates noise. While θ* has a persistent error, one
        step is too small, and the steps should accumulate. The score therefore uses the lag-1
        autocovariance of the error of θ*, to which uncorrelated sensor noise adds nothing.
        """
        last_two_errors = self._window.select_rows(slice(-2, None)).compute_errors(self.meta)
        autocovariance = max(0.0, float(last_two_errors.prod(0).mean()))
        half_score_error = AUTO_K.half_score_error_ratio * self.checkpoint.training_error
        error_score = autocovariance / (autocovariance + half_score_error**2)
        filter_steps = self.checkpoint.robot.count_steps(AUTO_K.time_constant)
        self._mean_error_score += (error_score - self._mean_error_score) / filter_steps
        return float(np.interp(self._mean_error_score, AUTO_K.score_knots, AUTO_K.k_knots))

    def model(self, theta: Weights) -> Model:
        return Model(theta, self.dynamics.context_space.nominal)
