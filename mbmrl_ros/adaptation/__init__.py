"""Online adaptation methods, one adapter per module. `blend` has the paper's equations 5 and 6."""

from mbmrl_ros.adaptation.base import Adapter
from mbmrl_ros.adaptation.blend import BlendAdapter
from mbmrl_ros.config.plugins import ADAPTERS, load_class

__all__ = ["Adapter", "BlendAdapter", "load_adapter_class"]


def load_adapter_class(name: str) -> type[Adapter]:
    """Imports the adapter class `name`: a bundled adapter's name, or `module:Class`."""
    return load_class(name, ADAPTERS, Adapter)
