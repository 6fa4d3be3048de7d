"""The batched simulator agrees with MuJoCo, and its terrain with its own heights."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.simulation import load_kinematics

from mbmrl_ros.jit.program import Program
from mbmrl_ros.safety.state_check import quaternion_to_matrix
from mbmrl_ros.sim.batched.ground import Ground
from mbmrl_ros.sim.batched.plant import (
    BatchedPlant,
    JointFaults,
    PlantParameters,
    PlantState,
    compute_centred_base,
)
from mbmrl_ros.sim.batched.rigid_body import BodyState
from mbmrl_ros.sim.batched.spatial import solve_symmetric
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.utils.arrays import concatenate, flatten_record, split_record

VARIATION = {"payload": 3, "payload_y": 0.1, "mass": 1.1, "latency": 0.012, "self_collision": -1}


class Record(NamedTuple):
    parameters: PlantParameters
    faults: JointFaults
    state: PlantState


def read_body(plant):
    qpos = plant.data.qpos.copy()
    qvel = plant.data.qvel.copy()
    twist = np.r_[quaternion_to_matrix(qpos[3:7]) @ qvel[3:6], qvel[:3]]
    return BodyState(qpos[:3], qpos[3:7], qpos[7:], twist, qvel[6:])


@pytest.fixture(scope="module")
def run_simulators():
    """A function that steps both simulators, and returns their final body states."""
    plant = Plant(load_kinematics("go2").robot)
    batched = BatchedPlant(plant.kinematics)
    zeros = np.zeros(12)

    def read_record(joint_faults):
        faults = JointFaults.from_faults(joint_faults, tuple(plant.robot.joints))
        state = PlantState(read_body(plant), zeros, zeros, zeros, zeros)
        return Record(batched.read_parameters(plant, Ground(0, 1, 0)), faults, state)

    template = read_record({})

    def step_record(values, action):
        record = split_record(values, template)
        state, _, _ = batched.step(*record, action)
        return [concatenate(flatten_record(record._replace(state=state)))]

    program = Program(step_record)

    def run(actions, joint_faults, lift):
        plant.reset(np.random.default_rng(0), {})
        plant.set_faults(VARIATION)
        plant.data.qpos[2] += lift
        plant.data.qvel[3:6] = lift / 5
        values = np.hstack(flatten_record(read_record(joint_faults)))[None]
        plant.set_faults(VARIATION | joint_faults)
        for action in [zeros, *actions]:
            plant.step(plant.robot.drive.to_setpoint(action))
            (values,) = program(values, action[None])
        return split_record(values[0], template).state.body, read_body(plant)

    return run


@pytest.mark.parametrize(
    "faults", [{}, {"FL_calf_joint": 0}, {"RR_thigh_joint.lock": 1, "RL_hip_joint.brake": 2}]
)
@pytest.mark.slow
def test_flight_under_random_actions_matches_mujoco(run_simulators, faults):
    actions = np.random.default_rng(0).normal(0, 0.2, (8, 12)).repeat(4, 0)
    actual, expected = run_simulators(actions, faults, lift=5)
    assert actual.position == pytest.approx(expected.position, abs=0.002)
    assert actual.orientation == pytest.approx(expected.orientation, abs=0.005)
    assert actual.angles == pytest.approx(expected.angles, abs=0.05)


@pytest.mark.slow
def test_standing_matches_mujoco(run_simulators):
    actions = np.tile([0, -0.1, 0.2], (75, 4))
    actual, expected = run_simulators(actions, {}, lift=0)
    assert actual.position[2] == pytest.approx(expected.position[2], abs=0.015)
    assert actual.angles == pytest.approx(expected.angles, abs=0.1)
    assert abs(actual.twist).max() < 0.1


@pytest.mark.parametrize("seed", range(5))
def test_centred_base_equals_that_of_the_floating_base(seed):
    robot = load_kinematics("go2").robot
    positions, velocities = np.random.default_rng(seed).uniform(-1.2, 1.2, (2, 6))
    pose, twist = robot.body.to_measured(positions, velocities)
    rotation = quaternion_to_matrix(pose[3:])
    world_twist = np.r_[rotation @ twist[3:], rotation @ twist[:3]]
    actual = compute_centred_base(BodyState(pose[:3], pose[3:], None, world_twist, None))
    assert np.array(actual) == pytest.approx(np.array([positions, velocities]))


@given(x=st.floats(-6, 6), clearance=st.floats(0.001, 0.1), height=st.floats(-0.2, 0.2))
def test_penetration_is_the_shortest_way_out_of_the_ground(x, clearance, height):
    ground = Ground(height, 0.3, 0)
    radius = 0.02
    z = ground.compute_heights(np.array([x]), 0)[0] + clearance
    penetration = ground.compute_penetration(np.array([x, 0, z]), radius)
    x, _, z = np.array([x, 0, z]) + penetration
    angles = np.linspace(0, 2 * np.pi, 90)
    surface_x, surface_z = (radius - 1e-5) * np.array([np.cos(angles), np.sin(angles)])
    depths = ground.compute_heights(x + surface_x, 0) - (z + surface_z)
    is_touching_two_faces = np.count_nonzero(penetration) == 2
    assert is_touching_two_faces or depths.max() <= 1e-5
    assert np.linalg.norm(penetration) <= 2 * radius


def test_symmetric_solver_matches_numpy():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(4, 6, 8))
    matrices = factors @ factors.swapaxes(1, 2)
    vectors = rng.normal(size=(4, 6))
    assert np.matvec(matrices, solve_symmetric(matrices, vectors)) == pytest.approx(vectors)
