"""Unitree's low-level wire format, for messages of the types in unitree_go."""

import importlib
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mbmrl_ros.hardware.gamepad import STOP_CHORD, Button, GamepadState, find_axis_error
from mbmrl_ros.hardware.health import SERVO_MODE, Health
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.utils.errors import SettingError, StateError

MOTOR_NAMES = tuple(
    f"{leg}_{part}_joint" for leg in ("FR", "FL", "RR", "RL") for part in ("hip", "thigh", "calf")
)
FRAME_HEADER = (0xFE, 0xEF)
LOW_LEVEL_FLAG = 0xFF
SLOT_COUNT = 20
LOW_CMD_STRUCT = struct.Struct("<4B4IH2x" + SLOT_COUNT * "B3x5f12x" + "60xI")
"""The robot's memory layout of a LowCmd, without its CRC. The padded fields are zero."""
BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
TICK_OFFSET = 1100
"""Byte offset of `tick` in a serialized LowState, including the 4-byte CDR header."""
REMOTE_OFFSET = TICK_OFFSET + 4
"""Byte offset of `wireless_remote`, which follows `tick`."""
REMOTE_STRUCT = struct.Struct("<2xH2f8xf16x")
"""`wireless_remote`: the key bits, and the axes lx, rx and ly. Right and forward are positive."""
BUTTON_MASK = sum(Button)
ESTOP_KEYS = STOP_CHORD.value
ESTOP_SOURCE = "L2 + B on the remote"


def import_message_types() -> Any:
    """Imports `unitree_go.msg`, or raises SettingError if it is not installed."""
    try:
        return importlib.import_module("unitree_go.msg")
    except ImportError:
        raise SettingError(
            "interface is unitree, but unitree_go is missing: build and source unitree_ros2, "
            "or give interface:=ros2_control"
        ) from None


def get_motor_slots(robot: Robot, names: Sequence[str]) -> list[int]:
    """Returns each joint's index in the motor arrays of LowCmd and LowState.

    Args:
        robot: The robot description.
        names: The joints' names in messages, in the robot's order.

    Raises:
        SettingError: The robot is not compatible with this interface.
    """
    if sorted(names) != sorted(MOTOR_NAMES) or not robot.pd or robot.senses != "imu":
        raise SettingError(
            "interface:=unitree needs a robot with `pd`, `senses: imu` and the joints "
            f"{MOTOR_NAMES[0]} to {MOTOR_NAMES[-1]}; map other names with joint_names"
        )
    return [MOTOR_NAMES.index(name) for name in names]


def make_motor_commands(setpoint: Setpoint, slots: list[int]) -> np.ndarray:
    """Converts a setpoint to the motor commands of a LowCmd.

    Args:
        setpoint: The command. A position may be NaN only where kp is 0.
        slots: Each joint's motor index.

    Returns:
        Array (`SLOT_COUNT`, 5) of q (rad), dq (rad/s), tau (N·m), kp and kd.

    Raises:
        StateError: A value is not finite.
    """
    commands = np.zeros((SLOT_COUNT, 5))
    effort, position, kp, kd = setpoint
    commands[slots] = np.transpose([np.where(kp == 0, 0, position), 0 * kp, effort, kp, kd])
    if not np.isfinite(commands).all():
        motors = ", ".join(
            MOTOR_NAMES[slot] for slot in slots if not np.isfinite(commands[slot]).all()
        )
        raise StateError(f"the LowCmd for {motors} is not finite")
    return commands


def pack_command(commands: np.ndarray) -> bytes:
    """Packs the result of `make_motor_commands` into the bytes that a LowCmd's CRC covers."""
    values = [value for command in commands.tolist() for value in (SERVO_MODE, *command)]
    return LOW_CMD_STRUCT.pack(*FRAME_HEADER, LOW_LEVEL_FLAG, *[0] * 6, *values, 0)


def compute_crc(data: bytes) -> int:
    """Computes CRC-32/MPEG-2 over little-endian words, from zlib's bit-reflected CRC-32."""
    words = np.frombuffer(data, "<u4").byteswap().tobytes()
    reflected_crc = zlib.crc32(words.translate(BIT_REVERSAL_TABLE)) ^ 0xFFFFFFFF
    return int(f"{reflected_crc:032b}"[::-1], 2)


def fill_command(message: Any, commands: np.ndarray) -> None:
    """Writes the result of `make_motor_commands` to a LowCmd whose other fields are zero."""
    message.crc = compute_crc(pack_command(commands))
    message.head[:] = FRAME_HEADER
    message.level_flag = LOW_LEVEL_FLAG
    for motor, command in zip(message.motor_cmd, commands.tolist(), strict=True):
        motor.mode = SERVO_MODE
        motor.q, motor.dq, motor.tau, motor.kp, motor.kd = command


def read_command(message: Any, slots: list[int]) -> Setpoint | None:
    """Returns a LowCmd's setpoint; None if its CRC is invalid, since the robot ignores it then."""
    commands = np.array([(m.q, m.dq, m.tau, m.kp, m.kd) for m in message.motor_cmd])
    position, _, effort, kp, kd = commands[slots].T
    if message.crc != compute_crc(pack_command(commands)):
        return None
    return Setpoint(effort, position, kp, kd)


def read_state(message: Any, slots: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Converts a LowState to a measured state. Both have their quaternion in wxyz order.

    Args:
        message: The LowState.
        slots: Each joint's motor index.

    Returns:
        The state, with zero base position and linear velocity, and the acceleration (3,) in m/s².
    """
    imu = message.imu_state
    zeros = np.zeros(3)
    angles, velocities = np.transpose([(m.q, m.dq) for m in message.motor_state])[:, slots]
    state = np.concatenate([zeros, imu.quaternion, angles, zeros, imu.gyroscope, velocities])
    return state, np.array(imu.accelerometer, float)


def read_tick(data: bytes) -> int:
    """Returns the `tick` (ms) of a serialized LowState, without deserializing it."""
    is_little_endian = data[1] & 1
    return struct.unpack_from("<I" if is_little_endian else ">I", data, TICK_OFFSET)[0]


def is_estop_pressed(data: bytes) -> bool:
    """Returns whether a serialized LowState has L2 and B pressed, with any other keys."""
    return bool(REMOTE_STRUCT.unpack_from(data, REMOTE_OFFSET)[0] & ESTOP_KEYS == ESTOP_KEYS)


def read_remote(data: bytes) -> GamepadState:
    """Returns the state of the remote in a serialized LowState."""
    keys, left_x, right_x, left_y = REMOTE_STRUCT.unpack_from(data, REMOTE_OFFSET)
    sticks = (left_y, -left_x, -right_x)
    return GamepadState(Button(keys & BUTTON_MASK), sticks, find_axis_error(sticks))


def read_health(message: Any, slots: list[int]) -> Health:
    """Returns the motor and battery fields of a LowState, with the motors in `slots` order."""
    motors = [message.motor_state[slot] for slot in slots]
    return Health(
        temperatures=np.array([motor.temperature for motor in motors]),
        modes=np.array([motor.mode for motor in motors]),
        charge=message.bms_state.soc,
        voltage=message.power_v,
        current=message.power_a,
    )


def fill_health(message: Any, slots: list[int], health: Health) -> None:
    """Writes `health` to a LowState; the inverse of `read_health`."""
    for index, slot in enumerate(slots):
        message.motor_state[slot].temperature = int(health.temperatures[index])
        message.motor_state[slot].mode = int(health.modes[index])
    message.bms_state.soc = health.charge
    message.power_v = health.voltage
    message.power_a = health.current


def fill_state(
    message: Any, robot: Robot, slots: list[int], state: np.ndarray, acceleration: np.ndarray
) -> None:
    """Writes a state and an acceleration (3,) in m/s² to a LowState; see `read_state`."""
    pose, angles, twist, velocities = (state[part] for part in robot.layout)
    imu = message.imu_state
    imu.quaternion[:] = pose[3:]
    imu.gyroscope[:] = twist[3:]
    imu.accelerometer[:] = acceleration
    for slot, angle, velocity in zip(slots, angles.tolist(), velocities.tolist(), strict=True):
        message.motor_state[slot].q = angle
        message.motor_state[slot].dq = velocity
