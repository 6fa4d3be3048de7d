"""Actuator and sensor imperfections, as faults and in a robot file's `plant`."""

from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbmrl_ros.config import Settings
from mbmrl_ros.models.context import find_traits
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.faults import PLANT_KEYS
from mbmrl_ros.robot.mjcf import resolve_mjcf_path
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.sim.actuators import TorqueSpeedCurve
from mbmrl_ros.sim.command_delay import CommandDelay
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.training.domain_randomization import filter_schedule, sample_schedule
from mbmrl_ros.utils.errors import SettingError

ACTIONS = np.random.default_rng(0).uniform(-0.5, 0.5, (20, 12))


@pytest.fixture(scope="module")
def ideal_go2(go2):
    return replace(go2, plant={})


def read_states(robot, faults, seed=0):
    """Returns the measured and the true states of a short episode, without sensor noise."""
    simulator = Simulator(robot, Settings(noise=0), {0: faults})
    simulator.reset(seed)
    states = []
    for action in ACTIONS:
        simulator.set_setpoint(robot.drive.to_setpoint(action))
        simulator.step()
        states.append((simulator.read_sensors(), simulator.plant.state))
    return np.swapaxes(states, 0, 1)


def load_robot_text(text):
    Path("robot.yaml").write_text(text)
    return load_robot("robot.yaml")


@given(latency=st.floats(0, 0.1), substep_count=st.integers(1, 10))
def test_a_step_input_is_delayed_by_exactly_the_latency(latency, substep_count):
    delay = CommandDelay(0.02)
    delay.latency = latency
    delay.advance_period(Setpoint.from_effort(np.zeros(1)), substep_count)
    efforts = [
        setpoint.effort[0]
        for _ in range(6)
        for setpoint in delay.advance_period(Setpoint.from_effort(np.ones(1)), substep_count)
    ]
    assert len(efforts) == 6 * substep_count
    assert efforts == sorted(efforts)
    assert 0.12 * (1 - np.mean(efforts)) == pytest.approx(latency, abs=1e-9)


def test_torque_lag_delays_a_step_input_by_its_time_constant(ideal_go2):
    plant = Plant(ideal_go2)
    plant.reset(np.random.default_rng(0), {0: {"torque_lag": 0.008, "hanging": 0.3}})
    deficits = []
    for _ in range(10):
        plant.step(Setpoint.from_effort(0.01 * ideal_go2.limits))
        deficits.append(1 - plant.applied / 0.01)
    np.testing.assert_allclose(0.02 * np.sum(deficits, 0), 0.008, rtol=1e-3)


@pytest.mark.parametrize(
    ("speed", "hip_torque", "calf_torque"),
    [(-20, 23.7, 45.43), (5, 20.2, 38.7), (13.5, 20.2, 9.7), (21.75, 10.1, 0), (40, 0, 0)],
)
def test_go2_motors_follow_the_torque_speed_curve(go2, speed, hip_torque, calf_torque):
    curve = TorqueSpeedCurve(go2, {})
    for sign in (1, -1):
        torques = sign * curve.clip_torques(np.full(12, sign * 99), np.full(12, sign * speed))
        np.testing.assert_allclose(torques[[0, 2]], (hip_torque, calf_torque), atol=0.05)


def test_velocity_filter_delays_the_measured_rates_only(ideal_go2):
    robot = replace(ideal_go2, dt=0.005)
    measured, true = read_states(robot, {"velocity_filter": 0.015})
    np.testing.assert_array_equal(true, read_states(robot, {})[1])
    filtered, rates = measured[:, robot.layout.rates], true[:, robot.layout.rates]
    np.testing.assert_allclose(filtered[1:], 0.75 * filtered[:-1] + 0.25 * rates[1:], atol=1e-9)


def test_sensor_biases_are_constant_bounded_and_drawn_for_each_episode(ideal_go2):
    biases = []
    for seed in (0, 1):
        states = read_states(
            ideal_go2, {"zero_error": 0.03, "imu_tilt": 0.02, "gyro_bias": 0.01}, seed
        )
        measured, true = ([ideal_go2.to_centred(state) for state in rows] for rows in states)
        position_errors, velocity_errors = np.subtract(measured, true).swapaxes(0, 1)
        assert np.ptp(position_errors[:, 4:], 0).max() < 1e-9
        assert 0.015 < abs(position_errors[0, 6:]).max() <= 0.03
        assert np.linalg.norm(position_errors[0, 4:6]) == pytest.approx(0.02)
        assert np.linalg.norm(velocity_errors[-1, [2, 4, 5]]) == pytest.approx(0.01)
        biases.append(position_errors[0, 4:])
    assert (biases[0] != biases[1]).all()


def test_a_braking_motor_only_damps_its_joint(ideal_go2):
    braking = read_states(ideal_go2, {"FL_calf_joint.brake": 2})[1]
    damped = read_states(ideal_go2, {"FL_calf_joint": 0, "FL_calf_joint.damping": 2})[1]
    np.testing.assert_allclose(braking, damped)


def test_a_payload_with_a_position_is_a_point_mass(ideal_go2):
    plant = Plant(ideal_go2)
    trunk = plant.kinematics.trunk
    position = np.array([0.1, -0.15, 0.05])
    centre = plant.model.body_ipos[trunk].copy()
    plant.set_faults(
        {"payload": 3, **dict(zip(("payload_x", "payload_y", "payload_z"), position, strict=True))}
    )

    spec = mujoco.MjSpec.from_file(str(resolve_mjcf_path(ideal_go2.mjcf)))
    spec.bodies[trunk].add_body(
        pos=centre + position, ipos=np.zeros(3), mass=3, inertia=3 * [1e-9], explicitinertial=True
    )
    mass_matrices = []
    for model in (plant.model, spec.compile()):
        data = mujoco.MjData(model)
        mujoco.mj_forward(model, data)
        mass_matrices.append(data.M)
    np.testing.assert_allclose(*mass_matrices, atol=1e-6)


@pytest.mark.parametrize("faults", [{}, {"self_collision": -1}])
def test_go2_legs_collide_unless_that_is_undone(go2, faults):
    plant = Plant(go2)
    plant.reset(np.random.default_rng(0), {0: {"hanging": 0.5} | faults})
    crossing_action = np.ravel([(-1, 0, 0), (1, 0, 0)] * 2)
    contact_counts = []
    for _ in range(20):
        plant.step(go2.drive.to_setpoint(crossing_action))
        contact_counts.append(plant.data.ncon)
    assert any(contact_counts) == (not faults)


@pytest.mark.parametrize("name", [name for name in PLANT_KEYS if name != "corner_speed"])
def test_a_plant_key_equals_the_fault_of_that_name(ideal_go2, name):
    value = {"self_collision": 1, "no_load_speed": 5}.get(name, 0.02)
    robot = load_robot_text(f"like: go2\nname: dog\nplant: {{{name}: {value}}}")
    np.testing.assert_array_equal(read_states(robot, {}), read_states(ideal_go2, {name: value}))


def test_plant_is_inherited_only_by_the_same_robot(go2):
    assert load_robot_text("like: go2\nplant: {latency: 0}").plant == go2.plant | {"latency": 0}
    assert load_robot_text("like: go2\nname: dog").plant == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{latency: -1}", "plant.latency"),
        ("{corner_speed: 99}", "lower `corner_speed`"),
        ("{lateny: 0}", "latency"),
        ("{rotor: {knee: 1}}", "knee"),
    ],
)
def test_an_invalid_plant_section_is_refused(text, message):
    with pytest.raises(SettingError, match=message):
        load_robot_text(f"like: go2\nplant: {text}")


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"latency": -0.01}, "latency is 0"),
        ({"payload_y": 0.1}, "no payload"),
        ({"corner_speed": 5}, "give `no_load_speed`"),
        ({"damping": -1}, "subtract at most"),
    ],
)
def test_a_fault_that_cannot_act_is_refused(ideal_go2, faults, message):
    with pytest.raises(SettingError, match=message):
        Plant(ideal_go2).set_faults(faults)


@pytest.mark.parametrize("name", ["gear_loss", "gain_error", "self_collision"])
def test_a_sum_beyond_the_range_is_refused(go2, name):
    with pytest.raises(SettingError, match="add at most"):
        Plant(go2).set_faults({name: 1})


def test_training_keeps_only_faults_that_can_act_together():
    plant = Plant(load_robot_text("like: go2\nvariation: {dampers: [0.1, 6], timestep: [0.5, 2]}"))
    traits = find_traits(plant.kinematics)
    rng = np.random.default_rng(0)
    for _ in range(150):
        faults = filter_schedule(plant, sample_schedule(plant.kinematics, traits, rng))[0]
        assert plant.fault_validator.find_fault_error(faults) == ""
