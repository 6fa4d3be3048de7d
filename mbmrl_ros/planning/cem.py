"""The cross-entropy method, warm-started, with noise that is correlated in time."""

import math
from collections.abc import Callable

import numpy as np

from mbmrl_ros.config.groups import Control
from mbmrl_ros.utils.arrays import as_float32
from mbmrl_ros.utils.errors import ActionError

MIN_STD_FRACTION = 0.5
"""Lower bound on the sampling std, relative to `settings.spread`, so that it cannot collapse."""
WEIGHT_EPSILON = 1e-9
"""Added to each elite's advantage over the worst elite, so that equal returns get equal weights."""
NOISE_POOL_SIZE = 4096
"""Noise sequences beyond the sample count. All are drawn once, because drawing them is slow."""


def sample_correlated_noise(
    rng: np.random.Generator, shape: tuple[int, ...], correlation: float
) -> np.ndarray:
    """Samples float32 unit Gaussian noise with a lag-1 `correlation` along the first axis."""
    noise = rng.standard_normal(shape, dtype=np.float32)
    noise[1:] *= (1 - correlation**2) ** 0.5
    for step in range(1, len(noise)):
        noise[step] += correlation * noise[step - 1]
    return noise


class Cem:
    """Searches for the plan in [-1, 1]^(horizon × joints) with the highest return.

    Attributes:
        samples: Plans per iteration. It may be lowered at any time; at 0 the warm start is used.
        plan: The last plan, shape (horizon, joints).
    """

    def __init__(self, settings: Control, joint_count: int) -> None:
        self.settings = settings
        self.samples = settings.samples if settings.iterations else 0
        pair_count = (NOISE_POOL_SIZE + settings.samples + 1) // 2
        rng = np.random.default_rng(settings.planner_seed)
        noise = sample_correlated_noise(
            rng, (settings.horizon, joint_count, pair_count), settings.correlation
        )
        # Antithetic pairs, so that plans with equal returns cancel instead of biasing the mean.
        self._noise_pool = np.stack([noise, -noise], -1).reshape(settings.horizon, joint_count, -1)
        self.reset()

    def reset(self) -> None:
        """Clears the warm start, and reseeds the random generator."""
        self.plan = np.zeros(self._noise_pool.shape[:2], np.float32)
        self._rng = np.random.default_rng(self.settings.planner_seed)

    def optimise_plan(self, compute_returns: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Runs the CEM iterations, starting from the last plan shifted by one step.

        Args:
            compute_returns: Maps plans (horizon, samples, joints) to their returns (samples,).

        Returns:
            The new plan, shape (horizon, joints).

        Raises:
            ActionError: If no sampled plan has a finite return.
        """
        settings = self.settings
        samples = self.samples
        # At most half are elites: the mean of all antithetic pairs would equal the last plan.
        elite_count = min(math.ceil(settings.elites * samples / settings.samples), samples // 2)
        mean = np.zeros(self.plan.shape, np.float32)
        mean[:-1] = settings.warm_start * self.plan[1:]
        std: np.ndarray | float = settings.spread
        for iterations_left in reversed(range(settings.iterations if samples else 0)):
            start = 2 * self._rng.integers(NOISE_POOL_SIZE // 2)
            plans = std * self._noise_pool[..., start : start + samples]
            plans += mean[..., None]
            plans.clip(-1, 1, out=plans)
            returns = compute_returns(plans.swapaxes(1, 2))

            finite_indices = np.isfinite(returns).nonzero()[0]
            if not len(finite_indices):
                raise ActionError(
                    f"the predicted return is not finite for any of the {samples} sampled plans; "
                    "check the state's values, the checkpoint, and any custom task or adapter"
                )
            ranking = (-returns[finite_indices]).argsort(kind="stable")
            elite_indices = finite_indices[ranking[:elite_count]]
            elites = plans.take(elite_indices, -1)
            weights = returns[elite_indices] - returns[elite_indices[-1]] + WEIGHT_EPSILON
            mean = as_float32(elites @ (weights / weights.sum()))
            if iterations_left:
                std = np.maximum(elites.std(-1, keepdims=True), MIN_STD_FRACTION * settings.spread)
        self.plan = mean
        return mean
