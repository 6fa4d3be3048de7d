"""Context inference with a recurrent network, as in ReBAL and RMA.

See "Learning to Adapt in Dynamic, Real-World Environments Through Meta-Reinforcement Learning" by
Nagabandi et al., and "RMA: Rapid Motor Adaptation for Legged Robots" by Kumar et al.
"""

import numpy as np

from mbmrl_ros.adaptation.base import Adapter
from mbmrl_ros.config.groups import Control
from mbmrl_ros.models import inference
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.models.prediction_error import get_error_evaluator


class RecurrentAdapter(Adapter):
    """Reads the context from the hidden state of the checkpoint's recurrent cell."""

    def __init__(self, checkpoint: Checkpoint, settings: Control) -> None:
        super().__init__(checkpoint, settings)
        self._cell = checkpoint.get_network("recurrent")
        self._error_evaluator = get_error_evaluator(checkpoint, settings.precision)
        hidden_size = checkpoint.dynamics.context_space.size + inference.HIDDEN_SIZE
        self._hidden_state = np.zeros((1, hidden_size), np.float32)

    def adapt(self, newest: Transition) -> None:
        dynamics = self.checkpoint.dynamics
        space = dynamics.context_space
        nominal_batch = self._error_evaluator.make_batch(newest, space.nominal[None])
        errors = nominal_batch.compute_errors(self.checkpoint.meta)
        inputs = inference.compute_recurrent_inputs(dynamics, nominal_batch, errors)
        self._hidden_state = inference.step_recurrent_cell(self._cell, self._hidden_state, inputs)
        context = space.nominal + self._hidden_state[0, : space.size]
        self.model = self.model._replace(context=context.clip(space.lower, space.upper))
