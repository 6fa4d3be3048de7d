"""The interface of a gradient step α∇L on a sliding window of the last M transitions."""

from abc import ABC, abstractmethod
from typing import Any

from mbmrl_ros.config.groups import Control
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.models.prediction_error import get_error_evaluator
from mbmrl_ros.planning.planner import Model
from mbmrl_ros.utils.arrays import Array

Theta = Any
"""The adapted parameters θ: any type that supports addition, subtraction and scaling."""


class Descent(ABC):
    """Defines which parameters θ adapt, and computes their gradient step.

    Attributes:
        meta: The meta-learned parameters θ*.
        normalized_residual: Moving average of the error that remains after adaptation, in
            multiples of the error model's std. It is about 1 if the model fits.
    """

    meta: Theta
    normalized_residual = 1.0

    def __init__(self, checkpoint: Checkpoint, settings: Control) -> None:
        self.checkpoint = checkpoint
        self.dynamics = checkpoint.dynamics
        self.error_evaluator = get_error_evaluator(checkpoint, settings.precision)

    @abstractmethod
    def observe(self, newest: Transition, theta: Theta) -> None:
        """Adds the transition `newest` to the window. `theta` is the current estimate of θ."""

    @abstractmethod
    def step(self, theta: Theta) -> Theta:
        """Returns α∇L(θ) on the window: the step to subtract from `theta`."""

    @abstractmethod
    def compute_loss(self, theta: Theta) -> float:
        """Returns the window's negative log-likelihood at `theta`, without its constant."""

    @abstractmethod
    def compute_auto_k(self) -> Array:
        """Returns this step's k under `k:=auto`: a scalar, or one value per entry of θ."""

    @abstractmethod
    def model(self, theta: Theta) -> Model:
        """Returns the planner's model for the parameters `theta`."""
