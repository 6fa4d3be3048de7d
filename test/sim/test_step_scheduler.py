import pytest

from mbmrl_ros.sim.step_scheduler import RESEND_INTERVAL, StepScheduler


def create_scheduler(send_time, mode):
    """Returns a scheduler whose first state was scheduled for time 0 and sent at `send_time`."""
    scheduler = StepScheduler(0.01, mode)
    scheduler.start_episode(0)
    scheduler.record_state_sent(send_time, lost=False)
    return scheduler


def test_lagging_simulator_waits_for_the_command_before_catching_up():
    assert create_scheduler(0.001, "realtime").next_step_time == 0.01
    scheduler = create_scheduler(0.05, "realtime")
    assert scheduler.next_step_time == pytest.approx(0.058)
    assert scheduler.deferred_task_time == pytest.approx(0.055)
    scheduler.record_command(0.052)
    scheduler.record_command(0.053)
    assert scheduler.next_step_time == pytest.approx(0.01)
    assert scheduler.deferred_task_time == pytest.approx(0.05)
    assert scheduler.round_trip == pytest.approx(0.002)
    assert create_scheduler(0.05, "hardware").next_step_time == 0.05


def test_backlog_is_skipped_beyond_the_maximum_lag():
    scheduler = create_scheduler(0, "realtime")
    assert scheduler.skip_backlog(0.1) == 0
    assert scheduler.skip_backlog(1.01) == 1
    assert scheduler.next_step_time == 1.01


def test_lockstep_resends_a_state_until_its_command_arrives():
    scheduler = create_scheduler(1, "lockstep")
    scheduler.record_state_resent(1.5)
    assert scheduler.is_blocked
    assert scheduler.next_step_time == 1.5 + RESEND_INTERVAL
    assert scheduler.skip_backlog(9) == 0
    scheduler.record_command(2)
    assert not scheduler.is_blocked
    assert scheduler.next_step_time == 1
