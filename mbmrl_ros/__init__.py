"""Model-based meta-reinforcement learning that keeps a robot running when a joint fails.

docs/python.md describes these names. Each is imported on first use, so that a command or a node
loads only the modules that it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mbmrl_ros.api.registration import register_environments

if TYPE_CHECKING:
    from mbmrl_ros.adaptation.base import Adapter as Adapter
    from mbmrl_ros.adaptation.blend import BlendAdapter as BlendAdapter
    from mbmrl_ros.adaptation.blend import usual_descent as usual_descent
    from mbmrl_ros.analysis.loading import load_bag as load_bag
    from mbmrl_ros.api.controller import Controller as Controller
    from mbmrl_ros.api.sweep import sweep as sweep
    from mbmrl_ros.api.training import train as train
    from mbmrl_ros.config.groups import Control as Control
    from mbmrl_ros.models.checkpoint import Checkpoint as Checkpoint
    from mbmrl_ros.models.dynamics import Transition as Transition
    from mbmrl_ros.planning.planner import Model as Model
    from mbmrl_ros.robot.state import Motion as Motion
    from mbmrl_ros.tasks.base import Step as Step
    from mbmrl_ros.tasks.base import Task as Task
    from mbmrl_ros.tasks.follow import FollowTask as FollowTask
    from mbmrl_ros.tasks.run import RunTask as RunTask
    from mbmrl_ros.utils.arrays import Array as Array
    from mbmrl_ros.utils.arrays import library as library
    from mbmrl_ros.utils.errors import MbmrlError as MbmrlError

__version__ = "0.3.0"

_EXPORT_MODULES = {
    "Adapter": "adaptation.base",
    "Array": "utils.arrays",
    "BlendAdapter": "adaptation.blend",
    "Checkpoint": "models.checkpoint",
    "Control": "config.groups",
    "Controller": "api.controller",
    "FollowTask": "tasks.follow",
    "MbmrlError": "utils.errors",
    "Model": "planning.planner",
    "Motion": "robot.state",
    "RunTask": "tasks.run",
    "Step": "tasks.base",
    "Task": "tasks.base",
    "Transition": "models.dynamics",
    "library": "utils.arrays",
    "load_bag": "analysis.loading",
    "sweep": "api.sweep",
    "train": "api.training",
    "usual_descent": "adaptation.blend",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


register_environments()
