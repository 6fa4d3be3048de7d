"""The watchdog process, which sends the safe command when the guard dies or hangs.

The guard starts it, and sends heartbeats on a socket that is the watchdog's standard input. The
kernel closes that socket when the guard dies, so detection does not depend on the middleware. The
watchdog timeout and the heartbeat period are in `mbmrl_ros.safety.watchdog_timer`.
"""

import os
import select
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

from mbmrl_ros.config.groups import Safety
from mbmrl_ros.robot.safe_command import resolve_timeout
from mbmrl_ros.ros.interfaces import INTERFACES, Interface
from mbmrl_ros.ros.launch_plan import make_node_arguments, make_node_command
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.safety.watchdog_timer import HeartbeatScheduler, WatchdogTimer
from mbmrl_ros.utils.errors import MbmrlError
from mbmrl_ros.utils.process import LAUNCHER_PID_VARIABLE

RECEIVE_BUFFER_BYTES = 4096
EXIT_TIMEOUT = 2
"""Time (s) for which the guard waits for the watchdog to exit."""


class WatchdogNode(BaseNode):
    """Receives the guard's heartbeats, and reports its own subscriber count as one byte."""

    SETTINGS_GROUP = Safety

    def __init__(self) -> None:
        super().__init__("watchdog")
        self._interface = INTERFACES[self.settings.interface](self)
        self._socket = socket.socket(fileno=sys.stdin.fileno())
        self._timer = WatchdogTimer(resolve_timeout(self.robot, self.settings))
        self._reported_subscriber_count = -1

    def process_pending(self) -> float:
        subscriber_count = min(255, self._interface.subscriber_count)
        try:
            wait_time = self._timer.compute_wait_time(time.monotonic())
            readable_sockets, _, _ = select.select([self._socket], [], [], wait_time)
            if readable_sockets:
                if self._socket.recv(RECEIVE_BUFFER_BYTES):
                    self._timer.record_heartbeat(time.monotonic())
                else:
                    self.is_finished = True
            # Sent after reading: a dead guard's last heartbeat must count even if this send fails.
            if subscriber_count != self._reported_subscriber_count:
                self._reported_subscriber_count = subscriber_count
                self._socket.send(bytes([subscriber_count]))
        except ConnectionError:
            self.is_finished = True
        if self._timer.is_expired(time.monotonic()):
            self._interface.send_safe_command()
        return 0

    def close(self) -> None:
        if self._timer.has_started:
            self._interface.send_final_commands()


class WatchdogClient:
    """Starts the watchdog process, and sends it the guard's heartbeats.

    Args:
        guard_node: The guard, whose settings and namespace the watchdog inherits.
        interface: The guard's hardware interface, whose topics the watchdog also publishes.
    """

    def __init__(self, guard_node: BaseNode, interface: Interface) -> None:
        self._interface = interface
        self._scheduler = HeartbeatScheduler(resolve_timeout(guard_node.robot, guard_node.settings))
        self._subscriber_count: int | None = None
        """The watchdog's last report, or None before its first."""
        self._socket, child_socket = socket.socketpair()
        self._socket.setblocking(False)
        settings = replace(guard_node.settings, namespace=guard_node.get_namespace())
        arguments = make_node_arguments(Safety, settings)
        for topic, publisher in interface.publishers.items():
            arguments += ["-r", f"{topic}:={publisher.topic_name}"]
        with child_socket:
            # In a new session, so that it survives a signal to the launch's process group.
            self._process = subprocess.Popen(
                make_node_command("watchdog", arguments),
                stdin=child_socket.fileno(),
                env=os.environ | {LAUNCHER_PID_VARIABLE: "0"},
                start_new_session=True,
            )

    @property
    def is_ready(self) -> bool:
        """Whether the watchdog is running, and has matched as many subscribers as the guard."""
        count = self._subscriber_count
        return count is not None and count >= self._interface.subscriber_count

    def send_heartbeat(self, now: float, is_engaged: bool) -> float:
        """Reads the watchdog's report and sends a heartbeat, if one is due.

        Args:
            now: Monotonic time (s).
            is_engaged: Whether the guard commands the drives. Only then is a heartbeat sent, and
                the first one starts the watchdog's timer.

        Returns:
            Time (s) since the previous heartbeat, or 0 if there was none.

        Raises:
            MbmrlError: If the watchdog has exited or stopped reading.
        """
        gap = self._scheduler.measure_gap(now)
        if not self._scheduler.is_due(now, is_engaged):
            return gap
        self._scheduler.record_poll(now)
        try:
            with suppress(BlockingIOError):
                self._subscriber_count = self._socket.recv(RECEIVE_BUFFER_BYTES)[-1]
            if self._subscriber_count is not None and is_engaged:
                self._socket.send(b".")
                self._scheduler.record_heartbeat(now)
        except (IndexError, OSError):
            raise MbmrlError("the watchdog has ended or frozen") from None
        return gap

    def close(self) -> None:
        """Closes the socket, which ends the watchdog, and waits up to `EXIT_TIMEOUT` for that."""
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_TIMEOUT)
