from pathlib import Path

import mujoco
import numpy as np
import pytest
from support.simulation import ROBOTS, load_kinematics

from mbmrl_ros.config import Settings
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.faults import JOINT_FAULTS, ROBOT_FAULTS
from mbmrl_ros.robot.mjcf import resolve_mjcf_path
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.utils.errors import SettingError, SimulationError

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (200, 12))
FAULT_VALUES = {"bumps": 0.1, "lock": 1, "frozen": 1, "self_collision": 1, "no_load_speed": 5}
FAULT_VALUES["softness"] = 2
FAULT_VALUES |= dict.fromkeys(("latency", "latency_error", "torque_lag", "velocity_filter"), 0.005)
PREREQUISITES = {
    **{f"payload_{axis}": {"payload": 3} for axis in "xyz"},
    "corner_speed": {"no_load_speed": 20},
    "no_load_speed": {"corner_speed": 1, "no_load_speed": 99},
    "latency_error": {"latency": 0.005},
    "stairs_heading": {"stairs": 0.1},
}
REFUSED_FAULTS = {
    "half_cheetah": ("rolling", "payload_y", "stairs_heading"),
    "go2": ("springs", "self_collision"),
}
PASSIVE_FAULTS = ("velocity_filter", "imu_tilt", "gyro_bias", "self_collision")
PASSIVE_FAULTS += ("stairs", "stairs_heading")  # They start 1 m ahead; `test_stairs` covers them.
# A torque drive does not read its encoders. `test_realistic_plant` covers these faults.
INEFFECTIVE_FAULTS = {
    "half_cheetah": (*PASSIVE_FAULTS, "offset", "frozen", "zero_error"),
    "go2": PASSIVE_FAULTS,
}


@pytest.fixture(scope="module")
def plants():
    return {name: Plant(load_kinematics(name).robot) for name in ROBOTS}


def step_plant(plant, schedule, actions=ACTIONS[:60]):
    """Yields the plant after each step."""
    plant.reset(np.random.default_rng(1), schedule)
    for action in actions:
        plant.step(plant.robot.drive.to_setpoint(action[: len(plant.robot.joints)]))
        yield plant


def simulate_final_state(*arguments):
    return [plant.state for plant in step_plant(*arguments)][-1]


def get_joint_state(plant):
    return plant.state[plant.robot.layout.angles], plant.state[plant.robot.layout.rates]


def test_plant_matches_gymnasiums_half_cheetah_at_100_hz(robot):
    model = mujoco.MjModel.from_xml_path(str(resolve_mjcf_path(robot.mjcf)))
    data = mujoco.MjData(model)
    simulator = Simulator(robot, Settings(fault_step=50))
    simulator.reset(1)
    data.qpos, data.qvel = simulator.plant.state.reshape(2, -1)
    mujoco.mj_forward(model, data)
    for step, action in enumerate(ACTIONS[:100, :6]):
        previous_x = data.subtree_com[0, 0]
        data.ctrl = action * [1, step < 50, 1, 1, 1, 1]
        mujoco.mj_step(model, data)
        mujoco.mj_forward(model, data)
        reward = (data.subtree_com[0, 0] - previous_x) / 0.01 - 0.05 * data.ctrl @ data.ctrl
        simulator.set_setpoint(robot.drive.to_setpoint(action))
        assert simulator.step() == pytest.approx(reward, abs=1e-6)
    assert simulator.plant.model.body_mass.sum() == pytest.approx(14)


def test_loading_creates_no_log_file(robot):
    Plant(robot)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["half_cheetah", "go2"])
@pytest.mark.parametrize("fault", [*ROBOT_FAULTS, "{}", *(f"{{}}.{kind}" for kind in JOINT_FAULTS)])
@pytest.mark.slow
def test_fault_changes_the_motion_until_the_next_reset(plants, name, fault):
    plant = plants[name]
    actions = ACTIONS[:30]
    kind = fault.rpartition(".")[2]
    baseline = {0: PREREQUISITES.get(kind, {})}
    healthy = simulate_final_state(plant, baseline, actions)
    value = FAULT_VALUES.get(kind, 0.5)
    schedule = {0: baseline[0] | {fault.format(next(iter(plant.robot.joints))): value}}
    if fault in REFUSED_FAULTS[name]:
        with pytest.raises(SettingError, match="cannot act"):
            simulate_final_state(plant, schedule, actions)
        return
    faulty = simulate_final_state(plant, schedule, actions)
    assert np.allclose(faulty, healthy) == (kind in INEFFECTIVE_FAULTS[name])
    assert (simulate_final_state(plant, baseline, actions) == healthy).all()


@pytest.mark.parametrize("field", Setpoint._fields)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_setpoint_raises(plants, field, value):
    setpoint = Setpoint(*np.ones((4, 6)))
    getattr(setpoint, field)[1] = value
    with pytest.raises(SimulationError, match=f"{field} for bshin is {value}"):
        plants["half_cheetah"].step(setpoint)


def test_reversed_motor_is_equivalent_to_a_negated_action(plants):
    plant = plants["half_cheetah"]
    negated_actions = ACTIONS[:60] * [-1, *11 * [1]]
    assert (
        simulate_final_state(plant, {0: {"bthigh": -1}})
        == simulate_final_state(plant, {}, negated_actions)
    ).all()


def test_dead_pd_motor_applies_no_torque_including_damping(plants):
    applied = np.array(
        [plant.applied for plant in step_plant(plants["go2"], {0: {"FL_thigh_joint": 0}})]
    )
    assert applied.any(0).tolist() == [joint != 1 for joint in range(12)]


@pytest.mark.parametrize(
    ("faults", "strengths"),
    [
        ({"bshin": 0.3}, [0.3, 0.3, 0.3, 0.3]),
        ({"bshin.fade": 1}, [1, 0.5, 0, 0]),
        ({"bshin.intermittent": 0.4}, [0, 1, 0, 1]),
    ],
)
def test_motor_strength_follows_the_fault(plants, faults, strengths):
    applied = [plant.applied for plant in step_plant(plants["half_cheetah"], {10: faults}, ACTIONS)]
    fractions = (np.array(applied) / ACTIONS[:, :6])[10::50]
    np.testing.assert_allclose(fractions[:, 1], strengths, atol=1e-9)
    np.testing.assert_allclose(fractions[:, [0, 2]], 1)


@pytest.mark.parametrize(
    ("name", "index"), [("half_cheetah", 0), ("walker2d", 1), ("ant", 1), ("go2", 1), ("go2", 5)]
)
def test_locked_joint_keeps_its_angle_until_unlocked(plants, name, index):
    lock = f"{list(plants[name].robot.joints)[index]}.lock"
    schedule = {10: {lock: 1}, 25: {"payload": 1}, 45: {lock: 0}}
    angles = np.array(
        [
            get_joint_state(plant)[0][index]
            for plant in step_plant(plants[name], schedule, ACTIONS[:70] / 2)
        ]
    )
    assert abs(angles[11:45] - angles[9]).max() < 0.01
    assert abs(angles[45:] - angles[9]).max() > 0.05


def test_offset_and_frozen_faults_change_the_encoder_readings(plants):
    schedule = {10: {"bthigh.offset": 0.25, "bshin.frozen": 1}, 20: {"payload": 1}}
    ground_truth, measured = np.array(
        [
            (get_joint_state(plant), plant.actuators.read_encoders(*get_joint_state(plant)))
            for plant in step_plant(plants["half_cheetah"], schedule)
        ]
    ).swapaxes(0, 1)
    expected = ground_truth.copy()
    expected[10:, 0, 0] += 0.25
    expected[10:, :, 1] = ground_truth[9, 0, 1], 0
    np.testing.assert_allclose(measured, expected)


def test_backlash_transmits_no_torque_until_the_gap_is_crossed(plants):
    actions = np.repeat([[0.3] * 6, [-0.3] * 6], 10, 0)
    torques_and_gaps = [
        (
            plant.applied[0],
            plant.actuators.read_encoders(*get_joint_state(plant))[0][0]
            - get_joint_state(plant)[0][0],
        )
        for plant in step_plant(plants["half_cheetah"], {0: {"bthigh.backlash": 0.2}}, actions)
    ]
    np.testing.assert_allclose(
        [torques_and_gaps[9], torques_and_gaps[19]], [(0.3, 0.1), (-0.3, -0.1)]
    )
    assert torques_and_gaps[10][0] == 0


def test_push_is_applied_once_to_the_robots_left(plants):
    plant = plants["go2"]
    plant.reset(np.random.default_rng(0), {})
    plant.data.qpos[2:7] = 1, np.cos(0.5), 0, 0, np.sin(0.5)
    plant.set_faults({"push": 0.8})
    pushes = []
    for _ in range(3):
        plant.step(plant.robot.drive.to_setpoint(np.zeros(12)))
        pushes.append(plant.push_velocity)
    np.testing.assert_allclose(plant.get_centred_state().velocities[0, :2], (0, 0.8), atol=0.02)
    assert (pushes, plant.faults) == ([0.8, 0, 0], {})


@pytest.mark.parametrize("name", ["half_cheetah", "go2"])
def test_hanging_fixes_the_base_until_released(plants, name):
    body = plants[name].robot.body
    schedule = {1: {"hanging": 0.6}, 30: {"hanging": 0}}
    heights = [
        plant.get_centred_state().positions[0, body.height_index]
        for plant in step_plant(plants[name], schedule, ACTIONS / 4)
    ]
    np.testing.assert_allclose(heights[1:30], heights[0] + 0.6, atol=0.02)
    assert heights[70] < heights[0] + 0.2


def test_uphill_slope_gives_a_negative_pitch_tilt(plants):
    (plant,) = step_plant(plants["go2"], {0: {"slope": 0.2}}, 0 * ACTIONS[:1])
    np.testing.assert_allclose(plant.slope_tilt, (0, -0.2), atol=1e-3)
    assert plant.state[plant.robot.layout.twist][0] < 0


def test_unpowered_robots_trunk_contacts_the_floor(plants):
    plant = plants["go2"]
    trunk_contacts = []
    plant.reset(np.random.default_rng(0), {})
    for _ in range(60):
        plant.step(Setpoint.from_effort(np.zeros(12)))
        trunk_contacts.append(plant.has_trunk_contact())
    assert (trunk_contacts[0], any(trunk_contacts)) == (False, True)
