"""Array utilities that work on both NumPy arrays and torch tensors.

Numerical code is written once for both. The controller runs it on NumPy, without importing torch.
Training and CUDA planning run it on torch.
"""

import copy
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np

from mbmrl_ros.utils.errors import SettingError, require_train_extra

Array = Any
"""A NumPy array or a torch tensor."""


def library(array: Array) -> Any:
    """Returns the module, `numpy` or `torch`, whose functions accept `array`."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def to_numpy(array: Array) -> np.ndarray:
    """Returns `array` as a NumPy array. A tensor is detached and moved to the CPU."""
    return array if isinstance(array, np.ndarray) else array.detach().cpu().numpy()


def to_tensor(array: Array, device: str) -> Array:
    """Converts `array` to a float32 tensor on `device`, which is `cpu` or `cuda`."""
    require_train_extra(f"device:={device}")
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise SettingError("device is cuda, but torch finds no CUDA GPU; use device:=cpu")
    return torch.as_tensor(array, dtype=torch.float32, device=device)


def concatenate(parts: Sequence[Array]) -> Array:
    """Concatenates arrays of shape (..., n_i) into one of shape (..., sum of n_i)."""
    return library(parts[0]).concatenate(parts, -1)


def as_float32(values: object) -> np.ndarray:
    """Returns `values` as a C-contiguous float32 array, copying only if necessary."""
    return np.ascontiguousarray(values, np.float32)


class ArrayContainer:
    """Base class for objects whose constant arrays must match their inputs' library and device."""

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Returns a copy with `function` applied to each array, in nested containers too."""
        result = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, ArrayContainer):
                vars(result)[name] = value.map(function)
            elif isinstance(value, np.ndarray):
                vars(result)[name] = function(value)
        return result


def flatten_record(record: object) -> list[Array]:
    """Returns the leaves of nested tuples, in order."""
    if isinstance(record, tuple):
        return [leaf for field in record for leaf in flatten_record(field)]
    return [record]


def split_record[T](array: Array, template: T) -> T:
    """Splits the last axis of `array` into nested named tuples like `template`.

    Each leaf of `template` is a scalar or a vector, whose size is that of the result's leaf.
    """
    ends = np.cumsum([np.size(leaf) for leaf in flatten_record(template)])
    leaves = (array[..., start:end] for start, end in pairwise([0, *ends.tolist()]))

    def build_record(record: Any) -> Any:
        if not isinstance(record, tuple):
            return next(leaves)
        return type(record)(*map(build_record, record))

    return build_record(template)
