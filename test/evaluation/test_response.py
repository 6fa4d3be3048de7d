import numpy as np
import pytest

import mbmrl_ros
from mbmrl_ros.config import Settings, load_settings, parse_pairs
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.evaluation.protocol import run_episode
from mbmrl_ros.evaluation.response import FaultResponse, ResponseRecorder, summarise_responses
from mbmrl_ros.sim.simulator import Simulator


def record_response(robot, schedule, get_diagnosis, step_count=30):
    """Returns the response under a constant torque, and the joint angles of each state."""
    simulator = Simulator(robot, Settings(steps=step_count), schedule)
    simulator.reset(0)
    recorder = ResponseRecorder(simulator)
    simulator.set_setpoint(robot.drive.to_setpoint(np.full(6, 0.2)))
    angles = [simulator.plant.state[robot.layout.angles]]
    for step in range(step_count):
        simulator.step()
        recorder.add_step(get_diagnosis(step), has_fallen=False)
        angles.append(simulator.plant.state[robot.layout.angles])
    return recorder.make_response(), np.array(angles)


def test_energy_is_the_work_of_the_working_motors_after_the_fault(robot):
    response, angles = record_response(robot, {10: {"bshin": 0}}, lambda _: set())
    torques = 0.2 * robot.limits * [1, 0, 1, 1, 1, 1]
    assert response.energy == pytest.approx(abs(np.diff(angles[10:], axis=0)).sum(0) @ torques)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({10: {"bshin": 0}}, (True, True, 0.1)),
        ({0: {"bshin": 0}}, (True, True, 0.2)),
        ({10: {"ffoot": 0}}, (True, True, None)),
        ({10: {"bshin": 0}, 18: {"bshin": 1}}, (True, True, None)),
        ({0: {"bshin": 0}, 10: {"payload": 1}}, (True, False, None)),
        ({0: {}}, (False, False, None)),
    ],
)
def test_fault_is_noticed_once_exactly_its_joints_are_named(robot, schedule, expected):
    def get_diagnosis(step):
        return {"bshin"} if step >= 20 else {"bshin", "ffoot"}

    response, _ = record_response(robot, schedule, get_diagnosis)
    assert (response.has_change, response.has_joint_change, response.noticed_after) == expected


@pytest.mark.slow
def test_detection_delay_matches_that_of_the_recorded_bag(recorded):
    path, _, arguments = recorded
    settings = load_settings(parse_pairs(arguments, ":="))
    loop = load_loop(settings)
    _, response = run_episode(Simulator(loop.controller.robot, settings), loop, settings.seed)
    event = mbmrl_ros.load_bag(path).events[0]
    assert 0 < response.noticed_after == pytest.approx(event.noticed_after)


def test_summary_counts_only_the_episodes_to_which_a_delay_applies():
    summary = summarise_responses(
        [
            FaultResponse(True, True, 0.25, None, 1, 10),
            FaultResponse(True, True, None, None, 2, 20),
            FaultResponse(False, False, None, None, 3, 60),
        ]
    )
    assert (summary["noticed_fraction"], summary["noticed_after"]["mean"]) == (0.5, 0.25)
    assert (summary["recovered_fraction"], summary["recovered_after"]["mean"]) == (0, None)
    assert (summary["speed"]["mean"], summary["energy"]["mean"]) == (2, 30)
