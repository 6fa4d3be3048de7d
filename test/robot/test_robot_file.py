import json
import re
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from support.go2_variants import GO2, write_reordered_model, write_urdf
from support.simulation import ROBOTS, run_steps

from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.robot.robot_file import load_robot, parse_robot
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.utils.errors import CheckpointError, SettingError
from mbmrl_ros.utils.files import get_resource_path

URDF_ROBOT_FILE = "like: go2\nmjcf: go2.urdf\nfeet: [FL_foot, FR_foot, RL_foot, RR_foot]"


def load_robot_from_text(text):
    """Writes `text` to robot.yaml, and loads it."""
    Path("robot.yaml").write_text(text)
    return load_robot("robot.yaml")


def simulate_walk(**settings):
    """Returns the true state after 100 steps at 0.5 m/s."""
    *_, (simulator, _) = run_steps(
        100, config="go2", cmd_vel="0.5", precision="float32", **settings
    )
    assert not simulator.fallen
    return simulator.plant.state


@pytest.mark.parametrize("name", ROBOTS)
def test_description_round_trips_through_json(name):
    robot = load_robot(name)
    assert parse_robot(json.loads(json.dumps(asdict(robot)))) == robot


def test_joints_and_limits_default_to_the_models():
    text = f"name: dog\nmjcf: {GO2}\ndt: 0.02\nfeet: [FL_calf, FR_calf, RL_calf, RR_calf]"
    robot = load_robot_from_text(text)
    go2 = load_robot("go2")
    assert list(robot.joints.items()) == list(go2.joints.items())
    assert Plant(robot).kinematics.feet == Plant(go2).kinematics.feet
    assert set(load_robot("ant").joints.values()) == {150}


def test_like_inherits_all_keys_that_are_not_overridden():
    go2 = load_robot("go2")
    robot = load_robot_from_text("like: go2\nfall: {pitch: 0.5}\nstance: {FL_hip*: 0.1}")
    overrides = {"fall": go2.fall | {"pitch": 0.5}, "stance": go2.stance | {"FL_hip_joint": 0.1}}
    assert robot == replace(go2, **overrides)


@pytest.mark.slow
def test_leg_order_and_missing_floor_do_not_affect_the_simulation():
    write_reordered_model("reordered.xml")
    load_robot_from_text("like: go2\nmjcf: reordered.xml")
    np.testing.assert_allclose(
        simulate_walk(robot="robot.yaml")[:19], simulate_walk()[:19], atol=0.02
    )


def test_urdf_with_multiple_materials_per_visual_loads_its_collision_meshes():
    path = Path("go2.urdf")
    write_urdf(path)
    materials = '<material name="a"/><material name="b"/></visual>'
    urdf = path.read_text().replace("</visual>", materials)
    Path("model").mkdir()
    Path("model/trunk.obj").write_text(
        "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    )
    Path("model/go2.urdf").write_text(re.sub("<box [^>]*>", '<mesh filename="trunk.obj"/>', urdf))
    assert (
        Plant(
            load_robot_from_text(URDF_ROBOT_FILE.replace("go2.urdf", "model/go2.urdf"))
        ).model.nmesh
        == 1
    )


@pytest.mark.slow
def test_bundled_checkpoint_controls_a_urdf_model():
    write_urdf("go2.urdf")
    load_robot_from_text(URDF_ROBOT_FILE)
    assert simulate_walk(robot="robot.yaml")[0] == pytest.approx(0.95, abs=0.25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("feet: [FR, FL, RL, RR]", "FR is on another leg than FL"),
        ("pd: {kp: 40}", "made for the drive of FL_hip_joint with pd.kp 25.0, not 40.0; set it"),
        ("stance: {RL_calf*: -1.5}", "RL_calf_joint with stance -1.8, not -1.5; set it to -1.8"),
        ("follow: {cadence: 3}", "follow.cadence 2.2, not 3.0; restore"),
        ("dt: 0.01", "made for dt 0.02, not 0.01"),
        ("name: dog", "made for robot go2"),
    ],
)
def test_incompatible_checkpoint_is_rejected(text, message):
    with pytest.raises(CheckpointError, match=message):
        load_checkpoint("go2", load_robot_from_text(f"like: go2\n{text}"))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("half_cheetah", "dt:", "dtt:", "nearest is 'dt'"),
        ("half_cheetah", "dt: 0.01", "dt: 0.015", "multiple of the timestep"),
        ("half_cheetah", "bshin: 90", "shin: 90", "has the joints"),
        ("half_cheetah", "bshin: 90, ", "", "without a motor are unsupported"),
        ("half_cheetah", "bshin: 90", "bshin: -90", "bshin must be"),
        ("half_cheetah", "[bfoot,", "[hoof,", "unknown foot"),
        ("half_cheetah", "gymnasium:half_cheetah", "missing", "cannot load"),
        ("half_cheetah", "rootx, rootz", "rootz, rootx", "unsupported in a planar base"),
        ("half_cheetah", "base: [rootx, rootz, rooty]", "", "no free joint"),
        ("half_cheetah", "dt:", "senses: imu\ndt:", "unsupported on a planar base"),
        ("go2", "senses: imu", "senses: IMU", "nearest is 'imu'"),
        ("go2", "name: go2", "name:", "lacks name"),
        ("ant", "dt:", "like: og2\ndt:", "nearest is 'go2'"),
        ("ant", "dt:", "pd: {kp: 1, kd: 1, reach: 1}\ndt:", "needs a stance"),
        ("ant", "dt:", "stance: {hip*: 0}\ndt:", "stance lacks ankle_1"),
        ("ant", "dt:", "stance: {knee*: 0}\ndt:", "unknown joint in stance"),
        ("ant", "dt:", "variation: {mass: [2, 3]}\ndt:", "with 1 in between"),
        ("ant", "dt:", "follow: {forward: [0, 1]}\ndt:", "follow lacks height"),
        ("ant", "dt:", "joints: []\nbase: [a]\ndt:", "three joints"),
    ],
)
def test_invalid_description_is_rejected(name, old, new, message):
    with pytest.raises(SettingError, match=message):
        Plant(load_robot_from_text(get_resource_path("robot", name).read_text().replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"FL_calf_joint" type="revolute"', '"FL_calf_joint" type="prismatic"', "not a hinge"),
        ('"FL_foot_joint" type="fixed"', '"FL_foot_joint" type="continuous"', "without a motor"),
        ('effort="23.7"', 'effort="0"', "no torque limit"),
        ('<sphere radius="0.022"/>', '<mesh filename="package://go2/foot.stl"/>', "foot.stl"),
    ],
)
def test_unsupported_urdf_feature_is_named_in_the_error(old, new, message):
    path = Path("go2.urdf")
    write_urdf(path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(SettingError, match=message):
        Plant(load_robot_from_text(URDF_ROBOT_FILE))
