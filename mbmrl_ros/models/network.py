"""A multilayer perceptron with two hidden ReLU layers, as a function of explicit weights.

Inputs have shape (..., rows, features). Weights may have the same leading axes, which gives one
set of weights per meta-learning task.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mbmrl_ros.utils.arrays import Array, library

type Network = Callable[[Array], Array]
"""A network with fixed weights: maps inputs (..., rows, features) to (..., rows, outputs)."""


class Layer(NamedTuple):
    """A linear layer.

    Attributes:
        matrix: Shape (..., inputs, outputs).
        bias: Shape (..., 1, outputs).
    """

    matrix: Array
    bias: Array

    def __call__(self, inputs: Array) -> Array:
        if not isinstance(inputs, np.ndarray) and inputs.ndim == self.matrix.ndim == 2:
            return self.bias.addmm(inputs, self.matrix)  # One operation fewer to differentiate.
        outputs = inputs @ self.matrix
        outputs += self.bias
        return outputs


@dataclass(frozen=True)
class Weights:
    """The three layers of a network, which support vector arithmetic as a parameter vector θ.

    Calling it evaluates the network. Iterating over it yields each layer's matrix and bias.
    """

    first: Layer
    second: Layer
    last: Layer

    @staticmethod
    def from_arrays(arrays: Iterable[Array]) -> "Weights":
        """Builds weights from six arrays: each layer's matrix and then its bias."""
        array_list = list(arrays)
        matrices = array_list[::2]
        biases = array_list[1::2]
        return Weights(*map(Layer, matrices, biases))

    @property
    def layers(self) -> tuple[Layer, Layer, Layer]:
        """The layers, from input to output."""
        return self.first, self.second, self.last

    @property
    def output_count(self) -> int:
        """The number of outputs of the last layer."""
        return self.last.matrix.shape[-1]

    def __iter__(self) -> Iterator[Array]:
        return iter((*self.first, *self.second, *self.last))

    def __call__(self, inputs: Array) -> Array:
        return self.compute_activations(inputs)[-1]

    def compute_activations(self, inputs: Array) -> tuple[Array, Array, Array]:
        """Returns each layer's outputs (..., rows, units) for `inputs` (..., rows, features)."""
        first_hidden = _apply_relu(self.first(inputs))
        second_hidden = _apply_relu(self.second(first_hidden))
        return first_hidden, second_hidden, self.last(second_hidden)

    def compute_gradient(
        self, inputs: Array, compute_output_gradient: Callable[[Array], Array]
    ) -> "Weights":
        """Computes the gradient of a loss with respect to the weights.

        Backpropagation is explicit so that it runs on NumPy, and so that torch can differentiate
        through it for second-order meta-training.

        Args:
            inputs: Shape (..., rows, features).
            compute_output_gradient: Maps the network's outputs, shape (..., rows, outputs), to
                the gradient of the loss with respect to them.
        """
        *hidden_activations, outputs = self.compute_activations(inputs)
        gradients = self.backpropagate(hidden_activations, compute_output_gradient(outputs))
        return Weights(
            *(
                Layer(layer_inputs.swapaxes(-1, -2) @ gradient, gradient.sum(-2)[..., None, :])
                for layer_inputs, gradient in zip(
                    (inputs, *hidden_activations), gradients, strict=True
                )
            )
        )

    def backpropagate(
        self, hidden_activations: Sequence[Array], output_gradient: Array
    ) -> list[Array]:
        """Computes the gradient of a loss with respect to each layer's pre-activations.

        Args:
            hidden_activations: The first two results of `compute_activations`.
            output_gradient: The gradient with respect to the outputs, shape (..., rows, outputs).

        Returns:
            One gradient per layer, from first to last, each of shape (..., rows, units).
        """
        gradients = [output_gradient]
        for layer, inputs in zip((self.last, self.second), hidden_activations[::-1], strict=True):
            input_gradient = gradients[0] @ layer.matrix.swapaxes(-1, -2)
            relu_derivative = library(inputs).sign(inputs)
            gradients.insert(0, input_gradient * relu_derivative)
        return gradients

    def map(self, function: Callable[..., Array], *others: "Weights") -> "Weights":
        """Applies `function` to each array, with the matching array of each of `others`."""
        return Weights.from_arrays(map(function, self, *others))

    def __add__(self, other: "Weights") -> "Weights":
        return self.map(operator.add, other)

    def __sub__(self, other: "Weights") -> "Weights":
        return self.map(operator.sub, other)

    def __mul__(self, other: "Weights | Array") -> "Weights":
        if isinstance(other, Weights):
            return self.map(operator.mul, other)
        return self.map(lambda array: array * other)


def initialize_weights(
    input_count: int, hidden_width: int, output_count: int, rng: np.random.Generator
) -> Weights:
    """Samples float32 weights with zero biases. A low last-layer gain keeps the outputs small."""
    layer_shapes = pairwise((input_count, hidden_width, hidden_width, output_count))
    gains = (1, 1, 0.05)
    arrays = []
    for (fan_in, fan_out), gain in zip(layer_shapes, gains, strict=True):
        arrays.append(rng.normal(0, gain / fan_in**0.5, (fan_in, fan_out)))
        arrays.append(np.zeros((1, fan_out)))
    return Weights.from_arrays(array.astype(np.float32) for array in arrays)


def _apply_relu(values: Array) -> Array:
    """Applies the ReLU in place, and returns `values`."""
    return np.maximum(values, 0, out=values) if isinstance(values, np.ndarray) else values.relu_()
