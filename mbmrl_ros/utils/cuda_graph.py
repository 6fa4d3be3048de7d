"""Replay of a torch function as a CUDA graph, which removes the cost of launching each kernel."""

from collections.abc import Callable
from typing import Any

import torch


class CudaGraphFunction:
    """Captures `function` at its first call with CUDA tensors. Other tensors are passed through.

    The arguments must keep their shapes, and `function` must not read values back to the host.
    Each call overwrites the results of the previous one.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *tensors: torch.Tensor) -> Any:
        if not tensors[0].is_cuda:
            return self._function(*tensors)
        if self._graph is None:
            self._inputs = [tensor.clone() for tensor in tensors]
            self._function(*self._inputs)  # Libraries cannot initialize during a capture.
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._results = self._function(*self._inputs)
        for buffer, tensor in zip(self._inputs, tensors, strict=True):
            buffer.copy_(tensor)
        self._graph.replay()
        return self._results
