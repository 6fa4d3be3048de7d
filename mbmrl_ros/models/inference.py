"""The two networks for context inference: the error model and the recurrent cell.

Both read transitions as the sensors measured them.
"""

from typing import NamedTuple

from mbmrl_ros.models.dynamics import Dynamics, ModelBatch
from mbmrl_ros.models.network import Network
from mbmrl_ros.utils.arrays import Array, concatenate, library

MIN_ERROR_STD = 0.005
"""Lower bound on the predicted error std, in standard deviations of a target."""
NOMINAL_ERROR_STD = 0.1
"""Scale of the error model's bias and std outputs, in standard deviations of a target."""
DEGREES_OF_FREEDOM = 4
"""Degrees of freedom of the Student's t distribution assumed for the prediction errors."""
HIDDEN_SIZE = 48
"""Number of entries in the recurrent cell's hidden state, in addition to the context."""
ERROR_GAIN = 4.0
"""Factor on the prediction errors before arcsinh compresses them for the recurrent cell."""


class Likelihood(NamedTuple):
    """The likelihood of transitions under the dynamics model and the error model.

    Attributes:
        errors: Velocity errors, decorrelated and scaled to unit std, shape (..., coordinates).
        log_std: Sum of the logarithms of the predicted stds, shape (...).
        coordinate_losses: Each error's contribution to the loss, shape (..., coordinates).
        loss: Equation 2, the negative log-likelihood without its constant, shape (...).
    """

    errors: Array
    log_std: Array
    coordinate_losses: Array
    loss: Array


def compute_likelihood(
    error_model: Network, dynamics_network: Network, batch: ModelBatch
) -> Likelihood:
    """Computes the likelihood of each transition in `batch`.

    Prediction errors remain even in the true context. They are small in flight, large at a
    landing, and correlated between the joints of a leg.

    Args:
        error_model: Predicts, for each coordinate of a transition, the error's bias, its std,
            and its linear coupling to the errors of the preceding coordinates.
        dynamics_network: Predicts the targets of `batch`.
        batch: The transitions.
    """
    array_library = library(batch.inputs)
    coordinate_count = batch.targets.shape[-1] // 2
    predictions = (dynamics_network(batch.inputs) * batch.unlocked_mask)[..., :coordinate_count]

    outputs = error_model(concatenate([batch.inputs, predictions]))
    outputs = outputs.reshape(*predictions.shape[:-1], 2 + coordinate_count, coordinate_count)
    bias = outputs[..., 0, :]
    log_relative_std = outputs[..., 1, :]
    coupling = outputs[..., 2:, :]

    errors = predictions - batch.targets[..., :coordinate_count] + NOMINAL_ERROR_STD * bias
    decorrelated = errors + (array_library.tril(coupling, -1) * errors[..., None, :]).sum(-1)
    std = MIN_ERROR_STD + NOMINAL_ERROR_STD * array_library.exp(log_relative_std.clip(-6, 6))
    whitened = decorrelated / std
    log_std = array_library.log(std).sum(-1)
    log_terms = array_library.log1p(whitened**2 / DEGREES_OF_FREEDOM)
    coordinate_losses = (DEGREES_OF_FREEDOM + 1) / 2 * log_terms
    return Likelihood(whitened, log_std, coordinate_losses, log_std + coordinate_losses.sum(-1))


def compute_recurrent_inputs(dynamics: Dynamics, nominal_batch: ModelBatch, errors: Array) -> Array:
    """Builds the recurrent cell's inputs from transitions and the errors of θ* on them.

    Args:
        dynamics: The dynamics model.
        nominal_batch: The transitions, encoded in the nominal context.
        errors: The prediction errors of θ*, shaped as `nominal_batch.targets`.

    Returns:
        The inputs, shape (..., dynamics inputs + 2 * coordinates).
    """
    velocity_changes = nominal_batch.targets[..., : dynamics.size]
    velocity_errors = errors[..., : dynamics.size]
    compressed_errors = library(velocity_errors).arcsinh(ERROR_GAIN * velocity_errors)
    return concatenate([nominal_batch.inputs, velocity_changes, compressed_errors])


def step_recurrent_cell(network: Network, hidden: Array, inputs: Array) -> Array:
    """Advances the gated recurrent cell by one step.

    Args:
        network: The cell's network.
        hidden: The hidden state, shape (..., context size + HIDDEN_SIZE). Its first entries are
            the estimated context minus the nominal context.
        inputs: The result of `compute_recurrent_inputs` for one step.

    Returns:
        The next hidden state.
    """
    hidden_size = hidden.shape[-1]
    outputs = library(inputs).tanh(network(concatenate([inputs, hidden])))
    gate = (1 + outputs[..., :hidden_size]) / 2
    candidate = 2.5 * outputs[..., hidden_size:]
    return hidden + gate**2 * (candidate - hidden)
