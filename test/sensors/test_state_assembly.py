import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sensor_msgs.msg import JointState

from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.ros.messages import (
    make_command,
    make_header,
    make_imu,
    make_joint_states,
    make_odometry,
)
from mbmrl_ros.sensors.decimation import Decimator, is_one_step
from mbmrl_ros.sensors.state_assembly import StateAssembler, read_setpoint
from mbmrl_ros.utils.errors import StateError

MS = 1_000_000
STATE = np.linspace(-0.9, 0.8, 18)
NAMES = ("rootx", "rootz", "rooty", "bthigh", "bshin", "bfoot", "fthigh", "fshin", "ffoot")


def make_joint_message(stamp, indices, names=NAMES, state=STATE):
    """Builds a JointState with an extra joint that is NaN, as joint_state_broadcaster may send."""
    position, velocity = ([*values[list(indices)], math.nan] for values in state.reshape(2, 9))
    name = [*(names[index] for index in indices), "tail"]
    return JointState(header=make_header(stamp), name=name, position=position, velocity=velocity)


@given(st.permutations(range(9)), st.integers(1, 8))
def test_joints_are_assembled_in_any_order_from_two_messages(robot, order, split_index):
    assembler = StateAssembler(robot, NAMES)
    assert assembler.read_joint_states(make_joint_message(MS, order[:split_index])) is None
    assert (
        assembler.read_joint_states(make_joint_message(MS, order[split_index:])).state == STATE
    ).all()


def test_odometry_provides_the_base_and_joint_names_can_be_mapped(robot):
    names = robot.resolve_message_names("bthigh=hip")
    assembler = StateAssembler(robot, names)
    assembler.read_odometry(make_odometry(MS, robot, STATE))
    np.testing.assert_allclose(
        assembler.read_joint_states(make_joint_message(MS, range(3, 9), names)).state, STATE
    )


@pytest.mark.parametrize("name", ["ant", "go2"])
def test_floating_base_is_read_from_odometry_or_an_imu(name):
    robot = load_robot(name)
    rng = np.random.default_rng(0)
    names = robot.coordinates
    uses_imu = robot.senses == "imu"
    state = robot.to_measured(*rng.uniform(-1, 1, (2, 6 + len(names))))
    assembler = StateAssembler(robot, names)
    assert assembler.read_joint_states(make_joint_states(10**9, robot, names, state)) is None
    topic = "imu" if uses_imu else "odom"
    assert assembler.describe_missing_input() == f"no messages received on {topic}"

    def make_base_message(stamp):
        if uses_imu:
            return make_imu(stamp, robot, state, np.ones(3))
        return make_odometry(stamp, robot, state)

    _, read_base = assembler.readers.values()
    assert read_base(make_base_message(10**9 - 100 * MS)) is None
    assert "100 ms behind those of joint_states" in assembler.describe_missing_input()
    assembled = read_base(make_base_message(10**9)).state
    if uses_imu:
        state[:3] = 0
        state[robot.layout.twist][:3] = 0
    np.testing.assert_allclose(assembled, state)


def test_imu_without_an_orientation_is_rejected(go2):
    message = make_imu(MS, go2, go2.make_rest_state(), np.ones(3))
    message.orientation_covariance[0] = -1
    with pytest.raises(StateError, match="imu has no orientation"):
        StateAssembler(go2, go2.coordinates).read_imu(message)


def test_pd_command_requires_positions_and_accepts_efforts(go2):
    setpoint = go2.drive.to_setpoint(np.linspace(-1, 1, 12))
    names = go2.coordinates
    message = make_command(MS, go2, names, setpoint)
    np.testing.assert_array_equal(read_setpoint(message, go2, names), setpoint)
    message.effort = [2.0] * 12
    assert (read_setpoint(message, go2, names).effort == 2).all()
    with pytest.raises(StateError, match="12 names but 0 positions"):
        read_setpoint(JointState(name=names, effort=message.effort), go2, names)


def test_a_twist_is_in_the_frame_of_the_base(robot):
    pitched_odometry = make_odometry(MS, robot, np.r_[0, 0, math.pi / 2, np.zeros(15)])
    pitched_odometry.twist.twist.linear.x = 1.0
    assembler = StateAssembler(robot, NAMES)
    assembler.read_odometry(pitched_odometry)
    state = assembler.read_joint_states(make_joint_message(MS, range(3, 9))).state
    np.testing.assert_allclose(state[9:11], [0, -1], atol=1e-12)


def test_stale_reading_is_not_paired_after_a_lost_message(robot):
    assembler = StateAssembler(robot, NAMES)
    assembler.read_odometry(make_odometry(10 * MS, robot, STATE))
    assert assembler.read_joint_states(make_joint_message(20 * MS, range(3, 9))) is None
    assert assembler.read_odometry(make_odometry(20 * MS, robot, STATE)).stamp == 20 * MS


@given(st.sampled_from([1, 2, 10]), st.integers(0, 30))
def test_late_odometry_is_paired_by_its_stamp(robot, interval, latency):
    assembler = StateAssembler(robot, NAMES)
    paired = []
    for now in range(100 + latency):
        if now % interval == 0:
            assembler.read_joint_states(
                make_joint_message(now * MS, range(3, 9), state=np.full(18, float(now)))
            )
        if now >= latency and (now - latency) % 10 == 0:
            paired.append(
                assembler.read_odometry(make_odometry((now - latency) * MS, robot, STATE))
            )
    assert [(stamp, state[-1]) for stamp, state in paired] == [
        (time * MS, time) for time in range(0, 100, 10)
    ]


def test_invalid_states_are_rejected_with_their_cause(robot):
    assembler = StateAssembler(robot, NAMES)
    with pytest.raises(StateError, match="bshin position nan"):
        assembler.read_joint_states(
            make_joint_message(MS, range(9), state=np.where(np.arange(18) == 4, np.nan, 0))
        )
    with pytest.raises(StateError, match="1 names but 0 velocity"):
        assembler.read_joint_states(JointState(name=["bshin"], position=[0.0]))
    assembler.read_joint_states(make_joint_message(MS, range(8)))
    assert "lacks ffoot" in assembler.describe_missing_input()
    assert assembler.read_joint_states(make_joint_message(MS, range(9)))
    assert assembler.read_joint_states(make_joint_message(MS, range(9))) is None
    assert "no newly stamped" in assembler.describe_missing_input()


@given(st.integers(100, 1000), st.floats(0, 0.2), st.integers(0, 99))
def test_any_rate_with_jitter_is_decimated_to_the_model_rate(rate, jitter, seed):
    ticks = np.arange(3 * rate) + np.random.default_rng(seed).uniform(-jitter, jitter, 3 * rate)
    decimator = Decimator(10 * MS)
    kept = [
        stamp
        for stamp in (1e9 * ticks / rate).astype(int).tolist()
        if decimator.accept_stamp(stamp)
    ]
    assert len(kept) == pytest.approx(300, rel=0.05)
    # The worst rate is 133 Hz: every third interval is two samples, or just over 15 ms.
    assert is_one_step(np.diff(kept), 10 * MS).mean() > 0.65


def test_decimator_handles_duplicate_reordered_and_jumping_stamps():
    decimator = Decimator(10 * MS)
    stamps = [100, 100, 110, 105, 9000, 9010, 20, 30]
    kept = [stamp for stamp in stamps if decimator.accept_stamp(stamp * MS)]
    assert kept == [100, 110, 9000, 9010, 20, 30]


def test_message_loss_is_not_reported_as_a_low_rate():
    decimator = Decimator(10 * MS)
    steps = np.flatnonzero(np.random.default_rng(0).random(2000) < 0.5).tolist()
    assert all(decimator.accept_stamp(10 * MS * step) for step in steps)


def test_low_rate_is_rejected():
    decimator = Decimator(10 * MS)
    with pytest.raises(StateError, match=r"50 Hz.*needs 100 Hz"):
        [decimator.accept_stamp(20 * MS * step) for step in range(30)]
