"""The k-blend: K-shot adaptation at k = 0, continued adaptation at k = 1."""

from collections.abc import Callable

import numpy as np

from mbmrl_ros.adaptation.base import Adapter
from mbmrl_ros.adaptation.context_descent import ContextDescent
from mbmrl_ros.adaptation.descent import Descent, Theta
from mbmrl_ros.adaptation.weight_descent import WeightDescent
from mbmrl_ros.config.groups import Control
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.utils.arrays import Array


def blend_step(meta: Theta, previous: Theta, k: Array, step: Callable[[Theta], Theta]) -> Theta:
    """Applies the paper's equations 5 and 6. Meta-training differentiates through this function.

    Args:
        meta: The meta-learned parameters θ*.
        previous: The previous adapted parameters θ′ₜ₋₁.
        k: The weight of `previous`, in [0, 1]: a scalar, or one value per entry of θ.
        step: Maps θ to the gradient step α∇L(θ).

    Returns:
        The adapted parameters θ′ₜ.
    """
    blended = meta * (1 - k) + previous * k  # Equation 5
    return blended - step(blended)  # Equation 6


def usual_descent(checkpoint: Checkpoint, settings: Control) -> Descent:
    """Creates the default `Descent` for `checkpoint`.

    If the checkpoint has an actor-critic, the context adapts, because the actor-critic reads it
    too. Otherwise all weights of the dynamics network adapt.
    """
    descent_class = ContextDescent if checkpoint.has_actor_critic else WeightDescent
    return descent_class(checkpoint, settings)


class BlendAdapter(Adapter):
    """The paper's adapter: applies `blend_step` once per transition, with `settings.k`.

    Attributes:
        descent: Defines θ and its gradient step. The default is `usual_descent`.
    """

    def __init__(
        self, checkpoint: Checkpoint, settings: Control, descent: Descent | None = None
    ) -> None:
        super().__init__(checkpoint, settings)
        self.descent = descent or usual_descent(checkpoint, settings)
        self._theta = self.descent.meta
        self.k = 0.0 if isinstance(settings.k, str) else settings.k

    def adapt(self, newest: Transition) -> None:
        descent = self.descent
        descent.observe(newest, self._theta)
        k = descent.compute_auto_k() if isinstance(self.settings.k, str) else self.settings.k
        self._theta = blend_step(descent.meta, self._theta, k, descent.step)
        self.k = float(np.min(k))
        self.model = descent.model(self._theta)
