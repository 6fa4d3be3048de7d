"""The encoding of faults and traits as a context vector."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.simulation import load_kinematics

from mbmrl_ros.models.context import ContextSpace, find_traits
from mbmrl_ros.training.domain_randomization import sample_faults, sample_robot_variation


def make_context_space(robot_name):
    kinematics = load_kinematics(robot_name)
    return ContextSpace(kinematics.robot, find_traits(kinematics))


def test_disturbances_encode_to_the_nominal_context():
    space = make_context_space("go2")
    assert (space.encode_faults({"slope": 0.1, "bumps": 0.02}) == space.nominal).all()


def test_each_fault_changes_its_own_entry():
    space = make_context_space("half_cheetah")
    faults = {"bshin": 0.5, "bfoot.lock": 1, "ffoot.offset": 0.25, "payload": 5}
    vector = space.encode_faults(faults)
    deviation = space.split(vector - space.nominal)
    assert [np.flatnonzero(part).tolist() for part in deviation[:3]] == [[1], [2], [5]]
    assert [part.sum() for part in deviation] == pytest.approx([-0.5, 1, 0.25, 2])
    assert (space.to_vector(space.split(vector)) == vector).all()


def test_each_joint_group_has_one_trait():
    traits = make_context_space("go2").traits
    joint_groups = [trait.joints for trait in traits if trait.fault_name == "rotor"]
    assert joint_groups == [
        tuple(f"{leg}_{link}_joint" for leg in ("FL", "FR", "RL", "RR"))
        for link in ("hip", "thigh", "calf")
    ]


@given(st.integers(0, 10_000), st.sampled_from(["go2", "half_cheetah", "ant"]))
def test_training_contexts_are_within_the_adaptation_bounds(seed, robot_name):
    space = make_context_space(robot_name)
    kinematics = load_kinematics(robot_name)
    rng = np.random.default_rng(seed)
    variation = sample_robot_variation(kinematics, space.traits, rng)
    vector = space.encode_faults(variation | sample_faults(kinematics, rng))
    np.testing.assert_allclose(vector.clip(space.lower, space.upper), vector, atol=1e-6)


def test_round_locks_rounds_only_the_lock_entries():
    space = make_context_space("half_cheetah")
    fractional = space.encode_faults({"bshin": 0.4, "bthigh.lock": 0.7, "bfoot.lock": 0.3})
    expected = space.encode_faults({"bshin": 0.4, "bthigh.lock": 1})
    assert (space.round_locks(fractional) == expected).all()
