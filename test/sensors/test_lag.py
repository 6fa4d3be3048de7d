import numpy as np
import pytest

from mbmrl_ros.config import Settings
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.safety import guard as guard_module
from mbmrl_ros.safety.guard import Guard
from mbmrl_ros.sensors.lag import LagEstimator, TickClock
from mbmrl_ros.sensors.state_assembly import SensorSample


def run_guard(robot, times, lags):
    """Returns a guard that was armed at the first state. Only the timing rules apply."""
    guard = Guard(robot, Settings(timeout=2.5 * (times[1] - times[0])))
    setpoint = Setpoint.from_effort(np.zeros(6))
    state = robot.make_rest_state()
    for index, (now, lag) in enumerate(zip(times.tolist(), lags.tolist(), strict=True)):
        stamp = round((now - lag) * 1e9)
        guard.on_state(SensorSample(stamp, state), now, lag)
        guard.on_command(stamp, setpoint, now)
        if index == 0:
            guard.arm(now)
    return guard


@pytest.mark.parametrize("drift_ppm", [-200, 200])
@pytest.mark.slow
def test_an_hour_of_clock_drift_does_not_stop_the_guard(robot, monkeypatch, drift_ppm):
    monkeypatch.setattr(guard_module, "CHECKS", ())
    times = np.arange(0, 3600, 0.2)
    assert run_guard(robot, times, 0.001 + times * drift_ppm * 1e-6).is_armed


@pytest.mark.parametrize("drift_ppm", [-200, 200])
def test_a_backlog_is_detected_after_hours_of_drift(drift_ppm):
    estimator = LagEstimator()
    for now in range(3 * 3600):
        estimator.update(now * drift_ppm * 1e-6, now)
        assert estimator.delay == 0
    estimator.reset_offset()
    estimator.update(now * drift_ppm * 1e-6 + 0.05, now + 0.01)
    assert estimator.is_wall_clock
    assert estimator.delay == pytest.approx(0.05, abs=1e-4)


def test_lag_that_grows_by_half_a_percent_stops_the_guard(robot, monkeypatch):
    monkeypatch.setattr(guard_module, "CHECKS", ())
    times = np.arange(0, 10, 0.01)
    assert "no fresh state" in run_guard(robot, times, 0.005 * times).stop_reason


@pytest.mark.parametrize("drift_ppm", [-200, 200])
def test_age_stays_within_the_jitter_over_an_hour_of_drift_and_a_wraparound(drift_ppm):
    clock = TickClock(timeout=0.04)
    milliseconds = np.arange(0, 3_600_000, 20)
    ticks = (milliseconds - 1_800_000) % 2**32
    jitter = np.random.default_rng(0).uniform(0, 0.005, len(ticks))
    times = milliseconds * (1 + drift_ppm * 1e-6) / 1000 + jitter
    ages = list(map(clock.measure_age, ticks.tolist(), times.tolist()))
    assert min(ages) >= 0
    assert max(ages) < 0.0051


def test_queued_messages_have_the_age_of_their_tick():
    clock = TickClock(timeout=0.04)
    clock.measure_age(5000, 1.0)
    ages = [clock.measure_age(tick, 1.3) for tick in (5100, 5200, 5300)]
    assert ages == pytest.approx([0.2, 0.1, 0], abs=1e-3)


def test_duplicate_reordered_or_much_older_tick_is_dropped():
    clock = TickClock(timeout=0.04)
    ticks = [90_000, 90_000, 89_998, 85_000, 90_002]
    assert [clock.measure_age(tick, 1.0) for tick in ticks] == [0, None, None, None, 0]


@pytest.mark.parametrize("tick_step", [-80_000, -200])
def test_clock_resynchronizes_after_a_tick_step_but_not_before_the_guard_has_stopped(tick_step):
    clock = TickClock(timeout=0.04)
    clock.measure_age(90_000, 90.0)
    milliseconds = range(90_002, 93_000, 2)
    ages = [clock.measure_age(time + tick_step, time / 1000) for time in milliseconds]
    is_fresh = [age is not None and age <= 0.04 for age in ages]
    assert not any(is_fresh[:500])
    assert all(is_fresh[700:])


def test_growing_delay_is_never_resynchronized():
    clock = TickClock(timeout=0.04)
    ages = [clock.measure_age(1000 + time // 2, time / 1000) for time in range(0, 5000, 2)]
    assert min(ages[50:]) > 0.04


def test_tick_that_is_always_zero_has_zero_age():
    clock = TickClock(timeout=0.04)
    assert {clock.measure_age(0, now) for now in range(10)} == {0}
