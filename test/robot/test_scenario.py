from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbmrl_ros.config import Settings, load_settings
from mbmrl_ros.robot.faults import FAULT_KINDS, make_evaluation_schedule
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.robot.scenario import read_scenario
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.files import list_resources


@pytest.mark.parametrize("config", [name for name in list_resources("config") if name != "paper"])
def test_every_bundled_scenario_and_fault_kind_acts_on_every_robot(config):
    settings = load_settings({"config": config})
    robot = load_robot(settings.robot)
    plant = Plant(robot)
    schedules = [
        make_evaluation_schedule(replace(settings, scenario=scenario), robot)
        for scenario in list_resources("scenario")
        if scenario != "healthy"
    ]
    schedules += [make_evaluation_schedule(settings, robot, kind) for kind in FAULT_KINDS]
    setpoint = robot.drive.to_setpoint(np.full(len(robot.joints), 0.1))
    for schedule in schedules:
        changes = [faults for _, faults in sorted(schedule.items()) if faults]
        plant.reset(np.random.default_rng(0), dict(enumerate(changes)))
        plant.step(setpoint)
        assert plant.faults or plant.push_velocity or changes == [{"overturn": 1}]
        for _ in changes:
            plant.step(setpoint)


@pytest.mark.parametrize(
    ("scenario", "joint", "expected"),
    [
        ("disabled", "1", {"bshin": 0}),
        ("weakened", "1", {"bthigh": 0.4}),
        ("weakened", "bshin", {"bshin": 0.4}),
        ("several", "1", {"bshin": 0, "fthigh": 0.5, "ffoot": 0}),
        ("several", "ffoot", {"ffoot": 0, "bshin": 0.5, "fthigh": 0}),
    ],
)
def test_bundled_scenario_selects_the_cheetahs_joints(robot, scenario, joint, expected):
    schedule = make_evaluation_schedule(Settings(scenario=scenario, joint=joint), robot)
    assert schedule[400] == expected


@given(joint_count=st.integers(2, 30), data=st.data(), offset=st.integers(1, 100))
def test_offset_placeholder_is_another_joint_of_any_robot(robot, joint_count, data, offset):
    joints = [f"joint{index}" for index in range(joint_count)]
    joint = data.draw(st.sampled_from(joints))
    Path("a.yaml").write_text(f"1: {{$joint: 0}}\n2: $joint+{offset}=0")
    scenario = read_scenario(
        Settings(scenario="a.yaml", joint=joint), replace(robot, joints=dict.fromkeys(joints, 1))
    )
    assert (scenario.joint, scenario.entries["1"]) == (joint, {joint: "0"})
    assert scenario.entries["2"].removesuffix("=0") in set(joints) - {joint}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1: {$joints: 0}", r"a.yaml: unknown joint or fault '\$joints'"),
        ("1: {$joint+0: 0}", "unknown joint or fault"),
        ("1: [a]", "expected name=value"),
        ("default_joint: [a, b]", "default_joint takes one name"),
    ],
)
def test_invalid_scenario_is_rejected(robot, text, message):
    Path("a.yaml").write_text(text)
    with pytest.raises(SettingError, match=message):
        make_evaluation_schedule(Settings(scenario="a.yaml"), robot)
