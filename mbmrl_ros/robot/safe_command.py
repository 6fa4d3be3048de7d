"""Safety limits and safe setpoints for each drive type, used by the guard and its watchdog."""

import numpy as np

from mbmrl_ros.config.groups import Safety
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.utils.errors import SettingError, StateError


def resolve_torque_limit(robot: Robot, settings: Safety) -> float:
    """Returns the `torque_limit` setting, a fraction of each joint's limit, resolving `auto`."""
    # A PD robot needs 80% of its torque to stand up, and to stay upright when a joint fails.
    default_limit = 0.8 if robot.pd else 0.2
    return default_limit if isinstance(settings.torque_limit, str) else settings.torque_limit


def resolve_timeout(robot: Robot, settings: Safety) -> float:
    """Returns the `timeout` setting in seconds, resolving `auto`.

    Raises:
        SettingError: If messages at the robot's control rate would always time out.
    """
    if isinstance(settings.timeout, str):
        return 0.04 if robot.dt <= 0.02 else 2.5 * robot.dt
    if settings.timeout <= robot.dt:
        raise SettingError(
            f"timeout is {settings.timeout:g} s, but must exceed the robot's control period of "
            f"{robot.dt:g} s; give a longer timeout, or timeout:=auto"
        )
    return settings.timeout


def make_damping_setpoint(robot: Robot, settings: Safety, angles: np.ndarray) -> Setpoint:
    """Returns a setpoint that only damps the joints.

    Args:
        robot: The robot's description.
        settings: Its `damping` is the derivative gain as a fraction of each torque limit, in s/rad.
        angles: (joints,) target angles in rad. They produce no torque, since `kp` is zero.
    """
    # A PD drive damps in its firmware, without delay, so it is stable at a higher gain.
    default_gain = 0.06 if robot.pd else 0.01
    gain = default_gain if isinstance(settings.damping, str) else settings.damping
    zeros = 0 * robot.limits
    return Setpoint(zeros, angles, zeros, gain * robot.limits)


def require_finite(robot: Robot, setpoint: Setpoint, source: str) -> None:
    """Raises StateError, naming the `source`, the field and the joints, for NaN or infinity."""
    is_finite = np.isfinite(setpoint)
    if not is_finite.all():
        field_index = int(is_finite.all(axis=1).argmin())
        joints = ", ".join(np.array(list(robot.joints))[~is_finite[field_index]])
        raise StateError(f"{source} has no finite {Setpoint._fields[field_index]} for {joints}")


def make_safe_setpoint(robot: Robot, settings: Safety) -> Setpoint:
    """Returns a setpoint that is safe even in an unknown state.

    That is damping with NaN target angles for a PD drive, and zero torque for a torque drive.
    """
    if robot.pd:
        return make_damping_setpoint(robot, settings, np.nan * robot.limits)
    return Setpoint.from_effort(0 * robot.limits)
