"""Hardware interfaces, one per module. `INTERFACES` maps the `interface` setting to its class."""

from mbmrl_ros.ros.interfaces.base import Interface
from mbmrl_ros.ros.interfaces.ros2_control import Ros2Control
from mbmrl_ros.ros.interfaces.unitree import Unitree

INTERFACES: dict[str, type[Interface]] = {"ros2_control": Ros2Control, "unitree": Unitree}

__all__ = ["INTERFACES", "Interface"]
