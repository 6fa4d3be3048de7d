"""Runs a simulated robot, the guard and the controller in one process, with wiring errors."""

import math
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from mbmrl_ros.config import load_settings
from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.control.message_scheduler import MessageScheduler
from mbmrl_ros.robot.bases import Spatial
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.safety.guard import RISING_PHASES, Guard
from mbmrl_ros.safety.state_check import quaternion_to_matrix
from mbmrl_ros.safety.wiring_test import WiringTest
from mbmrl_ros.sensors.state_assembly import SensorSample, StampedState
from mbmrl_ros.sim.hardware_emulator import HardwareEmulator
from mbmrl_ros.utils.errors import StateError

READINGS = ("readings",)
COMMANDS = ("commands",)


@cache
def load_cached_loop(config, checkpoint):
    """Loads the control loop of a config in hardware mode, once per process."""
    return load_loop(
        load_settings({"config": config, "checkpoint": checkpoint, "mode": "hardware"})
    )


class WiringError:
    """An injected wiring error. The default is correct wiring.

    Args:
        swaps: Pairs of joint indices, or of index arrays, that are exchanged.
        reversed_joints: Indices of the joints whose sign is inverted.
        signals: What the swaps and reversals affect: `READINGS`, `COMMANDS` or both.
        corrupt_reading: Maps a reading to a dictionary of the fields to replace in it.
    """

    def __init__(
        self,
        swaps=(),
        reversed_joints=(),
        signals=READINGS + COMMANDS,
        corrupt_reading=lambda reading: {},
    ):
        self._swaps = swaps
        self._reversed_joints = reversed_joints
        self._signals = signals
        self._corrupt_reading = corrupt_reading

    def apply_to_command(self, setpoint):
        """Returns the setpoint that the drives receive."""
        effort, position = (self._remap_joints(values, "commands") for values in setpoint[:2])
        return setpoint._replace(effort=effort, position=position)

    def make_sample(self, robot, stamp, state, acceleration):
        """Returns the sample that the guard receives."""
        angles = self._remap_joints(state[robot.layout.angles], "readings")
        rates = self._remap_joints(state[robot.layout.rates], "readings")
        base = robot.to_spatial(state)._asdict()
        reading = SimpleNamespace(angles=angles, rates=rates, acceleration=acceleration, **base)
        vars(reading).update(self._corrupt_reading(reading))
        pose, twist = robot.body.from_spatial(Spatial(*(getattr(reading, key) for key in base)))
        state = np.concatenate([pose, reading.angles, twist, reading.rates])
        return SensorSample(stamp, state, reading.acceleration)

    def _remap_joints(self, values, signal):
        values = values.copy()
        if signal in self._signals:
            for first, second in self._swaps:
                values[np.r_[first, second]] = values[np.r_[second, first]]
            values[list(self._reversed_joints)] *= -1
        return values


def rotate_imu(quaternion):
    """Returns the error of an IMU that is rotated against the base by `quaternion` (wxyz)."""

    def rotate_reading(reading):
        base_w = reading.orientation[0]
        base_xyz = reading.orientation[1:]
        mount_w = quaternion[0]
        mount_xyz = quaternion[1:]
        w = base_w * mount_w - base_xyz @ mount_xyz
        xyz = base_w * mount_xyz + mount_w * base_xyz + np.cross(base_xyz, mount_xyz)
        inverse = quaternion_to_matrix(quaternion).T
        vectors = {name: inverse @ getattr(reading, name) for name in ("angular", "acceleration")}
        return {"orientation": np.r_[w, xyz], **vectors}

    return WiringError(corrupt_reading=rotate_reading)


def corrupt_field(field, transform):
    """Returns the error that applies `transform` to one field of each reading."""
    return WiringError(corrupt_reading=lambda reading: {field: transform(getattr(reading, field))})


def apply_at_index(index, transform):
    """Returns a function that applies `transform` to one element of an array."""
    return lambda values: np.where(np.arange(len(values)) == index, transform(values), values)


def rotate_twist_to_world(reading):
    return {"linear": quaternion_to_matrix(reading.orientation) @ reading.linear}


FL, FR, RL, RR = np.arange(12).reshape(4, 3)
SQRT_HALF = 0.5**0.5
JOINT_WIRING_ERRORS = {
    "two_pi": (
        corrupt_field("angles", apply_at_index(1, lambda q: q + math.tau)),
        "outside its range",
    ),
    "degrees": (corrupt_field("angles", np.degrees), "outside its range"),
    "zero_velocities": (corrupt_field("rates", np.zeros_like), "a velocity that"),
    "one_velocity_reversed": (
        corrupt_field("rates", apply_at_index(2, np.negative)),
        "opposite sign",
    ),
    "velocities_in_rpm": (corrupt_field("rates", lambda v: v * 60 / math.tau), "a velocity"),
}
WIRING_ERRORS = {
    "default": {
        **JOINT_WIRING_ERRORS,
        "z_from_zero": (corrupt_field("position", lambda p: p - (0, 0, 0.57)), "below the floor"),
        "z_too_high": (
            corrupt_field("position", lambda p: p + np.array([0, 0, 0.3])),
            "above the floor",
        ),
        "world_twist": (WiringError(corrupt_reading=rotate_twist_to_world), "world frame"),
        "readings_swapped": (
            WiringError([(1, 2)], signals=READINGS),
            "bshin responds to the commands of bfoot",
        ),
        "reading_reversed": (WiringError(reversed_joints=[0], signals=READINGS), "reversed"),
        "zero_twist": (corrupt_field("linear", np.zeros_like), "a twist"),
        "pitch_rate_reversed": (corrupt_field("angular", np.negative), "angular velocity"),
        "wxyz_for_xyzw": (corrupt_field("orientation", lambda q: np.roll(q, 1)), "pitch|odom"),
    },
    "go2": {
        **JOINT_WIRING_ERRORS,
        "front_legs_swapped": (WiringError([(FL, FR)]), "FL_hip_joint.*(swapped|other side)"),
        "left_legs_swapped": (WiringError([(FL, RL)]), "FL_.*swapped"),
        "left_for_right": (WiringError([(FL, FR), (RL, RR)]), "swapped|other side"),
        "readings_swapped": (
            WiringError([(RL, RR)], signals=READINGS),
            "a command to R|RL_hip_joint and RR_hip_joint",
        ),
        "commands_swapped": (WiringError([(FR, RL)], signals=COMMANDS), "command"),
        "hip_reversed": (WiringError(reversed_joints=[3]), "FR_hip_joint.* reversed"),
        "thigh_reversed": (WiringError(reversed_joints=[1]), "FL_thigh_joint.* reversed"),
        "calf_reversed": (WiringError(reversed_joints=[8]), "RL_calf_joint.* reversed"),
        "hip_reading_reversed": (
            WiringError(reversed_joints=[9], signals=READINGS),
            "RR_hip_joint moves against",
        ),
        "calf_command_reversed": (
            WiringError(reversed_joints=[2], signals=COMMANDS),
            "FL_calf_joint.* reversed",
        ),
        "imu_upside_down": (rotate_imu(np.array([0.0, 1, 0, 0])), "upside down"),
        "imu_backwards": (rotate_imu(np.array([0.0, 0, 0, 1])), "axes of imu"),
        "imu_sideways": (rotate_imu(np.array([SQRT_HALF, 0, 0, SQRT_HALF])), "axes of imu"),
        "wxyz_for_xyzw": (corrupt_field("orientation", lambda q: np.roll(q, 1)), "wxyz"),
        "xyzw_for_wxyz": (corrupt_field("orientation", lambda q: np.roll(q, -1)), "wxyz"),
        "gyro_in_degrees": (corrupt_field("angular", np.degrees), "angular velocity"),
        "gyro_reversed": (corrupt_field("angular", np.negative), "angular velocity"),
    },
}
"""By config and name: a wiring error, and a regular expression that its message must match."""


class LieDownResult(NamedTuple):
    """The true motion of the base, from the end of halting until it is at rest.

    Attributes:
        is_upright: Whether the guard ended in the phase `lying`, within the tilt limit throughout.
        max_tilt: In rad.
        max_rise: Maximum height (m) above the initial one.
        impact_speed: Maximum downward speed (m/s) of a point of the trunk as it reaches the floor.
    """

    is_upright: bool
    max_tilt: float
    max_rise: float
    impact_speed: float


class GuardHarness:
    """Steps the guard on the simulator's clock, with the hardware mode's delay of one period.

    Attributes:
        diagnosed_joints: Every joint that the controller has diagnosed as faulty.
        armed_duration: Total time (s) for which the guard was armed.
        step_callbacks: Called with each sample, and a lag of 0 s.
    """

    def __init__(self, config, wiring_error=None, seed=0, schedule=None, **settings):
        defaults = {"config": config, "mode": "hardware", "noise": 1, "fault_step": -1}
        self.settings = load_settings(defaults | settings)
        self.robot = load_robot(self.settings.robot)
        self._wiring_error = wiring_error or WiringError()
        self.simulator = HardwareEmulator(self.robot, self.settings, schedule)
        self.simulator.reset(seed)
        self.simulator.is_schedule_paused = True
        self.guard = Guard(self.robot, self.settings)
        self.scheduler = None
        self.diagnosed_joints = set()
        self.armed_duration = 0.0
        self.step_callbacks = []
        settle_seconds = 1.5 * bool(self.robot.pd) + 1.5 * (config == "default")
        for _ in range(self.robot.count_steps(settle_seconds)):
            self.simulator.step()
        self.simulator.read_accelerometer()
        self.run_for(0.6)

    @property
    def now(self):
        """The simulated time in s."""
        return self.simulator.clock / 1e9

    def run_for(self, seconds, until=lambda: False):
        """Steps for `seconds`, or until `until()` is true."""
        for _ in range(self.robot.count_steps(seconds)):
            if until():
                return
            self.step()

    def step(self):
        """Advances the guard, the controller and the simulator by one control period."""
        simulator = self.simulator
        guard = self.guard
        now = self.now
        state = simulator.read_sensors()
        acceleration = simulator.read_accelerometer()
        setpoint = None
        if state is not None:
            sample = self._wiring_error.make_sample(
                self.robot, simulator.clock, state, acceleration
            )
            setpoint = guard.on_state(sample, now)
            for callback in self.step_callbacks:
                callback(sample, 0)
            if self.scheduler:
                setpoint = self._step_controller(StampedState(*sample[:2])) or setpoint
        safe_setpoint = guard.on_tick(now + 0.99 * self.robot.dt)
        if setpoint := safe_setpoint or setpoint:
            simulator.set_setpoint(self._wiring_error.apply_to_command(setpoint))
            if self.scheduler:
                is_armed = guard.is_armed and not safe_setpoint
                self.scheduler.on_applied(simulator.clock, setpoint, is_armed)
        self.armed_duration += guard.is_armed * self.robot.dt
        simulator.step()

    def stand_up(self):
        """Requests the stand-up routine, and steps until it ends."""
        self._request_with_retry(self.guard.stand_up)
        self.run_for(40, lambda: self.guard.phase not in RISING_PHASES)

    def start_controller(self):
        """Starts a controller in its initial state."""
        loop = load_cached_loop(self.settings.config, self.settings.checkpoint)
        self.scheduler = MessageScheduler(loop)
        self.run_for(0.1)

    def start_robot(self):
        """Stands a PD robot up, starts the controller and arms. Returns the error, or ""."""
        try:
            if self.robot.pd:
                self.stand_up()
            if self.guard.stop_reason:
                return self.guard.stop_reason
            self.start_controller()
            self._request_with_retry(self.guard.arm)
        except StateError as error:
            return str(error)
        self.simulator.is_schedule_paused = False
        return ""

    def run_armed(self, seconds):
        """Starts the robot, and steps for `seconds` while armed. Returns the error, or ""."""
        if error := self.start_robot():
            return error
        self.run_for(seconds, lambda: not self.guard.is_armed)
        return self.guard.stop_reason

    def lie_down(self):
        """Requests the lie-down routine, and returns its `LieDownResult`."""
        guard = self.guard
        simulator = self.simulator
        plant = simulator.plant
        body = self.robot.body
        guard.lie_down(self.now)
        self.run_for(2, lambda: guard.phase != Phase.HALTING)
        self.scheduler = None
        heights = [body.get_height(simulator.positions)]
        tilts = []
        impact_speeds = [0.0]
        unpowered_step_count = 0
        while unpowered_step_count < self.robot.count_steps(0.5):
            velocity = plant.data.qvel[:6].copy()
            self.step()
            unpowered_step_count += not guard.is_powered
            heights.append(body.get_height(simulator.positions))
            tilts.append(body.compute_tilt(simulator.positions))
            impact_speeds += self._compute_trunk_contact_speeds(velocity)
        is_upright = guard.phase == Phase.LYING and max(tilts) < self.robot.fall["pitch"]
        return LieDownResult(is_upright, max(tilts), max(heights) - heights[0], max(impact_speeds))

    def run_wiring_test(self):
        """Runs `mbmrl check`, and returns its findings and its report."""
        wiring_test = WiringTest(self.guard, self.settings)
        self.step_callbacks.append(wiring_test.on_state)
        self.run_for(0.1)
        wiring_test.start(self.now, [])
        self.run_for(120, lambda: not self.guard.is_powered)
        report = wiring_test.format_report({}, self.guard.stop_reason)
        return wiring_test.findings, report

    def _compute_trunk_contact_speeds(self, velocity):
        """Returns the downward speed (m/s) of each trunk contact at a free joint's `velocity`."""
        plant = self.simulator.plant
        if not plant.has_trunk_contact():
            return []
        data = plant.data
        trunk = plant.kinematics.trunk
        is_trunk = np.isin(data.contact.geom, plant.kinematics.trunk_geoms).any(1)
        is_floor = (plant.model.geom_bodyid[data.contact.geom] == 0).any(1)
        offsets = data.contact.pos[is_trunk & is_floor] - data.xpos[trunk]
        angular_velocity = data.xmat[trunk].reshape(3, 3) @ velocity[3:]
        return list(-(velocity[:3] + np.cross(angular_velocity, offsets))[:, 2])

    def _request_with_retry(self, request):
        try:
            request(self.now)
        except StateError:  # A lost message can cause a refusal.
            self.run_for(0.1)
            request(self.now)

    def _step_controller(self, stamped_state):
        scheduler = self.scheduler
        scheduler.on_phase(self.guard.phase)
        scheduler.loop.controller.planner.limits = self.guard.get_limits(self.now)
        scheduler.set_cmd_vel(self.simulator.cmd_vel)
        setpoint = self.robot.drive.to_setpoint(scheduler.compute_action(stamped_state))
        scheduler.finish_step()
        self.diagnosed_joints |= scheduler.faults_by_joint.keys()
        is_righting = bool(scheduler.command_frame_id)
        return self.guard.on_command(stamped_state.stamp, setpoint, self.now, is_righting)
