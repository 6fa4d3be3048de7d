"""Commands a simulation for the web viewer: its `cmd_vel`, its k and its joints' faults."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from geometry_msgs.msg import Twist
from rcl_interfaces.srv import SetParameters
from rclpy.client import Client
from rclpy.parameter import Parameter
from rclpy.task import Future
from std_msgs.msg import String
from std_srvs.srv import Trigger

from mbmrl_ros.config import topics
from mbmrl_ros.config.groups import Common
from mbmrl_ros.robot.faults import (
    FAULT_KINDS,
    IMPULSE_KEYS,
    Faults,
    format_faults,
    parse_fault_names,
    parse_faults,
)
from mbmrl_ros.ros.components.cmd_vel import make_twist
from mbmrl_ros.ros.messages import LATCHED_QOS, RELIABLE_QOS
from mbmrl_ros.ros.nodes.base import BaseNode

HEALTHY = "healthy"
OTHER = "other"
"""The kind of any other fault or combination of faults. It is shown, and cannot be selected."""
SELECTABLE_KINDS = (HEALTHY, "dead", "weak", "locked")
"""All but the first are keys of `FAULT_KINDS`."""


class SimulationClient:
    """Implements the controls' `Simulation`. A request counts as applied unless it is refused.

    `cmd_vel` goes to the run's private topic, to which no robot subscribes.

    Attributes:
        error: Why the last request was refused, or "".
    """

    def __init__(self, node: BaseNode) -> None:
        self._node = node
        self.error = ""
        self._settings_by_topic: dict[str, dict[str, Any]] = {}
        for topic in (topics.CONTROLLER_INFO, topics.SIMULATOR_INFO):
            node.subscribe_topic(String, topic, partial(self._on_info, topic), LATCHED_QOS)
        self._faults: Faults | None = None
        self._fault_text: str | None = None
        self._fault_kinds = dict.fromkeys(node.robot.joints, HEALTHY)
        self._requested_kinds: dict[str, str] = {}
        """The requests that the simulator's metrics do not show yet."""
        self._requested_k: float | str | None = None
        self._is_driving = False
        private_topic = topics.get_private_name(topics.CMD_VEL, node.settings)
        self._cmd_vel_publisher = node.create_publisher(Twist, private_topic, RELIABLE_QOS)
        self._controller_client: Client = node.create_client(
            SetParameters, "controller/set_parameters"
        )
        self._simulator_client: Client = node.create_client(
            SetParameters, "simulator/set_parameters"
        )
        self._reset_client: Client = node.create_client(Trigger, "simulator/reset")

    @property
    def k(self) -> float | str:
        """The controller's setting."""
        if self._requested_k is not None:
            return self._requested_k
        return self._settings_by_topic.get(topics.CONTROLLER_INFO, {}).get("k", "auto")

    @property
    def fault_kinds(self) -> dict[str, str]:
        """By joint name: `OTHER`, or one of `SELECTABLE_KINDS`."""
        return self._fault_kinds | self._requested_kinds

    @property
    def follows_cmd_vel(self) -> bool:
        """Whether a simulator runs, and has no `cmd_vel` setting that it sends itself."""
        return self._settings_by_topic.get(topics.SIMULATOR_INFO, {}).get("cmd_vel") == ""

    def update_faults(self, fault_text: str | None) -> None:
        """Stores the active faults from the simulator's metrics, if it has sent any."""
        if fault_text is not None and fault_text != self._fault_text:
            self._fault_text = fault_text
            faults = parse_faults(fault_text, self._node.robot)
            self._faults = {name: faults[name] for name in faults if name not in IMPULSE_KEYS}
            self._fault_kinds = {
                joint: _classify_faults(faults, joint) for joint in self._node.robot.joints
            }
        for joint, _ in self._requested_kinds.items() & self._fault_kinds.items():
            del self._requested_kinds[joint]

    def send_velocity(self, velocity: np.ndarray) -> None:
        """Publishes `velocity` (3,), in m/s and rad/s, unless it is zero and the last was too."""
        if velocity.any() or self._is_driving:
            self._cmd_vel_publisher.publish(make_twist(velocity))
        self._is_driving = bool(velocity.any())

    def set_k(self, k: float | str) -> None:
        """Sets the controller's `k`, unless a robot's controller could receive the request."""
        settings = self._settings_by_topic.get(topics.CONTROLLER_INFO)
        if (
            not settings
            or Common(mode=settings["mode"], link=settings["link"]).is_on_robot
            or self._node.count_publishers(topics.CONTROLLER_INFO) != 1
        ):
            self.error = "k is unchanged: the namespace must have one controller, a simulation's"
            return
        self._requested_k = k
        self._set_parameter(self._controller_client, "k", k, self._clear_requested_k)

    def set_fault(self, joint: str, kind: str) -> None:
        """Replaces the faults of `joint` with `kind`, one of `SELECTABLE_KINDS`."""
        if self._faults is None:
            self.error = f"{joint} is unchanged: the episode has not begun"
            return
        self._requested_kinds[joint] = kind
        faults = {
            name: value
            for name, value in self._faults.items()
            if parse_fault_names(name).isdisjoint(self._requested_kinds)
        }
        for requested_joint, requested_kind in self._requested_kinds.items():
            faults |= _make_faults(requested_joint, requested_kind)
        on_refusal = partial(self._requested_kinds.pop, joint, None)
        self._set_parameter(self._simulator_client, "faults", format_faults(faults), on_refusal)

    def reset_episode(self) -> None:
        """Begins a new episode, with the faults that its schedule has."""
        self.error = ""
        self._requested_kinds.clear()
        self._reset_client.call_async(Trigger.Request())

    def _set_parameter(
        self, client: Client, name: str, value: float | str, on_refusal: Callable[[], object]
    ) -> None:
        def handle_response(future: Future) -> None:
            response: Any = future.result()
            if not response.results[0].successful:
                self.error = response.results[0].reason
                on_refusal()

        if not client.service_is_ready():
            self.error = f"{name} is unchanged: {client.srv_name} is not available"
            on_refusal()
            return
        self.error = ""
        request = SetParameters.Request(
            parameters=[Parameter(name, value=value).to_parameter_msg()]
        )
        client.call_async(request).add_done_callback(handle_response)

    def _clear_requested_k(self) -> None:
        self._requested_k = None

    def _on_info(self, topic: str, message: String, _: int) -> None:
        settings = json.loads(message.data)["settings"]
        self._settings_by_topic[topic] = settings
        if settings.get("k") == self._requested_k:
            self._clear_requested_k()


def _make_faults(joint: str, kind: str) -> Faults:
    if kind == HEALTHY:
        return {}
    suffix, value = FAULT_KINDS[kind]
    return {joint + suffix: value}


def _classify_faults(faults: Faults, joint: str) -> str:
    """Returns the kind of fault that `joint` has in `faults`."""
    own_faults = {name: faults[name] for name in faults if joint in parse_fault_names(name)}
    kinds = (kind for kind in SELECTABLE_KINDS if _make_faults(joint, kind) == own_faults)
    return next(kinds, OTHER)
