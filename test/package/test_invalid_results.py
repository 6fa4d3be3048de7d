"""An unreliable result raises an error or carries a warning."""

import re
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.training import TINY_ARGUMENTS

from mbmrl_ros.config import Settings
from mbmrl_ros.control.startup_log import format_startup_log
from mbmrl_ros.models.storage import load_checkpoint, save_checkpoint
from mbmrl_ros.robot.mjcf import resolve_mjcf_path
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.ros.launch_plan import plan_launch
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.utils.errors import MbmrlError
from mbmrl_ros.utils.files import get_resource_path

CUSTOM_ROBOT = "robot:=custom.yaml"
URDF_LINK = """<link name="{}"><inertial><mass value="1"/>
<inertia ixx=".1" iyy=".1" izz=".1" ixy="0" ixz="0" iyz="0"/></inertial>{}</link>"""
URDF_JOINT = """<joint name="{1}" type="{2}">
<parent link="{0}"/><child link="{1}"/><axis xyz="{3}"/>
<limit lower="-9" upper="9" effort="9" velocity="9"/></joint>"""


def write_cheetah(model_substitution=("", ""), description_substitution=("", "")):
    """Writes custom.xml and custom.yaml: the HalfCheetah with one regex substitution in each."""
    robot = load_robot("half_cheetah")
    description = (
        get_resource_path("robot", robot.name).read_text().replace(robot.mjcf, "custom.xml")
    )
    for name, text, (old, new) in (
        ("custom.xml", resolve_mjcf_path(robot.mjcf).read_text(), model_substitution),
        ("custom.yaml", description, description_substitution),
    ):
        text, match_count = re.subn(old, new, text)
        assert match_count
        Path(name).write_text(text)


def test_unstable_physics_error_names_the_step_and_joint(mbmrl):
    write_cheetah(('stiffness="180"', 'stiffness="1e5"'))
    error = mbmrl("eval", CUSTOM_ROBOT, fails=True)
    assert re.search(r"custom.xml is unstable: at step \d+, b\w+ has a velocity", error)


def test_floor_without_foot_collisions_is_rejected(mbmrl):
    write_cheetah(('contype="1"', 'contype="2"'))
    assert "has no floor" in mbmrl("train", CUSTOM_ROBOT, fails=True)


def test_planar_urdf_gets_a_floor():
    ball = '<collision name="ball"><geometry><sphere radius="0.1"/></geometry></collision>'
    chain = [
        ("world", "rootx", "prismatic", "1 0 0"),
        ("rootx", "rootz", "prismatic", "0 0 1"),
        ("rootz", "rooty", "revolute", "0 1 0"),
        ("rooty", "axle", "revolute", "0 1 0"),
    ]
    elements = [
        URDF_LINK.format(joint[1], ball * (joint[1] == "axle")) + URDF_JOINT.format(*joint)
        for joint in chain
    ]
    Path("a.urdf").write_text(f'<robot name="a"><link name="world"/>{"".join(elements)}</robot>')
    write_cheetah(
        description_substitution=("joints: .*\nfeet: .*", "joints: {axle: 1}\nfeet: [ball]")
    )
    Path("custom.yaml").write_text(Path("custom.yaml").read_text().replace("custom.xml", "a.urdf"))
    plant = Plant(load_robot("custom.yaml"))
    for _ in range(200):
        plant.step(plant.robot.drive.to_setpoint(np.zeros(1)))
    assert plant.centre_of_mass[2] > 0


@pytest.mark.parametrize("limit", [("pitch: 1.0", "pitch: 0.001"), ("height: 0,", "height: 0.69,")])
@pytest.mark.slow
def test_fall_is_reported_without_a_flip(mbmrl, limit):
    write_cheetah(description_substitution=limit)
    arguments = (CUSTOM_ROBOT, "steps:=30", "episodes:=1", "iterations:=0", "k:=0")
    assert "falls: 1, flips: 0" in mbmrl("eval", *arguments)
    assert re.search(r"falls +1\nflips +0", mbmrl("sweep", *arguments, "--workers", 1))


def test_falls_are_detected_in_a_bag_without_fall_metrics(mbmrl):
    write_cheetah(description_substitution=("pitch: 1.0", "pitch: 0.001"))
    bag = Path(__file__).parents[1] / "data/release_0_1_0/bag"
    assert mbmrl("analyze", bag, CUSTOM_ROBOT, "--json")["runs"][0]["falls"] == 1


@pytest.mark.parametrize(
    ("old", "new", "changes_physics"),
    [
        ('settotalmass="14"', 'settotalmass="15"', True),
        ('axis="0 1 0"( [^>]*name="bshin")', r'axis="0 -1 0"\1', True),
        ('name="bshin" pos="0 0 0"', 'name="bshin" pos="0.01 0 0"', True),
        ('armature=".1"', 'armature=".2"', True),
        ('timestep="0.01"', 'timestep="0.005" iterations="20" integrator="RK4"', False),
        ('rgba="[^"]*"', 'rgba="1 0 0 1"', False),
        ("<worldbody>", '<worldbody><geom size="1" contype="0" conaffinity="0"/>', False),
    ],
)
def test_only_physical_model_changes_cause_a_warning(old, new, changes_physics):
    write_cheetah((old, new))
    assert (
        "trained on other masses" in format_startup_log(Settings(robot="custom.yaml"))
    ) == changes_physics


def test_robot_launch_requires_trust_checkpoint_on_physics_mismatch():
    write_cheetah(('settotalmass="14"', 'settotalmass="15"'))
    assert plan_launch("eval", {"robot": "custom.yaml", "mode": "hardware"})
    with pytest.raises(MbmrlError, match="trust_checkpoint:=true"):
        plan_launch("robot", {"robot": "custom.yaml"})
    assert plan_launch("robot", {"robot": "custom.yaml", "trust_checkpoint": True})


def test_model_edited_after_training_causes_a_warning(checkpoint):
    write_cheetah()
    save_checkpoint(replace(checkpoint, robot=load_robot("custom.yaml")), Path("custom.npz"))
    settings = Settings(robot="custom.yaml", checkpoint="custom.npz")
    assert "warning" not in format_startup_log(settings)
    write_cheetah(('settotalmass="14"', 'settotalmass="15"'))
    assert "warning" in format_startup_log(settings)


@pytest.mark.parametrize("command", [["eval"], ["sweep", "episodes:=1", "--workers", 1]])
@pytest.mark.slow
def test_first_output_line_names_the_config_and_adapter(mbmrl, command):
    output = mbmrl(*command, "config:=paper", "k:=0.0625", "steps:=1")
    assert output.startswith("config=paper adapter=blend k=0.0625\n")


@pytest.mark.slow
def test_full_disk_ends_training_with_one_error_line():
    process = subprocess.run(
        [sys.executable, "-B", "-m", "mbmrl_ros", "train", *TINY_ARGUMENTS],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )
    assert process.stderr.splitlines()[4:] == [
        "mbmrl: error: cannot write runs/model.npz.resume: File too large"
    ]


@pytest.mark.slow
def test_maximum_window_trains(mbmrl, robot):
    maximum_window = Settings.get_specs()["window"].bounds[1]
    mbmrl("train", *TINY_ARGUMENTS, "rounds:=1", "round_episodes:=3", f"window:={maximum_window}")
    assert load_checkpoint("runs/model.npz", robot).window == maximum_window
