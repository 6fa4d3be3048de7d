"""PPO, its environments, and the conversion of its networks."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from support.simulation import load_kinematics, sample_state
from support.training import TINY_SETTINGS

from mbmrl_ros.config import load_settings
from mbmrl_ros.models.actor_critic import ContextFeatures
from mbmrl_ros.models.context import Context
from mbmrl_ros.models.network import initialize_weights
from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.state import State
from mbmrl_ros.sim.batched.tree import KinematicTree
from mbmrl_ros.tasks import load_task
from mbmrl_ros.training.ppo import policy_inputs
from mbmrl_ros.training.ppo.algorithm import Ppo, PpoConfig
from mbmrl_ros.training.ppo.environment import StepResult
from mbmrl_ros.training.ppo.symmetry import (
    expand_weights,
    find_robot_mirrors,
    halve_weights,
    is_symmetric,
)
from mbmrl_ros.training.ppo.trainer import is_ppo_used
from mbmrl_ros.training.trainer import Trainer

ROBOT = load_kinematics("go2").robot


@pytest.fixture(scope="module")
def go2_checkpoint():
    return load_checkpoint("go2", ROBOT)


@pytest.fixture(scope="module")
def task():
    return load_task("follow", ROBOT)


@pytest.fixture(scope="module")
def nominal_dynamics(go2_checkpoint):
    dynamics = go2_checkpoint.dynamics.map(np.copy)
    dynamics.scales = policy_inputs.make_nominal_scales(ROBOT, dynamics.scales)
    return dynamics


def find_mirrors(robot):
    kinematics = Kinematics(robot)
    return find_robot_mirrors(kinematics, KinematicTree(kinematics))


def compute_inputs(dynamics, task, state, strength, memory):
    traits = np.ones(len(dynamics.context_space.traits))
    features = ContextFeatures.from_context(Context(strength, strength > 0.8, 0, traits))
    memory = task.record_state(task.remember(memory, state.action), state)
    return features.compute_inputs(task, dynamics.compute_motion(state), memory)


class TargetEnvironment:
    """Rewards an action that equals the observation."""

    action_count = 2

    def __init__(self):
        self.states = torch.zeros(128, 2)

    def get_mirrors(self):
        swap = np.eye(2)[::-1].copy()
        return np.kron(np.eye(2), swap), swap

    def step(self, action, difficulty):
        error = (action - self.states).norm(dim=1, keepdim=True)
        self.states = torch.rand_like(action) - 0.5
        ones = torch.ones_like(error)
        return StepResult(self.states, self.states, 3 - error, error, 0 * ones, ones)


@pytest.mark.slow
def test_ppo_learns_a_symmetric_policy():
    torch.manual_seed(0)
    config = PpoConfig((0.2, 0.05), (0.05, 0.02), discount=0.5, width=32, minibatch_count=4)
    ppo = Ppo(TargetEnvironment(), config, {}, np.random.default_rng(0))
    errors = [ppo.run_iteration(progress)[1] for progress in np.linspace(0, 1, 50)]
    assert errors[0] > 0.4
    assert errors[-1] < 0.1
    policy = ppo.get_weights("policy")
    inputs = np.float32([[0.1, -0.4]])
    assert policy(inputs[:, ::-1]) == pytest.approx(policy(inputs)[:, ::-1], abs=1e-6)


def test_halving_inverts_expanding():
    weights = initialize_weights(2, 6, 2, np.random.default_rng(0))
    mirror = torch.tensor([[0.0, -1], [-1, 0]])
    half = halve_weights(weights)
    expanded = expand_weights(half.map(torch.tensor), mirror, mirror).map(torch.Tensor.numpy)
    assert is_symmetric(expanded)
    assert not is_symmetric(weights)
    for actual, expected in zip(halve_weights(expanded), half, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_only_a_symmetric_robot_with_an_alternating_gait_has_mirrors():
    joints, feet = find_mirrors(ROBOT)
    assert (np.arange(1, 13) @ joints).tolist() == [-4, 5, 6, -1, 2, 3, -10, 11, 12, -7, 8, 9]
    assert (np.arange(4) @ feet).tolist() == [1, 0, 3, 2]
    assert not find_mirrors(replace(ROBOT, follow=ROBOT.follow | {"phases": (0, 0, 0.5, 0.5)}))
    assert not find_mirrors(replace(ROBOT, stance=ROBOT.stance | {"FL_hip_joint": 0.1}))


@pytest.mark.parametrize("seed", range(3))
def test_a_mirrored_state_gives_mirrored_inputs(nominal_dynamics, task, seed):
    joints, _ = find_mirrors(ROBOT)
    rng = np.random.default_rng(seed)
    positions, velocities = sample_state(ROBOT, seed)
    state = State(positions, velocities, np.zeros(2), np.zeros(8), rng.uniform(-0.3, 0.3, 12))
    strength = rng.random(12)
    memory = np.r_[rng.uniform(-1, 1, 4), np.zeros(task.memory_size - 4)]

    signs = np.array([1, -1, -1, 1, -1, 1])
    mirrored_fields = (np.r_[signs * values[:6], values[6:] @ joints] for values in state[:2])
    mirrored_state = State(*mirrored_fields, state.lean, state.ground, state.action @ joints)
    mirrored_memory = np.r_[signs[:3] * memory[:3], memory[3] + np.pi, memory[4:]]
    indices = policy_inputs.list_measured_inputs(nominal_dynamics, task)
    inputs = compute_inputs(nominal_dynamics, task, state, strength, memory)[indices]
    actual = compute_inputs(
        nominal_dynamics, task, mirrored_state, strength @ abs(joints), mirrored_memory
    )
    expected = inputs @ policy_inputs.make_input_mirror(ROBOT, joints)
    assert actual[indices] == pytest.approx(expected, abs=1e-5)


def test_a_converted_network_reads_tilts_relative_to_gravity(
    go2_checkpoint, nominal_dynamics, task
):
    rng = np.random.default_rng(0)
    dynamics = go2_checkpoint.dynamics
    indices = policy_inputs.list_measured_inputs(dynamics, task)
    weights = initialize_weights(len(indices), 16, 12, rng)
    state = State(*(rng.uniform(-0.3, 0.3, size) for size in dynamics.state_sizes))
    level_state = state._replace(positions=state.positions.copy()).with_flat_floor()
    level_state.positions[3:6] += np.r_[0.1, state.lean]
    arguments = (rng.random(12), rng.random(task.memory_size))

    converted = policy_inputs.convert_network(weights, dynamics, task)
    actual = converted(compute_inputs(dynamics, task, state, *arguments)[None])
    expected = weights(
        compute_inputs(nominal_dynamics, task, level_state, *arguments)[None, indices]
    )
    assert actual == pytest.approx(expected, abs=1e-5)
    extracted = policy_inputs.extract_network(converted, dynamics, task)
    for actual, expected in zip(extracted, weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_ppo_applies_to_a_pd_robot_unless_its_policy_comes_from_the_model(go2_checkpoint, task):
    settings = load_settings({"config": "go2"})
    assert is_ppo_used(task, settings, None)
    assert is_ppo_used(task, settings, go2_checkpoint)
    assert not is_ppo_used(task, settings, replace(go2_checkpoint, training={}))
    assert not is_ppo_used(task, replace(settings, ppo_steps=0), None)
    assert not is_ppo_used(load_task("follow", load_kinematics("walker2d").robot), settings, None)


@pytest.mark.slow
def test_interrupted_policy_training_resumes_exactly():
    settings = load_settings({"config": "go2"} | TINY_SETTINGS)
    uninterrupted = list(Trainer(ROBOT, settings, Path("a.npz")).train_policies())
    list(islice(Trainer(ROBOT, settings, Path("b.npz")).train_policies(), 1))
    trainer = Trainer(ROBOT, settings, Path("b.npz"))
    (resumed,) = trainer.train_policies()
    assert resumed | {"seconds": 0} == uninterrupted[-1] | {"seconds": 0}
    list(trainer.run())
    checkpoint = load_checkpoint("b.npz", ROBOT)
    assert checkpoint.has_ppo_policy
    assert "righting" not in checkpoint.networks  # It is too poor after so few steps.


@pytest.mark.slow
def test_the_bundled_policies_succeed_in_their_training_environments(go2_checkpoint):
    settings = load_settings({"config": "go2", "rounds": 1, "ppo_steps": 25_000})
    trainer = Trainer(ROBOT, settings, Path("tuned.npz"), go2_checkpoint)
    (metrics,) = trainer.train_policies()
    assert metrics["tracking_error"] < 0.2
    assert metrics["falls"] < 0.3
    assert metrics["righting_error"] < 0.75
