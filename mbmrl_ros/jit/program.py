"""A traced and compiled function."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from mbmrl_ros.jit.compiler import CompiledProgram
from mbmrl_ros.jit.interpreter import execute_code
from mbmrl_ros.jit.simd import LANES, allocate_aligned
from mbmrl_ros.jit.symbols import Function, make_symbols
from mbmrl_ros.jit.trace_errors import annotate_trace_error
from mbmrl_ros.jit.values import Operation, Value
from mbmrl_ros.utils.arrays import Array

type Shape = tuple[int, ...]


class BlockFunction(ABC):
    """A called function that can read and write a program's registers without a copy."""

    @abstractmethod
    def evaluate_columns(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        """Both arrays are C-contiguous (values, samples), with a multiple of `LANES` samples."""


class TracedFunction(NamedTuple):
    """A compiled function, with the shape of one sample of each argument and each result."""

    compiled: CompiledProgram
    input_shapes: list[Shape]
    output_shapes: list[Shape]


class Workspace(NamedTuple):
    """The registers for one batch size, and views of them with the samples on the first axis.

    Attributes:
        registers: (registers, samples padded to a multiple of `LANES`).
        inputs: A view for each argument.
        stages: Instructions, and the call that follows them, which is bound to its registers.
        final_code: The instructions after the last stage.
        outputs: A view for each result.
    """

    registers: np.ndarray
    inputs: list[np.ndarray]
    stages: list[tuple[np.ndarray, Callable[[], None]]]
    final_code: np.ndarray
    outputs: list[np.ndarray]

    def run(
        self, arrays: Sequence[np.ndarray], execute: Callable[..., None] = execute_code
    ) -> list[np.ndarray]:
        """Returns `outputs` for the arguments `arrays`. The next run overwrites them."""
        registers = self.registers
        for view, array in zip(self.inputs, arrays, strict=True):
            view[...] = array
        for code, call_function in self.stages:
            execute(code, registers)
            call_function()
        execute(self.final_code, registers)
        return self.outputs


class Program:
    """Computes the results of `function` in float32. It is traced on the first call.

    Each argument and each result has the samples on its first axis. An argument with one row is
    broadcast to all samples. Any other value that `function` reads is fixed at trace time.
    """

    def __init__(self, function: Callable[..., Sequence[Array]]) -> None:
        self._function = function
        self._get_workspace: Callable[[int], Workspace] | None = None

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        if not self._get_workspace:
            traced = trace_function(self._function, [array.shape[1:] for array in arrays])
            self._get_workspace = cache(partial(allocate_workspace, traced))
        workspace = self._get_workspace(max(map(len, arrays)))
        return [view.copy("K") for view in workspace.run(arrays)]


def trace_function(
    function: Callable[..., Sequence[Array]], input_shapes: list[Shape]
) -> TracedFunction:
    """Compiles `function` for arguments whose samples have `input_shapes`."""
    arguments = list(map(_make_argument, input_shapes))
    inputs = _flatten_arrays(arguments)  # Before the function can modify them in place.
    with annotate_trace_error():
        results = function(*arguments)
        compiled = CompiledProgram(inputs, _flatten_arrays(results))
    return TracedFunction(compiled, input_shapes, [result.shape[1:] for result in results])


def _bind_function(
    function: Function, operands: np.ndarray, results: np.ndarray
) -> Callable[[], None]:
    """Returns a call that writes `function(operands)` to `results`. Both are register views."""
    if isinstance(function, BlockFunction) and len(operands) % LANES == 0:
        return partial(function.evaluate_columns, operands.T, results.T)

    def call_function() -> None:
        results[...] = function(operands)

    return call_function


def _make_argument(shape: Shape) -> Array:
    values = [Value(Operation.INPUT) for _ in range(math.prod(shape))]
    return make_symbols(values).reshape(1, *shape)


def _flatten_arrays(arrays: Sequence[Array]) -> list[Value]:
    return [value for array in arrays for value in array.ravel().tolist()]


def allocate_workspace(traced: TracedFunction, sample_count: int) -> Workspace:
    """Returns new registers in which `traced` runs on `sample_count` samples."""
    compiled, input_shapes, output_shapes = traced
    registers = allocate_aligned(compiled.register_count, sample_count, np.float32)
    for constant, register in compiled.constants.items():
        registers[register] = constant

    def make_views(first_register: int, shapes: Sequence[Shape]) -> list[np.ndarray]:
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        blocks = np.split(registers[first_register:, :sample_count], ends)
        return [
            block.T.reshape(sample_count, *shape)
            for block, shape in zip(blocks, shapes, strict=False)
        ]

    io_views = {
        sizes: make_views(compiled.io_register, [sizes[:1], sizes[1:]])
        for *_, sizes in compiled.stages
    }
    stages = [
        (code, _bind_function(function, *io_views[sizes]))
        for code, function, sizes in compiled.stages
    ]
    outputs = make_views(compiled.io_register, output_shapes)
    inputs = make_views(0, input_shapes)
    return Workspace(registers, inputs, stages, compiled.final_code, outputs)
