import numpy as np
import pytest
from support.simulation import load_kinematics

from mbmrl_ros.robot.state import State
from mbmrl_ros.sensors.floor_tracker import FloorTracker


def simulate_walk(tracker, seconds, up=0.0, slope=0.0):
    velocities = np.array([[0.5, 0, 0, up, 0, 0]])
    state = State(np.full((1, 6), 0.3), velocities, np.array([[0, -slope]]), None, None)
    tracker.update_height(state, 0)
    for _ in range(round(seconds / 0.02)):
        tracker.update_height(state, 0.02)


def test_a_bias_on_a_level_floor_is_ignored():
    tracker = FloorTracker(load_kinematics("go2").robot)
    simulate_walk(tracker, 60, up=0.02, slope=0.03)
    assert tracker.height == 0


@pytest.mark.parametrize(("up", "slope"), [(0.2, 0), (-0.1, 0), (0, 0.2)])
def test_a_climb_counts_from_its_start(up, slope):
    tracker = FloorTracker(load_kinematics("go2").robot)
    simulate_walk(tracker, 2)
    simulate_walk(tracker, 3, up, slope)
    simulate_walk(tracker, 2)
    assert tracker.height == pytest.approx(3 * (up + 0.5 * slope))
