"""Tasks, which define the reward: `run` and `follow`."""

from mbmrl_ros.config.plugins import TASKS, load_class
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.tasks.base import Step, Task, parse_command

__all__ = ["Step", "Task", "load_task", "parse_command"]


def load_task(name: str, robot: Robot, kinematics: Kinematics | None = None) -> Task:
    """Instantiates a task.

    Args:
        name: A key of `TASKS`, or a plugin as `module:Class`. Loading a plugin executes its code,
            so such a name must come from the user, never from a stored file.
        robot: The robot's description.
        kinematics: The robot's kinematics, to avoid loading its model again.
    """
    return load_class(name, TASKS, Task)(kinematics or Kinematics(robot))
