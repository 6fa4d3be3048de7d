"""The watchdog timeout and the heartbeat schedule, on an injected clock."""

import numpy as np
import pytest

from mbmrl_ros.config import Settings
from mbmrl_ros.robot.safe_command import resolve_timeout
from mbmrl_ros.safety.safe_command_scheduler import GUARD_POLL_PERIOD
from mbmrl_ros.safety.watchdog_timer import HeartbeatScheduler, WatchdogTimer

START_TIME = 100.0


@pytest.fixture(params=["robot", "go2"])
def default_timeout(request):
    return resolve_timeout(request.getfixturevalue(request.param), Settings())


def simulate_heartbeats(timeout, duration):
    """Returns the times (s) of the heartbeats of an engaged guard that polls for `duration` (s)."""
    scheduler = HeartbeatScheduler(timeout)
    heartbeat_times = []
    for now in START_TIME + np.arange(0, duration, GUARD_POLL_PERIOD):
        if scheduler.is_due(now, is_engaged=True):
            scheduler.record_poll(now)
            scheduler.record_heartbeat(now)
            heartbeat_times.append(now)
    return heartbeat_times


def test_timer_never_expires_before_the_first_heartbeat(default_timeout):
    timer = WatchdogTimer(default_timeout)
    assert not timer.has_started
    assert not timer.is_expired(1e9)
    assert timer.compute_wait_time(START_TIME) == 0.008


def test_timer_expires_40_ms_after_the_last_heartbeat(default_timeout):
    timer = WatchdogTimer(default_timeout)
    timer.record_heartbeat(START_TIME - 0.03)
    timer.record_heartbeat(START_TIME)
    assert timer.has_started
    assert not timer.is_expired(START_TIME + 0.0399)
    assert timer.is_expired(START_TIME + 0.0401)
    assert timer.is_expired(START_TIME + 60)


def test_heartbeat_restarts_an_expired_timer(default_timeout):
    timer = WatchdogTimer(default_timeout)
    timer.record_heartbeat(START_TIME)
    assert timer.is_expired(START_TIME + 1)
    timer.record_heartbeat(START_TIME + 1)
    assert not timer.is_expired(START_TIME + 1.0399)
    assert timer.is_expired(START_TIME + 1.0401)


@pytest.mark.parametrize(("elapsed", "expected"), [(0, 0.008), (0.037, 0.003), (0.041, 0.008)])
def test_wait_ends_at_the_deadline_and_is_periodic_after_it(default_timeout, elapsed, expected):
    timer = WatchdogTimer(default_timeout)
    timer.record_heartbeat(START_TIME)
    assert timer.compute_wait_time(START_TIME + elapsed) == pytest.approx(expected)


def test_timer_expires_only_after_the_guard_stops_polling(default_timeout):
    timer = WatchdogTimer(default_timeout)
    heartbeat_times = simulate_heartbeats(default_timeout, duration=1)
    for now in heartbeat_times:
        assert not timer.is_expired(now)
        timer.record_heartbeat(now)
    assert 100 <= len(heartbeat_times) <= 125
    assert timer.is_expired(START_TIME + 1 + default_timeout)


@pytest.mark.parametrize(("timeout", "period"), [(0.04, 0.008), (5, 0.008), (0.012, 0.004)])
def test_heartbeat_period_is_8_ms_or_a_third_of_the_timeout(timeout, period):
    scheduler = HeartbeatScheduler(timeout)
    scheduler.record_poll(START_TIME)
    scheduler.record_heartbeat(START_TIME)
    assert not scheduler.is_due(START_TIME + period - 1e-4, is_engaged=True)
    assert scheduler.is_due(START_TIME + period + 1e-4, is_engaged=True)


def test_first_heartbeat_is_due_as_soon_as_the_guard_engages(default_timeout):
    scheduler = HeartbeatScheduler(default_timeout)
    assert scheduler.is_due(START_TIME, is_engaged=False)
    scheduler.record_poll(START_TIME)
    assert not scheduler.is_due(START_TIME + 0.001, is_engaged=False)
    assert scheduler.is_due(START_TIME + 0.001, is_engaged=True)


def test_gap_counts_from_the_last_heartbeat_and_not_the_last_poll(default_timeout):
    scheduler = HeartbeatScheduler(default_timeout)
    assert scheduler.measure_gap(START_TIME) == 0
    scheduler.record_heartbeat(START_TIME)
    scheduler.record_poll(START_TIME + 0.03)
    assert scheduler.measure_gap(START_TIME + 0.05) == pytest.approx(0.05)
