"""Builds states and setpoints from ROS messages, live or from a bag."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mbmrl_ros.config import topics
from mbmrl_ros.robot.bases import Spatial
from mbmrl_ros.robot.description import NANOSECONDS, Robot
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.utils.errors import StateError

MAX_STATE_MAGNITUDE = 1e6
"""Upper bound on any valid position or velocity, except the distance from the map's origin."""
MAX_SKEW_PERIODS = 0.6
"""Largest stamp difference within a state, in periods. Two streams may be half a period apart."""
QUEUE_SIZE = 64
"""Number of readings buffered for each part of a state until the slower parts arrive."""
FLOATING_BASE_PART = "the base"
"""Name of the single part that represents a floating base. It appears in error messages."""


class StampedState(NamedTuple):
    """A measured state, laid out by `Robot.layout`, and its stamp in nanoseconds."""

    stamp: int
    state: np.ndarray


class SensorSample(NamedTuple):
    """A measured state with the data that the guard's checks compare it with.

    Attributes:
        stamp: Time of the state, in nanoseconds.
        state: Measured state, laid out by `Robot.layout`.
        acceleration: See `StateAssembler.acceleration`.
        skew: See `StateAssembler.skew`.
        has_source_stamp: Whether `stamp` is from the robot's clock, and not the arrival time.
        torques: The controller's last applied torques (joints,), as fractions of their limits;
            None unless the controller is in command.
    """

    stamp: int
    state: np.ndarray
    acceleration: np.ndarray | None = None
    skew: int = 0
    has_source_stamp: bool = True
    torques: np.ndarray | None = None


class Reading(NamedTuple):
    """The positions and velocities of one part of a state, and their stamp in nanoseconds."""

    stamp: int
    positions: Sequence[float]
    velocities: Sequence[float]


def get_stamp(message: Any) -> Any:
    """Returns the header stamp in nanoseconds: an int, or an array for a bag's message batch."""
    stamp = message.header.stamp
    return stamp.sec * NANOSECONDS + stamp.nanosec


def read_vector(message: Any) -> np.ndarray:
    """Returns the `x`, `y` and `z` fields of `message` as an array."""
    return np.array([message.x, message.y, message.z])


def reorder_values(
    names: Sequence[str], values: Sequence[float], joints: Sequence[str], field: str = "effort"
) -> np.ndarray:
    """Returns a command's values in the order of `joints`.

    Args:
        names: Joint names in the message.
        values: The message's value for each of `names`.
        joints: Joint names in the output order.
        field: Name of the message field, for error messages.

    Raises:
        StateError: If the lengths differ, or one of `joints` has no finite value.
    """
    if len(names) != len(values):
        raise StateError(f"the command has {len(names)} names but {len(values)} {field}s")
    by_name = dict(zip(names, values, strict=True))
    invalid_joints = [joint for joint in joints if not math.isfinite(by_name.get(joint, math.nan))]
    if invalid_joints:
        raise StateError(f"the command has no finite {field} for {', '.join(invalid_joints)}")
    return np.array([by_name[joint] for joint in joints])


def read_setpoint(message: Any, robot: Robot, names: Sequence[str]) -> Setpoint:
    """Converts a `joint_commands` or `guard/applied` message to a setpoint.

    The message has no gains, so the drive's are used. For `guard/applied` they equal the active
    gains only if the frame ID is `topics.ARMED_FRAME_ID`.

    Args:
        message: A sensor_msgs/JointState.
        robot: The robot description.
        names: The name in messages of each of `robot.coordinates`.
    """
    joints = names[len(robot.base) :]
    if not robot.pd:
        return Setpoint.from_effort(reorder_values(message.name, message.effort, joints))
    setpoint = robot.drive.to_setpoint(np.zeros(len(joints)))
    if len(message.effort):
        setpoint = setpoint._replace(effort=reorder_values(message.name, message.effort, joints))
    return setpoint._replace(
        position=reorder_values(message.name, message.position, joints, "position")
    )


def get_base_topic(robot: Robot) -> str:
    """Returns the topic that carries the state of the robot's base."""
    return topics.IMU if robot.senses == "imu" else topics.ODOMETRY


class StateAssembler:
    """Synchronises joint and base messages, which may arrive in any order, into measured states.

    A state consists of parts: each named coordinate is one, and so is a floating base. Each
    `read_*` method returns a state once every part has a new reading near one stamp, and None
    otherwise.

    Args:
        robot: The robot description.
        names: The name in messages of each of `robot.coordinates`.

    Attributes:
        skew: The joints' newest stamp minus the base's at the last state, in nanoseconds.
        acceleration: The IMU's newest linear acceleration (3,) in m/s², including gravity; None if
            the IMU provides none.
        readers: The `read_*` method for each of the robot's sensor topics.
    """

    def __init__(self, robot: Robot, names: tuple[str, ...]) -> None:
        self._robot = robot
        self._base_topic = get_base_topic(robot)
        parts = names if robot.base else (FLOATING_BASE_PART, *names)
        self._part_indices = {name: index for index, name in enumerate(parts)}
        self._queues: list[deque[Reading]] = [deque(maxlen=QUEUE_SIZE) for _ in parts]
        """The unconsumed readings of each part, newest first."""
        self._consumed_stamps: list[int | None] = [None] * len(parts)
        self._base_part_count = len(robot.base) or 1
        self._is_base_in_joint_states = False
        self._has_joint_states = False
        self.skew = 0
        self.acceleration: np.ndarray | None = None
        read_base = self.read_imu if self._base_topic == topics.IMU else self.read_odometry
        self.readers: dict[str, Callable[[Any], StampedState | None]] = {
            topics.JOINT_STATES: self.read_joint_states,
            self._base_topic: read_base,
        }

    def read_joint_states(self, message: Any) -> StampedState | None:
        """Adds a sensor_msgs/JointState. Its efforts are ignored."""
        stamp = get_stamp(message)
        names = message.name
        positions = message.position
        velocities = message.velocity
        self._has_joint_states = True
        index_pairs = [
            (self._part_indices[name], message_index)
            for message_index, name in enumerate(names)
            if name in self._part_indices
        ]
        for field, values in (("position", positions), ("velocity", velocities)):
            if index_pairs and len(values) != len(names):
                raise StateError(
                    f"joint_states has {len(names)} names but {len(values)} {field} values"
                )
        for part_index, message_index in index_pairs:
            position = positions[message_index]
            velocity = velocities[message_index]
            self._add_reading(part_index, stamp, (position,), (velocity,), topics.JOINT_STATES)
            self._is_base_in_joint_states |= part_index < self._base_part_count
        return self._assemble_state(stamp)

    def read_odometry(self, message: Any) -> StampedState | None:
        """Adds a nav_msgs/Odometry, whose twist is in the base frame."""
        if self._is_base_in_joint_states:
            return None
        pose = message.pose.pose
        twist = message.twist.twist
        orientation = _read_quaternion(pose.orientation, topics.ODOMETRY)
        position, linear, angular = map(read_vector, (pose.position, twist.linear, twist.angular))
        base_state = Spatial(position, orientation, linear, angular)
        return self._add_base_state(get_stamp(message), base_state)

    def read_imu(self, message: Any) -> StampedState | None:
        """Adds a sensor_msgs/Imu in the base frame. Position and linear velocity are set to 0."""
        if message.orientation_covariance[0] < 0:
            raise StateError(
                "imu has no orientation; put a filter such as imu_filter_madgwick first"
            )
        orientation = _read_quaternion(message.orientation, topics.IMU)
        acceleration = read_vector(message.linear_acceleration)
        is_provided = message.linear_acceleration_covariance[0] >= 0 and acceleration.any()
        is_valid = is_provided and np.isfinite(acceleration).all()
        self.acceleration = acceleration if is_valid else None
        zero = np.zeros(3)
        base_state = Spatial(zero, orientation, zero, read_vector(message.angular_velocity))
        return self._add_base_state(get_stamp(message), base_state)

    def list_missing_joints(self) -> list[str]:
        """Returns the joints that no `joint_states` message contained; empty before the first."""
        if not self._has_joint_states:
            return []
        joint_parts = list(self._part_indices.items())[self._base_part_count :]
        return [
            name
            for name, index in joint_parts
            if self._consumed_stamps[index] is None and not self._queues[index]
        ]

    def describe_missing_input(self) -> str:
        """Returns the reason why no state can be assembled."""
        indices = self._part_indices
        stale_parts = [name for name, index in indices.items() if not self._queues[index]]
        missing_parts = [
            name for name in stale_parts if self._consumed_stamps[indices[name]] is None
        ]
        missing_joints = self.list_missing_joints()
        hint = "map other names with joint_names"
        if not self._has_joint_states:
            return f"no messages received on {topics.JOINT_STATES}"
        if len(missing_joints) == len(self._robot.joints):
            return f"no joint_states message has any of the joints {', '.join(missing_joints)}"
        if missing_joints:
            return f"joint_states lacks {', '.join(missing_joints)}; {hint}"
        if missing_parts and self._robot.base:
            return f"joint_states and odom lack {', '.join(missing_parts)}; {hint}"
        if missing_parts:
            return f"no messages received on {self._base_topic}"
        if stale_parts:
            return f"there is no newly stamped value for {', '.join(stale_parts)}"
        return format_skew(self._base_topic, self._compute_skew())

    def _add_base_state(self, stamp: int, base_state: Spatial) -> StampedState | None:
        pose, twist = (array.tolist() for array in self._robot.body.from_spatial(base_state))
        if self._robot.base:
            for index in range(self._base_part_count):
                self._add_reading(index, stamp, (pose[index],), (twist[index],), self._base_topic)
        else:
            self._add_reading(0, stamp, pose, twist, self._base_topic)
        return self._assemble_state(stamp)

    def _add_reading(
        self,
        part_index: int,
        stamp: int,
        positions: Sequence[float],
        velocities: Sequence[float],
        topic: str,
    ) -> None:
        """Validates a reading, and queues it unless its stamp was consumed already."""
        # Part 0 holds the distance from the map's origin, which may be large.
        position_scale = 1 if part_index else MAX_STATE_MAGNITUDE
        magnitude = math.hypot(*positions) / position_scale + math.hypot(*velocities)
        if not magnitude < MAX_STATE_MAGNITUDE:  # The negation also rejects NaN.
            name = list(self._part_indices)[part_index]
            position_text = " ".join(f"{value:g}" for value in positions)
            velocity_text = " ".join(f"{value:g}" for value in velocities)
            raise StateError(
                f"{topic} gives {name} position {position_text}, velocity {velocity_text}"
            )
        if stamp != self._consumed_stamps[part_index]:
            self._queues[part_index].appendleft(Reading(stamp, positions, velocities))

    def _compute_skew(self) -> int:
        return self._queues[-1][0].stamp - self._queues[0][0].stamp

    def _assemble_state(self, stamp: int) -> StampedState | None:
        """Consumes each part's reading nearest to `stamp`, if all are within `MAX_SKEW_PERIODS`."""
        if not all(self._queues):
            return None
        nearest_readings = [
            queue[0]
            if queue[0].stamp == stamp
            else min(queue, key=lambda reading: abs(reading.stamp - stamp))
            for queue in self._queues
        ]
        stamps, positions, velocities = zip(*nearest_readings, strict=True)
        if max(stamps) - min(stamps) > MAX_SKEW_PERIODS * self._robot.period:
            return None
        self.skew = self._compute_skew()
        for queue, reading in zip(self._queues, nearest_readings, strict=True):
            while queue.pop() is not reading:
                pass
        self._consumed_stamps = list(stamps)
        values = [value for part in positions + velocities for value in part]
        return StampedState(stamps[-1], np.array(values, float))


def format_skew(topic: str, skew: float) -> str:
    """Describes a `skew` (ns): the stamp of `joint_states` minus the stamp of `topic`."""
    seconds = abs(skew) / NANOSECONDS
    duration = f"{1000 * seconds:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"
    direction = "behind" if skew > 0 else "ahead of"
    return f"the stamps of {topic} are {duration} {direction} those of joint_states"


def _read_quaternion(message: Any, topic: str) -> np.ndarray:
    """Returns a geometry_msgs/Quaternion as a normalized (w, x, y, z) array."""
    quaternion = message.w, message.x, message.y, message.z
    norm = math.hypot(*quaternion)
    if not 0.7 < norm < 1.4:
        raise StateError(
            f"{topic}'s orientation is not a unit quaternion: its length is {norm:.2g}"
        )
    return np.array(quaternion) / norm
