"""Fast evaluation of `Weights` with 8-bit products.

A reference input, the mean of the first `LANES` samples, is evaluated in float32. Only each
sample's deviation from it is quantized. All inputs of a layer share one rounding step, so each is
first scaled by the square root of its outgoing weights' norm over its expected std. That minimizes
the rounding error of the outputs. The norm of its incoming weights estimates the std.
"""

import numpy as np

from mbmrl_ros.jit.int8 import allocate_scratch, multiply_block, quantize_matrix
from mbmrl_ros.jit.program import BlockFunction
from mbmrl_ros.jit.simd import LANES, allocate_aligned, compile_kernel, load, maximum, splat, store
from mbmrl_ros.models.network import Network, Weights

MIN_NORM = 1e-6
"""Keeps the scale of a unit without weights finite and nonzero."""


def convert_precision(weights: Weights, precision: str) -> Network:
    """Returns a network that evaluates `weights` in `precision`: "int8" or "float32"."""
    return Int8Network(weights) if precision == "int8" else weights


class Int8Network(BlockFunction):
    """A network with quantized weights, and the scratch buffers to evaluate it."""

    def __init__(self, weights: Weights) -> None:
        self.set_weights(weights)

    def set_weights(self, weights: Weights) -> None:
        """Quantizes `weights`, which replace the current ones."""
        matrices = [np.ascontiguousarray(layer.matrix) for layer in weights.layers]
        width = max(max(matrix.shape) for matrix in matrices)
        biases = np.zeros((3, width), np.float32)
        scales = np.zeros((3, width), np.float32)
        packed_matrices = []
        input_stds: np.ndarray | float = 1.0
        for index, (matrix, bias) in enumerate(zip(matrices, list(weights)[1::2], strict=True)):
            squares = matrix * matrix
            scale = np.sqrt(np.sqrt(squares.sum(1)) / input_stds) + MIN_NORM
            input_stds = np.sqrt(squares.sum(0)) + MIN_NORM
            biases[index, : bias.size] = bias
            scales[index, : scale.size] = scale
            packed_matrices.append(quantize_matrix(matrix / scale[:, None]))
        references = allocate_aligned(4, width, np.float32)
        self._output_count = weights.output_count
        self._arguments = (
            *matrices,
            *packed_matrices,
            biases,
            scales,
            references,
            *allocate_scratch(width),
        )

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Maps float32 `inputs`, shape (samples, features), to shape (samples, outputs)."""
        sample_count = len(inputs)
        columns = np.ascontiguousarray(inputs.T)
        if sample_count % LANES:
            padded_count = sample_count + -sample_count % LANES
            columns = columns.take(np.arange(padded_count), 1, mode="wrap")
        outputs = np.empty((self._output_count, columns.shape[1]), np.float32)
        self.evaluate_columns(columns, outputs)
        return outputs.T[:sample_count]

    def evaluate_columns(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        _evaluate_network(inputs, outputs, *self._arguments)


@compile_kernel
def _evaluate_network(
    inputs: np.ndarray,
    outputs: np.ndarray,
    first_matrix: np.ndarray,
    second_matrix: np.ndarray,
    last_matrix: np.ndarray,
    first_packed: np.ndarray,
    second_packed: np.ndarray,
    last_packed: np.ndarray,
    biases: np.ndarray,
    scales: np.ndarray,
    references: np.ndarray,
    block: np.ndarray,
    byte_pairs: np.ndarray,
) -> None:
    """Evaluates the network on `LANES` samples at a time. Flat arguments are the fastest to pass.

    Let c be a unit's pre-activation for the reference input, and d a sample's deviation from c.
    The deviation of the unit's output is then relu(c + d) − relu(c).

    Args:
        inputs: Shape (features, samples). The sample count is a multiple of `LANES`.
        outputs: Output, shape (outputs, samples).
        first_matrix, second_matrix, last_matrix: Each layer's float32 weights.
        first_packed, second_packed, last_packed: Each layer's result of `quantize_matrix`.
        biases: One row per layer.
        scales: One row per layer, of factors on its inputs that its packed matrix divides by.
        references: Scratch for the reference input, and for each layer's c.
        block, byte_pairs: Scratch for `multiply_block`.
    """
    zero = np.float32(0)
    for i in range(len(inputs)):
        total = zero
        for sample in range(0, LANES, 2):
            total += inputs[i, sample] + inputs[i, sample + 1]
        references[0, i] = total / LANES
    _propagate_reference(first_matrix, biases, references, 0)
    _propagate_reference(second_matrix, biases, references, 1)
    _propagate_reference(last_matrix, biases, references, 2)

    for start in range(0, inputs.shape[1], LANES):
        for i in range(len(inputs)):
            deviation = load(inputs, (i, start)) - splat(references[0, i])
            store(block, i, deviation * splat(scales[0, i]))
        input_count = len(inputs)
        for layer, packed in enumerate((first_packed, second_packed)):
            multiply_block(packed, input_count, block, byte_pairs)
            input_count = len(last_matrix) if layer else len(second_matrix)
            for unit in range(input_count):
                reference = references[layer + 1, unit]
                activation = maximum(load(block, unit) + splat(reference), splat(zero))
                deviation = activation - splat(max(reference, zero))
                store(block, unit, deviation * splat(scales[layer + 1, unit]))
        multiply_block(last_packed, input_count, block, byte_pairs)
        for unit in range(len(outputs)):
            store(outputs, (unit, start), load(block, unit) + splat(references[3, unit]))


@compile_kernel
def _propagate_reference(
    matrix: np.ndarray, biases: np.ndarray, references: np.ndarray, layer: int
) -> None:
    """Computes row `layer` + 1 of `references` from row `layer`, in float32."""
    # Skipping the inputs that the ReLU zeroes halves the weights to read. NaN is not skipped.
    active_indices = np.empty(len(matrix), np.intp)
    active_count = 0
    for i in range(len(matrix)):
        active_indices[active_count] = i
        active_count += layer == 0 or not references[layer, i] <= 0

    unit_count = matrix.shape[1]
    for unit in range(unit_count):
        references[layer + 1, unit] = biases[layer, unit]
    if unit_count < LANES:
        for i in active_indices[:active_count]:
            for unit in range(unit_count):
                references[layer + 1, unit] += references[layer, i] * matrix[i, unit]
        return
    for first_unit in range(0, unit_count, LANES):
        start = min(first_unit, unit_count - LANES)
        total = load(biases, (layer, start))
        for index in range(active_count):
            i = active_indices[index]
            total = total + splat(references[layer, i]) * load(matrix, (i, start))
        store(references, (layer + 1, start), total)
