"""The traced graph of scalar operations, with constant folding."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NoReturn

import numpy as np

from mbmrl_ros.utils.errors import TracingError


class Operation(IntEnum):
    """Opcodes of the graph's nodes."""

    MULTIPLY_ADD = 0
    DIVIDE = 1
    MAXIMUM = 2
    MINIMUM = 3
    GREATER = 4
    SQRT = 5
    FLOOR = 6
    SELECT = 7
    SINE = 8
    """sin(first operand + 2π × second operand)."""
    INPUT = 9
    """An argument of the program, or a result of a `Call`."""


_serial_counter = itertools.count()


class Value:
    """A graph node that stands for one scalar per sample. `serial` is its creation order."""

    __slots__ = ("operands", "operation", "serial")

    def __init__(self, operation: Operation, *operands: "Number | Call") -> None:
        self.operation = operation
        self.operands = operands
        self.serial = next(_serial_counter)

    @property
    def is_product(self) -> bool:
        """Whether this is a `MULTIPLY_ADD` whose addend is 0."""
        return self.operation == Operation.MULTIPLY_ADD and self.operands[2] == 0

    def __bool__(self) -> NoReturn:
        raise TracingError("traced code cannot branch on an array's values; use `where`")


Number = Value | float


class Call:
    """A graph node that calls `function` to map (samples, operands) to (samples, results).

    `backward` maps the results' gradients to the operands' gradients. Without it, they are 0.
    """

    def __init__(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        operands: Sequence[Number],
        result_count: int,
        backward: Callable[[list[Number]], list[Number]] | None = None,
    ) -> None:
        self.function = function
        self.backward = backward
        self.operands = operands
        self.serial = next(_serial_counter)
        self.results = [Value(Operation.INPUT, self) for _ in range(result_count)]


def collect_dependencies(outputs: Iterable[Number]) -> list[Value | Call]:
    """Returns all nodes that `outputs` depend on, in creation order."""
    visited: set[Value | Call] = set()
    stack: list[Number | Call] = list(outputs)
    while stack:
        if isinstance(node := stack.pop(), Value | Call) and node not in visited:
            visited.add(node)
            stack += node.operands
    return sorted(visited, key=lambda node: node.serial)


def multiply(a: Number, b: Number) -> Number:
    """Returns a * b."""
    if not isinstance(a, Value):
        if not isinstance(b, Value):
            return a * b
        a, b = b, a
    if b == 0 or b == 1:
        return a if b else 0.0
    return Value(Operation.MULTIPLY_ADD, a, b, 0.0)


def add(a: Number, b: Number) -> Number:
    """Returns a + b."""
    if a == 0 or b == 0:
        return b if a == 0 else a
    for term, addend in ((b, a), (a, b)):
        if isinstance(term, Value) and term.is_product:  # Fuses the multiply and the add.
            return Value(Operation.MULTIPLY_ADD, *term.operands[:2], addend)
    if isinstance(a, Value):
        return Value(Operation.MULTIPLY_ADD, a, 1.0, b)
    return Value(Operation.MULTIPLY_ADD, b, 1.0, a) if isinstance(b, Value) else a + b


def subtract(a: Number, b: Number) -> Number:
    """Returns a - b."""
    return add(a, multiply(b, -1.0))


def divide(a: Number, b: Number) -> Number:
    """Returns a / b."""
    return Value(Operation.DIVIDE, a, b) if isinstance(b, Value) else multiply(a, 1 / b)


def floor_divide(a: Number, b: Number) -> Number:
    """Returns floor(a / b) by true division, since a * (1 / b) can round below an integer."""
    return floor(_make_operation(Operation.DIVIDE, operator.truediv)(a, b))


def select(condition: Number, if_true: Number, if_false: Number) -> Number:
    """Returns `if_true` where `condition` is nonzero, and otherwise `if_false`."""
    if isinstance(condition, Value):
        return Value(Operation.SELECT, condition, if_true, if_false)
    return if_true if condition else if_false


def logical_and(a: Number, b: Number) -> Number:
    """Returns 1 if both operands are nonzero, and otherwise 0."""
    return select(a, select(b, 1.0, 0.0), 0.0)


def logical_or(a: Number, b: Number) -> Number:
    """Returns 1 if either operand is nonzero, and otherwise 0."""
    return select(a, 1.0, select(b, 1.0, 0.0))


def _make_operation(operation: Operation, fold: Callable[..., float]) -> Callable[..., Number]:
    """Returns a function that records `operation`, or applies `fold` to constant operands."""

    def apply_operation(*operands: Number) -> Number:
        if Value in map(type, operands):
            return Value(operation, *operands)
        return float(fold(*operands))

    return apply_operation


def _make_extremum(operation: Operation, fold: Callable[..., float]) -> Callable[..., Number]:
    """The interpreter propagates NaN from the first operand only, so a constant goes second."""
    extremum = _make_operation(operation, fold)
    return lambda a, b: extremum(a, b) if isinstance(a, Value) else extremum(b, a)


maximum = _make_extremum(Operation.MAXIMUM, max)
minimum = _make_extremum(Operation.MINIMUM, min)
is_greater = _make_operation(Operation.GREATER, lambda a, b: a > b)
sqrt = _make_operation(Operation.SQRT, math.sqrt)
floor = _make_operation(Operation.FLOOR, math.floor)
sine = _make_operation(Operation.SINE, lambda angle, phase: math.sin(angle + math.tau * phase))
