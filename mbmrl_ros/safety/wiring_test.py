"""`mbmrl check`: the guard moves one joint at a time, and compares the result with the model."""

import statistics
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from mbmrl_ros.config.groups import Safety
from mbmrl_ros.control.delay import MAX_DELAY
from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.safe_command import resolve_torque_limit
from mbmrl_ros.safety.envelope import JointRangeCheck
from mbmrl_ros.safety.guard import Guard
from mbmrl_ros.safety.motion_generator import MotionGenerator, ProbeTrace
from mbmrl_ros.safety.self_collision import SelfCollisionChecker, SweepPath
from mbmrl_ros.safety.wiring_analysis import BASE_SUBJECT, MIN_RESPONSE, Finding, WiringAnalyzer
from mbmrl_ros.safety.wiring_reference import compare_with_simulation
from mbmrl_ros.sensors.state_assembly import SensorSample, get_base_topic
from mbmrl_ros.utils.errors import StateError
from mbmrl_ros.utils.text import format_table

ASPECTS = ("name", "order", "direction", "units", "range")
"""The columns of the report."""
BOTH_DIRECTIONS = (1, -1)
MAX_STAMP_COUNT = 10_000
"""Bounds the clock statistics, since the wait for the operator has no timeout."""


@dataclass(frozen=True)
class WiringTestConfig:
    """The motions and the thresholds of `WiringTest`.

    Attributes:
        max_torque_fraction: Torque limit, as a fraction of the rated torque.
        perturbation_seconds: Duration of one perturbation of a probe in both directions.
        min_free_response: Minimum fraction of a perturbation that a hanging PD joint follows.
        max_free_response: Maximum of that fraction.
        long_sweep_angle: Sweep (rad) from the stance, for a joint with an asymmetric range.
        short_sweep_angle: Sweep (rad) for a joint with a symmetric range.
        sweep_overtravel: Distance (rad) by which a sweep's target may exceed the range. A range
            is asymmetric if the sum of its limits exceeds this too.
        sweep_speed: Mean speed (rad/s) of a sweep.
        sweep_hold_count: Times that a pose is held until a joint arrives. The torque limit slows a
            stiff drive.
        sweep_tolerance: Maximum position error (rad) at the end of a sweep.
        min_gravity_torque: Gravity torque, as a fraction of the rated torque, above which its
            sign is tested.
        step_response_count: Number of step responses summed to measure the delay.
    """

    max_torque_fraction: float = 0.4
    perturbation_seconds: float = 0.5
    min_free_response: float = 0.55
    max_free_response: float = 1.3
    long_sweep_angle: float = 1.8
    short_sweep_angle: float = 0.35
    sweep_overtravel: float = 0.3
    sweep_speed: float = 1.5
    sweep_hold_count: int = 4
    sweep_tolerance: float = 0.18
    min_gravity_torque: float = 0.03
    step_response_count: int = 6


CONFIG = WiringTestConfig()


class WiringTest:
    """Tests the wiring in a routine of the guard, whose torque limit it lowers.

    Attributes:
        findings: The errors detected so far. `format_report` adds the last ones.
    """

    def __init__(self, guard: Guard, settings: Safety) -> None:
        self._guard = guard
        self._robot = guard.kinematics.robot
        self._joints = list(self._robot.joints)
        torque_limit = min(CONFIG.max_torque_fraction, resolve_torque_limit(self._robot, settings))
        guard.configure(replace(settings, torque_limit=torque_limit), -np.inf)
        self.findings: list[Finding] = []
        self._tested_aspects: set[str] = set()
        self._axes_result = "not tried"
        self._delay_result = "not tried"
        self._lags: deque[float] = deque(maxlen=MAX_STAMP_COUNT)
        self._skews: deque[int] = deque(maxlen=MAX_STAMP_COUNT)
        # Planned before the drives are powered: the search takes longer than the guard's timeout.
        self._sweep_paths = _plan_sweeps(guard.kinematics) if self._robot.pd else []
        self._initial_analyzer: WiringAnalyzer | None = None

    def on_state(self, sample: SensorSample, lag: float) -> None:
        """Records the timing of a state that arrived `lag` seconds after its stamp."""
        self._lags.append(lag)
        self._skews.append(sample.skew)

    def start(self, now: float, missing_joints: list[str]) -> None:
        """Starts the motions, unless the state at rest already shows an error.

        Args:
            now: Monotonic time in s.
            missing_joints: The robot's joints that are absent from `joint_states`.
        """
        guard = self._guard
        self._tested_aspects.add("name")
        if missing_joints:
            names = ", ".join(missing_joints)
            text = f"joint_states lacks {names}; map other names with joint_names"
            self.findings.append(Finding(tuple(missing_joints), "name", text))
        elif self._lags:
            self._tested_aspects.add("range")
            range_check = JointRangeCheck(guard.kinematics)
            for index, text in range_check.find_range_violations(guard.latest_sample).items():
                text = f"{range_check.format_joint(index)} {text}"
                self.findings.append(Finding((self._joints[index],), "range", text))
        if not self.findings:
            try:
                guard.start_routine("move", Phase.CHECKING, self._run_motions, now)
            except StateError as error:
                self.findings.append(Finding((), "", str(error)))

    def format_report(self, topic_rates: Mapping[str, float], stop_reason: str) -> str:
        """Completes `findings`, and formats the report. Call it once the guard is unpowered.

        Args:
            topic_rates: Message rate in Hz, by topic.
            stop_reason: Why the guard stopped; empty if it did not.
        """
        self._add_final_findings(topic_rates, stop_reason)
        failures = {
            (subject, finding.aspect) for finding in self.findings for subject in finding.subjects
        }
        rows = [["joint", *ASPECTS]]
        for joint in self._joints:
            row = [joint]
            for aspect in ASPECTS:
                result = "ok" if aspect in self._tested_aspects else "-"
                row.append("WRONG" if (joint, aspect) in failures else result)
            rows.append(row)
        axes_result = "WRONG" if (BASE_SUBJECT, "axes") in failures else self._axes_result
        lines = [
            format_table(rows),
            f"{get_base_topic(self._robot)} axes: {axes_result}",
            "rates: " + ", ".join(f"{topic} {rate:.0f} Hz" for topic, rate in topic_rates.items()),
        ]
        if self._lags:
            lag = statistics.median(self._lags)
            skew = statistics.median(self._skews) / NANOSECONDS
            lines.append(
                f"clock skew: stamps are {1000 * lag:,.1f} ms behind this computer's clock, "
                f"and the base's {1000 * skew:,.1f} ms behind the joints'"
            )
        lines.append(f"delay: {self._delay_result}")
        error_lines = [f"wrong: {finding.text}" for finding in self.findings]
        return "\n".join(lines + (error_lines or ["all that was tried agrees with the model"]))

    def _add_final_findings(self, topic_rates: Mapping[str, float], stop_reason: str) -> None:
        robot = self._robot
        if stop_reason:
            self.findings.append(Finding((), "", f"stopped: {stop_reason}"))
        if self._initial_analyzer and not robot.pd and not self.findings:
            self.findings += compare_with_simulation(
                self._initial_analyzer, robot, CONFIG.perturbation_seconds, BOTH_DIRECTIONS
            )
        for topic, rate in topic_rates.items():
            if 0 < rate < 0.9 / robot.dt:
                text = f"{topic} arrives at {rate:.0f} Hz, but the model needs {1 / robot.dt:.0f}"
                self.findings.append(Finding((), "", text))

    def _run_motions(self, generator: MotionGenerator) -> Iterator[Setpoint]:
        """The guard's routine. A PD robot stands up only after its joints pass a probe at rest."""
        kinematics = self._guard.kinematics
        yield from generator.engage_gains()
        if self._robot.pd:
            yield from generator.separate_limbs()
        trace = yield from generator.probe_joints(CONFIG.perturbation_seconds, BOTH_DIRECTIONS)
        analyzer = WiringAnalyzer(kinematics, trace)
        if self._robot.is_biped and analyzer.is_standing:
            raise StateError("the feet carry weight; hang a biped up for this check")
        self._initial_analyzer = analyzer
        self.findings += analyzer.find_errors(check_feet=False)
        self._tested_aspects |= {"order", "direction", "units"}
        responses = analyzer.responses.diagonal()

        if self._robot.pd and not self.findings:
            yield from generator.stand_up()
            trace = yield from generator.probe_joints(rock_base=True)
            analyzer = WiringAnalyzer(kinematics, trace)
            self.findings += analyzer.find_errors()
            responses = np.maximum(responses, analyzer.responses.diagonal())
            if not (analyzer.is_standing or self.findings):
                trace = yield from generator.probe_joints(
                    CONFIG.perturbation_seconds, BOTH_DIRECTIONS
                )
                self.findings += self._find_hanging_errors(trace)
                yield from self._sweep_joints(generator)

        suffix = "; the rest shows only on the floor" if self._robot.pd else ""
        self._axes_result = "ok" if analyzer.is_standing else f"upright{suffix}"
        if not self.findings:
            for index in np.flatnonzero(abs(responses) < MIN_RESPONSE / 3).tolist():
                text = f"{self._joints[index]} follows only {responses[index]:.0%} of its command"
                self.findings.append(Finding((self._joints[index],), "units", text))
            yield from self._measure_delay(generator, int(responses.argmax()))
        if self._robot.pd and (analyzer.is_standing or not self.findings):
            yield from generator.lie_down()
        self._guard.phase = Phase.LYING

    def _find_hanging_errors(self, trace: ProbeTrace) -> Iterator[Finding]:
        """Tests that each hanging joint follows its target and compensates its limb's gravity."""
        kinematics = self._guard.kinematics
        responses = WiringAnalyzer(kinematics, trace).responses.diagonal()
        for joint, response in zip(self._joints, responses, strict=True):
            if not CONFIG.min_free_response < response < CONFIG.max_free_response:
                yield Finding((joint,), "units", f"{joint} follows {response:.0%} of its command")
        data = kinematics.forward_kinematics(trace.states[0])
        mujoco.mj_forward(kinematics.model, data)
        gravity_torques = data.qfrc_bias[kinematics.dofs[-len(self._joints) :]]
        mean_torques = np.average(trace.torques, 0, trace.perturbations != 0)
        is_loaded = abs(gravity_torques) > CONFIG.min_gravity_torque * self._robot.limits
        is_opposite = mean_torques * gravity_torques < -0.3 * gravity_torques**2
        indices = np.flatnonzero(is_loaded & is_opposite).tolist()
        for index in indices:
            yield Finding(
                (self._joints[index],),
                "order" if len(indices) > 1 else "direction",
                f"{self._joints[index]} holds its leg with {mean_torques[index]:.1f} N·m, and not "
                f"{gravity_torques[index]:.1f}: it is reversed, or its leg is on the other side",
            )

    def _sweep_joints(self, generator: MotionGenerator) -> Iterator[Setpoint]:
        """Sweeps each joint. Only an asymmetric range can reveal a swapped leg or a reversal."""
        stance = self._robot.stance_angles
        for index, (lower, upper) in enumerate(self._guard.kinematics.ranges.T.tolist()):
            for start, goal in self._sweep_paths[index]:
                yield from generator.move_to_pose(start, CONFIG.sweep_speed)
                yield from generator.move_to_pose(goal, CONFIG.sweep_speed)
                expected = np.clip(goal[index], lower, upper)
                for _ in range(CONFIG.sweep_hold_count):
                    yield from generator.hold_pose()
                    measured = generator.angles[index]
                    if abs(measured - expected) <= CONFIG.sweep_tolerance:
                        break
                yield from generator.move_to_pose(start, CONFIG.sweep_speed)
                yield from generator.move_to_pose(stance, CONFIG.sweep_speed)
                if abs(measured - expected) > CONFIG.sweep_tolerance:
                    joint = self._joints[index]
                    text = (
                        f"{joint} ends at {measured:.2f} rad, and not {expected:.2f}: "
                        "it is offset, reversed or blocked, or its leg is swapped"
                    )
                    self.findings.append(Finding((joint,), "range", text))
                    break

    def _measure_delay(self, generator: MotionGenerator, index: int) -> Iterator[Setpoint]:
        """Steps the target of joint `index`, and counts the states until it accelerates."""
        rest_targets = generator.targets
        step_count = 2 * MAX_DELAY + self._robot.count_steps(0.1)
        velocity_sums = np.zeros(step_count)
        (perturbation,) = generator.plan_perturbations(index)
        for _ in range(CONFIG.step_response_count):
            for step in range(step_count):
                velocity_sums[step] += np.sign(perturbation[index]) * generator.velocities[index]
                yield generator.make_setpoint(rest_targets + perturbation / 2)
            yield from generator.hold_pose()
        accelerations = np.diff(velocity_sums)
        delay_steps = 1 + int((accelerations > accelerations.max() / 2).argmax())
        period_ms = 1000 * self._robot.dt
        self._delay_result = (
            f"a command is measurable {delay_steps * period_ms:.0f} ms after the state "
            "from which it was computed"
        )
        if delay_steps > MAX_DELAY + 1:
            max_delay_ms = (MAX_DELAY + 1) * period_ms
            text = f"{self._delay_result}; the controller compensates up to {max_delay_ms:.0f} ms"
            self.findings.append(Finding((), "", text))


def _plan_sweeps(kinematics: Kinematics) -> list[list[SweepPath]]:
    """Returns, for each joint, a collision-free path in each direction."""
    checker = SelfCollisionChecker(kinematics)
    overtravel = CONFIG.sweep_overtravel
    paths = []
    for index, (lower, upper) in enumerate(kinematics.ranges.T.tolist()):
        is_asymmetric = abs(lower + upper) > overtravel
        angle = CONFIG.long_sweep_angle if is_asymmetric else CONFIG.short_sweep_angle
        targets = kinematics.robot.stance_angles[index] + angle * np.array(BOTH_DIRECTIONS)
        targets = targets.clip(lower - overtravel, upper + overtravel)
        paths.append([checker.plan_sweep(index, target) for target in targets])
    return paths
