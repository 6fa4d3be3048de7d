"""Evaluates the model's prediction error on one measured transition, in a batch of contexts."""

from functools import lru_cache

import numpy as np

from mbmrl_ros.jit.program import Program
from mbmrl_ros.jit.simd import LANES
from mbmrl_ros.jit.symbols import wrap_opaque
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.dynamics import ModelBatch, Transition
from mbmrl_ros.models.inference import Likelihood, compute_likelihood
from mbmrl_ros.models.int8 import convert_precision
from mbmrl_ros.robot.state import State
from mbmrl_ros.utils.arrays import Array


class PredictionErrorEvaluator:
    """Traced programs that evaluate the meta-learned network on one transition.

    In each method, `contexts` has shape (rows, context size), the transition's states have one
    row, and each result has one row per context.
    """

    def __init__(self, checkpoint: Checkpoint, precision: str) -> None:
        self._dynamics = checkpoint.dynamics
        self._error_model, self._dynamics_network = (
            wrap_opaque(convert_precision(weights, precision), weights.output_count)
            for weights in (checkpoint.get_network("error_model"), checkpoint.meta)
        )
        self._batch_program = Program(self._trace_batch)
        self._error_program = Program(self._trace_errors)
        self._likelihood_program = Program(self._trace_likelihood)

    def make_batch(self, transition: Transition, contexts: np.ndarray) -> ModelBatch:
        """Returns `Dynamics.make_batch` of `transition` in each context."""
        before, action, after = transition
        return ModelBatch(*self._batch_program(contexts, action, *before, *after))

    def compute_errors(self, transition: Transition, contexts: np.ndarray) -> list[np.ndarray]:
        """Computes the velocity errors of the meta-learned network.

        Args:
            transition: A transition whose `action` and `before.action` have shape (rows, joints).
            contexts: Shape (rows, context size).

        Returns:
            The mean absolute error and the RMS error, in standard deviations of the targets,
            each of shape (rows,).
        """
        before, actions, after = transition
        before = before._replace(action=_pad_rows(before.action))
        norms = self._error_program(_pad_rows(contexts), _pad_rows(actions), *before, *after)
        return [norm[: len(contexts)] for norm in norms]

    def compute_likelihood(self, transition: Transition, contexts: np.ndarray) -> Likelihood:
        """Computes the likelihood of `transition` in each context.

        Args:
            transition: A transition with one action, shape (1, joints).
            contexts: The current estimate, then perturbations of it, shape (rows, context size).
        """
        before, action, after = transition
        fields = self._likelihood_program(
            contexts[:1], _pad_rows(contexts), action, *before, *after
        )
        return Likelihood._make([field[: len(contexts)] for field in fields])

    def _trace_batch(self, contexts: Array, action: Array, *state_fields: Array) -> ModelBatch:
        count = len(State._fields)
        transition = Transition(State(*state_fields[:count]), action, State(*state_fields[count:]))
        return self._dynamics.make_batch(transition, self._dynamics.context_space.split(contexts))

    def _trace_errors(self, *arrays: Array) -> tuple[Array, Array]:
        return self._trace_batch(*arrays).compute_error_norms(self._dynamics_network)

    def _trace_likelihood(
        self, estimated_context: Array, contexts: Array, *transition_arrays: Array
    ) -> Likelihood:
        dynamics = self._dynamics
        batch = self._trace_batch(contexts, *transition_arrays)
        # A joint that is estimated to be locked may still vibrate. That is not a model error.
        locked_mask = dynamics.context_space.split(estimated_context * contexts).lock
        velocity_targets = batch.targets[:, : dynamics.size]
        velocity_targets[:, dynamics.body.joints] *= 1 - locked_mask
        return compute_likelihood(self._error_model, self._dynamics_network, batch)


def _pad_rows(rows: np.ndarray) -> np.ndarray:
    """Pads `rows` to a multiple of `LANES` with copies of the first row.

    The copies move the 8-bit network's reference input towards that row, which then has the
    smallest quantization error.
    """
    return np.concatenate([rows, rows[:1].repeat(-len(rows) % LANES, 0)])


get_error_evaluator = lru_cache(8)(PredictionErrorEvaluator)
"""Returns the cached evaluator for a checkpoint and a precision.

Tracing takes several control periods, so a controller's components use one evaluator, and a reset
keeps it.
"""
