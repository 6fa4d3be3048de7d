import numpy as np
import pytest

from mbmrl_ros.config import Settings
from mbmrl_ros.robot.faults import (
    format_faults,
    make_evaluation_schedule,
    parse_fault_names,
    parse_faults,
    sample_training_schedule,
)
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.files import list_resources


def test_faults_round_trip_through_text(robot):
    text = "bshin=0.5,bthigh.lock=1,ffoot.offset=-0.25,rotor=0.1"
    assert format_faults(parse_faults(text, robot)) == text
    assert parse_fault_names(text) == {"bshin", "bthigh", "ffoot", "rotor"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bthigh.locked=1", "nearest is 'bthigh.lock'"),
        ("bthigh.lock=0.5", "an integer"),
        ("lock=1", "unknown joint or fault"),
        ("bthigh.backlash=-1", "from 0 to 1 rad"),
    ],
)
def test_invalid_fault_is_rejected(robot, text, message):
    with pytest.raises(SettingError, match=message):
        parse_faults(text, robot)


def test_training_schedule_matches_the_papers_distribution(robot):
    rng = np.random.default_rng(0)
    schedules = [sample_training_schedule(robot, rng).popitem() for _ in range(4000)]
    assert np.mean([step < 200 for step, _ in schedules]) == pytest.approx(1 - 0.995**200, abs=0.03)
    assert {joint for _, faults in schedules for joint in faults} == set(robot.joints)


@pytest.mark.parametrize("scenario", list_resources("scenario"))
def test_bundled_scenario_has_no_lasting_fault_at_step_zero(robot, scenario):
    schedule = make_evaluation_schedule(Settings(scenario=scenario), robot)
    assert schedule.pop(0) == ({"overturn": 1} if scenario == "fallen" else {})
    assert bool(schedule) == (scenario not in ("healthy", "fallen"))
