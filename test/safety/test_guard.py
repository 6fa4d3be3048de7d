"""The guard's state machine and torque limits, on an injected clock."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mbmrl_ros.config import Settings
from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.safe_command import resolve_timeout
from mbmrl_ros.safety.guard import Guard
from mbmrl_ros.sensors.state_assembly import SensorSample, reorder_values
from mbmrl_ros.utils.errors import SettingError, StateError

SLOW_STATE = np.r_[np.zeros(12), np.full(6, 0.1)]
"""A state whose joint velocities are too low to fail the velocity check at constant angles."""


def step_guard(guard, now, torques=1e9, state=SLOW_STATE):
    """Sends one state and one command, and returns the guard's output torques, or None."""
    stamp = round(now * 1e9)
    guard.on_state(SensorSample(stamp, state * (1 + 1e-9 * now)), now)
    setpoint = guard.on_command(stamp, Setpoint.from_effort(np.full(6, torques)), now)
    setpoint = setpoint or guard.on_tick(now)
    return setpoint.effort if setpoint else None


def make_armed_guard(robot, **settings):
    guard = Guard(robot, Settings(**{"torque_limit": 1} | settings))
    assert step_guard(guard, 0) is None
    guard.arm(0)
    return guard


def test_arming_requires_a_state_and_a_command(robot):
    guard = Guard(robot, Settings())
    with pytest.raises(StateError, match="no fresh state"):
        guard.arm(0)
    guard.on_state(SensorSample(0, SLOW_STATE), 0)
    with pytest.raises(StateError, match="no fresh command"):
        guard.arm(0)
    assert guard.on_tick(0) is None


@pytest.mark.parametrize("name", ["robot", "go2"])
def test_the_guard_sends_nothing_and_refuses_disable_torque_until_engaged(request, name):
    robot = request.getfixturevalue(name)
    guard = Guard(robot, Settings())
    for event in (
        lambda: guard.on_state(SensorSample(0, robot.make_rest_state()), 0),
        lambda: guard.on_bad_state("bad"),
        lambda: guard.stop("requested"),
        lambda: guard.on_estop("button", True),
        lambda: guard.on_estop("button", False),
    ):
        assert event() is None
        with pytest.raises(StateError, match="cannot go limp"):
            guard.disable_torque()
        assert guard.on_tick(0) is None
        assert not guard.is_engaged


def test_an_estop_latches_and_every_source_must_be_released(go2):
    harness = StandingGo2(go2)
    guard = harness.guard
    guard.on_estop("remote", True)
    guard.on_estop("topic", True)
    safe_setpoint = guard.on_tick(harness.now)
    assert safe_setpoint.kd.all()
    assert not safe_setpoint.kp.any()
    guard.on_estop("remote", False)
    for request in (guard.arm, guard.stand_up, lambda _: guard.disable_torque()):
        with pytest.raises(StateError, match="release the emergency stop by topic"):
            request(harness.now)
    guard.on_estop("topic", False)
    assert harness.step() is None
    assert guard.stop_reason == "emergency stop by remote"
    guard.stand_up(harness.now)
    assert guard.is_powered


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("field", Setpoint._fields)
def test_a_non_finite_command_or_routine_setpoint_stops_the_robot(robot, field, value):
    setpoint = Setpoint.from_effort(np.ones(6))._replace(**{field: np.r_[0, value, np.zeros(4)]})
    armed_guard = make_armed_guard(robot)
    assert armed_guard.on_command(0, setpoint, 0) is None
    routine_guard = Guard(robot, Settings())
    step_guard(routine_guard, 0)
    routine_guard.start_routine("move", Phase.CHECKING, lambda _: iter([setpoint]), 0)
    assert routine_guard.on_state(SensorSample(robot.period, SLOW_STATE), robot.dt) is None
    for guard in (armed_guard, routine_guard):
        assert f"no finite {field} for bshin" in guard.stop_reason


def test_a_custom_timeout_applies_and_must_exceed_the_period(robot, go2):
    guard = make_armed_guard(robot, timeout=0.02)
    assert guard.on_tick(0.019) is None
    assert guard.on_tick(0.021)
    with pytest.raises(SettingError, match=r"timeout is 0\.02 s, .* period of 0\.02 s"):
        Guard(go2, Settings(timeout=0.02))


@pytest.mark.parametrize("dt", [0.002, 0.02, 0.039, 0.05, 0.2])
def test_the_default_timeout_spans_two_periods_of_any_robot(robot, dt):
    assert resolve_timeout(replace(robot, dt=dt), Settings()) >= 2 * dt


def test_torque_ramps_up_to_its_limit(robot):
    guard = make_armed_guard(robot, torque_limit=0.5, ramp=1)
    fractions = np.array([step_guard(guard, step / 100) / robot.limits for step in range(1, 151)])
    np.testing.assert_allclose(fractions[[9, 49, 149]], np.tile([[0.05], [0.25], [0.5]], 6))


def test_a_higher_limit_is_ramped_and_a_lower_limit_applies_immediately(robot):
    guard = make_armed_guard(robot, torque_limit=0.2, ramp=1)
    fractions = []
    for step in range(1, 301):
        if limit := {150: 0.6, 280: 0.1}.get(step):
            guard.configure(Settings(torque_limit=limit, ramp=1), step / 100)
        fractions.append(step_guard(guard, step / 100)[0] / 120)
        assert fractions[-1] == pytest.approx(guard.get_limits(step / 100).magnitude)
    np.testing.assert_allclose(np.array(fractions)[[149, 199, 269, 279]], [0.2, 0.4, 0.6, 0.1])


def test_torque_changes_no_faster_than_its_rate(robot):
    guard = make_armed_guard(robot, torque_rate=10, ramp=0)
    fractions = [
        step_guard(guard, step / 100, torques)[0] / 120
        for step, torques in enumerate([1e9, 1e9, -1e9], 1)
    ]
    np.testing.assert_allclose(fractions, [0.1, 0.2, 0.1])


def make_offset_event(index, value):
    """Returns an event that sends a state with `value` added to the element at `index`."""
    return lambda guard: step_guard(guard, 0.01, state=SLOW_STATE + value * np.eye(18)[index])


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (lambda guard: guard.stop("requested"), "requested"),
        (lambda guard: guard.on_bad_command("nan"), "nan"),
        (
            lambda guard: guard.on_command(-(10**9), Setpoint.from_effort(np.ones(6)), 0.01),
            "1000 ms",
        ),
        (lambda guard: guard.on_pause(0.05), "did not run for 50 ms"),
        (make_offset_event(2, 1.1), "pitch of 1.10"),
        (make_offset_event(4, 2), "bshin 2.00 rad, outside"),
        (make_offset_event(17, 500), "ffoot a velocity of 500"),
        (
            lambda guard: [
                guard.on_state(SensorSample(0, SLOW_STATE), now) for now in (0.03, 0.045)
            ],
            "for 45 ms",
        ),
    ],
)
def test_a_violation_latches_damping_until_armed_again(robot, event, reason):
    guard = make_armed_guard(robot, ramp=0)
    event(guard)
    assert reason in guard.stop_reason
    np.testing.assert_allclose(step_guard(guard, 0.05), -0.001 * robot.limits)
    guard.arm(0.05)
    assert (step_guard(guard, 0.06) > 0).all()


def test_a_stale_or_invalid_state_gives_zero_torque(robot):
    stale_guard = make_armed_guard(robot)
    invalid_guard = make_armed_guard(robot)
    invalid_guard.on_bad_state("nan")
    assert stale_guard.on_tick(0.03) is None
    assert not stale_guard.on_tick(0.045).effort.any()
    assert not invalid_guard.on_tick(0).effort.any()


@pytest.mark.parametrize(("offset", "expects_stop"), [(0.2, True), (1e9, False)])
def test_states_that_fall_behind_the_wall_clock_are_stale(robot, offset, expects_stop):
    """The lag of stamps from another clock, as in a slow simulation, does not count as age."""
    guard = Guard(robot, Settings())
    for step in range(20):
        guard.on_state(SensorSample(step, SLOW_STATE), step / 100, lag=offset + step / 200)
        guard.on_command(step, Setpoint.from_effort(np.ones(6)), step / 100)
        if step == 0:
            guard.arm(0)
    assert guard.is_armed != expects_stop


def test_skewed_stamps_and_a_repeated_reading_are_reported(robot):
    guard = Guard(robot, Settings())
    guard.on_state(SensorSample(0, SLOW_STATE, skew=30_000_000), 0)
    assert guard.start_error == "the stamps of odom are 30 ms behind those of joint_states"
    guard = make_armed_guard(robot)
    for step in range(1, 60):
        guard.on_state(SensorSample(step * robot.period, SLOW_STATE), 0)
    assert "joint_states has repeated one reading" in guard.stop_reason


@pytest.mark.parametrize(
    ("names", "efforts"), [("ab", [1]), ("a", [1]), ("ab", [1, math.nan]), ("ab", [math.inf, 1])]
)
def test_an_incomplete_command_is_refused(names, efforts):
    with pytest.raises(StateError):
        reorder_values(names, efforts, "ab")


class StandingGo2:
    """An armed guard whose Go2 reports the rest state, regardless of the commands."""

    def __init__(self, go2, **settings):
        self.robot = go2
        self.guard = Guard(go2, Settings(**settings))
        self.now = 0.0
        self.step()
        self.guard.stand_up(0)
        while self.guard.phase != Phase.STANDING:
            self.step()
        self.guard.arm(self.now)

    def step(self, action=0.0):
        self.now += self.robot.dt
        stamp = round(self.now * 1e9)
        setpoint = self.robot.drive.to_setpoint(np.zeros(12) + action)
        self.guard.on_state(SensorSample(stamp, self.robot.make_rest_state()), self.now)
        return self.guard.on_command(stamp, setpoint, self.now)

    def measure_torque_fractions(self, action):
        torques = self.step(action).compute_torques(self.robot.stance_angles, np.zeros(12))
        return torques / self.robot.limits


def test_a_pd_robot_gets_no_command_while_disarmed_and_must_stand_up_before_arming(go2):
    guard = Guard(go2, Settings())
    guard.on_state(SensorSample(0, go2.make_rest_state()), 0)
    assert guard.on_tick(0) is None
    with pytest.raises(StateError, match="call guard/stand_up first"):
        guard.arm(0)
    guard.set_interface_conflict("conflicting publisher")
    with pytest.raises(StateError, match="cannot stand up: conflicting publisher"):
        guard.stand_up(0)


def test_a_pd_robot_is_damped_at_the_timeout_but_resumes_after_a_short_gap(go2):
    harness = StandingGo2(go2)
    safe_setpoint = harness.guard.on_tick(harness.now + 0.041)
    assert not safe_setpoint.kp.any()
    assert (safe_setpoint.kd > 1).all()
    harness.now += 0.04
    assert harness.step().kp.all()
    assert not harness.guard.on_tick(harness.now + 0.1).kp.any()
    harness.now += 0.1
    assert harness.step() is None
    assert harness.guard.phase == Phase.STOPPED


def test_a_pd_target_is_clipped_to_the_torque_limit_and_then_to_the_sustained_torque(go2):
    harness = StandingGo2(go2)
    calf_action = 1e300 * np.eye(12)[2]
    fractions = [
        harness.measure_torque_fractions(calf_action)[2] for _ in range(go2.count_steps(12))
    ]
    np.testing.assert_allclose([fractions[5], fractions[-1]], [0.8, go2.envelope["torque"]])
    assert "FL_calf_joint at the sustained torque" in str(harness.guard.sustained_torque)
    for _ in range(go2.count_steps(12)):
        harness.step(100)
    assert "sustained torque" in harness.guard.stop_reason


FINITE_FLOATS = st.floats(allow_nan=False, allow_infinity=False)
EVENTS = st.tuples(
    st.sampled_from(["step", "step", "arm", "arm", "stop", "bad_state", "tick"]),
    st.floats(0, 0.05),
    FINITE_FLOATS,
    st.floats(-1e6, 1e6),
)


@settings(max_examples=100)
@given(st.lists(EVENTS, max_size=40))
def test_no_event_sequence_exceeds_the_torque_limit_or_arms_implicitly(robot, events):
    guard = Guard(robot, Settings(torque_limit=0.7, ramp=0.02))
    now = 0.0
    for event, elapsed, torque, velocity in events:
        now += elapsed
        was_armed = guard.is_armed
        outputs = []
        if event == "step":
            outputs.append(step_guard(guard, now, torque, velocity * SLOW_STATE))
        elif event == "arm":
            with suppress(StateError):
                guard.arm(now)
        elif event == "stop":
            guard.stop("requested")
        elif event == "bad_state":
            guard.on_bad_state("bad")
        if safe_setpoint := guard.on_tick(now):
            outputs.append(safe_setpoint.effort)
        outputs = [torques for torques in outputs if torques is not None]
        assert all((abs(torques) <= 0.7 * robot.limits).all() for torques in outputs)
        assert event == "arm" or guard.is_armed <= was_armed
