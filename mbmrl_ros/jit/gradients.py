"""Reverse-mode differentiation of a traced graph. The gradients are nodes of the same graph."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mbmrl_ros.jit import values
from mbmrl_ros.jit.symbols import make_symbols
from mbmrl_ros.jit.values import Call, Number, Operation, Value, add, multiply
from mbmrl_ros.utils.arrays import Array


def compute_gradients(loss: Array, inputs: Array) -> Array:
    """Returns the gradient of each sample's sum of `loss`, shaped as `inputs`.

    Args:
        loss: Symbols of any shape.
        inputs: Symbols that are arguments of the program, or results of a call. An intermediate
            value may have been fused into its user, and would then get no gradient.
    """
    terms = loss.ravel().tolist()
    gradients: dict[object, Number] = defaultdict(float)
    for term in terms:
        gradients[term] = add(gradients[term], 1.0)
    for node in reversed(values.collect_dependencies(terms)):
        contributions: Iterable[Number] = ()
        if isinstance(node, Call):
            if node.backward:
                contributions = node.backward([gradients[result] for result in node.results])
        elif gradients[node] != 0:
            contributions = _backpropagate_operation(node, gradients[node])
        for operand, contribution in zip(node.operands, contributions, strict=False):
            if isinstance(operand, Value):
                gradients[operand] = add(gradients[operand], contribution)
    return make_symbols([gradients[entry] for entry in np.ravel(inputs)]).reshape(inputs.shape)


def _backpropagate_operation(value: Value, gradient: Number) -> Sequence[Number]:
    """Returns the gradient with respect to each operand of `value`."""
    operands: tuple[Any, ...] = value.operands
    match value.operation:
        case Operation.MULTIPLY_ADD:
            left, right, _ = operands
            right_gradient = multiply(gradient, left) if isinstance(right, Value) else 0.0
            return multiply(gradient, right), right_gradient, gradient
        case Operation.DIVIDE:
            quotient = values.divide(gradient, operands[1])
            return quotient, multiply(multiply(quotient, value), -1.0)
        case Operation.MAXIMUM | Operation.MINIMUM:
            ordered = operands[::-1] if value.operation == Operation.MAXIMUM else operands
            is_second = values.is_greater(*ordered)
            return values.select(is_second, 0.0, gradient), values.select(is_second, gradient, 0.0)
        case Operation.SQRT:  # The derivative at 0, or outside the domain, is taken as 0.
            derivative = values.divide(multiply(gradient, 0.5), value)
            return (values.select(values.is_greater(value, 0.0), derivative, 0.0),)
        case Operation.SINE:
            angle, phase = operands
            return (multiply(gradient, values.sine(angle, phase + 0.25)),)
        case Operation.SELECT:
            condition = operands[0]
            true_gradient = values.select(condition, gradient, 0.0)
            return 0.0, true_gradient, values.select(condition, 0.0, gradient)
    return ()
