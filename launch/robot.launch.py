"""Starts the controller, the guard and the recorder for a real robot."""

from launch import LaunchDescription
from mbmrl_ros.ros.launch_description import make_launch_description


def generate_launch_description() -> LaunchDescription:
    return make_launch_description("robot")
