"""Publishes odometry, TF, the robot's shape and the plan, for Nav2, RViz and Foxglove."""

import importlib.util
import time
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry, Path
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from mbmrl_ros.config import topics
from mbmrl_ros.control.message_scheduler import MessageScheduler
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.ros import messages
from mbmrl_ros.ros.messages import ODOMETRY_FRAME, RELIABLE_QOS
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.visualization.shapes import (
    BOX_FACES,
    FAULTY_COLOUR,
    HEALTHY_COLOUR,
    Shape,
    compute_shapes,
)

DISPLAY_DECIMATION = 4
"""Minimum number of control steps between two shape or plan messages."""
MAX_PLAN_DECIMATION = 200
"""Number of control steps after which a plan is published even if that delays the next state."""
PLAN_DEADLINE_FRACTION = 0.9
"""Time from a state's stamp until its plan message must be finished, in control periods."""
TRIANGLE_INDICES = BOX_FACES[:, (0, 1, 2, 0, 2, 3)].ravel()
"""Corner indices that split each face of a box into two triangles."""


class PlanSchedule:
    """Selects the steps with time left for the plan message, whose rollout takes milliseconds.

    Args:
        period: The control period, in ns.
    """

    def __init__(self, period: int) -> None:
        self._deadline = PLAN_DEADLINE_FRACTION * period
        self._last_step = 0
        self._last_duration = 0

    def is_due(self, step: int, state_age: int) -> bool:
        """Whether to publish at `step`, whose stamp is `state_age` (ns) before the system time."""
        step_count = step - self._last_step
        # Stamps of another clock, as in lockstep, do not show when the next state will arrive.
        has_time = state_age + self._last_duration < self._deadline or state_age > NANOSECONDS
        return step_count >= (DISPLAY_DECIMATION if has_time else MAX_PLAN_DECIMATION)

    def record_message(self, step: int, duration: int) -> None:
        """Records that the message of `step` took `duration` (ns) of CPU time."""
        self._last_step = step
        self._last_duration = duration


class VisualizationPublisher:
    """Publishes the controller's state estimate and plan, only on topics with a subscriber."""

    def __init__(self, node: BaseNode, scheduler: MessageScheduler) -> None:
        self._robot = node.robot
        self._scheduler = scheduler
        self._loop = scheduler.loop
        self._step_count = 0
        odometry = node.create_publisher(Odometry, topics.CONTROLLER_ODOMETRY, RELIABLE_QOS)
        shape = node.create_publisher(MarkerArray, topics.SHAPE, 1)
        self._plan_publisher = node.create_publisher(Path, topics.PLAN, 1)
        self._plan_schedule = PlanSchedule(node.robot.period)
        self._outputs: list[tuple[Any, Callable[[int], Any], int]] = [
            (odometry, self._make_odometry, 1),
            (shape, self._make_markers, DISPLAY_DECIMATION),
        ]
        """The publisher, message constructor and decimation of each topic."""
        # A robot with its own odometry publishes `odom` and `tf` itself.
        is_imu_only = node.robot.senses == "imu"
        if is_imu_only:
            publisher = node.create_publisher(Odometry, topics.ODOMETRY, 10)
            self._outputs.append((publisher, self._make_odometry, 1))
        needs_tf = is_imu_only or node.settings.mode != "hardware"
        if needs_tf and importlib.util.find_spec("tf2_msgs"):  # The rclpy wheels lack tf2_msgs.
            self._tf_message_type = importlib.import_module("tf2_msgs.msg").TFMessage
            publisher = node.create_publisher(self._tf_message_type, topics.TF, 10)
            self._outputs.append((publisher, self._make_tf_message, 1))

    def publish_step(self, stamp: int) -> None:
        """Publishes the messages that are due at the control step with `stamp` (ns)."""
        self._step_count += 1
        for publisher, make_message, decimation in self._outputs:
            if self._step_count % decimation == 0 and publisher.get_subscription_count():
                publisher.publish(make_message(stamp))
        is_plan_due = self._plan_schedule.is_due(self._step_count, time.time_ns() - stamp)
        if is_plan_due and self._plan_publisher.get_subscription_count():
            start_time = time.thread_time_ns()
            self._plan_publisher.publish(self._make_path(stamp))
            self._plan_schedule.record_message(self._step_count, time.thread_time_ns() - start_time)

    def _make_odometry(self, stamp: int) -> Odometry:
        odometry = self._loop.odometry
        variances = odometry.compute_variances(self._loop.controller.normalized_residual)
        return messages.make_odometry(stamp, self._robot, odometry.state, variances=variances)

    def _make_markers(self, stamp: int) -> MarkerArray:
        shapes = compute_shapes(self._loop.controller.kinematics, self._loop.estimate)
        return MarkerArray(markers=[self._make_marker(stamp, shape) for shape in shapes])

    def _make_marker(self, stamp: int, shape: Shape) -> Marker:
        is_faulty = shape.joint in self._scheduler.faults_by_joint
        red, green, blue = FAULTY_COLOUR if is_faulty else HEALTHY_COLOUR
        marker = Marker(
            header=messages.make_header(stamp, ODOMETRY_FRAME),
            id=shape.geom,
            color=ColorRGBA(r=red, g=green, b=blue, a=1.0),
        )
        if not shape.radius:  # A box.
            marker.type = Marker.TRIANGLE_LIST
            marker.scale = messages.make_vector(np.ones(3))
            corners = [messages.make_point(corner) for corner in shape.ends]
            marker.points = [corners[index] for index in TRIANGLE_INDICES]
            return marker
        axis = shape.ends[1] - shape.ends[0]
        diameter = 2 * shape.radius
        length = np.linalg.norm(axis) + diameter
        orientation = np.empty(4)
        mujoco.mju_quatZ2Vec(orientation, axis)
        marker.type = Marker.CYLINDER if axis.any() else Marker.SPHERE
        marker.scale = messages.make_vector(np.array([diameter, diameter, length]))
        marker.pose.position = messages.make_point(shape.ends.mean(0))
        marker.pose.orientation = messages.make_quaternion(orientation)
        return marker

    def _make_path(self, stamp: int) -> Path:
        header = messages.make_header(stamp, ODOMETRY_FRAME)
        poses = (
            messages.make_pose(self._robot.to_spatial(state)) for state in self._loop.predict_path()
        )
        return Path(header=header, poses=[PoseStamped(header=header, pose=pose) for pose in poses])

    def _make_tf_message(self, stamp: int) -> Any:
        base = self._robot.to_spatial(self._loop.estimate)
        return self._tf_message_type(transforms=messages.make_transforms(stamp, base))
