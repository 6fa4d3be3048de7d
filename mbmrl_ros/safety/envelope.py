"""Checks of the operating envelope that the robot description defines."""

import math

import numpy as np

from mbmrl_ros.robot.description import Robot
from mbmrl_ros.safety.state_check import StateCheck
from mbmrl_ros.sensors.state_assembly import SensorSample

LOW_HEIGHT_SECONDS = 0.2
"""Time for which the base may be too low before it is a violation."""
MIN_TRUNK_CLEARANCE = 0.005
"""Height (m) above the lowest leg below which the trunk is on the floor."""
MAX_LIMITED_JOINTS = 2
"""Joints that may be at their sustained torque. A dead or locked joint is commanded a high one."""
MAX_START_POSE_OFFSET = 1.4
"""Distance from the stance, in multiples of `pd.reach`, from which a routine does not start."""
MAX_GAIT_REACH = 1.2
"""Bound (rad) on that reach. A wider one is for getting up, and would hide a reversed joint."""


class JointRangeCheck(StateCheck):
    """Requires each joint angle to be within its range plus `envelope.overtravel`."""

    def initialize_state(self) -> None:
        margin = self.robot.envelope["overtravel"]
        self._lower, self._upper = self.kinematics.ranges + np.array([[-margin], [margin]])

    def find_violation(self, sample: SensorSample) -> str:
        violations = self.find_range_violations(sample)
        if not violations:
            return ""
        suffix = f" (and {len(violations) - 1} more joints)" if len(violations) > 1 else ""
        index, message = next(iter(violations.items()))
        return f"{self.format_joint(index)} {message}{suffix}"

    def find_range_violations(self, sample: SensorSample) -> dict[int, str]:
        """Returns a message for each joint that is out of range, by joint index."""
        angles = sample.state[self.layout.angles]
        indices = np.flatnonzero((angles < self._lower) | (angles > self._upper)).tolist()
        return {index: self._describe_violation(index, angles[index]) for index in indices}

    def _describe_violation(self, index: int, angle: float) -> str:
        """Formats the violation, with each wiring error whose correction is within range."""
        lower, upper = self.kinematics.ranges[:, index]
        corrected_angles = {
            "reversed": -angle,
            "whole turns off": math.remainder(angle, math.tau),
            "in degrees": math.radians(angle),
        }
        causes = [
            cause for cause, value in corrected_angles.items() if lower - 0.1 < value < upper + 0.1
        ]
        message = f"{angle:.2f} rad, outside its range of {lower:.2f} to {upper:.2f}"
        return f"{message}; is it {' or '.join(causes)}?" if causes else message


class JointSpeedCheck(StateCheck):
    """Requires each joint speed to be at most `envelope.speed` (rad/s)."""

    def find_violation(self, sample: SensorSample) -> str:
        velocities = sample.state[self.layout.rates]
        max_speed = self.robot.envelope["speed"]
        index = int(abs(velocities).argmax())
        if abs(velocities[index]) <= max_speed:
            return ""
        return (
            f"{self.format_joint(index)} a velocity of {velocities[index]:.0f} rad/s, "
            f"over the limit of {max_speed:g}"
        )


class TiltCheck(StateCheck):
    """Requires the base's tilt to be at most `fall.pitch` (rad)."""

    def find_violation(self, sample: SensorSample) -> str:
        body = self.robot.body
        max_tilt = self.robot.fall["pitch"]
        tilt = body.compute_tilt(self.robot.to_centred(sample.state)[0])
        if tilt <= max_tilt:
            return ""
        if self.robot.base:
            pitch = sample.state[body.tilts][0]
            return f"pitch of {pitch:.2f} rad, over the limit of {max_tilt:g}"
        hint = "; unless it has fallen, is the sensor upside down, or wxyz taken for xyzw?"
        message = f"{self.topic} gives a tilt of {tilt:.2f} rad, over the limit of {max_tilt:g}"
        return message + hint if tilt > math.pi / 2 else message


class HeightCheck(StateCheck):
    """Detects a base below `fall.height` (m) and, with `fall.trunk`, a trunk on the floor."""

    ARMED_ONLY = True

    def initialize_state(self) -> None:
        self._low_step_count = 0

    def find_violation(self, sample: SensorSample) -> str:
        message = self._describe_low_height(sample)
        self._low_step_count = self._low_step_count + 1 if message else 0
        return message if self._low_step_count >= self.robot.count_steps(LOW_HEIGHT_SECONDS) else ""

    def _describe_low_height(self, sample: SensorSample) -> str:
        fall = self.robot.fall
        is_imu_only = self.robot.senses == "imu"
        height = self.get_base_state(sample).position[2]
        if fall["trunk"] or (is_imu_only and fall["height"]):
            leg_height = min(self.compute_lowest_heights(sample, self.limb_geoms).values())
            trunk_heights = self.compute_lowest_heights(sample, self.kinematics.trunk_geoms)
            clearance = min(trunk_heights.values(), default=math.inf) - leg_height
            if fall["trunk"] and clearance < MIN_TRUNK_CLEARANCE:
                return f"the trunk is down: its height above the lowest leg is {clearance:.2f} m"
            if is_imu_only:
                height -= leg_height
        if fall["height"] and height < fall["height"]:
            return f"a height of {height:.2f} m, under the limit of {fall['height']:g}"
        return ""


class SustainedTorqueLimiter:
    """Limits a joint to `envelope.torque` once its RMS over `envelope.seconds` exceeds that.

    Attributes:
        limited_joints: Boolean mask (joints,) of the joints that are being limited.
    """

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._max_fraction = robot.envelope["torque"]
        self._mean_squares = np.zeros(len(robot.joints))
        self.limited_joints = np.zeros(len(robot.joints), bool)

    def add_torques(self, fractions: np.ndarray) -> None:
        """Adds one period's torques (joints,), as fractions of the rated torques."""
        weight = 1 / self._robot.count_steps(self._robot.envelope["seconds"])
        self._mean_squares += weight * (np.minimum(fractions**2, 1) - self._mean_squares)
        hysteresis = np.where(self.limited_joints, 0.8, 1)
        self.limited_joints = self._mean_squares > hysteresis * self._max_fraction**2

    @property
    def torque_ceiling(self) -> np.ndarray:
        """The permitted torques (joints,), as fractions of the rated torques."""
        return np.where(self.limited_joints, self._max_fraction, 1)

    @property
    def is_overloaded(self) -> bool:
        """Whether more than `MAX_LIMITED_JOINTS` joints are being limited."""
        return bool(self.limited_joints.sum() > MAX_LIMITED_JOINTS)

    def __str__(self) -> str:
        """Names the limited joints; empty if there are none."""
        flags = zip(self._robot.joints, self.limited_joints, strict=True)
        names = ", ".join(joint for joint, is_limited in flags if is_limited)
        if not names:
            return ""
        return f"{names} at the sustained torque of {self._max_fraction:.0%} of the limit"


def find_start_pose_error(robot: Robot, sample: SensorSample) -> str:
    """Names a PD robot's joint that is too far from the stance to be driven there, if any."""
    if not robot.pd:
        return ""
    offsets = sample.state[robot.layout.angles] - robot.stance_angles
    relative_offsets = abs(offsets) / np.minimum(robot.reach, MAX_GAIT_REACH)
    index = relative_offsets.argmax()
    if relative_offsets[index] < MAX_START_POSE_OFFSET:
        return ""
    return (
        f"joint_states puts {list(robot.joints)[index]} {offsets[index]:.2f} rad from its stance; "
        "unless the leg is in that pose, the joint is reversed or swapped"
    )
