"""Message constructors and QoS profiles.

Every `stamp` is in nanoseconds. Scalars are converted with `float`, because rclpy serializes other
types incorrectly in a float64 field.
"""

from collections.abc import Mapping, Sequence

import mujoco
import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import Point, Pose, Quaternion, TransformStamped, Twist, Vector3
from nav_msgs.msg import Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Header

from mbmrl_ros.robot.bases import Spatial
from mbmrl_ros.robot.bases.floating import euler_to_quaternion, quaternion_to_euler
from mbmrl_ros.robot.description import NANOSECONDS, Robot
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.sensors.odometry import get_sensor_variances

RELIABLE_QOS = QoSProfile(depth=1000)
"""The queue is deep enough for a recorder that lags by several seconds."""
BEST_EFFORT_QOS = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
"""As a subscription, it matches both reliable and best-effort publishers."""
KEEP_LAST_QOS = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
"""For topics on which only recent messages matter."""
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""Delivers the last message to a subscriber that joins later."""

ODOMETRY_FRAME = "odom"
BASE_FRAME = "base_link"
FOOTPRINT_FRAME = "base_footprint"


def make_time(stamp: int) -> Time:
    """Converts `stamp` (ns) to a Time message."""
    return Time(sec=stamp // NANOSECONDS, nanosec=stamp % NANOSECONDS)


def make_header(stamp: int, frame_id: str = "") -> Header:
    """Builds a Header from `stamp` (ns) and `frame_id`."""
    return Header(stamp=make_time(stamp), frame_id=frame_id)


def make_command(
    stamp: int, robot: Robot, names: Sequence[str], setpoint: Setpoint, frame_id: str = ""
) -> JointState:
    """Builds a `joint_commands` or `guard/applied` message. The inverse of `read_setpoint`.

    Args:
        stamp: Stamp (ns) of the state that the command was computed for.
        robot: The robot.
        names: Message names of a planar base's coordinates, if any, and then of the joints.
        setpoint: Only its `position` (rad) is sent for a PD drive, and otherwise only its
            `effort` (N·m). Each has shape (joints,).
        frame_id: The header's `frame_id`.
    """
    arrays = {"position": setpoint.position} if robot.pd else {"effort": setpoint.effort}
    fields = {name: array.tolist() for name, array in arrays.items()}
    return JointState(header=make_header(stamp, frame_id), name=names[len(robot.base) :], **fields)


def make_diagnostics(
    stamp: int,
    name: str,
    values: Mapping[str, object],
    level: bytes = DiagnosticStatus.OK,
    text: str = "",
) -> DiagnosticArray:
    """Builds a DiagnosticArray with one status. Numbers in `values` round-trip exactly."""
    pairs = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
    status = DiagnosticStatus(level=level, name=name, message=text, values=pairs)
    return DiagnosticArray(header=make_header(stamp), status=[status])


def make_point(position: Sequence[float] | np.ndarray) -> Point:
    """Converts `position` (m), of shape (3,), to a Point."""
    x, y, z = map(float, position)
    return Point(x=x, y=y, z=z)


def make_vector(values: Sequence[float] | np.ndarray) -> Vector3:
    """Converts `values`, of shape (3,), to a Vector3."""
    x, y, z = map(float, values)
    return Vector3(x=x, y=y, z=z)


def make_quaternion(values: np.ndarray) -> Quaternion:
    """Converts `values`, of shape (4,) in the order w, x, y, z, to a Quaternion."""
    w, x, y, z = map(float, values)
    return Quaternion(w=w, x=x, y=y, z=z)


def make_pose(base: Spatial) -> Pose:
    """Builds a Pose from the position and orientation of `base`."""
    return Pose(position=make_point(base.position), orientation=make_quaternion(base.orientation))


def make_odometry(
    stamp: int,
    robot: Robot,
    state: np.ndarray,
    frame_id: str = "",
    variances: np.ndarray | None = None,
) -> Odometry:
    """Builds an Odometry message from the base's pose and twist.

    Args:
        stamp: Stamp (ns) of the state.
        robot: The robot.
        state: Measured state, positions and then velocities, of shape (state size,).
        frame_id: Replaces `ODOMETRY_FRAME` in the header, unless it is empty.
        variances: (2, 6) of the pose and the twist. By default, those of the robot's sensors.
    """
    base = robot.to_spatial(state)
    header = make_header(stamp, frame_id or ODOMETRY_FRAME)
    message = Odometry(header=header, child_frame_id=BASE_FRAME)
    message.pose.pose = make_pose(base)
    message.twist.twist = Twist(linear=make_vector(base.linear), angular=make_vector(base.angular))
    pose_variances, twist_variances = (
        get_sensor_variances(robot) if variances is None else variances
    )
    message.pose.covariance[::7] = pose_variances  # The diagonal of a 6 x 6 matrix.
    message.twist.covariance[::7] = twist_variances
    return message


def make_transforms(stamp: int, base: Spatial) -> list[TransformStamped]:
    """Builds the transforms `odom` → `base_link` → `base_footprint`.

    As in REP 120, the footprint is level and on the floor beneath the base.
    """
    roll, pitch, _ = quaternion_to_euler(base.orientation)
    inverse_tilt = np.array(euler_to_quaternion(roll, pitch, 0)) * (1, -1, -1, -1)
    level_offset = np.array([0, 0, -base.position[2]], float)
    footprint_position = np.empty(3)
    mujoco.mju_rotVecQuat(footprint_position, level_offset, inverse_tilt)
    transforms = []
    for parent_frame, child_frame, translation, rotation in (
        (ODOMETRY_FRAME, BASE_FRAME, base.position, base.orientation),
        (BASE_FRAME, FOOTPRINT_FRAME, footprint_position, inverse_tilt),
    ):
        header = make_header(stamp, parent_frame)
        message = TransformStamped(header=header, child_frame_id=child_frame)
        message.transform.translation = make_vector(translation)
        message.transform.rotation = make_quaternion(rotation)
        transforms.append(message)
    return transforms


def make_imu(
    stamp: int, robot: Robot, state: np.ndarray, acceleration: np.ndarray, frame_id: str = ""
) -> Imu:
    """Builds an Imu message from the base's orientation and angular velocity.

    Args:
        stamp: Stamp (ns) of the state.
        robot: The robot.
        state: Measured state, positions and then velocities, of shape (state size,).
        acceleration: Accelerometer reading (m/s²) in the base frame, of shape (3,).
        frame_id: Replaces `BASE_FRAME` in the header, unless it is empty.
    """
    base = robot.to_spatial(state)
    return Imu(
        header=make_header(stamp, frame_id or BASE_FRAME),
        orientation=make_quaternion(base.orientation),
        angular_velocity=make_vector(base.angular),
        linear_acceleration=make_vector(acceleration),
    )


def make_joint_states(
    stamp: int, robot: Robot, names: Sequence[str], state: np.ndarray, frame_id: str = ""
) -> JointState:
    """Builds a `joint_states` message with positions and velocities.

    Args:
        stamp: Stamp (ns) of the state.
        robot: The robot.
        names: Message names of the joints. To include a planar base, put its names first.
        state: Measured state, positions and then velocities, of shape (state size,).
        frame_id: The header's `frame_id`.
    """
    positions, velocities = np.split(state, [robot.layout.angles.stop])
    return JointState(
        header=make_header(stamp, frame_id),
        name=names,
        position=positions[-len(names) :].tolist(),
        velocity=velocities[-len(names) :].tolist(),
    )
