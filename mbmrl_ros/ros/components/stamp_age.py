"""The age of an operator's stamped message."""

import time
from typing import Any

from mbmrl_ros.config.topics import CMD_VEL_TIMEOUT_NS
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.sensors.state_assembly import get_stamp
from mbmrl_ros.utils.errors import StateError


def measure_stamp_age(node: BaseNode, message: Any) -> int:
    """Returns the age (ns) of `message` by the ROS time of `node`. A stamp of 0 means now.

    Raises:
        StateError: If the stamp is more than `CMD_VEL_TIMEOUT_NS` in the past or the future.
    """
    # With `use_sim_time`, ROS time is 0 until /clock is published.
    now_ns = node.get_clock().now().nanoseconds or time.time_ns()
    age_ns = now_ns - stamp if (stamp := get_stamp(message)) else 0
    if node.settings.mode == "lockstep":
        age_ns = max(age_ns, 0)  # /clock can advance faster than this node reads it.
    if abs(age_ns) > CMD_VEL_TIMEOUT_NS:
        direction = "past" if age_ns > 0 else "future"
        raise StateError(
            f"its stamp is {abs(age_ns) / NANOSECONDS:.2f} s in the {direction}, and the timeout "
            f"is {CMD_VEL_TIMEOUT_NS / NANOSECONDS} s; synchronize the publisher's clock, and "
            "give both nodes the same use_sim_time"
        )
    return max(age_ns, 0)
