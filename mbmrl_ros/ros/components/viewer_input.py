"""Receives what both viewers draw: the robot's state, the stairs and the injected faults."""

import math
from functools import partial

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rclpy.qos import QoSProfile, ReliabilityPolicy
from visualization_msgs.msg import MarkerArray

from mbmrl_ros.config import topics
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.stairs import START_DISTANCE, Stairs
from mbmrl_ros.ros.components.stairs_publisher import read_stairs
from mbmrl_ros.ros.components.state_input import STATE_MESSAGE_TYPES, StateInput
from mbmrl_ros.ros.messages import KEEP_LAST_QOS, LATCHED_QOS
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.ros.nodes.wait_set import take_pending_messages
from mbmrl_ros.sensors.state_assembly import SensorSample, read_vector
from mbmrl_ros.sim.initial_pose import InitialPose
from mbmrl_ros.visualization.placement import TerrainPlacer

NEWEST_ONLY_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
INITIAL_POSITION_TOLERANCE = 0.05
"""Distance (m) from the initial position within which odometry is assumed not to have drifted."""


class ViewerInput:
    """Polls the public topics, which a simulator publishes only after it has the step's command.

    Attributes:
        stamp: The newest state's stamp in ns, or None before the first.
        stairs: The simulator's flight, if any.
        fault_text: The simulator's active faults, or None before its first step.
    """

    def __init__(self, node: BaseNode, kinematics: Kinematics) -> None:
        robot = node.robot
        self.stamp: int | None = None
        self.stairs: Stairs | None = None
        self.fault_text: str | None = None
        self._state = robot.make_rest_state()
        self._placer = TerrainPlacer(kinematics)
        # An IMU does not measure the base's position, so it comes from the controller's odometry.
        self._is_imu_only = robot.senses == "imu"
        self._initial_position = np.zeros(3)
        if self._is_imu_only and not node.settings.is_on_robot:
            self._initial_position[:2] = InitialPose(kinematics).nominal[:2]
        self._base_position = self._initial_position

        log_error = partial(node.get_logger().error, throttle_duration_sec=5)
        state_input = StateInput(node, self._on_state, log_error, subscribe=False)
        subscribe = partial(node.subscribe_topic, polled=True)
        self._subscriptions = [
            subscribe(
                STATE_MESSAGE_TYPES[topic],
                topic,
                partial(state_input.handle_message, topic),
                KEEP_LAST_QOS,
            )
            for topic in state_input.assembler.readers
        ]
        if self._is_imu_only:
            self._subscriptions.append(
                subscribe(Odometry, topics.CONTROLLER_ODOMETRY, self._on_odometry, NEWEST_ONLY_QOS)
            )
        if not node.settings.is_on_robot:
            self._subscriptions += [
                subscribe(
                    DiagnosticArray, topics.SIMULATOR_METRICS, self._on_metrics, NEWEST_ONLY_QOS
                ),
                subscribe(MarkerArray, topics.STAIRS, self._on_stairs, LATCHED_QOS),
            ]

    def take_messages(self) -> None:
        """Handles all queued messages without blocking."""
        take_pending_messages(self._subscriptions)

    def compute_world_state(self) -> np.ndarray:
        """Returns the newest measured state (layout.size,), with the base in the world frame."""
        if self._is_imu_only:
            self._state[:3] = self._base_position
        return self._placer.place_state(self.stamp or 0, self._state, self.stairs)

    def _on_state(self, sample: SensorSample, _: int) -> None:
        self.stamp = sample.stamp
        self._state = sample.state

    def _on_odometry(self, message: Odometry, _: int) -> None:
        self._base_position = self._initial_position + read_vector(message.pose.pose.position)

    def _on_metrics(self, message: DiagnosticArray, _: int) -> None:
        metrics = {pair.key: pair.value for pair in message.status[0].values}
        self.fault_text = metrics["faults"]

    def _on_stairs(self, message: MarkerArray, _: int) -> None:
        """Stores the flight, moved by the drift that the odometry had when the flight began."""
        stairs = read_stairs(message)
        if stairs and self._is_imu_only:
            true_position = stairs.origin - START_DISTANCE * stairs.rotation[:2, 0]
            if math.dist(true_position, self._initial_position[:2]) > INITIAL_POSITION_TOLERANCE:
                drift = self._base_position[:2] - true_position
                stairs = stairs._replace(origin=stairs.origin + drift)
        self.stairs = stairs
