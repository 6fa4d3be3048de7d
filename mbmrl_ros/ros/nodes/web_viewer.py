"""The live view in a browser, in a separate process so that it cannot delay control."""

import os
import socket
import sys
import threading
import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from nav_msgs.msg import Path
from rclpy.subscription import Subscription

from mbmrl_ros.config import topics
from mbmrl_ros.config.groups import Common
from mbmrl_ros.control.diagnosis import parse_diagnosed_joints
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.ros.components.simulation_client import SELECTABLE_KINDS, SimulationClient
from mbmrl_ros.ros.components.viewer_input import NEWEST_ONLY_QOS, ViewerInput
from mbmrl_ros.ros.messages import KEEP_LAST_QOS
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.ros.nodes.wait_set import take_pending_messages
from mbmrl_ros.sensors.state_assembly import read_vector
from mbmrl_ros.tasks import load_task
from mbmrl_ros.visualization.web.controls import Controls
from mbmrl_ros.visualization.web.scene import Scene
from mbmrl_ros.visualization.web.server import HOST, LoopbackServer
from mbmrl_ros.visualization.web.status import StatusDisplay

FRAME_PERIOD = 1 / 30
"""Time (s) between two frames."""
NICENESS = 10
"""A low CPU priority, at which the controls still respond on a busy computer."""
STATE_TIMEOUT = 2.0
"""Time (s) without a new state after which the page says so."""


class WebViewerNode(BaseNode):
    """Serves the live view. On a robot it only subscribes, and the page has no controls."""

    SETTINGS_GROUP = Common

    def __init__(self) -> None:
        super().__init__("web_viewer")
        kinematics = Kinematics(self.robot)
        velocity_ranges = load_task(self.settings.task, self.robot, kinematics).ranges
        self._input = ViewerInput(self, kinematics)
        self._statuses: dict[str, DiagnosticStatus] = {}
        """The last status of the controller and of the guard, by node name."""
        self.subscribe_topic(
            DiagnosticArray, topics.DIAGNOSTICS, self._on_diagnostics, KEEP_LAST_QOS
        )
        self._plan_subscription: Subscription | None = None
        self._next_frame_time = 0.0
        self._state_deadline = 0.0

        is_on_robot = self.settings.is_on_robot
        self._server = LoopbackServer(
            f"{self.robot.name} ({'view only' if is_on_robot else 'simulation'})"
        )
        self._scene = Scene(self._server, kinematics)
        self._status_display = StatusDisplay(self._server)
        self._simulation = None if is_on_robot else SimulationClient(self)
        self._controls = self._simulation and Controls(
            self._server, self._simulation, velocity_ranges, SELECTABLE_KINDS
        )
        # Last, because startup at this priority would be very slow on a busy computer.
        for thread in threading.enumerate():
            os.setpriority(os.PRIO_PROCESS, thread.native_id or 0, max(NICENESS, os.nice(0)))
        port = self._server.get_port()
        self.get_logger().info(
            f"open {self._server.url} in a browser; on another computer, first run "
            f"ssh -L {port}:{HOST}:{port} {socket.gethostname()}"
        )

    def process_pending(self) -> float:
        if (now := time.monotonic()) >= self._next_frame_time:
            self._next_frame_time = now + FRAME_PERIOD
            previous_stamp = self._input.stamp
            self._input.take_messages()
            if self._input.stamp != previous_stamp:
                if not self._state_deadline and self.settings.mode != "lockstep":
                    _use_idle_policy()
                self._state_deadline = now + STATE_TIMEOUT
            if self._simulation and self._controls:
                self._simulation.update_faults(self._input.fault_text)
                self._controls.synchronize()
            has_clients = bool(self._server.get_clients())
            self._set_plan_subscription(has_clients)
            if has_clients:
                with self._server.atomic():
                    self._draw_frame(is_stale=now > self._state_deadline)
        return max(0.0, self._next_frame_time - time.monotonic())

    def close(self) -> None:
        self._server.stop()

    def _set_plan_subscription(self, is_needed: bool) -> None:
        """Subscribes only while `is_needed`, since the controller computes the path on demand."""
        if is_needed and not self._plan_subscription:
            self._plan_subscription = self.subscribe_topic(
                Path, topics.PLAN, self._on_plan, NEWEST_ONLY_QOS, polled=True
            )
        elif self._plan_subscription and not is_needed:
            self.destroy_subscription(self._plan_subscription)
            self._plan_subscription = None

    def _draw_frame(self, is_stale: bool) -> None:
        controller = self._statuses.get("controller", DiagnosticStatus())
        diagnosis = next((pair.value for pair in controller.values if pair.key == "diagnosis"), "")
        faulty_joints = parse_diagnosed_joints(diagnosis)
        self._scene.show_stairs(self._input.stairs)
        self._scene.show_robot(self._input.compute_world_state(), faulty_joints)
        take_pending_messages(filter(None, [self._plan_subscription]))

        if is_stale:
            headline = f"waiting for {topics.JOINT_STATES}"
        elif controller.name:
            headline = diagnosis or "no fault found"
        else:
            headline = "waiting for the controller"
        guard = self._statuses.get("guard")
        details = [
            self._simulation.error if self._simulation else "",
            f"guard: {guard.message}" if guard else "",
            "; ".join(part for part in controller.message.split("; ") if part != headline),
        ]
        self._status_display.show_status(headline, is_stale or bool(faulty_joints), details)

    def _on_diagnostics(self, message: DiagnosticArray, _: int) -> None:
        for status in message.status:
            for name in ("controller", "guard"):
                if status.name == f"{self.get_namespace().rstrip('/')}/{name}":
                    self._statuses[name] = status

    def _on_plan(self, message: Path, _: int) -> None:
        self._scene.show_plan(np.array([read_vector(pose.pose.position) for pose in message.poses]))


def _use_idle_policy() -> None:
    """Makes Linux count this process's core as idle, so that a control node wakes on it at once.

    A high nice value does not do that. In lockstep no core is idle, and the viewer would starve.
    """
    if sys.platform == "linux":
        for thread in threading.enumerate():
            os.sched_setscheduler(thread.native_id or 0, os.SCHED_IDLE, os.sched_param(0))
