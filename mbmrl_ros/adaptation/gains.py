"""The k-blend, restricted to the motor strengths."""

import numpy as np

from mbmrl_ros.adaptation.blend import BlendAdapter
from mbmrl_ros.adaptation.context_descent import ContextDescent
from mbmrl_ros.config.groups import Control
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.context import Context


class GainAdapter(BlendAdapter):
    """Adapts the motor strengths. Both bounds of every other context entry are set to θ*."""

    def __init__(self, checkpoint: Checkpoint, settings: Control) -> None:
        descent = ContextDescent(checkpoint, settings)
        strength_mask = descent.context_space.to_vector(
            Context(strength=1, lock=0, offset=0, traits=0)
        )
        descent.lower = np.where(strength_mask, descent.lower, descent.meta)
        descent.upper = np.where(strength_mask, descent.upper, descent.meta)
        super().__init__(checkpoint, settings, descent)
