"""The vectorised deserialiser is the inverse of rosbags' serialiser."""

import numpy as np
import pytest
from support.bag_files import TYPES

from mbmrl_ros.bags.cdr import deserialise_messages, extract_message

MESSAGE_TYPE = "sensor_msgs/msg/JointState"


def sample_joint_state(rng):
    time_type = TYPES.types["builtin_interfaces/msg/Time"]
    header_type = TYPES.types["std_msgs/msg/Header"]
    names = ["hip", "é" * rng.integers(3), "knee"][: rng.integers(4)]
    stamp = time_type(*rng.integers(10**9, size=2).tolist())
    frame_id = "x" * rng.choice([0, 1, 6, 700])
    values = (rng.standard_normal(len(names) * rng.integers(2)) for _ in range(3))
    return TYPES.types[MESSAGE_TYPE](header_type(stamp, frame_id), names, *values)


def deserialise_payloads(payloads):
    messages_by_row = {}
    for rows, message in deserialise_messages(MESSAGE_TYPE, payloads):
        messages_by_row |= {
            row: message and extract_message(message, index)
            for index, row in enumerate(rows.tolist())
        }
    return [messages_by_row[row] for row in range(len(payloads))]


def test_messages_of_any_layout_and_byte_order_round_trip():
    rng = np.random.default_rng(0)
    expected_messages = [sample_joint_state(rng) for _ in range(200)]
    payloads = [
        bytes(TYPES.serialize_cdr(message, MESSAGE_TYPE, little_endian=bool(rng.integers(2))))
        for message in expected_messages
    ]
    for message, actual in zip(expected_messages, deserialise_payloads(payloads), strict=True):
        assert actual.header.stamp.nanosec == message.header.stamp.nanosec
        assert (actual.header.frame_id.decode(), actual.name) == (
            message.header.frame_id,
            message.name,
        )
        for field in ("position", "velocity", "effort"):
            assert getattr(actual, field) == getattr(message, field).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_a_corrupt_message_does_not_affect_its_batch(seed):
    valid = bytes(
        TYPES.serialize_cdr(sample_joint_state(np.random.default_rng(seed)), MESSAGE_TYPE)
    )
    corrupted = [*(valid[:size] for size in range(0, len(valid), 5)), valid + bytes(8)]
    corrupted += [
        valid[:12] + b"\xff\xff\xff\xff" + valid[16:],
        valid[:-4] + b"\xff\xff\xff\x7f" * 3,
    ]
    first, *others, last = deserialise_payloads([valid, *corrupted, valid])
    assert first is not None
    assert first == last
    assert others == [None] * len(corrupted)
