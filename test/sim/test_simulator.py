import numpy as np
import pytest
from support.simulation import load_kinematics

from mbmrl_ros.config import Settings
from mbmrl_ros.sim.simulator import Simulator


def create_simulator(name="half_cheetah", **settings):
    simulator = Simulator(load_kinematics(name).robot, Settings(**settings))
    simulator.reset(0)
    return simulator


@pytest.mark.parametrize(
    ("settings", "expected_delay"),
    [({}, 0), ({"delay": 2}, 2), ({"delay": 2, "mode": "realtime"}, 3)],
)
def test_command_acts_after_the_delay(settings, expected_delay):
    simulator = create_simulator(**settings)
    has_torque = []
    simulator.set_setpoint(simulator.robot.drive.to_setpoint(np.full(6, 0.1)))
    for _ in range(5):
        simulator.step()
        has_torque.append(simulator.plant.applied.any())
    assert has_torque.index(True) == expected_delay


def test_states_are_lost_at_the_configured_rate():
    simulator = create_simulator(loss=0.2)
    is_lost = [simulator.read_sensors() is None for _ in range(2000)]
    assert np.mean(is_lost) == pytest.approx(0.2, abs=0.03)


def test_imu_measures_noisy_tilts_relative_to_gravity_and_no_translation():
    simulator = create_simulator("go2", noise=1, faults="slope=0.2,push=1")
    simulator.step()
    robot = simulator.robot
    states = np.array([simulator.read_sensors() for _ in range(1000)])
    assert not states[:, robot.layout.pose][:, :3].any()
    assert not states[:, robot.layout.twist][:, :3].any()
    positions, velocities = np.array([robot.to_centred(state) for state in states]).swapaxes(0, 1)
    assert positions[:, 5].mean() == pytest.approx(-0.2, abs=0.02)
    stds = [values[:, index].std() for index in (4, 10) for values in (positions, velocities)]
    np.testing.assert_allclose(stds, [0.005, 0.02, 0.001, 0.1], rtol=0.1)


def test_travel_velocity_is_in_the_level_frame_when_the_yaw_wraps():
    simulator = create_simulator("go2")
    data = simulator.plant.data
    velocities = []
    data.qpos[2:7] = (3, np.cos(1.55), 0, 0, np.sin(1.55))
    data.qvel[:6] = (-1, 0, 0, 0, 0, 0.5)
    for _ in range(10):
        simulator.step()
        velocities.append(simulator.travel)
    assert simulator.positions[2] < 0
    np.testing.assert_allclose(velocities[1:], 9 * [(1, 0, 0.5)], atol=0.08)
