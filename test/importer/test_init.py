"""`mbmrl init`, on the bundled models and on variants that imitate makers' files."""

import re
from pathlib import Path

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.go2_variants import GO2, append_xml, write_reordered_model, write_urdf, write_variant

from mbmrl_ros.config import load_settings
from mbmrl_ros.importer.robot_import import FILE_NAMES
from mbmrl_ros.importer.standing_check import simulate_standing
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.mjcf import resolve_mjcf_path
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.training.domain_randomization import validate_variation
from mbmrl_ros.utils.errors import SettingError

G1 = resolve_mjcf_path("mbmrl_ros:g1.xml")


def import_model(mbmrl, path, name="dog"):
    mbmrl("init", path, "--out", name)
    return load_robot(load_settings({"config": f"{name}/config.yaml"}).robot)


@pytest.mark.parametrize("write_model", [write_urdf, write_reordered_model])
def test_a_quadruped_gets_ordered_legs_a_trot_and_gains_under_which_it_stands(
    mbmrl, go2, write_model
):
    write_model("maker.xml")
    robot = import_model(mbmrl, "maker.xml")
    assert sorted(path.name for path in Path("dog").iterdir()) == sorted(FILE_NAMES)
    assert robot.name == "dog"
    assert list(robot.joints.items()) == list(go2.joints.items())
    assert robot.follow["phases"] == go2.follow["phases"]
    assert robot.drive.kp == pytest.approx(go2.drive.kp, rel=0.4)
    assert robot.stance_angles == pytest.approx(go2.stance_angles, abs=0.3)
    assert list(robot.lying.values()) == pytest.approx(list(go2.lying.values()), abs=0.15)
    assert simulate_standing(robot).is_standing
    validate_variation(Plant(robot))


def test_a_humanoid_gets_flat_feet_and_holds_its_waist_and_arms(mbmrl):
    robot = import_model(mbmrl, G1)
    g1 = load_robot("g1")
    assert (robot.joints, robot.held, robot.feet) == (g1.joints, g1.held, g1.feet)
    assert robot.stance_angles == pytest.approx(g1.stance_angles, abs=0.02)
    assert not robot.lying
    kinematics = Kinematics(robot)
    state = robot.make_rest_state()
    heel, toe, *_ = (
        point
        for point, _ in kinematics.compute_contact_points(kinematics.forward_kinematics(state))
    )
    assert toe - heel == pytest.approx([0.18, 0, 0], abs=0.005)
    assert kinematics.compute_centre_of_mass(state)[0] == pytest.approx(
        (heel + toe)[0] / 2, abs=0.01
    )
    assert simulate_standing(robot).is_standing


def test_the_plain_model_has_the_makers_dynamics_in_any_pose(mbmrl):
    """The variant has rotated link frames, a joint away from its link's origin, and a `ref`."""
    write_variant(
        ('pos="0 0 0.45"', 'pos="1 2 0.45" euler="0 0 3.14159"'),
        ('(<body name="F._thigh" pos="[^"]*")', r'\1 euler="0 0.3 0"'),
        ('(<joint name="R._calf_joint")', r'\1 pos="0.01 0 0.02" ref="-0.2"'),
    )
    import_model(mbmrl, "variant.xml")
    models = [mujoco.MjModel.from_xml_path(path) for path in ("variant.xml", "dog/model.xml")]

    @settings(max_examples=15)
    @given(st.integers(0, 2**31))
    def check_pose(seed):
        angles, *rates = np.random.default_rng(seed).uniform(-2, 2, (3, 12))
        results = []
        for model in models:
            data = mujoco.MjData(model)
            data.qpos = (0, 0, 5, 1, 0, 0, 0, *angles)
            data.qvel[6:] = rates[0]
            mujoco.mj_forward(model, data)
            foot = model.geom("RL" if model is models[0] else "RL_foot").id
            results.append(np.r_[data.qacc_smooth, 100 * data.geom_xpos[foot]])
        assert results[1] == pytest.approx(results[0], rel=1e-3, abs=0.02)

    check_pose()


def test_knees_without_a_range_point_inward(mbmrl):
    write_variant((' range="(-2.7227|-1.5708|-0.5236)[^"]*"', ""))
    calves = import_model(mbmrl, "variant.xml").stance_angles[2::3]
    assert np.sign(calves).tolist() == [-1, -1, 1, 1]


def test_gains_and_gait_follow_the_robots_size(mbmrl):
    spec = mujoco.MjSpec.from_file(str(GO2))
    for body in spec.bodies[1:]:
        body.pos, body.ipos, body.mass = 2 * body.pos, 2 * body.ipos, 8 * body.mass
        body.inertia, body.fullinertia = 32 * body.inertia, 32 * body.fullinertia
        for geom in body.geoms:
            geom.pos, geom.size, geom.fromto = 2 * geom.pos, 2 * geom.size, 2 * geom.fromto
        for joint in body.joints:
            joint.actfrcrange = 16 * joint.actfrcrange
    Path("large.xml").write_text(spec.to_xml())
    small = import_model(mbmrl, GO2, "small")
    large = import_model(mbmrl, "large.xml", "large")
    assert large.drive.kp == pytest.approx(16 * small.drive.kp, rel=0.02)
    for key, ratio in {"height": 2, "clearance": 2, "cadence": 0.5**0.5}.items():
        assert large.follow[key] == pytest.approx(ratio * small.follow[key], rel=0.02)


@pytest.mark.parametrize(
    ("replacement", "cause"),
    [("-1000 1000", "a placeholder torque limit of 1000 N·m"), ("0 0", "no torque limit")],
)
def test_unknown_torque_limits_are_named_and_must_be_filled_in(mbmrl, replacement, cause):
    write_variant(("-45.43 45.43", replacement))
    error = mbmrl("init", "variant.xml", "--out", "dog", fails=True)
    assert f"{cause} for FL_calf_joint, FR_calf_joint, RL_calf_joint, RR_calf_joint;" in error
    assert "`joints`" in error
    with pytest.raises(SettingError, match=r"lacks the torque limit .* of FL_calf_joint"):
        load_robot("dog/robot.yaml")
    path = Path("dog/robot.yaml")
    path.write_text(re.sub(r"(calf_joint:) *\n", r"\1 40\n", path.read_text("utf-8")), "utf-8")
    assert simulate_standing(load_robot(str(path))).is_standing


def test_a_footprint_frame_and_gazebos_tags_change_nothing(mbmrl):
    write_urdf("plain.urdf")
    text = Path("plain.urdf").read_text()
    root = re.search('<link name="([^"]+)"', text)[1]
    extras = (
        '<link name="footprint"/><gazebo><sensor:camera/></gazebo><joint name="a" type="fixed">'
        f'<origin xyz="0 0 0.4"/><parent link="footprint"/><child link="{root}"/></joint></robot>'
    )
    Path("extras.urdf").write_text('\n<?xml version="1.0"?>' + text.replace("</robot>", extras))
    actual, expected = (import_model(mbmrl, f"{name}.urdf", name) for name in ("extras", "plain"))
    assert (actual.follow, actual.stance) == (expected.follow, expected.stance)


def test_a_robot_that_cannot_stand_is_reported(mbmrl):
    write_variant(("-45.43 45.43", "-2 2"))
    assert "does not stand" in mbmrl("init", "variant.xml", "--out", "dog", fails=True)
    assert Path("dog/stance.png").exists()


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (('pos="0 0 0.45"', 'pos="0 0 0.45" euler="1.57 0 0"'), "z axis"),
        (('<joint name="FL_hip_joint" class="hip"/>', '<joint name="a" type="ball"/>'), "ball"),
        (('(<joint name="FL_hip_joint")', r'<joint name="b" axis="0 0 1"/>\1'), "several joints"),
        (('pos="0.1934 -0.0465 0"', 'pos="0.1934 -0.0465 0.5"'), "left and a right leg"),
        (('<geom class="calf"/>\\s*<geom name="FL" class="foot"/>', ""), "no collision|right leg"),
        (append_xml('<equality><connect body1="FL_calf" anchor="0 0 0"/></equality>'), "closed"),
        (append_xml('<equality><joint joint1="FL_calf_joint"/></equality>'), "follows another"),
        (('axis="0 1 0"', 'axis="0 0 1"'), "sprawling"),
        (('<geom class="calf"/>\\s*<geom name="FL" class="foot"/>', '<geom size="0.2"/>'), "wheel"),
        (("</mujoco>", ""), "cannot load"),
    ],
)
def test_an_unsupported_model_is_refused_and_nothing_is_written(mbmrl, replacement, message):
    write_variant(replacement)
    assert re.search(message, mbmrl("init", "variant.xml", "--out", "dog", fails=True))
    assert not Path("dog").exists()


def test_an_edited_file_is_not_replaced(mbmrl):
    Path("dog").mkdir()
    Path("dog/robot.yaml").write_text("edited")
    assert "exists already" in mbmrl("init", GO2, "--out", "dog", fails=True)
    assert Path("dog/robot.yaml").read_text() == "edited"
