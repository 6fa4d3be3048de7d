"""Unitree's wire format, without its message package."""

import struct
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support.mock_gamepads import encode_remote

from mbmrl_ros.config import Settings
from mbmrl_ros.hardware import unitree
from mbmrl_ros.hardware.gamepad import Button, GamepadState
from mbmrl_ros.robot.safe_command import make_safe_setpoint
from mbmrl_ros.utils.errors import SettingError, StateError

# The wire layout of unitree_go/LowState. Adjacent unused fields of one type are merged.
LAYOUTS = {
    "IMUState": "float32[13] values; int8 temperature",
    "MotorState": "uint8 mode; float32[7] values; int8 temperature; uint32[3] counters",
    "BmsState": "uint8[3] status; uint8 soc; int32 current; uint16 cycle; int8[4] ntc; "
    "uint16[15] cell_vol",
    "LowState": "uint8[4] head; uint32[4] version; uint16 bandwidth; IMUState imu_state; "
    "MotorState[20] motor_state; BmsState bms_state; int16[8] foot_force; uint32 tick; "
    "uint8[40] wireless_remote",
}


def serialize_low_state(tick, remote, little_endian):
    store = get_typestore(Stores.EMPTY)
    for name, fields in LAYOUTS.items():
        store.register(get_types_from_msg(fields.replace("; ", "\n"), f"unitree_go/msg/{name}"))
    imu, motor, bms, state = (store.types[f"unitree_go/msg/{name}"] for name in LAYOUTS)
    message = state(
        np.ones(4, "u1"),
        np.ones(4, "u4"),
        1,
        imu(np.ones(13, "f4"), 1),
        [motor(1, np.ones(7, "f4"), 1, np.ones(3, "u4"))] * 20,
        bms(np.ones(3, "u1"), 1, 1, 1, np.ones(4, "i1"), np.ones(15, "u2")),
        np.ones(8, "i2"),
        tick,
        np.frombuffer(remote, "u1"),
    )
    return bytes(store.serialize_cdr(message, state.__msgtype__, little_endian=little_endian))


@pytest.mark.parametrize("little_endian", [True, False])
@pytest.mark.parametrize(
    ("keys", "expected"), [(0x220, True), (0xFFFF, True), (0xFFDF, False), (0xFDFF, False)]
)
def test_the_tick_and_the_keys_are_read_from_cdr_bytes(keys, expected, little_endian):
    data = serialize_low_state(0xF1020304, struct.pack("<2xH36x", keys), little_endian)
    assert unitree.read_tick(data) == 0xF1020304
    assert unitree.is_estop_pressed(data) == expected


@pytest.mark.parametrize("little_endian", [True, False])
def test_the_remote_is_read_from_cdr_bytes(little_endian):
    def read_remote(*buttons, **sticks):
        data = serialize_low_state(1, encode_remote(buttons, **sticks), little_endian)
        return unitree.read_remote(data)

    assert read_remote("R1", "L1", "Select", "R2", "Y") == GamepadState()
    for name in ("A", "B", "X", "L2", "Start"):
        assert read_remote(name) == GamepadState(Button[name.upper()])
    assert read_remote(forward=1, left=0.5, turn=-0.25).sticks == (1, 0.5, -0.25)
    assert "an axis is nan" in read_remote(turn=np.nan).error


@pytest.mark.parametrize("field", ["effort", "position", "kd"])
def test_a_non_finite_setpoint_is_not_encoded(go2, field):
    setpoint = go2.drive.to_setpoint(np.zeros(12))._replace(**{field: np.r_[np.nan, np.ones(11)]})
    with pytest.raises(StateError, match="FL_hip_joint is not finite"):
        unitree.make_motor_commands(setpoint, unitree.get_motor_slots(go2, list(go2.joints)))


def test_the_crc_matches_unitree_sdk2():
    commands = np.zeros((20, 5))
    commands[:12] = [(0.25 * motor, -0.5, 1.5, 20, 0.5) for motor in range(12)]
    assert unitree.compute_crc(bytes(808)) == 0x4B5A4880
    assert unitree.compute_crc(unitree.pack_command(commands)) == 0xA87DE90F


@given(st.lists(st.integers(0, 2**32 - 1), max_size=8))
def test_the_crc_is_polynomial_division(words):
    remainder = 0xFFFFFFFF
    for word in words:
        remainder ^= word
        for _ in range(32):
            remainder = (remainder << 1) ^ (0x104C11DB7 * (remainder >> 31))
    assert unitree.compute_crc(struct.pack(f"<{len(words)}I", *words)) == remainder


def test_a_command_is_written_in_unitree_motor_order(go2):
    slots = unitree.get_motor_slots(go2, list(go2.joints))
    setpoint = go2.drive.to_setpoint(np.eye(12)[0])
    message = SimpleNamespace(head=[0, 0], motor_cmd=[SimpleNamespace() for _ in range(20)])
    unitree.fill_command(message, unitree.make_motor_commands(setpoint, slots))
    assert (message.head, message.level_flag) == ([0xFE, 0xEF], 0xFF)
    assert vars(message.motor_cmd[3]) == pytest.approx(  # The front left hip.
        {"mode": 1, "q": go2.pd["reach"]["FL_hip_joint"], "dq": 0, "tau": 0, "kp": 25, "kd": 0.6}
    )
    np.testing.assert_array_equal(unitree.read_command(message, slots), setpoint)
    message.motor_cmd[0].kp += 1
    assert unitree.read_command(message, slots) is None
    assert np.isfinite(
        unitree.make_motor_commands(make_safe_setpoint(go2, Settings()), slots)
    ).all()


def test_a_state_is_read_in_robot_joint_order(go2):
    imu = SimpleNamespace(quaternion=[1, 0, 0, 0], gyroscope=[1, 2, 3], accelerometer=[0, 0, 9])
    motors = [SimpleNamespace(q=motor, dq=-motor) for motor in range(20)]
    message = SimpleNamespace(imu_state=imu, motor_state=motors)
    state, _ = unitree.read_state(message, unitree.get_motor_slots(go2, list(go2.joints)))
    assert state[go2.layout.angles].tolist() == [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8]
    assert (state[go2.layout.rates] == -state[go2.layout.angles]).all()
    assert go2.to_spatial(state).angular.tolist() == [1, 2, 3]
    assert go2.body.compute_tilt(go2.to_centred(state)[0]) < 0.01


def test_an_incompatible_robot_is_refused(robot):
    with pytest.raises(SettingError, match="interface:=unitree needs"):
        unitree.get_motor_slots(robot, list(robot.joints))
