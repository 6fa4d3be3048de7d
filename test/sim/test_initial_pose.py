"""Initial poses, terrain and pair-only collisions in users' models."""

from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
from support.go2_variants import FEET, FLOOR, append_xml, pair_with_floor, write_urdf, write_variant
from support.simulation import run_steps

from mbmrl_ros.config import Settings, load_settings
from mbmrl_ros.control.startup_log import format_startup_log
from mbmrl_ros.models.storage import load_checkpoint, save_checkpoint
from mbmrl_ros.robot.digest import compute_legacy_digests, compute_physics_digest
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.mjcf import resolve_mjcf_path
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.utils.errors import SettingError, SimulationError
from mbmrl_ros.visualization.shapes import compute_shapes

PLANE = '<geom type="plane" size="1 1 1" pos="0 0 {}" conaffinity="1"/>'
BOX = '<geom type="box" size="{0} {0} {1}" pos="0 0 {2}" conaffinity="1"/>'
VERTICES = " ".join(f"{x} {y} {z}" for x in (-3, 3) for y in (-3, 3) for z in (0, 0.7))
RELEASED_JOINTS = [
    ('armature="[^/]*frictionloss="[.0-9]*"', 'armature="0.01" damping="0.1" frictionloss="0.2"')
]
"""The joints of the Go2 in release 0.2.0."""
ASSETS = append_xml(
    f'<asset><mesh name="slab" vertex="{VERTICES}"/>'
    '<hfield name="plateau" nrow="3" ncol="4" size="9 6 0.6 0.1" '
    'elevation="0 1 1 1 1 1 1 1 1 1 1 1"/></asset>'
)
TERRAINS = {
    "raised plane": (PLANE.format(1), 1),
    "lowered plane": (PLANE.format(-2), -2),
    "platform": (PLANE.format(0) + BOX.format(3, 0.15, 0.15), 0.3),
    "platform around the base": (PLANE.format(0) + BOX.format(3, 1, 1), 2),
    "static body": (f'<body pos="0 0 -1">{BOX.format(3, 0.1, 0)}</body>', -0.9),
    "ceiling": (PLANE.format(0) + BOX.format(3, 0.1, 2), 0),
    "height field": ('<geom type="hfield" hfield="plateau" conaffinity="1"/>', 0.6),
    "mesh": ('<geom type="mesh" mesh="slab" conaffinity="1"/>', 0.7),
}
NO_STANCE = f"name: dog\ndt: 0.02\nfeet: {list(FEET)}"
BASE_POSITION = 'pos="0 0 0.45"'
RAISED_AND_ROTATED = (BASE_POSITION, 'pos="0.5 0.2 1.5" quat="0 0 0 1"')


def create_plant(*replacements, description=""):
    return Plant(load_robot(write_variant(*replacements, description=description)))


def hold_stance(plant, step_count):
    for _ in range(step_count):
        plant.step(plant.robot.drive.to_setpoint(np.zeros(12)))


def assert_valid_pose(plant):
    kinematics = plant.kinematics
    for seed in range(5):
        plant.reset(np.random.default_rng(seed), {})
        mujoco.mj_forward(plant.model, plant.data)
        angles = plant.state[plant.robot.layout.angles]
        assert (angles == angles.clip(*kinematics.ranges)).all()
        assert plant.data.contact.dist.min(initial=0) > -0.003
        points = kinematics.compute_contact_points(kinematics.forward_kinematics(plant.state))
        assert min(point[2] - radius for point, radius in points) == pytest.approx(0, abs=0.01)
        positions = plant.get_centred_state().positions[0]
        assert plant.robot.body.compute_world_forward(positions)[0] > 0.99


@pytest.mark.parametrize("terrain", TERRAINS)
@pytest.mark.slow
def test_state_is_relative_to_the_ground_under_the_robot(terrain):
    geoms, height = TERRAINS[terrain]
    plant = create_plant((FLOOR, geoms), ASSETS)
    assert_valid_pose(plant)
    reference = create_plant()
    for simulated_plant in (plant, reference):
        simulated_plant.reset(np.random.default_rng(0), {})
        hold_stance(simulated_plant, 25)
    assert plant.state[2] == pytest.approx(reference.state[2], abs=0.015)
    assert plant.data.qpos[2] - plant.state[2] == pytest.approx(height, abs=1e-6)
    assert plant.centre_of_mass == pytest.approx(reference.centre_of_mass, abs=0.02)


def test_concave_mesh_has_the_height_of_its_convex_hull():
    bowl = append_xml(
        '<asset><mesh name="bowl" vertex="-3 -3 1  3 -3 1  0 4 1  0 0 0.2  0 0 0" '
        'face="0 1 3  1 2 3  2 0 3  1 0 4  2 1 4  0 2 4"/></asset>'
    )
    plant = create_plant((FLOOR, '<geom type="mesh" mesh="bowl" conaffinity="1"/>'), bowl)
    assert_valid_pose(plant)
    assert plant.ground.mean_height == pytest.approx(1, abs=1e-5)


def test_robot_starts_on_an_inclined_plane():
    plant = create_plant(('name="floor"', 'name="floor" euler="0 0.15 0"'))
    hold_stance(plant, 25)
    state = plant.get_centred_state()
    sole_heights = plant.data.geom_xpos[plant.kinematics.feet, 2] - 0.022
    assert sole_heights == pytest.approx(plant.ground.mean_height + state.ground[0, ::2], abs=0.01)
    assert np.ptp(sole_heights) > 0.04


@pytest.mark.slow
def test_ground_height_updates_when_the_robot_leaves_a_platform():
    robot = write_variant((FLOOR, PLANE.format(0) + BOX.format(0.4, 0.02, 0.02)))
    ground_heights = [
        simulator.plant.ground.mean_height
        for simulator, _ in run_steps(100, config="go2", robot=robot)
    ]
    assert (ground_heights[0], ground_heights[-1]) == pytest.approx((0.04, 0))


def test_initial_state_is_relative_to_the_ground_and_the_nominal_position():
    platform = '<geom type="box" size="1 1 1" pos="7 0 1" conaffinity="1"/>'
    robot = load_robot(write_variant((FLOOR, platform), (BASE_POSITION, 'pos="7 0 0.45"')))
    simulator = Simulator(robot, Settings())
    initial_state = robot.make_rest_state()
    initial_state[2] = 0.35
    simulator.reset(0, initial_state)
    assert simulator.plant.data.qpos[:3] == pytest.approx((7, 0, 2.35))


def test_model_without_ground_under_the_robot_is_rejected():
    with pytest.raises(SettingError, match=r"no ground .* at x=0\.00, y=0\.00"):
        create_plant((FLOOR, '<geom type="box" size=".1 .1 .1" pos="3 3 0" conaffinity="1"/>'))


def test_falling_off_the_edge_raises():
    plant = create_plant((FLOOR, BOX.format(0.4, 0.1, -0.1)))
    plant.set_faults({"push": 4})
    with pytest.raises(SimulationError, match="off its edge"):
        hold_stance(plant, 60)


@pytest.mark.parametrize("description", ["", NO_STANCE])
def test_initial_yaw_is_zeroed(description):
    assert_valid_pose(create_plant(RAISED_AND_ROTATED, description=description))


def test_home_keyframe_sets_the_initial_angles():
    keys = "".join(
        f'<key name="{name}" qpos="1 2 0.1 0 0 0 1 {4 * angles}"/>'
        for name, angles in (("sit", "0 1.3 -2.6 "), ("home", "0 0.7 -1.4 "))
    )
    plant = create_plant(append_xml(f"<keyframe>{keys}</keyframe>"), description=NO_STANCE)
    assert_valid_pose(plant)
    assert plant.state[[0, 1, 7, 8, 9]] == pytest.approx((1, 2, 0, 0.7, -1.4), abs=0.05)


def test_urdf_without_a_stance_starts_on_the_floor():
    write_urdf("go2.urdf")
    feet = [f"{foot}_foot" for foot in FEET]
    Path("dog.yaml").write_text(f"name: dog\nmjcf: go2.urdf\ndt: 0.02\nfeet: {feet}")
    assert_valid_pose(Plant(load_robot("dog.yaml")))


def test_planar_robot_starts_on_a_raised_floor():
    model = resolve_mjcf_path("gymnasium:half_cheetah.xml").read_text()
    Path("a.xml").write_text(model.replace('name="floor" pos="0 0 0"', 'name="floor" pos="0 0 3"'))
    Path("a.yaml").write_text("like: half_cheetah\nmjcf: a.xml")
    plant = Plant(load_robot("a.yaml"))
    assert_valid_pose(plant)
    assert plant.data.qpos[1] - plant.state[1] == pytest.approx(3)


def test_stance_out_of_range_is_rejected():
    with pytest.raises(SettingError, match="stance of FR_calf_joint is 0 rad, outside"):
        create_plant(description="like: go2\nstance: {FR_calf_joint: 0}")


def test_tilted_initial_base_is_rejected():
    with pytest.raises(SettingError, match=r"tilted by 1\.57 rad"):
        create_plant((BASE_POSITION, f'{BASE_POSITION} euler="1.57 0 0"'))


@pytest.mark.parametrize("geoms", [FEET, (*FEET, "trunk")])
def test_pair_only_model_stands_renders_and_falls(geoms):
    plant = create_plant(*pair_with_floor(*geoms))
    hold_stance(plant, 20)
    assert not plant.has_trunk_contact()
    rendered_geoms = {
        plant.model.geom(shape.geom).name for shape in compute_shapes(plant.kinematics, plant.state)
    }
    assert rendered_geoms >= {*FEET, "trunk"}
    trunk_contacts = []
    for _ in range(80):
        plant.step(Setpoint.from_effort(np.zeros(12)))
        trunk_contacts.append(plant.has_trunk_contact())
    assert any(trunk_contacts)


@pytest.mark.parametrize(
    ("replacements", "height"), [(pair_with_floor(*FEET), 0), ([(FLOOR, PLANE.format(1))], 1)]
)
def test_feet_rest_on_bumps_that_replace_the_plane(replacements, height):
    plant = create_plant(*replacements)
    plant.set_faults({"bumps": 0.05})
    hold_stance(plant, 40)
    sole_heights = plant.data.geom_xpos[plant.kinematics.feet, 2] - 0.022
    assert height - 0.06 < sole_heights.mean() < height - 0.015


def test_digest_includes_paired_geoms():
    digests = {
        compute_physics_digest(
            Kinematics(load_robot(write_variant(*pair_with_floor(*FEET), size))).model
        )
        for size in (('size="0.022"', 'size="0.022"'), ('size="0.022"', 'size="0.03"'))
    }
    assert len(digests) == 2


@pytest.mark.parametrize("terrain", ["platform", "static body", "height field"])
def test_terrain_does_not_trigger_the_digest_warning(terrain):
    replacements = (FLOOR, TERRAINS[terrain][0]), ASSETS, RAISED_AND_ROTATED
    settings = load_settings({"config": "go2", "robot": write_variant(*replacements)})
    assert "warning" not in format_startup_log(settings)
    write_variant(*replacements, ('mass="6.921"', 'mass="8"'))
    assert "warning" in format_startup_log(settings)


def test_legacy_digest_matches_after_terrain_is_added_to_the_same_file():
    robot = load_robot(write_variant(*RELEASED_JOINTS))
    (digest,) = compute_legacy_digests(Kinematics(robot).model)
    checkpoint = load_checkpoint("go2", robot)
    assert (
        digest == "8b43388239026b81d68f5d750e8e3de5ae59a05c99d5514893506fee4925d0b7"
    )  # As release 0.2.0 stored it.
    save_checkpoint(replace(checkpoint, robot=robot, physics=digest), Path("legacy.npz"))
    path = write_variant(*RELEASED_JOINTS, (FLOOR, r"\g<0>" + BOX.format(1, 0.1, 0)))
    settings = load_settings({"config": "go2", "robot": path, "checkpoint": "legacy.npz"})
    assert "warning" not in format_startup_log(settings)
