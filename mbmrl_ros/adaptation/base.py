"""The base class of all adapters."""

from abc import ABC, abstractmethod

from mbmrl_ros.config.groups import Control
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.planning.planner import Model


class Adapter(ABC):
    """Updates the planner's model from measured transitions. Each reset creates a new instance.

    Attributes:
        checkpoint: The trained networks.
        settings: The controller's settings.
        model: The adapted parameters θ′, initially θ*.
        k: The k of the last update; NaN for an adapter that has none.
    """

    def __init__(self, checkpoint: Checkpoint, settings: Control) -> None:
        self.checkpoint = checkpoint
        self.settings = settings
        self.model = Model(checkpoint.meta, checkpoint.dynamics.context_space.nominal)
        self.k = float("nan")

    @abstractmethod
    def adapt(self, newest: Transition) -> None:
        """Updates `model` from the transition `newest`, whose arrays each have one row."""
