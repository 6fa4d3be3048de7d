"""Assembles a robot's states and actions from the streams of a bag."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mbmrl_ros.bags.cdr import extract_message
from mbmrl_ros.bags.streams import MessageTable, Stream
from mbmrl_ros.config import topics
from mbmrl_ros.robot.bases import Base, Spatial
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.sensors.state_assembly import (
    MAX_SKEW_PERIODS,
    MAX_STATE_MAGNITUDE,
    StateAssembler,
    get_base_topic,
    get_stamp,
    read_vector,
    reorder_values,
)
from mbmrl_ros.utils.errors import StateError

STATE_FIELDS = ("position", "velocity")
"""The fields of a JointState that are part of a state."""


def assemble_states(
    robot: Robot, names: tuple[str, ...], joint_stream: Stream, base_stream: Stream
) -> tuple[MessageTable, str]:
    """Assembles the same measured states as a running controller.

    Args:
        robot: The robot description.
        names: The names of the robot's coordinates in the messages.
        joint_stream: The JointState messages.
        base_stream: The Imu or Odometry messages.

    Returns:
        A table of (states, values) measured states, and the reason if that is empty.
    """
    if states := _assemble_vectorised(robot, names, joint_stream, base_stream):
        return states, ""
    assembler = StateAssembler(robot, names)
    streams = {topics.JOINT_STATES: joint_stream, get_base_topic(robot): base_stream}
    states = _assemble_sequentially(assembler, streams, robot.layout.size)
    return states, assembler.describe_missing_input()


def read_actions(robot: Robot, names: tuple[str, ...], topic: str, stream: Stream) -> MessageTable:
    """Converts the messages of a command topic to actions.

    Args:
        robot: The robot description.
        names: The names of the robot's coordinates in the messages.
        topic: The relative name of the command topic.
        stream: The messages of `topic`.

    Returns:
        A table of (commands, joints) actions from -1 to 1. They are NaN while a guard overrides a
        PD drive's gains, since no action represents such a command.
    """
    joints = names[len(robot.base) :]

    def extract_actions(message: Any) -> np.ndarray:
        if topic == topics.EFFORTS:
            return _select_columns(joints, message.data, joints, "effort") / robot.limits
        read_field = partial(_read_joint_field, message, joints)
        if not robot.pd:
            return robot.drive.to_action(Setpoint.from_effort(read_field("effort")))
        setpoint = robot.drive.to_setpoint(np.zeros(len(joints)))
        setpoint = setpoint._replace(position=read_field("position"))
        if message.effort.size:
            setpoint = setpoint._replace(effort=read_field("effort"))
        return robot.drive.to_action(setpoint)

    actions = stream.read_rows(extract_actions, len(joints))
    is_finite = np.isfinite(actions.values).all(1)
    stream.skip_messages(actions.arrival_indices[~is_finite], "the command is not finite")
    if robot.pd and topic == topics.APPLIED:
        for indices, message in stream.batches:
            disarmed_indices = indices[message.header.frame_id != topics.ARMED_FRAME_ID.encode()]
            actions.values[np.isin(actions.arrival_indices, disarmed_indices)] = np.nan
    return actions.select_rows(is_finite)


def _assemble_sequentially(
    assembler: StateAssembler, streams: Mapping[str, Stream], state_size: int
) -> MessageTable:
    """Replays each message through `assembler`. This handles any stream, and records its errors."""
    batches = [(topic, batch) for topic, stream in streams.items() for batch in stream.batches]
    locations = sorted(
        (arrival_index, batch_index, row)
        for batch_index, (_, batch) in enumerate(batches)
        for row, arrival_index in enumerate(batch.indices.tolist())
    )
    capacity = len(locations)
    states = MessageTable(
        np.empty(capacity, int), np.empty(capacity, int), np.empty((capacity, state_size))
    )
    state_count = 0
    for arrival_index, batch_index, row in locations:
        topic, batch = batches[batch_index]
        message = extract_message(batch.message, row)
        try:
            if not get_stamp(message):
                raise StateError("its stamp is 0")
            if stamped_state := assembler.readers[topic](message):
                states.arrival_indices[state_count] = arrival_index
                states.stamps[state_count], states.values[state_count] = stamped_state
                state_count += 1
        except StateError as error:
            streams[topic].errors[arrival_index] = str(error)
    return states.select_rows(np.arange(state_count))


def _assemble_vectorised(
    robot: Robot, names: tuple[str, ...], joint_stream: Stream, base_stream: Stream
) -> MessageTable | None:
    """Assembles all states at once.

    Returns None unless every message is valid and complete, and the parts of a state have equal
    stamps.
    """
    base_names = set(names[: len(robot.base)])
    messages = [message for _, message in joint_stream.batches]
    has_base_joints = any(base_names.intersection(message.name) for message in messages)
    names = names if has_base_joints else names[len(robot.base) :]
    if not messages or not all(_is_complete(message, names) for message in messages):
        return None

    def extract_joints(message: Any) -> np.ndarray:
        return np.hstack([_read_joint_field(message, names, field) for field in STATE_FIELDS])

    joints = joint_stream.read_rows(extract_joints, 2 * len(names))
    if not _is_valid(joints):
        return None
    if has_base_joints:
        return joints

    body = robot.body
    bases = base_stream.read_rows(partial(_extract_base, body), body.POSE_SIZE + body.size)
    stamps, joint_rows, base_rows = np.intersect1d(joints.stamps, bases.stamps, return_indices=True)
    if not (len(stamps) and _is_valid(bases)):
        return None
    # A controller would pair an unmatched message with any other that is within `MAX_SKEW_PERIODS`.
    all_stamps = np.union1d(joints.stamps, bases.stamps)
    unmatched_stamps = np.setxor1d(joints.stamps, bases.stamps)
    is_within_skew = np.diff(all_stamps) <= MAX_SKEW_PERIODS * robot.period
    pairable_stamps = [all_stamps[:-1][is_within_skew], all_stamps[1:][is_within_skew]]
    if np.isin(unmatched_stamps, pairable_stamps).any():
        return None
    angles, rates = np.hsplit(joints.values[joint_rows], 2)
    poses, twists = np.hsplit(bases.values[base_rows], [body.POSE_SIZE])
    indices = np.maximum(joints.arrival_indices[joint_rows], bases.arrival_indices[base_rows])
    return MessageTable(indices, stamps, np.hstack([poses, angles, twists, rates]))


def _is_complete(message: Any, names: tuple[str, ...]) -> bool:
    """Whether a batched JointState has a position and a velocity for each of `names`."""
    return set(names) <= set(message.name) and all(
        getattr(message, field).shape[1] == len(message.name) for field in STATE_FIELDS
    )


def _is_valid(table: MessageTable) -> bool:
    """Whether the stamps are positive and increasing, and the values finite and plausible."""
    is_increasing = (np.diff(table.stamps, prepend=0) > 0).all()
    return bool(is_increasing and (abs(table.values).sum(1) < MAX_STATE_MAGNITUDE).all())


def _extract_base(body: Base, message: Any) -> np.ndarray:
    """Returns (messages, pose and twist) of a batched Imu or Odometry; NaN if possibly invalid."""
    if hasattr(message, "pose"):
        orientation = message.pose.pose.orientation
        position = read_vector(message.pose.pose.position)
        linear_velocity = read_vector(message.twist.twist.linear)
        angular_velocity = read_vector(message.twist.twist.angular)
        has_orientation = True
    else:
        orientation = message.orientation
        angular_velocity = read_vector(message.angular_velocity)
        position = np.zeros_like(angular_velocity)
        linear_velocity = np.zeros_like(angular_velocity)
        has_orientation = message.orientation_covariance[:, 0] >= 0
    quaternions = np.array([orientation.w, orientation.x, orientation.y, orientation.z])
    norms = np.array(list(map(math.hypot, *quaternions.tolist())))
    norms[~(has_orientation & (abs(norms - 1) < 0.1))] = np.nan
    spatial = Spatial(position, quaternions / norms, linear_velocity, angular_velocity)
    if body.HEADING_INDEX is not None:  # Only a floating base's conversion is vectorised.
        return np.vstack(body.from_spatial(spatial)).T
    rows = map(Spatial, *(field.T for field in spatial))
    return np.array(list(map(body.from_spatial, rows))).reshape(len(norms), -1)


def _read_joint_field(message: Any, joints: Sequence[str], field: str) -> np.ndarray:
    """Returns the (messages, joints) values of `field` in a batched JointState."""
    return _select_columns(message.name, getattr(message, field), joints, field)


def _select_columns(
    names: Sequence[str], values: np.ndarray, joints: Sequence[str], field: str
) -> np.ndarray:
    """Reorders (messages, names) `values` to (messages, joints). Errors mention `field`."""
    return values[:, reorder_values(names, range(values.shape[1]), joints, field)]
