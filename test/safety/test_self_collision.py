"""The guard's motions, on a Go2 model with self-collision enabled."""

from itertools import product
from pathlib import Path

import mujoco
import numpy as np
import pytest
from support.go2_variants import GO2
from support.guard_harness import WIRING_ERRORS, GuardHarness

from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.safety.motion_generator import MotionGenerator
from mbmrl_ros.safety.self_collision import SelfCollisionChecker
from mbmrl_ros.sensors.state_assembly import SensorSample
from mbmrl_ros.utils.errors import StateError
from mbmrl_ros.utils.files import DATA_DIRECTORY


def write_colliding_go2(hip_x=0.1934):
    """Returns the path of a robot file. `hip_x` is half the distance (m) between the hips."""
    model = GO2.read_text().replace('conaffinity="0"', 'conaffinity="1"')
    Path("colliding.xml").write_text(model.replace("0.1934", str(hip_x)))
    description = (DATA_DIRECTORY / "robots/go2.yaml").read_text()
    path = Path("colliding.yaml").resolve()
    path.write_text(description.replace("mbmrl_ros:go2.xml", "colliding.xml"))
    return str(path)


def count_self_contacts(model, data):
    return int(model.body_weldid[model.geom_bodyid[data.contact.geom]].all(1).sum())


def make_state(robot, angles):
    state = robot.make_rest_state()
    state[robot.layout.angles] = angles
    return state


def is_colliding(kinematics, angles):
    data = kinematics.forward_kinematics(make_state(kinematics.robot, angles))
    mujoco.mj_collision(kinematics.model, data)
    return count_self_contacts(kinematics.model, data) > 0


@pytest.mark.parametrize(
    ("faults", "hip_x"), [("hanging=0.3", 0.1934), ("", 0.1934), ("hanging=0.3", 0.14)]
)
@pytest.mark.slow
def test_the_wiring_test_passes_without_self_contact(faults, hip_x):
    harness = GuardHarness("go2", robot=write_colliding_go2(hip_x), faults=faults)
    plant = harness.simulator.plant
    contact_counts = []
    harness.step_callbacks.append(
        lambda *_: contact_counts.append(count_self_contacts(plant.model, plant.data))
    )
    findings, report = harness.run_wiring_test()
    assert not findings
    assert "delay: a command" in report
    # The feet of an unpowered hanging Go2 are in contact until the wiring test separates them.
    separation_step = contact_counts.index(0)
    assert separation_step < harness.robot.count_steps(1)
    assert not any(contact_counts[separation_step:])


@pytest.mark.slow
def test_the_hanging_wiring_test_detects_swapped_front_and_rear_legs():
    wiring_error, _ = WIRING_ERRORS["go2"]["left_legs_swapped"]
    findings, _ = GuardHarness(
        "go2", wiring_error, robot=write_colliding_go2(), faults="hanging=0.3"
    ).run_wiring_test()
    assert any(
        finding.subjects == ("FL_thigh_joint",) and finding.aspect == "range"
        for finding in findings
    )


def test_the_free_part_of_a_random_path_has_no_contact(go2):
    """The paths are planned on the bundled model, whose contact masks disable self-collision."""
    checker = SelfCollisionChecker(Kinematics(go2))
    colliding = Kinematics(load_robot(write_colliding_go2()))
    stance = go2.stance_angles
    fractions = []
    for goal in np.random.default_rng(0).uniform(*colliding.ranges, (40, len(stance))):
        fractions.append(checker.compute_free_fraction(stance, goal))
        path = np.linspace(stance, stance + fractions[-1] * (goal - stance), 100)
        assert not any(is_colliding(colliding, angles) for angles in path)
    assert 0 < min(fractions) < max(fractions) == 1


def test_probing_does_not_collide_where_the_feet_are_close_together():
    kinematics = Kinematics(load_robot(write_colliding_go2()))
    robot = kinematics.robot
    angles = robot.stance_angles + 0.42 * np.kron([-1, 1, -1, 1], [1, 0, 0])
    assert not is_colliding(kinematics, angles)
    assert is_colliding(kinematics, angles - 0.17 * np.eye(12)[0])
    for signs, rock_base in product([(1,), (1, -1)], [False, True]):
        generator = MotionGenerator(kinematics, lambda: SensorSample(0, make_state(robot, angles)))
        targets = np.array(
            [
                setpoint.position
                for setpoint in generator.probe_joints(signs=signs, rock_base=rock_base)
            ]
        )
        assert not any(is_colliding(kinematics, target) for target in targets)
        assert (abs(targets - angles).max(0) > 0.1).all()


def test_standing_up_with_crossed_legs_is_refused(go2):
    angles = go2.stance_angles.copy()
    angles[:6] = -1.0, 1.0, -2.0, 0.8, 0.1, -1.5
    kinematics = Kinematics(load_robot(write_colliding_go2()))
    assert not is_colliding(kinematics, angles)
    path = np.linspace(angles, go2.stance_angles, 100)
    assert any(is_colliding(kinematics, pose) for pose in path)
    with pytest.raises(StateError, match="self-collision; move the legs apart"):
        list(
            MotionGenerator(kinematics, lambda: SensorSample(0, make_state(go2, angles))).stand_up()
        )
