"""Matrix products with 8-bit operands, for a block of `LANES` samples.

Dot products accumulate in 16 bits, which on AVX2 gives over three times the throughput of float32.
They cannot overflow: by Cauchy-Schwarz, a dot product is at most the product of the norms of the
two quantized vectors, and the quantization scales keep that product below 2¹⁵.
"""

import math

import numpy as np

from mbmrl_ros.jit.simd import (
    LANES,
    allocate_aligned,
    compile_kernel,
    has_nonzero,
    load,
    multiply_byte_pairs,
    pack_bytes,
    splat,
    sqrt,
    store,
    to_floats,
)

TILE_SIZE = 6
"""Number of units whose dot products are accumulated together. More would spill AVX2 registers."""
INPUT_NORM = 127
"""Euclidean norm to which a sample's input is scaled before it is rounded."""
MAX_WEIGHT = 64
"""Largest quantized weight. It keeps the sum of two byte-weight products within 16 bits."""
ZERO_WORD = MAX_WEIGHT * 0x01010101
"""Four weights of 0. `MAX_WEIGHT` is added to each weight, to make it an unsigned byte."""
INT16_MAX = 32767
EPSILON = 1e-20
"""Prevents division by a zero norm."""


def quantize_matrix(matrix: np.ndarray) -> np.ndarray:
    """Quantizes a C-contiguous float32 `matrix` (inputs, units), with one scale per unit.

    Returns:
        int32 of shape (tiles, input pairs + 1, TILE_SIZE). Each value holds one unit's bytes for
        two consecutive inputs, in both of its halves. The last row holds the float32 scales.
    """
    input_count, unit_count = matrix.shape
    shape = (math.ceil(unit_count / TILE_SIZE), math.ceil(input_count / 2) + 1, TILE_SIZE)
    packed = np.empty(shape, np.int32)
    _pack_matrix(matrix, packed)
    return packed


def allocate_scratch(width: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `block` and `byte_pairs` for `multiply_block`, for up to `width` inputs or units."""
    row_count = width + TILE_SIZE
    block = allocate_aligned(row_count, LANES, np.float32)
    return block, allocate_aligned(row_count, LANES, np.int16)


@compile_kernel
def multiply_block(
    packed: np.ndarray, input_count: int, block: np.ndarray, byte_pairs: np.ndarray
) -> None:
    """Replaces the inputs in `block` (rows, LANES) with their products with a quantized matrix.

    Args:
        packed: The result of `quantize_matrix`.
        input_count: The matrix's number of inputs.
        block: One row per input on entry, and one per unit on return.
        byte_pairs: Scratch for the quantized inputs and their indices, shaped as `block`.
    """
    pair_count = packed.shape[1] - 1
    scales = packed.view(np.float32)
    store(block, input_count, splat(np.float32(0)))
    squared_norm = splat(np.float32(EPSILON))
    for pair in range(pair_count):
        even = load(block, 2 * pair)
        odd = load(block, 2 * pair + 1)
        squared_norm = squared_norm + (even * even + odd * odd)

    # Each sample has its own scale. Pairs that are zero in all samples are skipped: those are
    # inputs that all samples share, and units that the ReLU turns off.
    sample_scale = sqrt(squared_norm) * splat(np.float32(1 / INPUT_NORM))
    inverse_scale = splat(np.float32(1)) / sample_scale
    active_pairs = byte_pairs[pair_count:].reshape(-1).view(np.uint16)
    active_count = 0
    offset = splat(np.int16(0))
    for pair in range(pair_count):
        low_byte = load(block, 2 * pair) * inverse_scale
        high_byte = load(block, 2 * pair + 1) * inverse_scale
        byte_pair = pack_bytes(low_byte, high_byte)
        store(byte_pairs, active_count, byte_pair)
        active_pairs[active_count] = pair
        active_count += has_nonzero(byte_pair)
        offset = offset - multiply_byte_pairs(byte_pair, np.int32(ZERO_WORD))

    for tile in range(len(packed)):
        # One variable per unit of the tile keeps the accumulators in registers.
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = offset
        for index in range(active_count):
            byte_pair = load(byte_pairs, index)
            words = packed[tile, active_pairs[index]]
            sum0 = sum0 + multiply_byte_pairs(byte_pair, words[0])
            sum1 = sum1 + multiply_byte_pairs(byte_pair, words[1])
            sum2 = sum2 + multiply_byte_pairs(byte_pair, words[2])
            sum3 = sum3 + multiply_byte_pairs(byte_pair, words[3])
            sum4 = sum4 + multiply_byte_pairs(byte_pair, words[4])
            sum5 = sum5 + multiply_byte_pairs(byte_pair, words[5])
        # A loop over the accumulators would compile to a jump table.
        unit = tile * TILE_SIZE
        row = pair_count
        store(block, unit, to_floats(sum0) * sample_scale * splat(scales[tile, row, 0]))
        store(block, unit + 1, to_floats(sum1) * sample_scale * splat(scales[tile, row, 1]))
        store(block, unit + 2, to_floats(sum2) * sample_scale * splat(scales[tile, row, 2]))
        store(block, unit + 3, to_floats(sum3) * sample_scale * splat(scales[tile, row, 3]))
        store(block, unit + 4, to_floats(sum4) * sample_scale * splat(scales[tile, row, 4]))
        store(block, unit + 5, to_floats(sum5) * sample_scale * splat(scales[tile, row, 5]))


@compile_kernel
def _pack_matrix(matrix: np.ndarray, packed: np.ndarray) -> None:
    input_count, unit_count = matrix.shape
    pair_count = packed.shape[1] - 1
    padded_count = len(packed) * TILE_SIZE
    squared_norms = np.zeros(unit_count, np.float32)
    max_magnitudes = np.zeros(unit_count, np.float32)
    for i in range(input_count):
        for unit in range(unit_count):
            squared_norms[unit] += matrix[i, unit] * matrix[i, unit]
            max_magnitudes[unit] = max(max_magnitudes[unit], abs(matrix[i, unit]))

    max_rounding_norm = 0.5 * math.sqrt(input_count)  # Rounding adds at most this to a norm.
    max_weight_norm = INT16_MAX / (INPUT_NORM + max_rounding_norm) - max_rounding_norm
    scales = np.zeros(padded_count, np.float32)
    for unit in range(unit_count):
        norm_scale = math.sqrt(squared_norms[unit]) / max_weight_norm
        scales[unit] = max(norm_scale, max_magnitudes[unit] / MAX_WEIGHT) + EPSILON

    inverse_scales = np.float32(1) / scales[:unit_count]
    words = np.zeros(padded_count, np.int32)
    for pair in range(pair_count):
        even_row = matrix[2 * pair]
        odd_row = matrix[min(2 * pair + 1, input_count - 1)]
        has_odd_row = np.float32(2 * pair + 1 < input_count)
        for unit in range(unit_count):
            low_byte = np.int32(np.rint(even_row[unit] * inverse_scales[unit]))
            high_byte = np.int32(np.rint(odd_row[unit] * inverse_scales[unit] * has_odd_row))
            words[unit] = (low_byte + 256 * high_byte) * 0x10001 + ZERO_WORD
        _store_row(words, packed, pair)
    _store_row(scales.view(np.int32), packed, pair_count)


@compile_kernel
def _store_row(words: np.ndarray, packed: np.ndarray, row: int) -> None:
    for tile in range(len(packed)):
        for column in range(TILE_SIZE):
            packed[tile, row, column] = words[tile * TILE_SIZE + column]
