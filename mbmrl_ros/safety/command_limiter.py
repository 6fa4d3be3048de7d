"""The guard's output stage: torque limits, their ramp, and the safe command."""

import numpy as np

from mbmrl_ros.config.groups import Safety
from mbmrl_ros.planning.limits import TorqueLimits
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.safe_command import make_damping_setpoint, resolve_torque_limit
from mbmrl_ros.safety.envelope import SustainedTorqueLimiter

AUTO_RISE_SECONDS = 0.02
"""Time from zero torque to `torque_limit` when `torque_rate` is `auto`."""
MAX_SETPOINT_VALUE = 1e6
"""Bound (rad, N·m or gain) to which a setpoint is clipped, so that no product overflows."""


class CommandLimiter:
    """Produces every setpoint that the guard sends, and keeps the last one for rate limiting.

    Attributes:
        settings: The safety settings in effect.
        sustained_torque: The limiter of each joint's RMS torque.
        last_setpoint: The last setpoint returned.
        last_torques: Its torques (joints,) in N·m; zero for a PD drive's damping command.
    """

    def __init__(self, robot: Robot, settings: Safety) -> None:
        self._robot = robot
        self.settings = settings
        self.sustained_torque = SustainedTorqueLimiter(robot)
        self.last_setpoint = Setpoint.from_effort(np.zeros(len(robot.joints)))
        self.last_torques = self.last_setpoint.effort
        self._ramp_start_time = 0.0
        self._ramp_start_fraction = 0.0

    def start_ramp(self, start_time: float, start_fraction: float) -> None:
        """Ramps the limit from `start_fraction` of the rated torque, from `start_time` (s) on."""
        self._ramp_start_time = start_time
        self._ramp_start_fraction = start_fraction

    def compute_limits(self, now: float, apply_ramp: bool) -> TorqueLimits:
        """Computes the torque limits at monotonic time `now` (s).

        Returns:
            The maximum torque and its maximum change per period, as fractions of the rated torque.
            Without `apply_ramp`, the limits at the end of the ramp.
        """
        settings = self.settings
        magnitude = resolve_torque_limit(self._robot, settings)
        rate = settings.torque_rate
        if isinstance(rate, str):
            rate = magnitude / AUTO_RISE_SECONDS
        elapsed = now - self._ramp_start_time
        if apply_ramp and elapsed < settings.ramp:
            start = self._ramp_start_fraction
            magnitude = min(magnitude, start + (magnitude - start) * elapsed / settings.ramp)
        return TorqueLimits(magnitude, rate * self._robot.dt)

    def limit_setpoint(
        self, setpoint: Setpoint, limits: TorqueLimits, state: np.ndarray
    ) -> Setpoint:
        """Clips a setpoint's torque to `limits` and to the sustained torque.

        Args:
            setpoint: The requested setpoint. It must be finite.
            limits: The torque limits for this command.
            state: The latest measured state, in the robot's layout.

        Returns:
            The setpoint to send. For a PD drive, the position target is moved so that the torque
            at `state` is within the limits.
        """
        rated_torques = self._robot.limits
        angles = state[self._robot.layout.angles]
        velocities = state[self._robot.layout.rates]
        setpoint = Setpoint(
            *(values.clip(-MAX_SETPOINT_VALUE, MAX_SETPOINT_VALUE) for values in setpoint)
        )
        requested_fractions = setpoint.compute_torques(angles, velocities) / rated_torques
        fractions = limits.clip(requested_fractions, self.last_torques / rated_torques)
        ceiling = self.sustained_torque.torque_ceiling
        self.last_torques = rated_torques * fractions.clip(-ceiling, ceiling)
        self.last_setpoint = Setpoint.from_effort(self.last_torques)
        if self._robot.pd:
            position = angles + (self.last_torques + setpoint.kd * velocities) / setpoint.kp
            self.last_setpoint = setpoint._replace(position=position, effort=0 * rated_torques)
        return self.last_setpoint

    def make_safe_setpoint(
        self, state: np.ndarray, is_state_fresh: bool, is_damped: bool
    ) -> Setpoint:
        """Creates the safe command: joint damping, or zero torque.

        Args:
            state: The latest measured state, in the robot's layout.
            is_state_fresh: Whether `state` is within the timeout. A torque drive's damping is
                computed here, where a stale velocity could accelerate a joint, so without a fresh
                state it gets zero torque.
            is_damped: False for zero torque on any drive.
        """
        robot = self._robot
        setpoint = make_damping_setpoint(robot, self.settings, state[robot.layout.angles])
        if not is_damped:
            setpoint = setpoint._replace(kd=0 * setpoint.kd)
        if not robot.pd:
            max_torques = resolve_torque_limit(robot, self.settings) * robot.limits
            torques = -setpoint.kd * state[robot.layout.rates] * is_state_fresh
            setpoint = Setpoint.from_effort(torques.clip(-max_torques, max_torques))
        self.last_setpoint = setpoint
        self.last_torques = setpoint.effort
        return setpoint
