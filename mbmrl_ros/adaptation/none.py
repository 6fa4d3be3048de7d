"""The baseline: no adaptation."""

from mbmrl_ros.adaptation.base import Adapter
from mbmrl_ros.models.dynamics import Transition


class NoAdapter(Adapter):
    """Keeps the model at θ*."""

    def adapt(self, newest: Transition) -> None:
        """Ignores the transition."""
