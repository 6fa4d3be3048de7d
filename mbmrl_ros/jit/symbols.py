"""Symbolic arrays of `Value`s. NumPy indexes and concatenates them; their arithmetic is traced.

A whole batch is traced as one sample, so the batch axis has length 1. Comparisons give 0 or 1.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mbmrl_ros.jit import values
from mbmrl_ros.jit.values import Call, Number, Value
from mbmrl_ros.utils.arrays import Array
from mbmrl_ros.utils.errors import TracingError

type Function = Callable[[Array], Array]

PRIMITIVE_FUNCTIONS: dict[Any, Any] = {
    np.add: np.frompyfunc(values.add, 2, 1, identity=0.0),
    np.subtract: np.frompyfunc(values.subtract, 2, 1),
    np.multiply: np.frompyfunc(values.multiply, 2, 1, identity=1.0),
    np.divide: np.frompyfunc(values.divide, 2, 1),
    np.floor_divide: np.frompyfunc(values.floor_divide, 2, 1),
    np.maximum: np.frompyfunc(values.maximum, 2, 1, identity=-math.inf),
    np.minimum: np.frompyfunc(values.minimum, 2, 1, identity=math.inf),
    np.logical_and: np.frompyfunc(values.logical_and, 2, 1, identity=1.0),
    np.logical_or: np.frompyfunc(values.logical_or, 2, 1, identity=0.0),
    np.greater: np.frompyfunc(values.is_greater, 2, 1),
    np.sqrt: np.frompyfunc(values.sqrt, 1, 1),
    np.floor: np.frompyfunc(values.floor, 1, 1),
    np.sin: np.frompyfunc(lambda angle: values.sine(angle, 0.0), 1, 1),
    np.cos: np.frompyfunc(lambda angle: values.sine(angle, 0.25), 1, 1),
    np.where: np.frompyfunc(values.select, 3, 1),
}
"""NumPy functions that are recorded as interpreter operations."""

COMPOSITE_FUNCTIONS: dict[Any, Callable[..., Array]] = {
    np.negative: lambda x: -1 * x,
    np.absolute: lambda x: np.maximum(x, -x),
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.conjugate: lambda x: x,
    np.power: lambda x, n: _compute_power(x, n),
    np.hypot: lambda x, y: np.sqrt(x * x + y * y),
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.tanh: lambda x: _compute_tanh(x),
    np.arctan2: lambda y, x: np.arctan(np.where(y, y / x, 0)) + (x < 0) * (1 - 2 * (y < 0)) * np.pi,
    np.sign: lambda x: (x > 0) - (x < 0),
    np.less: lambda x, y: np.greater(y, x),
    np.greater_equal: lambda x, y: 1 - (x < y),
    np.less_equal: lambda x, y: 1 - (x > y),
    np.not_equal: lambda x, y: (x > y) + (x < y),
    np.equal: lambda x, y: 1 - (x != y),
    np.logical_not: lambda x: np.where(x, 0, 1),
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.invert: np.logical_not,
    np.remainder: lambda x, y: x - y * (x // y),
    np.matmul: lambda x, y: _multiply_matrices(x, np.asanyarray(y)),
    np.dot: np.matmul,
    np.linalg.norm: lambda x, *, axis=None, keepdims=False: (
        (x * x).sum(axis, keepdims=keepdims) ** 0.5
    ),
    np.tril: lambda x, k=0: x * np.tril(np.ones(x.shape), k),
}
"""NumPy functions that are expressed through the others."""

EXTERNAL_FUNCTIONS: dict[Any, Function] = {
    np.exp: np.exp,
    np.log: lambda x: 1 / x,
    np.log1p: lambda x: 1 / (1 + x),
    np.arccos: lambda x: -1 / np.sqrt(1 - x * x),
    np.arcsin: lambda x: 1 / np.sqrt(1 - x * x),
    np.arctan: lambda x: 1 / (1 + x * x),
}
"""NumPy functions that the program calls at run time, each with its derivative."""


class Symbols(np.ndarray):
    """An object array of `Value`s and constants, which records the operations applied to it."""

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        (target,) = options.pop("out", [None])
        options.pop("dtype", None)
        if ufunc in PRIMITIVE_FUNCTIONS:
            result = _record_primitive(
                getattr(PRIMITIVE_FUNCTIONS[ufunc], method), *operands, **options
            )
        elif method == "__call__" and ufunc in COMPOSITE_FUNCTIONS:
            result = COMPOSITE_FUNCTIONS[ufunc](*operands, **options)
        elif method == "__call__" and ufunc in EXTERNAL_FUNCTIONS:
            result = _record_ufunc_call(ufunc, *operands, **options)
        else:
            raise TracingError(f"numpy.{ufunc.__name__} is unsupported")
        if target is None:
            return result
        target[...] = result
        return target

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in PRIMITIVE_FUNCTIONS:
            return _record_primitive(PRIMITIVE_FUNCTIONS[function], *args)
        if function in COMPOSITE_FUNCTIONS:
            return COMPOSITE_FUNCTIONS[function](*args, **kwargs)
        result = super().__array_function__(function, types, args, kwargs)
        return make_symbols(result) if isinstance(result, np.ndarray) else result

    @property  # type: ignore[misc]
    def real(self) -> Any:
        """Symbols are real numbers. NumPy's `var` and `std` read this attribute."""
        return self

    def astype(self, dtype: Any, **options: Any) -> Any:  # type: ignore[override]
        return (
            self.copy() if np.issubdtype(dtype, np.floating) else super().astype(dtype, **options)
        )

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:  # type: ignore[override]
        lower_bounded = self if min is None else np.maximum(self, min, out=out)
        return lower_bounded if max is None else np.minimum(lower_bounded, max, out=out)

    __bool__ = Value.__bool__


def make_symbols(elements: object) -> Array:
    """Returns `elements`, which are `Value`s or constants, as `Symbols`."""
    return np.asarray(elements, object).view(Symbols)


def record_call(
    function: Function, operands: Array, shape: tuple[int, ...], backward: Function | None = None
) -> Symbols:
    """Records a call that the program makes at run time, and returns its symbolic results.

    Args:
        function: Maps a (samples, operands) array to a (samples, results) array.
        operands: Symbols, which are flattened.
        shape: Shape of the symbolic results.
        backward: Maps the results' gradients to those of `operands`. It is traced.
    """

    def call_backward(gradients: list[Number]) -> list[Number]:
        assert backward
        return backward(make_symbols(gradients).reshape(shape)).ravel().tolist()

    flat_backward = call_backward if backward else None
    call = Call(function, operands.ravel().tolist(), math.prod(shape), flat_backward)
    return make_symbols(call.results).reshape(shape)


def wrap_opaque(function: Function, output_count: int) -> Function:
    """Wraps `function`, such as a network, so that a program calls it instead of tracing it."""
    return lambda x: (
        record_call(function, x, (1, output_count)) if isinstance(x, Symbols) else function(x)
    )


def _record_primitive(function: Callable[..., Array], *operands: Array, **options: Any) -> Array:
    return make_symbols(function(*(np.asarray(operand, object) for operand in operands), **options))


def _record_ufunc_call(ufunc: Any, operand: Array) -> Array:
    compute_derivative = EXTERNAL_FUNCTIONS[ufunc]
    return record_call(
        ufunc,
        operand,
        operand.shape,
        lambda gradient: np.where(gradient, gradient * compute_derivative(operand), 0),
    )


def _compute_tanh(x: Array) -> Array:
    """Evaluates a Padé approximant at x / 4, and doubles the argument twice. Accurate to 1e-6."""
    quarter = x.clip(-9, 9) / 4
    square = quarter * quarter
    result = quarter * (945 + square * (105 + square)) / (945 + square * (420 + 15 * square))
    for _ in range(2):
        result = result / (0.5 + 0.5 * result * result)
    return result


def _compute_power(base: Array, exponent: Array) -> Array:
    if isinstance(exponent, Symbols) or (exponent % 1 and exponent != 0.5):
        return np.exp(exponent * np.log(base))
    if exponent == 0.5:
        return np.sqrt(base)
    product = math.prod(abs(int(exponent)) * [base], start=np.ones_like(base))
    return product if exponent >= 0 else 1 / product


def _multiply_matrices(x: Array, y: Array) -> Array:
    if y.ndim == 1:
        return (x * y).sum(-1)
    return (x[..., None] * (y if x.ndim == 1 else y[..., None, :, :])).sum(-2)
