"""The abstract hardware interface, through which the guard commands drives and reads states."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from rclpy.duration import Duration
from rclpy.publisher import Publisher

from mbmrl_ros.hardware.gamepad import GamepadState
from mbmrl_ros.hardware.health import Health
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.safe_command import make_safe_setpoint
from mbmrl_ros.ros.components.estop import OnEstop
from mbmrl_ros.ros.components.state_input import OnError, OnState, StateInput
from mbmrl_ros.ros.nodes.base import BaseNode

FINAL_COMMAND_COUNT = 3
"""Number of safe commands sent on exit. A robot with a best-effort subscription may lose one."""
ACKNOWLEDGEMENT_TIMEOUT = 0.5
"""Total time (s) to wait on exit for the drives to acknowledge the final commands."""

type OnHealth = Callable[[Health, float], None]
"""Callback with the motor and battery readings, and their monotonic time (s)."""
type OnRemote = Callable[[GamepadState], None]
"""Callback with the reading of the robot's own remote in a fresh state."""


class Interface(ABC):
    """A connection to a robot's drives and sensors. Only the guard and its watchdog create one.

    Attributes:
        node: The node that owns the publishers and subscriptions.
        publishers: The drives' publishers, by topic name before remapping.
    """

    COMMAND_TOPIC: ClassVar[str]
    """The topic that identifies the drives in `GuardLock`."""

    def __init__(self, node: BaseNode) -> None:
        self.node = node
        self.publishers: dict[str, Publisher] = {}

    @abstractmethod
    def send_setpoint(self, setpoint: Setpoint) -> None:
        """Sends `setpoint` to the drives. Its `position` is NaN if it has no target."""

    @abstractmethod
    def subscribe_states(self, on_state: OnState, on_error: OnError) -> StateInput:
        """Subscribes to the robot's states, and returns the input that calls the callbacks."""

    @abstractmethod
    def find_conflict(self) -> str:
        """Returns an error message if the drives cannot be commanded safely, or else "".

        That covers a conflicting publisher, and a receiver that would misinterpret a command.
        Call `subscribe_states` first.
        """

    def set_status_callbacks(
        self, on_estop: OnEstop, on_health: OnHealth, on_remote: OnRemote
    ) -> None:
        """Sets the callbacks for a robot whose states include health data or a remote."""
        self._on_estop = on_estop
        self._on_health = on_health
        self._on_remote = on_remote

    def resend_command(self) -> None:  # noqa: B027
        """Repeats the last command if the drives need it. Called every few milliseconds."""

    def add_publisher(self, message_type: type, topic: str) -> Publisher:
        """Creates a publisher on the route of `topic`, and registers it in `publishers`."""
        route = self.node.resolve_route(topic)
        self.publishers[route] = self.node.create_publisher(message_type, route, 10)
        return self.publishers[route]

    @property
    def subscriber_count(self) -> int:
        """Total number of subscriptions that are matched with `publishers`."""
        return sum(publisher.get_subscription_count() for publisher in self.publishers.values())

    def send_safe_command(self) -> None:
        """Sends the setpoint that is safe in any state."""
        self.send_setpoint(make_safe_setpoint(self.node.robot, self.node.settings))

    def send_final_commands(self) -> None:
        """Repeats the safe command on exit, so that it is the last that the drives receive."""
        for _ in range(FINAL_COMMAND_COUNT):
            self.send_safe_command()
            time.sleep(self.node.robot.dt)
        for publisher in self.publishers.values():
            timeout = Duration(seconds=ACKNOWLEDGEMENT_TIMEOUT / len(self.publishers))
            publisher.wait_for_all_acked(timeout)
