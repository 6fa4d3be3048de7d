"""The SOAP optimizer: Adam in the eigenbasis of each matrix's gradient covariances.

From "SOAP: Improving and Stabilizing Shampoo using Adam" by Vyas et al. On networks this small it
needs several times fewer updates than Adam, which makes training take minutes on a CPU.
"""

from collections.abc import Sequence
from typing import Any

import torch

from mbmrl_ros.models.network import Weights
from mbmrl_ros.utils.arrays import to_numpy, to_tensor

BETA1 = 0.9
"""Decay per update of the first moment."""
BETA2 = 0.99
"""Decay per update of the second moment and of the covariances."""
COVARIANCE_INTERVAL = 4
"""Updates between two accumulations of the covariances."""
EIGENBASIS_INTERVAL = 40
"""Updates between two eigendecompositions."""


class Soap:
    """Optimizes a copy of `initial_weights`, which are NumPy arrays, on `device`.

    Attributes:
        weights: Tensors that `step` updates in place.
        weight_decay: Decoupled weight decay.
        state: Optimizer state of each tensor. With `weights`, it suffices to resume.
    """

    def __init__(self, initial_weights: Weights, device: str, weight_decay: float = 0.0) -> None:
        self.weights = initial_weights.map(
            lambda array: to_tensor(array.copy(), device).requires_grad_()
        )
        self.weight_decay = weight_decay
        self.state: list[dict[str, Any]] = [
            {
                "updates": 0,
                "momentum": torch.zeros_like(parameter),
                "second_moment": torch.zeros_like(parameter),
                "covariances": [parameter.new_zeros(size, size) for size in parameter.shape],
                "bases": [torch.eye(size, device=parameter.device) for size in parameter.shape],
            }
            for parameter in self.weights
        ]

    def copy_to(self, device: str) -> "Soap":
        """Returns an independent copy with its weights and state on `device`."""
        optimizer = Soap(self.weights.map(to_numpy), device, self.weight_decay)
        optimizer.restore_state(self.state)
        return optimizer

    def restore_state(self, state: list[dict[str, Any]]) -> None:
        """Copies `state`, which may be on another device, to the device of `weights`."""
        self.state = _copy_to_device(state, self.weights.first.matrix.device)

    def step(self, loss: torch.Tensor, learning_rate: float, max_norm: float = torch.inf) -> None:
        """Applies one update, unless the gradient of `loss` is zero or non-finite.

        Args:
            loss: Scalar that depends on `weights`.
            learning_rate: Step size.
            max_norm: Norm to which the gradient is clipped.
        """
        gradients = torch.autograd.grad(loss, list(self.weights))
        self.apply_gradients(gradients, learning_rate, max_norm)

    def apply_gradients(
        self, gradients: Sequence[torch.Tensor], learning_rate: float, max_norm: float
    ) -> None:
        """As `step`, with one gradient for each tensor of `weights`."""
        norm = float(torch.nn.utils.get_total_norm(gradients))
        if not 0 < norm < torch.inf:
            return
        with torch.no_grad():
            for parameter, gradient, state in zip(self.weights, gradients, self.state, strict=True):
                direction = _compute_direction(gradient * min(1, max_norm / norm), state)
                parameter.mul_(1 - learning_rate * self.weight_decay)
                parameter.sub_(direction, alpha=learning_rate)


def _copy_to_device(value: Any, device: torch.device) -> Any:
    if isinstance(value, dict):
        return {key: _copy_to_device(item, device) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy_to_device(item, device) for item in value]
    return value.to(device, copy=True) if isinstance(value, torch.Tensor) else value


def _compute_direction(gradient: torch.Tensor, state: dict[str, Any]) -> torch.Tensor:
    """Updates `state` with `gradient`, and returns the preconditioned direction."""
    is_matrix = len(gradient) > 1
    if is_matrix and state["updates"] % COVARIANCE_INTERVAL == 0:
        decay = BETA2**COVARIANCE_INTERVAL
        for covariance, factor in zip(state["covariances"], (gradient, gradient.T), strict=True):
            covariance.addmm_(factor, factor.T, beta=decay, alpha=1 - decay)
        if state["updates"] % EIGENBASIS_INTERVAL == 0:
            _update_eigenbases(state)
    state["updates"] += 1
    left_basis, right_basis = state["bases"]
    rotated = left_basis.T @ gradient @ right_basis if is_matrix else gradient
    state["momentum"].lerp_(rotated, 1 - BETA1)
    state["second_moment"].lerp_(rotated.square(), 1 - BETA2)
    second_moment = state["second_moment"] / (1 - BETA2 ** state["updates"])
    direction = state["momentum"] / (second_moment.sqrt() + 1e-12)
    return left_basis @ direction @ right_basis.T if is_matrix else direction


def _update_eigenbases(state: dict[str, Any]) -> None:
    """Recomputes the eigenbases, and rotates both moments into them."""
    old_bases = state["bases"]
    new_bases = [torch.linalg.eigh(matrix.double())[1].float() for matrix in state["covariances"]]
    left, right = (new.T @ old for old, new in zip(old_bases, new_bases, strict=True))
    state["bases"] = new_bases
    state["momentum"] = left @ state["momentum"] @ right.T
    state["second_moment"] = left.square() @ state["second_moment"] @ right.square().T
