"""Held joints and flat feet, on the bundled G1."""

import re
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.simulation import run_steps

from mbmrl_ros.models.contacts import MAX_CHAIN_TERMS, fit_contacts
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.mjcf import resolve_mjcf_path
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.utils.errors import SettingError

G1 = load_robot("g1")
MODEL_PATH = resolve_mjcf_path(G1.mjcf)


def locate_contact_points(kinematics, state):
    points = kinematics.compute_contact_points(kinematics.forward_kinematics(state))
    return np.array([point - (0, 0, radius) for point, radius in points])


@settings(max_examples=5)
@given(st.lists(st.floats(-0.5, 0.5), min_size=len(G1.held), max_size=len(G1.held)))
def test_a_held_joint_is_fixed_at_its_angle(angles):
    held = dict(zip(G1.held, angles, strict=True))
    model = mujoco.MjModel.from_xml_path(str(MODEL_PATH))
    data = mujoco.MjData(model)
    data.qpos[:3] = 0
    for name, angle in (G1.stance | held).items():
        data.joint(name).qpos = angle
    mujoco.mj_kinematics(model, data)
    kinematics = Kinematics(replace(G1, held=held))
    assert kinematics.model.nv == 6 + 12
    assert kinematics.forward_kinematics(G1.make_rest_state()).xipos == pytest.approx(data.xipos)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("held: {left_knee_joint: 0}", "both `joints` and `held`"),
        ("held: [waist_yaw_joint]", "held must map"),
        ("held: {waist_roll_joint: 5}", "waist_roll_joint is outside its range"),
        ("lying: {'*': 0, left_knee_joint: 6}", "left_knee_joint is 6 rad"),
    ],
)
def test_an_invalid_pose_is_refused(section, message):
    Path("g1.yaml").write_text(f"like: g1\n{section}")
    with pytest.raises(SettingError, match=message):
        Kinematics(load_robot("g1.yaml"))


def test_a_sole_of_four_spheres_has_the_heel_and_toe_of_a_box():
    spheres = "".join(
        f'<geom size="0.005" pos="{x} {y} -0.03"/>' for x in (-0.055, 0.125) for y in (-0.03, 0.03)
    )
    Path("g1.xml").write_text(
        re.sub('<geom name="[a-z]+_foot"[^>]*>', spheres, MODEL_PATH.read_text())
    )
    feet = ("left_ankle_roll_link", "right_ankle_roll_link")
    actual, expected = (
        locate_contact_points(Kinematics(robot), G1.make_rest_state())
        for robot in (replace(G1, mjcf="g1.xml", feet=feet), G1)
    )
    assert actual == pytest.approx(expected, abs=0.002)


def test_the_truncated_series_of_a_long_leg_is_accurate_in_a_gait():
    kinematics = Kinematics(G1)
    contacts = fit_contacts(kinematics)
    assert len(contacts.phases) <= 2 * MAX_CHAIN_TERMS + 1
    offsets = np.random.default_rng(1).normal(0, [0] * 4 + [0.1] * 2 + [0.25] * 12, (100, 18))
    positions = np.r_[np.zeros(6), G1.stance_angles] + offsets
    positions[:, 6:] = positions[:, 6:].clip(*kinematics.ranges)
    heights = [locate_contact_points(kinematics, G1.to_measured(row, 0 * row)) for row in positions]
    errors = contacts.compute_heights(positions) - np.array(heights)[..., 2]
    assert np.sqrt(np.mean(errors**2)) < 0.002


@pytest.mark.slow
def test_the_bundled_checkpoint_walks_on_with_a_locked_joint():
    schedule = {100: {"left_hip_yaw_joint.lock": 1}}
    *_, (simulator, loop) = run_steps(300, schedule, config="g1", cmd_vel=0.5, noise=1)
    assert not simulator.fallen
    assert np.linalg.norm(simulator.positions[:2]) == pytest.approx(3, abs=0.5)
    assert loop.controller.diagnosis.faults_by_joint.keys() <= {"left_hip_yaw_joint"}
