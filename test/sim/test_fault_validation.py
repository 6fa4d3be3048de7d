"""Each fault either has an effect on a user's model or is rejected."""

from pathlib import Path

import numpy as np
import pytest
from support.go2_variants import FEET, FLOOR, append_xml, pair_with_floor, write_urdf, write_variant

from mbmrl_ros.config import Settings
from mbmrl_ros.models.context import find_traits
from mbmrl_ros.robot.faults import make_evaluation_schedule
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.training.domain_randomization import (
    filter_schedule,
    sample_schedule,
    validate_variation,
)
from mbmrl_ros.utils.errors import SettingError

NO_DAMPING = [(f'damping="{value}"', "") for value in (0.14, 0.12, 0.31)]
NO_EQUALITY = append_xml('<option><flag equality="disable"/></option>')


def create_urdf_plant(description=""):
    write_urdf("go2.urdf")
    feet = [f"{foot}_foot" for foot in FEET]
    Path("go2.yaml").write_text(f"like: go2\nmjcf: go2.urdf\nfeet: {feet}\n{description}")
    return Plant(load_robot("go2.yaml"))


def simulate_faults(plant, faults):
    plant.reset(np.random.default_rng(0), {0: faults})
    for action in np.random.default_rng(0).uniform(-0.3, 0.3, (15, 12)):
        plant.step(plant.robot.drive.to_setpoint(action))
    return plant.data.qpos.copy()


@pytest.mark.parametrize(
    ("replacements", "faults", "message"),
    [
        ([], {"springs": 2}, "no joint has a stiffness"),
        (NO_DAMPING, {"dampers": 2}, "no joint has a damping"),
        ([], {"softness": 0.3}, "lower `timestep`"),
        ([], {"rotor": -0.02}, "armature of FL_hip_joint is 0.01"),
        ([], {"stiction": -0.15, "RR_hip_joint.stiction": -0.15}, "frictionloss of RR_hip_joint"),
        ([], {"timestep": 0.95}, "same 4 physics steps"),
        ([], {"hanging": 0.3, "push": 1}, "holds the base"),
        ([NO_EQUALITY], {"FL_hip_joint.lock": 1}, 'equality="disable"'),
        ([NO_EQUALITY], {"hanging": 1}, 'equality="disable"'),
        ([("<option ", '<option gravity="0 0 0" ')], {"slope": 0.1}, "no gravity"),
        ([('name="floor"', 'name="floor" priority="1" condim="1"')], {"friction": 2}, "condim"),
        (pair_with_floor(*FEET, attributes='condim="1"'), {"friction": 2}, "condim"),
        ([(FLOOR, '<geom type="box" size="2 2 .1" conaffinity="1"/>')], {"bumps": 0.1}, "plane"),
    ],
)
def test_ineffective_fault_is_rejected(replacements, faults, message):
    robot = load_robot(write_variant(*replacements))
    with pytest.raises(SettingError, match=message):
        Simulator(robot, Settings(), {300: faults})
    plant = Plant(robot)
    plant.set_faults({"payload": 1})
    with pytest.raises(SettingError, match=message):
        plant.set_faults(faults)
    assert plant.faults == {"payload": 1}


@pytest.mark.parametrize(
    ("replacements", "faults"),
    [
        (pair_with_floor(*FEET), {"friction": 0.1}),
        ([('name="floor"', 'name="floor" priority="1"')], {"friction": 0.1}),
        (
            [
                (
                    '<inertial pos="0.0211[^>]*>',
                    '<inertial pos="0 0 0" mass="7" diaginertia=".1 .1 .1"/>',
                )
            ],
            {"balance": 0.1},
        ),
        ([("<option ", '<option gravity="-1 0 -3" ')], {"slope": 0.2}),
    ],
)
def test_fault_changes_the_motion_of_a_modified_model(replacements, faults):
    plant = Plant(load_robot(write_variant(*replacements)))
    assert abs(simulate_faults(plant, faults) - simulate_faults(plant, {})).max() > 0.01


@pytest.mark.parametrize("faults", [{"balance": 0.1}, {"payload": 5}])
def test_load_faults_act_on_a_massless_root_link(faults):
    plant = create_urdf_plant()
    assert abs(simulate_faults(plant, faults) - simulate_faults(plant, {})).max() > 0.01


def test_slope_rotates_the_models_gravity():
    plant = Plant(load_robot(write_variant(("<option ", '<option gravity="-1 0.5 -3" '))))
    assert plant.model.opt.gravity.tolist() == [-1, 0.5, -3]
    plant.set_faults({"slope": 0.3})
    assert np.linalg.norm(plant.model.opt.gravity) == pytest.approx(np.linalg.norm([1, 0.5, 3]))


def test_hanging_height_can_be_increased():
    plant = Plant(load_robot("go2"))
    height = plant.state[2]
    for lift in (0.3, 0.3, 0.8):
        plant.set_faults({"hanging": lift})
        assert plant.state[2] == pytest.approx(height + lift)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fault_step": 100, "steps": 100}, "fault_step=100 is never reached"),
        ({"joint": "ffoot", "steps": 100}, "fault_step=400 is never reached"),
        ({"scenario": "alternating", "steps": 600}, "fault at step 650"),
        ({"faults": "bshin=0.5", "fault_step": 0}, "remove one"),
    ],
)
def test_unreachable_or_conflicting_fault_is_rejected(robot, settings, message):
    with pytest.raises(SettingError, match=message):
        make_evaluation_schedule(Settings(**settings), robot)


@pytest.mark.parametrize("settings", [{"steps": 60}, {"scenario": "recovery", "steps": 300}])
def test_short_episode_may_skip_the_default_fault_or_a_recovery(robot, settings):
    assert make_evaluation_schedule(Settings(**settings), robot)


def test_training_filters_inherited_variation_and_rejects_explicit_variation():
    plant = create_urdf_plant()
    validate_variation(plant)
    traits = find_traits(plant.kinematics)
    rng = np.random.default_rng(0)
    names = set()
    for _ in range(30):
        schedule = filter_schedule(plant, sample_schedule(plant.kinematics, traits, rng))
        plant.fault_validator.validate_schedule(schedule)
        names |= schedule[0].keys()
    assert {"payload", "FL_hip_joint.rotor"} <= names
    with pytest.raises(SettingError, match=r"variation\.dampers: .* no joint has a damping"):
        validate_variation(create_urdf_plant("variation: {dampers: [0.5, 2]}"))
