"""The safety state machine between the controller and the motors."""

import math
from collections.abc import Callable, Iterator

from mbmrl_ros.config import topics
from mbmrl_ros.config.groups import Safety
from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.hardware.health import Health
from mbmrl_ros.planning.limits import TorqueLimits
from mbmrl_ros.robot.description import EPISODE_GAP_NS, NANOSECONDS, Robot
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.safe_command import require_finite, resolve_timeout
from mbmrl_ros.safety.command_limiter import CommandLimiter
from mbmrl_ros.safety.envelope import (
    HeightCheck,
    JointRangeCheck,
    JointSpeedCheck,
    TiltCheck,
    find_start_pose_error,
)
from mbmrl_ros.safety.health import HealthMonitor
from mbmrl_ros.safety.motion_generator import MotionGenerator
from mbmrl_ros.safety.plausibility import PLAUSIBILITY_CHECKS
from mbmrl_ros.safety.righting import MAX_RIGHTING_SECONDS, is_upright, verify_overturned
from mbmrl_ros.safety.state_check import StateCheck
from mbmrl_ros.safety.stream_monitor import StreamMonitor
from mbmrl_ros.safety.torque_response import TorqueResponseCheck
from mbmrl_ros.safety.wiring_analysis import WiringAnalyzer
from mbmrl_ros.sensors.decimation import Decimator
from mbmrl_ros.sensors.state_assembly import SensorSample
from mbmrl_ros.utils.errors import StateError

CHECKS = (
    JointRangeCheck,
    JointSpeedCheck,
    *PLAUSIBILITY_CHECKS,
    TorqueResponseCheck,
    TiltCheck,
    HeightCheck,
)
"""In reporting order: an earlier check's violation may be the cause of a later one's."""
PD_GRACE_PERIODS = 2.5
"""Control periods after `timeout` during which a PD robot is damped but not yet stopped."""
HALT_SECONDS = 1.0
"""Time that the controller has to bring the robot to a standstill before it lies down."""
RISING_PHASES = (Phase.STANDING_UP, Phase.GETTING_UP)

type Routine = Callable[[MotionGenerator], Iterator[Setpoint | None]]
"""A motion of the guard, which stops the robot with StateError.

For each state it yields a setpoint, or None while the controller's commands are forwarded.
"""


class Guard:
    """Limits the controller's commands, and latches a safe command on any violation.

    It reads no clock: each `now` is the caller's monotonic time in seconds. A request that is
    refused raises StateError with the reason.

    Attributes:
        kinematics: The robot's kinematic model.
        phase: The state of the state machine.
        stop_reason: Why the guard has stopped; empty in any other phase.
        is_engaged: Whether it has ever started a routine or armed. Until then it sends nothing.
        health: The monitor of the motors and the battery.
        latest_sample: The last state received.
        sustained_torque: The limiter of each joint's RMS torque.
    """

    _violations: dict[type[StateCheck], str]
    """Each check's latest message."""

    def __init__(self, robot: Robot, settings: Safety) -> None:
        self._robot = robot
        self._can_lie_down = bool(robot.lying) or not robot.is_biped
        self._limiter = CommandLimiter(robot, settings)
        self._streams = StreamMonitor()
        self.kinematics = Kinematics(robot)
        self.phase = Phase.DISARMED
        self.stop_reason = ""
        self.is_engaged = False
        self.health = HealthMonitor(list(robot.joints))
        self.latest_sample = SensorSample(0, robot.make_rest_state())
        self.sustained_torque = self._limiter.sustained_torque
        self._active_estops: set[str] = set()
        self._timeout = resolve_timeout(robot, settings)
        self._stop_timeout = self._timeout + (PD_GRACE_PERIODS * robot.dt if robot.pd else 0)
        self._routine: Iterator[Setpoint | None] | None = None
        self._halt_deadline = -math.inf
        self._has_righting_command = False
        self._is_getting_up = False
        """Whether the robot may be overturned, because it is getting up."""
        self._is_balancing = False
        """Whether the controller keeps the robot standing, which a failed joint requires."""
        self._interface_conflict = ""
        self._invalid_state_error = ""
        self._reset_checks()

    @property
    def is_armed(self) -> bool:
        """Whether the controller's gait drives the motors."""
        return self.phase in (Phase.ARMED, Phase.HALTING) or self._is_balancing

    @property
    def is_forwarding(self) -> bool:
        """Whether the controller's commands are forwarded."""
        return self.is_armed or self.phase == Phase.GETTING_UP

    @property
    def is_powered(self) -> bool:
        """Whether the controller or a routine drives the motors."""
        return self.phase not in (Phase.DISARMED, Phase.LYING, Phase.STOPPED)

    @property
    def is_overturned(self) -> bool:
        """Whether the last state is beyond the tilt limit."""
        return bool(self._violations.get(TiltCheck))

    @property
    def start_error(self) -> str:
        """Why an unpowered robot cannot start, apart from a timeout; empty if it can."""
        if self._streams.state_error:
            return self._invalid_state_error
        return (
            self._get_violation(is_armed=False)
            or find_start_pose_error(self._robot, self.latest_sample)
            or self._interface_conflict
        )

    def arm(self, now: float) -> None:
        """Starts forwarding the controller's commands. A PD robot must be standing."""
        self._require_safe_conditions("arm", now, is_arming=True)
        if self._robot.pd and not (self.is_armed or self.phase == Phase.STANDING):
            is_rising = self.phase in RISING_PHASES
            hint = "it is still standing up" if is_rising else f"call {topics.STAND_UP} first"
            prefix = f"it has stopped ({self.stop_reason}); " if self.stop_reason else ""
            raise StateError(f"cannot arm: {prefix}{hint}")
        if not self.is_powered:
            self._limiter.start_ramp(now, 0.0)
        self.is_engaged = True
        self._enter_phase(Phase.ARMED)

    def stand_up(self, now: float) -> None:
        """Starts the routine that moves the robot to its stance and tests its wiring.

        The controller gets an overturned robot up instead, if it offers such commands.
        """
        if self.phase in (*RISING_PHASES, Phase.STANDING):
            return
        if self.is_powered or not (self.is_overturned and self._has_righting_command):
            self.start_routine("stand up", Phase.STANDING_UP, self._run_stand_up, now)
            return
        self._is_getting_up = True
        try:
            self._require_safe_conditions("stand up", now, is_arming=False)
        finally:
            self._is_getting_up = False
        self._power_routine(Phase.STANDING_UP, self._run_get_up)
        self._is_getting_up = True

    def lie_down(self, now: float) -> None:
        """Starts moving the robot to its lying pose; if it is armed, after `HALT_SECONDS`.

        A biped without a `lying` pose would topple, so it only halts, and keeps its balance.
        """
        if self._is_getting_up:
            self.stop(self.health.error or f"{topics.LIE_DOWN} was called while it was getting up")
        elif self.phase == Phase.ARMED:
            self.phase = Phase.HALTING
            self._halt_deadline = now + HALT_SECONDS
        elif self.phase in (Phase.STANDING_UP, Phase.STANDING):
            if not self._can_lie_down:
                raise StateError("cannot lie down: a biped would fall; support it, and stop it")
            self._enter_phase(Phase.LYING_DOWN, self._run_lie_down)
        elif not self.is_powered:
            raise StateError(f"cannot lie down: the guard is {self.phase}")

    def disable_torque(self) -> None:
        """Switches a stopped or lying robot from damping to zero torque."""
        if not self.is_engaged:
            raise StateError(
                "cannot go limp: the guard does not command the drives until it stands up or arms"
            )
        self._require_no_estop("go limp")
        if self.is_powered:
            raise StateError("cannot go limp: the robot would fall; lie down or stop first")
        self._enter_phase(Phase.DISARMED)

    def stop(self, reason: str) -> None:
        """Latches the safe command. A guard that has already stopped keeps its first reason."""
        if self.phase != Phase.STOPPED:
            self._enter_phase(Phase.STOPPED)
            self.stop_reason = reason

    def start_routine(self, request: str, phase: Phase, routine: Routine, now: float) -> None:
        """Runs `routine` in `phase`, with no torque ramp. `request` names it in a refusal."""
        if self.is_powered:
            raise StateError(f"cannot {request}: the guard is {self.phase}")
        self._require_safe_conditions(request, now, is_arming=False)
        if pose_error := find_start_pose_error(self._robot, self.latest_sample):
            raise StateError(f"cannot {request}: {pose_error}")
        self._power_routine(phase, routine)

    def configure(self, settings: Safety, now: float) -> None:
        """Applies `settings`. A higher `torque_limit` is ramped; a lower one applies at once."""
        self._limiter.start_ramp(now, self.get_limits(now).magnitude)
        self._limiter.settings = settings

    def get_limits(self, now: float) -> TorqueLimits:
        """Returns the next command's limits; while unpowered, those at the end of the ramp."""
        return self._limiter.compute_limits(now, apply_ramp=self.is_powered)

    def on_state(self, sample: SensorSample, now: float, lag: float = 0) -> Setpoint | None:
        """Checks a state, and advances the running routine.

        Args:
            sample: The state.
            now: Monotonic time in s.
            lag: Time in s from the state's stamp to its arrival, by the wall clock.

        Returns:
            The routine's setpoint to send, if there is one.
        """
        self._stop_on_hazard(now)
        if abs(sample.stamp - self.latest_sample.stamp) >= EPISODE_GAP_NS:
            self._reset_checks()
        self.latest_sample = sample
        self._invalid_state_error = ""
        self._streams.record_state(now, lag)
        if not self._decimator.accept_stamp(sample.stamp):
            return None
        torque_fractions = self._limiter.last_torques / self._robot.limits
        sample = sample._replace(torques=torque_fractions if self.is_armed else None)
        self._violations = {type(check): check.find_violation(sample) for check in self._checks}
        self.sustained_torque.add_torques(torque_fractions)
        self._stop_on_hazard(now)
        if self.phase == Phase.HALTING and now >= self._halt_deadline:
            if self._can_lie_down:
                self._enter_phase(Phase.LYING_DOWN, self._run_lie_down)
            else:
                self._enter_phase(Phase.STANDING)
                self._is_balancing = True
        try:
            setpoint = next(self._routine, None) if self._routine else None
            if setpoint:
                require_finite(self._robot, setpoint, f"the setpoint of the phase {self.phase}")
        except StateError as error:
            self.stop(str(error))
            return None
        if setpoint is None:
            return None
        return self._limiter.limit_setpoint(setpoint, self.get_limits(now), sample.state)

    def on_command(
        self, stamp: int, setpoint: Setpoint, now: float, is_righting: bool = False
    ) -> Setpoint | None:
        """Validates and limits a command of the controller.

        Args:
            stamp: Stamp in ns of the state from which the command was computed.
            setpoint: The command.
            now: Monotonic time in s.
            is_righting: Whether the command is an attempt to get a fallen robot up.

        Returns:
            The setpoint to send; None unless the guard forwards it and the state is fresh.
        """
        self._has_righting_command = is_righting
        if is_righting and self.is_armed:  # The controller may see the fall one state earlier.
            self.stop(self._get_violation(is_armed=True) or "the robot has fallen")
        self._stop_on_hazard(now)
        try:
            require_finite(self._robot, setpoint, "the command")
        except StateError as error:
            self.on_bad_command(str(error))
            return None
        if (age := abs(self.latest_sample.stamp - stamp) / NANOSECONDS) > self._stop_timeout:
            self.on_bad_command(
                f"the controller's command is for a stale state, {1000 * age:.0f} ms old"
            )
            return None
        elapsed = min(self._streams.record_command(now), self._robot.dt)
        is_expected = self.is_forwarding and is_righting == (self.phase == Phase.GETTING_UP)
        if not is_expected or self._streams.find_timeout(
            now, self._timeout, include_commands=False
        ):
            return None
        magnitude, max_change = self.get_limits(now)
        limits = TorqueLimits(magnitude, max_change * elapsed / self._robot.dt)
        return self._limiter.limit_setpoint(setpoint, limits, self.latest_sample.state)

    def on_tick(self, now: float) -> Setpoint | None:
        """Returns the safe command if an engaged guard is unpowered or a stream has timed out."""
        self._stop_on_hazard(now)
        is_driven = self.is_powered and not self._streams.find_timeout(
            now, self._timeout, self.is_forwarding
        )
        if is_driven or not self.is_engaged:
            return None
        is_state_fresh = not self._streams.find_timeout(now, self._timeout, include_commands=False)
        return self._limiter.make_safe_setpoint(
            self.latest_sample.state, is_state_fresh, is_damped=self.phase != Phase.DISARMED
        )

    def on_estop(self, source: str, is_active: bool) -> None:
        """Stops the robot if `source` is active. A release only permits standing up and arming."""
        if is_active:
            self._active_estops.add(source)
            self.stop(f"emergency stop by {source}")
        else:
            self._active_estops.discard(source)

    def on_health(self, health: Health, now: float) -> None:
        """Lies down if a motor or the battery is in a critical condition."""
        self.health.update(health, now, self.is_powered)
        if self.health.is_critical and self.phase == Phase.CHECKING:
            self._enter_phase(Phase.LYING_DOWN, self._abort_wiring_test)
        elif self.health.is_critical and (
            self.phase == Phase.ARMED or (self.is_powered and self._can_lie_down)
        ):
            self.lie_down(now)

    def on_no_state(self, reason: str) -> None:
        """Records that there is no state, with the `reason` that the timeout will report."""
        self._streams.invalidate_state(reason)

    def on_bad_state(self, reason: str) -> None:
        """Records an invalid state, and stops the robot if it is powered."""
        self.on_no_state(reason)
        self._invalid_state_error = reason
        if self.is_powered:
            self.stop(reason)

    def on_bad_command(self, reason: str) -> None:
        """Records an invalid command, and stops the robot if it is armed."""
        self._streams.invalidate_command(reason)
        self._has_righting_command = False
        if self.is_forwarding:
            self.stop(reason)

    def on_pause(self, seconds: float) -> None:
        """Stops a powered robot if the guard stalled so long that its watchdog may have fired."""
        if seconds > self._stop_timeout and self.is_powered:
            self.stop(f"the guard did not run for {1000 * seconds:.0f} ms")

    def set_interface_conflict(self, conflict: str) -> None:
        """Sets the drive interface's error, such as a conflicting publisher; empty clears it."""
        self._interface_conflict = conflict

    def _find_hazard(self, now: float, is_armed: bool) -> str:
        """Returns why the robot must not be driven (by the controller, if `is_armed`), or ""."""
        needs_commands = is_armed or self._is_getting_up
        return (
            self._streams.find_timeout(now, self._stop_timeout, include_commands=False)
            or self._get_violation(is_armed)
            or self._interface_conflict
            or self._streams.find_timeout(now, self._stop_timeout, include_commands=needs_commands)
            or (str(self.sustained_torque) if self.sustained_torque.is_overloaded else "")
        )

    def _stop_on_hazard(self, now: float) -> None:
        if self.is_powered and (hazard := self._find_hazard(now, self.is_armed)):
            self.stop(hazard)

    def _get_violation(self, is_armed: bool) -> str:
        for check_class, message in self._violations.items():
            applies = is_armed or self._is_getting_up or not check_class.ARMED_ONLY
            is_exempt = self._is_getting_up and check_class in (TiltCheck, HeightCheck)
            if message and applies and not is_exempt:
                return message
        return ""

    def _reset_checks(self) -> None:
        self._decimator = Decimator(self._robot.period, check_rate=False)
        self._checks = [check_class(self.kinematics) for check_class in CHECKS]
        self._violations = {}

    def _power_routine(self, phase: Phase, routine: Routine) -> None:
        self._limiter.start_ramp(-math.inf, 0.0)
        self.is_engaged = True
        self._enter_phase(phase, routine)

    def _enter_phase(self, phase: Phase, routine: Routine | None = None) -> None:
        self._is_getting_up = False
        self._is_balancing = False
        self._routine = None
        if routine:
            self._routine = routine(MotionGenerator(self.kinematics, lambda: self.latest_sample))
        self.phase = phase
        self.stop_reason = ""

    def _require_no_estop(self, request: str) -> None:
        if self._active_estops:
            sources = " and ".join(sorted(self._active_estops))
            raise StateError(f"cannot {request}: release the emergency stop by {sources} first")

    def _require_safe_conditions(self, request: str, now: float, is_arming: bool) -> None:
        self._require_no_estop(request)
        if self.health.errors:
            raise StateError(f"cannot {request}: {self.health.error}")
        if not self.is_powered:
            self._streams.reset_clock_offset()
        if hazard := self._find_hazard(now, is_arming and (self.is_powered or not self._robot.pd)):
            raise StateError(f"cannot {request}: {hazard}")

    def _run_stand_up(self, generator: MotionGenerator) -> Iterator[Setpoint]:
        yield from generator.stand_up()
        trace = yield from generator.probe_joints(rock_base=True)
        if findings := WiringAnalyzer(self.kinematics, trace).find_errors():
            raise StateError("; ".join(finding.text for finding in findings[:3]))
        self.phase = Phase.STANDING
        while True:
            yield from generator.hold_pose()

    def _run_get_up(self, generator: MotionGenerator) -> Iterator[Setpoint | None]:
        yield from verify_overturned(generator, self.kinematics, self._limiter)
        if not self._has_righting_command:  # The slow move has rolled it over.
            self._is_getting_up = False
            yield from self._run_stand_up(generator)
        self.phase = Phase.GETTING_UP
        for _ in range(self._robot.count_steps(MAX_RIGHTING_SECONDS)):
            if not self._has_righting_command:
                break
            yield None
        if self._has_righting_command or not is_upright(generator):
            raise StateError("the robot could not get up; turn it over by hand")
        self._enter_phase(Phase.STANDING)
        self._is_balancing = True

    def _run_lie_down(self, generator: MotionGenerator) -> Iterator[Setpoint]:
        yield from generator.lie_down()
        self.phase = Phase.LYING

    def _abort_wiring_test(self, generator: MotionGenerator) -> Iterator[Setpoint]:
        reason = self.health.error
        yield from generator.lie_down()
        raise StateError(reason)
