"""Runs a traced function on thousands of samples: on all cores, or as one CUDA kernel."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from mbmrl_ros.jit.cuda import CudaKernel
from mbmrl_ros.jit.interpreter import execute_code
from mbmrl_ros.jit.program import TracedFunction, Workspace, allocate_workspace, trace_function
from mbmrl_ros.jit.simd import compile_kernel
from mbmrl_ros.utils.arrays import Array

MAX_BLOCK_SIZE = 256
"""Samples that a core computes at once, so that their registers stay in its cache."""


def _execute_code(code: np.ndarray, registers: np.ndarray) -> None:
    execute_code(code, registers)


_execute_concurrently = compile_kernel(_execute_code, releases_gil=True)


class BatchProgram:
    """A `Program` for float32 tensors of shape (samples, values). It is traced on the first call.

    The sample count must be a multiple of 32. Neither it nor the device may change.
    """

    def __init__(self, function: Callable[..., Sequence[Array]]) -> None:
        self._function = function
        self._kernel: CudaKernel | _CpuKernel | None = None

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        if not self._kernel:
            traced = trace_function(self._function, [tensor.shape[1:] for tensor in tensors])
            self._kernel = (
                CudaKernel(traced) if tensors[0].is_cuda else _CpuKernel(traced, len(tensors[0]))
            )
        return self._kernel(tensors)


class _CpuKernel:
    """Distributes blocks of samples among as many threads as torch uses."""

    def __init__(self, traced: TracedFunction, sample_count: int) -> None:
        self._block_size = math.gcd(sample_count, MAX_BLOCK_SIZE)
        thread_count = torch.get_num_threads()
        self._workspaces = [
            allocate_workspace(traced, self._block_size) for _ in range(thread_count)
        ]
        self._output_shapes = traced.output_shapes
        self._pool = ThreadPoolExecutor(thread_count)

    def __call__(self, tensors: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        arguments = [tensor.numpy() for tensor in tensors]
        results = [np.empty((len(tensors[0]), *shape), np.float32) for shape in self._output_shapes]
        starts = iter(range(0, len(arguments[0]), self._block_size))

        @np.errstate(all="ignore")
        def run_blocks(workspace: Workspace) -> None:
            for start in starts:
                rows = slice(start, start + self._block_size)
                views = workspace.run([array[rows] for array in arguments], _execute_concurrently)
                for result, view in zip(results, views, strict=True):
                    result[rows] = view

        list(self._pool.map(run_blocks, self._workspaces))
        return list(map(torch.from_numpy, results))
