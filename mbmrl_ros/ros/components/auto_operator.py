"""Makes the operator's service calls automatically during hardware emulation."""

import time

from rclpy.client import Client
from rclpy.task import Future
from std_srvs.srv import Trigger

from mbmrl_ros.config import topics
from mbmrl_ros.ros.nodes.base import STARTUP_TIMEOUT, BaseNode
from mbmrl_ros.utils.errors import MbmrlError

RETRY_INTERVAL = 0.1
"""Time (s) from a response to the next request, while a PD robot stands up."""
RESPONSE_TIMEOUT = 1.0
"""Time (s) after which a request is repeated. A response sent before discovery is lost."""


class AutoOperator:
    """Calls the simulation's own guard to stand up (PD robots only) and arm, until it succeeds.

    Attributes:
        is_done: Whether the guard has armed.
    """

    def __init__(self, node: BaseNode) -> None:
        services = [topics.STAND_UP, topics.ARM] if node.robot.pd else [topics.ARM]
        self._clients: list[Client] = [
            node.create_client(Trigger, node.resolve_route(name)) for name in services
        ]
        self._retry_interval = RETRY_INTERVAL if node.robot.pd else 0
        self.restart_sequence()

    def restart_sequence(self) -> None:
        """Starts again from the first service, for a new episode."""
        self.is_done = False
        self._future: Future | None = None
        self._start_time: float | None = None
        self._next_request_time = 0.0
        self._client_index = 0
        self._last_error = "it does not respond"

    def process_pending(self) -> None:
        """Handles a response, and sends the next request when it is due. Does not block.

        Raises:
            MbmrlError: If the guard has not armed within `STARTUP_TIMEOUT`.
        """
        now = time.monotonic()
        self._start_time = self._start_time or now
        if self._future and (response := self._future.result()):
            self._future = None
            if response.success:
                self._client_index += 1
            else:
                self._client_index = 0
                self._last_error = response.message
            self.is_done = self._client_index == len(self._clients)
            self._next_request_time = now + self._retry_interval
        if self.is_done:
            return
        if now - self._start_time > STARTUP_TIMEOUT:
            raise MbmrlError(
                f"the guard has not armed in {STARTUP_TIMEOUT:.0f} s ({self._last_error}); if its "
                "log shows stops for late messages, the CPU is overloaded: give a longer timeout"
            )
        client = self._clients[self._client_index]
        if now >= self._next_request_time and client.service_is_ready():
            self._future = client.call_async(Trigger.Request())
            self._next_request_time = now + RESPONSE_TIMEOUT
