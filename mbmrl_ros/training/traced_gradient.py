"""The policy gradient on the CPU: one traced program, with 8-bit products in the backward pass.

On batches this small, torch's autograd takes about three times as long. The forward pass is in
float32, because a policy learns to compensate for the rounding errors of an 8-bit model.
"""

from functools import partial

import numpy as np
import torch

from mbmrl_ros.jit.gradients import compute_gradients
from mbmrl_ros.jit.int8 import allocate_scratch, multiply_block, quantize_matrix
from mbmrl_ros.jit.program import Program
from mbmrl_ros.jit.simd import LANES, allocate_aligned, compile_kernel, load, store, to_floats
from mbmrl_ros.jit.symbols import record_call
from mbmrl_ros.models.actor_critic import ActorCritic
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.models.network import Weights
from mbmrl_ros.tasks import Task
from mbmrl_ros.training.rollout_loss import RolloutStorage, clip_gradients, compute_rollout_loss
from mbmrl_ros.training.rollout_sampler import BATCH_SIZE, RolloutBatch
from mbmrl_ros.utils.arrays import Array, as_float32, to_numpy


class TracedPolicyGradient:
    """Differentiates `compute_rollout_loss` with respect to the policy's weights.

    Args:
        task: On NumPy arrays.
        dynamics: On NumPy arrays.
        model: The dynamics network's weights, as NumPy arrays.
        policy: Tensors, which may be updated in place between calls.
        critic: Likewise.
        discount: Discount factor per step.
    """

    def __init__(
        self,
        task: Task,
        dynamics: Dynamics,
        model: Weights,
        policy: Weights,
        critic: Weights,
        discount: float,
    ) -> None:
        self._policy = DifferentiableNetwork(policy.map(to_numpy), is_trained=True)
        self._critic = DifferentiableNetwork(critic.map(to_numpy))
        actor_critic = ActorCritic(self._policy, self._critic, discount)
        model_network = DifferentiableNetwork(model)

        def trace_rollouts(*arrays: Array) -> list[Array]:
            batch = RolloutBatch(*arrays)
            loss, storage = compute_rollout_loss(
                task, dynamics, model_network, actor_critic, _record_clipping, batch
            )
            # Depending on one input of each step keeps the policy's backward calls in the program.
            return [compute_gradients(loss, batch.input_noise[..., 0]), *storage]

        self._program = Program(trace_rollouts)

    @np.errstate(all="ignore")
    def __call__(self, batch: RolloutBatch) -> tuple[Weights, RolloutStorage]:
        """Returns the gradient as tensors, and the results of `batch` as NumPy arrays."""
        self._policy.reset()
        self._critic.reset()
        _, *storage = self._program(*batch)
        return self._policy.gradient, RolloutStorage(*storage)


class DifferentiableNetwork:
    """A network that a traced program can call, and backpropagate through.

    Args:
        weights: NumPy arrays. Call `reset` after they have changed.
        is_trained: Whether the backward calls accumulate `gradient`.

    Attributes:
        gradient: Tensors: the gradient with respect to `weights` since the last `reset`.
    """

    def __init__(self, weights: Weights, is_trained: bool = False) -> None:
        self._weights = weights
        self._is_trained = is_trained
        input_count, self._width = weights.first.matrix.shape
        self._scratch = allocate_scratch(max(input_count, self._width, weights.output_count))
        # Calls share these where they can, so that they stay in the CPU's cache.
        self._activations = self._allocate_hidden()
        self._hidden_gradients = self._allocate_hidden()
        self._ones = torch.ones(BATCH_SIZE)
        self.reset()

    def reset(self) -> None:
        """Quantizes the current weights for the backward pass, and clears `gradient`."""
        weights = self._weights
        self._transposes = [quantize_matrix(as_float32(layer.matrix.T)) for layer in weights.layers]
        self.gradient = weights.map(lambda array: torch.zeros(array.shape))

    def __call__(self, inputs: Array) -> Array:
        """Records a forward call for the symbols `inputs`, with its backward call."""
        *hidden_layers, last_layer = self._weights.layers
        activations = self._allocate_hidden() if self._is_trained else self._activations
        is_active = np.empty(activations.shape, np.int8)
        saved_inputs = np.empty((inputs.size, BATCH_SIZE), np.float32)
        layer_inputs = [torch.from_numpy(array) for array in (saved_inputs, *activations)]

        def run_forward(rows: np.ndarray) -> np.ndarray:
            columns = rows.T
            if self._is_trained:
                saved_inputs[...] = columns
            for layer, outputs, mask in zip(hidden_layers, activations, is_active, strict=True):
                columns = np.matmul(layer.matrix.T, columns, out=outputs)
                _apply_activation(columns, layer.bias[0], mask)
            return (last_layer.matrix.T @ columns + last_layer.bias.T).T

        def run_backward(rows: np.ndarray) -> np.ndarray:
            input_gradients = np.empty_like(saved_inputs)
            _backpropagate(
                rows.T,
                is_active,
                self._hidden_gradients,
                input_gradients,
                *self._transposes,
                *self._scratch,
            )
            if self._is_trained:
                self._accumulate_gradient(layer_inputs, [*self._hidden_gradients, rows.T])
            return input_gradients.T

        record_backward = partial(record_call, run_backward, shape=inputs.shape)
        return record_call(run_forward, inputs, (1, self._weights.output_count), record_backward)

    def _allocate_hidden(self) -> np.ndarray:
        rows = allocate_aligned(2 * self._width, BATCH_SIZE, np.float32)
        return rows.reshape(2, self._width, BATCH_SIZE)

    def _accumulate_gradient(
        self, layer_inputs: list[torch.Tensor], output_gradients: list[np.ndarray]
    ) -> None:
        """Both arguments have one (values, samples) array per layer."""
        for (matrix, bias), inputs, gradients in zip(
            self.gradient.layers, layer_inputs, map(torch.from_numpy, output_gradients), strict=True
        ):
            matrix.addmm_(inputs, gradients.T)
            bias[0].addmv_(gradients, self._ones)


def _record_clipping(values: Array, scale: np.ndarray) -> Array:
    """Returns equal symbols, whose gradient passes through `clip_gradients`."""
    record_mean = partial(record_call, lambda norms: norms.sum() / BATCH_SIZE, shape=(1, 1))
    clip = partial(clip_gradients, scale=scale, compute_mean=record_mean)
    return record_call(np.asarray, values, values.shape, clip)


@compile_kernel
def _apply_activation(values: np.ndarray, bias: np.ndarray, is_active: np.ndarray) -> None:
    """Adds `bias` to `values` (units, samples), applies the ReLU, and stores its mask."""
    for unit in range(len(values)):
        unit_bias = bias[unit]
        for sample in range(values.shape[1]):
            value = values[unit, sample] + unit_bias
            values[unit, sample] = np.float32(0) if value < 0 else value
            is_active[unit, sample] = value > 0


@compile_kernel
def _backpropagate(
    output_gradients: np.ndarray,
    is_active: np.ndarray,
    hidden_gradients: np.ndarray,
    input_gradients: np.ndarray,
    first_transpose: np.ndarray,
    second_transpose: np.ndarray,
    last_transpose: np.ndarray,
    block: np.ndarray,
    byte_pairs: np.ndarray,
) -> None:
    """Runs a network's backward pass on `LANES` samples at a time.

    Args:
        output_gradients: Shape (outputs, samples).
        is_active: 1 where a hidden unit is positive and otherwise 0, shape (2, units, samples).
        hidden_gradients: Output, with respect to their pre-activations, of the same shape.
        input_gradients: Output, shape (inputs, samples).
        first_transpose, second_transpose, last_transpose: Each layer's quantized transpose.
        block, byte_pairs: Scratch for `multiply_block`.
    """
    width = is_active.shape[1]
    for start in range(0, output_gradients.shape[1], LANES):
        row_count = len(output_gradients)
        for row in range(row_count):
            store(block, row, load(output_gradients, (row, start)))
        for layer, transpose in ((1, last_transpose), (0, second_transpose)):
            multiply_block(transpose, row_count, block, byte_pairs)
            row_count = width
            for unit in range(width):
                gradient = load(block, unit) * to_floats(load(is_active, (layer, unit, start)))
                store(block, unit, gradient)
                store(hidden_gradients, (layer, unit, start), gradient)
        multiply_block(first_transpose, width, block, byte_pairs)
        for row in range(len(input_gradients)):
            store(input_gradients, (row, start), load(block, row))
