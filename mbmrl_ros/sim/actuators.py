"""Simulated motors and encoders, with their faults.

MuJoCo's own actuators cannot be used: their PD law reads the true angles, where a drive reads an
encoder that may be offset, frozen or behind backlash, and they delay no gains.
"""

import numpy as np

from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.faults import (
    Faults,
    get_fault_value,
    get_joint_fault_values,
    get_joint_plant_values,
    get_motor_strengths,
    get_plant_value,
)
from mbmrl_ros.sim.command_delay import CommandDelay

MIN_ROTOR_INERTIA = 1e-3
"""The rotor inertia in the backlash model for a joint without armature, in kg·m²."""


class TorqueSpeedCurve:
    """The torque that each motor can deliver, as a function of its speed.

    A braking motor has its whole limit. A driving one has the limit less `gear_loss` up to
    `corner_speed`, and from there a torque that falls linearly to zero at `no_load_speed`.
    """

    def __init__(self, robot: Robot, faults: Faults) -> None:
        self._limits = robot.limits
        self._driving_limits = robot.limits * (1 - get_plant_value(robot, faults, "gear_loss"))
        no_load_speeds = get_joint_plant_values(robot, faults, "no_load_speed")
        corner_speeds = get_joint_plant_values(robot, faults, "corner_speed")
        has_curve = no_load_speeds > 0
        self._no_load_speeds = np.where(has_curve, no_load_speeds, np.inf)
        speed_ranges = np.where(has_curve, no_load_speeds - corner_speeds, 1)
        self._gradients = self._driving_limits.clip(1e-9) / speed_ranges
        self._is_flat = not has_curve.any() and (self._driving_limits == robot.limits).all()

    def clip_torques(self, torques: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """Clips `torques` (joints,) in N·m to what the motors deliver at `rates` (rad/s)."""
        limits = self._limits
        if not self._is_flat:
            speed_margins = np.maximum(self._no_load_speeds - abs(rates), 0)
            driving_limits = np.minimum(self._gradients * speed_margins, self._driving_limits)
            limits = np.where(torques * rates > 0, driving_limits, limits)
        return np.minimum(np.maximum(torques, -limits), limits)


class Actuators:
    """The motors, transmissions and encoders of one episode. Call `set_faults` first.

    Arrays have the shape (joints,). `angles` (rad) and `rates` (rad/s) are the true values of the
    links, torques are in N·m, and `now` is the time since the start of the episode, in s.

    Args:
        robot: The robot's description.
        rng: Draws the episode's errors of latency, gains and encoder zeros.

    Attributes:
        command_delay: Receives the setpoints.
        filter_errors: The output of the encoders' velocity filter minus the true rates, in rad/s.
    """

    def __init__(self, robot: Robot, rng: np.random.Generator) -> None:
        joint_count = len(robot.joints)
        self._robot = robot
        # The errors as fractions of their bounds.
        self._gain_errors, self._zero_errors = rng.uniform(-1, 1, (2, joint_count))
        self._latency_error = rng.uniform(-1, 1)
        self.command_delay = CommandDelay(robot.dt)
        self.filter_errors = np.zeros(joint_count)
        self._motor_torques = np.zeros(joint_count)
        # The position and velocity of each rotor within its backlash gap, relative to the link.
        self._gap_position = np.zeros(joint_count)
        self._gap_velocity = np.zeros(joint_count)
        self._encoder_offset = np.zeros(joint_count)
        self._frozen_mask = np.zeros(joint_count)
        self._frozen_angles = np.zeros(joint_count)
        self._has_frozen_encoder = False
        self._fade_duration = np.zeros(joint_count)
        self._fade_start_time = np.zeros(joint_count)

    def set_faults(self, faults: Faults, angles: np.ndarray, now: float) -> None:
        """Replaces the active faults. A fade or a frozen reading that is in progress continues."""
        robot = self._robot
        joints = robot.joints
        # `_frozen_angles` and `_fade_start_time` depend on the previous faults.
        self._frozen_angles = self.read_encoders(angles, angles)[0]
        self._fade_start_time = np.where(self._fade_duration, self._fade_start_time, now)

        latency_error = get_plant_value(robot, faults, "latency_error") * self._latency_error
        latency = get_plant_value(robot, faults, "latency") + latency_error
        self.command_delay.latency = max(0, latency)
        self._curve = TorqueSpeedCurve(robot, faults)
        self._torque_lag = get_plant_value(robot, faults, "torque_lag")
        gains = 1 + get_plant_value(robot, faults, "gain_error") * self._gain_errors
        strengths = get_motor_strengths(faults, joints)
        self._strength = get_fault_value(faults, "motors") * gains * strengths
        self._fade_duration = get_joint_fault_values(faults, joints, "fade")
        self._outage_fraction = get_joint_fault_values(faults, joints, "intermittent")

        self._backlash = get_joint_fault_values(faults, joints, "backlash")
        self._gap_position = self._gap_position * (self._backlash > 0)
        self._has_backlash = bool(self._backlash.any())

        zero_errors = get_plant_value(robot, faults, "zero_error") * self._zero_errors
        self._encoder_offset = get_joint_fault_values(faults, joints, "offset") + zero_errors
        self._velocity_filter = get_plant_value(robot, faults, "velocity_filter")
        self._frozen_mask = get_joint_fault_values(faults, joints, "frozen")
        self._has_frozen_encoder = bool(self._frozen_mask.any())

    def compute_strength(self, now: float) -> np.ndarray:
        """Returns the fraction of the commanded torque that each motor delivers at `now`."""
        fade_duration = np.where(self._fade_duration, self._fade_duration, np.inf)
        fade_progress = (now - self._fade_start_time) / fade_duration
        is_powered = now % 1 >= self._outage_fraction
        return self._strength * np.maximum(1 - fade_progress, 0) * is_powered

    def read_encoders(self, angles: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the measured angles and rates. The encoders are on the motor side of backlash."""
        angles = angles + self._encoder_offset + self._gap_position
        if self._has_frozen_encoder:
            angles = np.where(self._frozen_mask, self._frozen_angles, angles)
            rates = np.where(self._frozen_mask, 0, rates)
        return angles, rates

    def compute_commanded_torques(
        self, setpoint: Setpoint, angles: np.ndarray, rates: np.ndarray
    ) -> np.ndarray:
        """Returns the torques that the drives compute from the encoders, clipped to the limits."""
        torques = setpoint.compute_torques(*self.read_encoders(angles, rates))
        return self._curve.clip_torques(torques, rates)

    def apply_torque_lag(self, torques: np.ndarray, dt: float) -> np.ndarray:
        """Advances the motors' first-order lag by `dt` s, and returns the delivered torques."""
        if self._torque_lag > 0:
            retention = self._torque_lag / (self._torque_lag + dt)
            torques = torques + retention * (self._motor_torques - torques)
        self._motor_torques = torques
        return torques

    def update_velocity_filter(self, rate_changes: np.ndarray, dt: float) -> None:
        """Advances the filter by `dt` s, in which the true rates changed by `rate_changes`."""
        retention = self._velocity_filter / (self._velocity_filter + dt)
        self.filter_errors = retention * (self.filter_errors - rate_changes)

    def apply_backlash(
        self, torques: np.ndarray, rotor_inertias: np.ndarray, dt: float
    ) -> np.ndarray:
        """Advances each rotor within its backlash gap.

        Args:
            torques: (joints,) motor torques, in N·m.
            rotor_inertias: (joints,) in kg·m².
            dt: The physics time step, in s.

        Returns:
            (joints,) torques on the links, which are zero while a rotor crosses its gap.
        """
        if not self._has_backlash:
            return torques
        half_gap = self._backlash / 2
        velocity = self._gap_velocity + dt * torques / np.maximum(rotor_inertias, MIN_ROTOR_INERTIA)
        position = self._gap_position + dt * velocity
        is_engaged = abs(position) >= half_gap
        self._gap_position = position.clip(-half_gap, half_gap)
        self._gap_velocity = velocity * ~is_engaged
        return torques * is_engaged
