from itertools import groupby

import numpy as np
import pytest
from support.foreign_go2 import walk_forward
from support.simulation import collect_metrics, run_steps

import mbmrl_ros
from mbmrl_ros.control.diagnosis import UNCERTAIN_PREFIX, Diagnosis, parse_diagnosed_joints
from mbmrl_ros.control.fault_evidence import Evidence
from mbmrl_ros.control.hypotheses import LOCKED, list_hypotheses
from mbmrl_ros.models.context import ContextSpace

GO2_SETTINGS = {"config": "go2", "cmd_vel": "0.5", "noise": 1, "iterations": 0}


@pytest.fixture
def run_diagnosis(robot):
    """A function that updates one shared diagnosis with `faults` for a duration, and returns it."""
    diagnosis = Diagnosis(robot)
    space = ContextSpace(robot, ())
    hypotheses = list_hypotheses(robot)
    strengths = np.array([hypothesis.strength for hypothesis in hypotheses])
    locks = np.array([hypothesis.kind == LOCKED for hypothesis in hypotheses])
    static_times = np.zeros(len(robot.joints))

    def update_diagnosis(faults, duration=2, normalized_residual=1):
        context = space.split(space.encode_faults(faults))
        is_locked = context.lock[:, None] > 0.5
        distances = np.where(is_locked, 0, abs(context.strength[:, None] - strengths))
        costs = 4 * (distances + (is_locked != locks))
        for _ in range(robot.count_steps(duration)):
            static_times[:] = (static_times + robot.dt) * is_locked[:, 0]
            diagnosis.update_alarms(Evidence(costs, static_times), context, normalized_residual)
        return diagnosis

    return update_diagnosis


@pytest.mark.parametrize(
    ("faults", "text"),
    [
        ({"bshin": 0.9, "bfoot.offset": 0.02, "ffoot.lock": 0.1}, ""),
        ({"bshin": 0.03}, "bshin: dead (3% effective)"),
        ({"bshin": 0.4}, "bshin: weak (40% effective)"),
        ({"bshin": -1}, "bshin: reversed (-100% effective)"),
        ({"bshin": 0, "bshin.lock": 1}, "bshin: locked"),
        (
            {"bshin.lock": 1, "ffoot.offset": -0.3},
            "bshin: locked, ffoot: encoder offset (-0.30 rad)",
        ),
    ],
)
def test_joint_and_fault_type_are_reported_until_the_fault_clears(run_diagnosis, faults, text):
    diagnosis = run_diagnosis(faults)
    assert str(diagnosis) == text
    assert parse_diagnosed_joints(text) == list(diagnosis.faults_by_joint)
    assert str(run_diagnosis({})) == ""


def test_transient_neither_raises_nor_clears_an_alarm(run_diagnosis):
    assert not run_diagnosis({"bshin": 0}, 0.01).faults_by_joint
    run_diagnosis({"bshin": 0})
    assert run_diagnosis({}, 0.05).faults_by_joint == {"bshin": "dead"}


def test_label_is_stable_while_the_strength_varies_around_a_boundary(run_diagnosis):
    run_diagnosis({"bshin": 0})
    for strength in np.random.default_rng(0).uniform(0, 0.3, 200):
        assert run_diagnosis({"bshin": strength}, 0.05).faults_by_joint == {"bshin": "dead"}


def test_poor_fit_makes_the_diagnosis_uncertain_and_keeps_alarms(run_diagnosis):
    run_diagnosis({"bshin": 0})
    text = str(run_diagnosis({"bshin": 0}, normalized_residual=50))
    assert text == f"{UNCERTAIN_PREFIX}, bshin: dead (0% effective)"
    assert str(run_diagnosis({}, 4)) == ""


def test_invalid_model_raises_no_alarm(run_diagnosis, robot):
    for faults, normalized_residual in (({"ffoot": 0}, 50), (dict.fromkeys(robot.joints, 0), 1)):
        assert str(run_diagnosis(faults, 2, normalized_residual)) == UNCERTAIN_PREFIX


def test_repair_clears_an_alarm_while_the_diagnosis_is_uncertain(run_diagnosis):
    run_diagnosis({"bshin": 0})
    run_diagnosis({"bshin": 0}, 4, normalized_residual=2.5)
    assert str(run_diagnosis({}, 0.5, normalized_residual=2.5)) == UNCERTAIN_PREFIX


def test_dead_motor_is_reported_despite_a_high_mean_residual(run_diagnosis):
    run_diagnosis({}, 4, normalized_residual=2.5)
    text = str(run_diagnosis({"bshin": 0, "bfoot": 0.4, "ffoot.lock": 1}, normalized_residual=2.5))
    assert text == f"{UNCERTAIN_PREFIX}, bshin: dead (0% effective)"


@pytest.mark.parametrize("joint", ["bthigh", "bshin", "bfoot", "fthigh", "fshin", "ffoot"])
@pytest.mark.slow
def test_only_the_dead_cheetah_joint_is_diagnosed(joint):
    history = collect_metrics(130, joint=joint, fault_step=100)
    assert not any(parse_diagnosed_joints(metrics["diagnosis"]) for metrics in history[:101])
    assert history[-1]["diagnosis"].startswith(f"{joint}: ")
    assert parse_diagnosed_joints(history[-1]["diagnosis"]) == [joint]


@pytest.mark.parametrize(
    ("joint", "fault", "fault_type"),
    [
        ("FR_calf_joint", {"FR_calf_joint": 0}, "dead"),
        ("RL_thigh_joint", {"RL_thigh_joint": 0}, "dead"),
        ("FL_thigh_joint", {"FL_thigh_joint.lock": 1}, "locked"),
        ("RR_calf_joint", {"RR_calf_joint.lock": 1}, "locked"),
        ("FR_calf_joint", {"FR_calf_joint.brake": 2}, "dead"),
    ],
)
@pytest.mark.slow
def test_go2_fault_gets_one_label_in_half_a_second(joint, fault, fault_type):
    history = [
        loop.controller.diagnosis.faults_by_joint
        for _, loop in run_steps(160, {60: fault}, **GO2_SETTINGS)
    ]
    assert not any(history[:61])
    assert history[86] == {joint: fault_type}
    assert [label for label, _ in groupby(history)] == [{}, {joint: fault_type}]


@pytest.mark.slow
def test_label_is_stable_and_clears_while_messages_are_lost():
    schedule = {60: {"FR_calf_joint": 0}, 400: {"FR_calf_joint": 1}}
    history = [
        loop.controller.diagnosis.faults_by_joint
        for _, loop in run_steps(470, schedule, loss=0.15, **GO2_SETTINGS)
    ]
    assert [label for label, _ in groupby(history)] == [{}, {"FR_calf_joint": "dead"}, {}]


@pytest.mark.parametrize(
    "change",
    [{"torque_lag": 0.008}, {"velocity_filter": 0.01}, {"payload": 3}, {"damping": 2}],
    ids=str,
)
@pytest.mark.slow
def test_healthy_go2_has_no_diagnosis_in_another_plant(go2, change):
    diagnoses, distance = walk_forward(mbmrl_ros.Controller(config="go2"), go2, **change)
    assert set(diagnoses) == {""}
    assert distance > 7


@pytest.mark.parametrize(
    "faults",
    [{"motors": 0.55}, {"payload": 4, "payload_y": 0.15}, {"slope": 0.2}, {"hanging": 0.05}],
    ids=str,
)
@pytest.mark.parametrize("cmd_vel", ["0", "0.5"])
@pytest.mark.slow
def test_a_change_of_the_whole_robot_is_no_joint_fault(faults, cmd_vel):
    steps = run_steps(200, {50: faults}, **GO2_SETTINGS | {"cmd_vel": cmd_vel})
    assert not any(loop.controller.diagnosis.faults_by_joint for _, loop in steps)


def test_torque_of_a_locked_joint_is_limited():
    steps = run_steps(120, {30: {"FL_thigh_joint.lock": 1}}, **GO2_SETTINGS)
    torques = [simulator.plant.applied[1] for simulator, _ in steps]
    assert np.sqrt(np.square(torques[55:]).mean()) < 0.2


def test_suspended_go2_has_no_diagnosed_joint():
    assert not any(
        parse_diagnosed_joints(metrics["diagnosis"])
        for metrics in collect_metrics(150, faults="hanging=0.5", **GO2_SETTINGS)
    )


def test_alarms_persist_across_a_gap_in_the_states():
    *_, (simulator, loop) = run_steps(60, {20: {"bshin": 0}})
    loop.step(simulator.clock + 30 * simulator.robot.period, simulator.read_sensors())
    assert list(loop.controller.diagnosis.faults_by_joint) == ["bshin"]
