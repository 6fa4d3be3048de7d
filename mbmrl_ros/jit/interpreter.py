"""The compiled interpreter loop. A register is a row with one float32 for each sample."""

import math
from typing import Any

import numpy as np

from mbmrl_ros.jit.simd import (
    LANES,
    compile_kernel,
    floor,
    is_greater,
    load,
    maximum,
    minimum,
    select,
    splat,
    sqrt,
    store,
)
from mbmrl_ros.jit.values import Operation

SCALE_ADD = -1
"""Opcode of `MULTIPLY_ADD` whose second operand is an immediate float32."""
MULTIPLY_ADD, DIVIDE, MAXIMUM, MINIMUM, GREATER, SQRT, FLOOR, SELECT, SINE, _ = map(int, Operation)
SINE_COEFFICIENTS = tuple(
    np.float32((-1) ** n * math.tau ** (2 * n + 1) / math.factorial(2 * n + 1)) for n in range(6)
)[::-1]
"""The Taylor series of sin(2πx) / x in x², highest power first. It is exact to 1e-7 up to 1/4."""


@compile_kernel
def _compute_sine(revolutions: Any) -> Any:
    """Returns sin(2π × `revolutions`), after reflecting the argument into [-1/4, 1/4]."""
    half = splat(np.float32(0.5))
    x = revolutions - floor(revolutions + half)
    x = maximum(minimum(x, half - x), splat(np.float32(-0.5)) - x)
    square = x * x
    polynomial = splat(SINE_COEFFICIENTS[0])
    for index in range(1, len(SINE_COEFFICIENTS)):
        polynomial = polynomial * square + splat(SINE_COEFFICIENTS[index])
    return x * polynomial


@compile_kernel
def execute_code(code: np.ndarray, registers: np.ndarray) -> None:
    """Executes `code` on `registers` in place.

    Args:
        code: (instructions, 5) int32: the opcode, the result register and three operand registers.
        registers: (registers, samples) float32, with a multiple of `LANES` samples.
    """
    block_count = registers.shape[1] // LANES
    vectors = registers.reshape(-1, LANES)
    immediates = code.view(np.float32)
    for i in range(len(code)):
        operation = code[i, 0]
        result = code[i, 1] * block_count
        a = code[i, 2] * block_count
        b = code[i, 3] * block_count
        c = code[i, 4] * block_count
        if operation == SCALE_ADD:
            factor = splat(immediates[i, 3])
            for j in range(block_count):
                store(vectors, result + j, load(vectors, a + j) * factor + load(vectors, c + j))
            continue
        for j in range(block_count):
            x = load(vectors, a + j)
            y = load(vectors, b + j)
            if operation == MULTIPLY_ADD:
                x = x * y + load(vectors, c + j)
            elif operation == MAXIMUM:
                x = maximum(x, y)
            elif operation == MINIMUM:
                x = minimum(x, y)
            elif operation == GREATER:
                x = is_greater(x, y)
            elif operation == DIVIDE:
                x = x / y
            elif operation == SELECT:
                x = select(x, y, load(vectors, c + j))
            elif operation == SINE:
                x = _compute_sine(x * splat(np.float32(1 / math.tau)) + y)
            else:
                x = sqrt(x) if operation == SQRT else floor(x)
            store(vectors, result + j, x)
