"""The hardware interface for ros2_control."""

from functools import partial

import numpy as np
from rcl_interfaces.srv import GetParameters
from rclpy.client import Client
from rclpy.task import Future
from std_msgs.msg import Float64MultiArray

from mbmrl_ros.config import topics
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.ros.components.state_input import OnError, OnState, StateInput
from mbmrl_ros.ros.interfaces.base import Interface
from mbmrl_ros.ros.interfaces.controller_lifecycle import ControllerLifecycleMonitor
from mbmrl_ros.ros.nodes.base import BaseNode

ALLOWED_PUBLISHERS = ("guard", "checker", "watchdog", "_NODE_NAME_UNKNOWN_")
"""Node names that are not conflicting publishers. `GuardLock` handles other guards, and discovery
may report a publisher before the name of its node."""


class Ros2Control(Interface):
    """Commands one forward controller per setpoint field, and reads the state broadcasters."""

    COMMAND_TOPIC = topics.EFFORTS

    def __init__(self, node: BaseNode) -> None:
        super().__init__(node)
        self._field_publishers = {
            field: self.add_publisher(Float64MultiArray, topic)
            for field, topic in topics.get_forward_topics(bool(node.robot.pd)).items()
        }
        self._joint_orders: dict[str, list[str]] = {}
        """The `joints` parameter of each forward controller that has responded."""

    def send_setpoint(self, setpoint: Setpoint) -> None:
        """Publishes each finite field. A new target position precedes the gain that acts on it."""
        for field, publisher in self._field_publishers.items():
            if np.isfinite(values := getattr(setpoint, field)).all():
                publisher.publish(Float64MultiArray(data=values.tolist()))

    def subscribe_states(self, on_state: OnState, on_error: OnError) -> StateInput:
        controllers = {
            publisher.topic_name.rpartition("/")[0] for publisher in self.publishers.values()
        }
        self._parameter_clients: dict[str, Client] = {
            name: self.node.create_client(GetParameters, f"{name}/get_parameters")
            for name in sorted(controllers - {""})
        }
        self._lifecycle_monitor = ControllerLifecycleMonitor(self.node, self._parameter_clients)
        return StateInput(self.node, on_state, on_error)

    def find_conflict(self) -> str:
        lifecycle_error = self._lifecycle_monitor.find_lifecycle_error()
        for publisher in self.publishers.values():
            for info in self.node.get_publishers_info_by_topic(publisher.topic_name):
                if info.node_name not in ALLOWED_PUBLISHERS:
                    return f"{info.node_name} also publishes {publisher.topic_name}"
            if self.node.robot.pd and not publisher.get_subscription_count():
                return f"no controller subscribes to {publisher.topic_name}"
        order_errors = [self._check_joint_order(name) for name in self._parameter_clients]
        return next(filter(None, order_errors), lifecycle_error)

    def _check_joint_order(self, controller: str) -> str:
        """Returns an error message if the controller's `joints` are unknown or misordered, or "".

        Commands carry no joint names, so the order must match. The parameter is requested until it
        does, and again after the controller is reloaded.
        """
        client = self._parameter_clients[controller]
        if not client.service_is_ready():
            self._joint_orders.pop(controller, None)
            return ""
        actual = self._joint_orders.get(controller)
        expected = list(self.node.message_names[len(self.node.robot.base) :])
        if actual in ([], expected):
            return ""
        future = client.call_async(GetParameters.Request(names=["joints"]))
        future.add_done_callback(partial(self._on_joints_response, controller))
        if actual is None:
            return f"{controller} has not yet reported its joints"
        return f"{controller} has the joints {', '.join(actual)}, but needs {', '.join(expected)}"

    def _on_joints_response(self, controller: str, future: Future) -> None:
        if response := future.result():
            arrays = [value.string_array_value for value in response.values]
            self._joint_orders[controller] = [name for array in arrays for name in array]
