"""MOLe: a mixture of adapted models under a Chinese restaurant process prior, with online EM.

From "Deep Online Learning via Meta-Learning: Continual Adaptation for Model-Based RL" by
Nagabandi, Finn and Levine.
"""

import numpy as np

from mbmrl_ros.adaptation.base import Adapter
from mbmrl_ros.adaptation.blend import usual_descent
from mbmrl_ros.adaptation.descent import Theta
from mbmrl_ros.config.groups import Control
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.dynamics import Transition

CONCENTRATION = 1.0
"""Prior weight of a new model. An existing model's weight is its count of transitions."""
ONLINE_STEP_FRACTION = 0.25
"""Size of the M step, as a fraction of the K-shot step."""
MIN_STEP_FRACTION = 1e-3
"""A step that is a smaller fraction of the K-shot step is skipped."""


class MoleAdapter(Adapter):
    """Gives the planner the most probable model of a mixture.

    Attributes:
        models: The θ of each mixture component: the same parameters that the blend adapts. At
            `settings.mole_models` components, a new one replaces the one with the lowest count.
    """

    def __init__(self, checkpoint: Checkpoint, settings: Control) -> None:
        super().__init__(checkpoint, settings)
        self._descent = usual_descent(checkpoint, settings)
        self._candidate = self._descent.meta
        self.models = [self._candidate]
        self._transition_counts = [1.0]

    def adapt(self, newest: Transition) -> None:
        descent = self._descent
        descent.observe(newest, self._candidate)
        # The candidate was adapted on the previous window, like the models it is compared with.
        candidate_index = len(self.models)
        models = [*self.models, self._candidate]
        counts = [*self._transition_counts, CONCENTRATION]
        self._candidate = self._apply_step(descent.meta, 1.0)

        # E step. The candidate joins the mixture only if it is the most probable model.
        log_posteriors = np.log(counts) - [descent.compute_loss(model) for model in models]
        kept_indices = list(range(candidate_index))
        if log_posteriors.argmax() == candidate_index:
            if len(kept_indices) == self.settings.mole_models:
                kept_indices.remove(int(np.argmin(self._transition_counts)))
            kept_indices.append(candidate_index)
        kept_log_posteriors = log_posteriors[kept_indices]
        posteriors = np.exp(kept_log_posteriors - kept_log_posteriors.max())
        responsibilities = (posteriors / posteriors.sum()).tolist()

        # M step.
        self._transition_counts = [
            counts[index] + responsibility
            for index, responsibility in zip(kept_indices, responsibilities, strict=True)
        ]
        self.models = [
            self._apply_step(models[index], ONLINE_STEP_FRACTION * responsibility)
            for index, responsibility in zip(kept_indices, responsibilities, strict=True)
        ]
        self.model = descent.model(self.models[int(np.argmax(responsibilities))])

    def _apply_step(self, theta: Theta, step_fraction: float) -> Theta:
        """Returns `theta` after `step_fraction` of a gradient step on the window."""
        if step_fraction < MIN_STEP_FRACTION:
            return theta
        return theta - self._descent.step(theta) * step_fraction
