from pathlib import Path

import numpy as np
import pytest
from support.bag_files import read_bag, write_bag
from support.training import TINY_ARGUMENTS

from mbmrl_ros.analysis.loading import read_runs
from mbmrl_ros.analysis.motion import infer_actions
from mbmrl_ros.analysis.series import Series
from mbmrl_ros.config import Settings
from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.tasks import load_task
from mbmrl_ros.training.bag_dataset import make_bag_dataset
from mbmrl_ros.training.exclusion import find_excluded_states
from mbmrl_ros.utils.errors import BagError


def test_bag_transitions_match_model_predictions(robot, checkpoint, recorded):
    dataset = make_bag_dataset(
        read_runs([recorded[0]], {}), load_task("run", robot), checkpoint, True
    )
    dynamics = checkpoint.dynamics
    rows = np.flatnonzero(dataset.age)
    batch = dynamics.make_batch(
        dataset.get_transitions(rows), dynamics.context_space.split(dataset.context[rows])
    )
    assert len(rows) > 580
    assert np.median(abs(batch.compute_errors(checkpoint.meta)[:, : dynamics.size])) < 0.04


@pytest.mark.parametrize("factor", [0, -1, 57.3])
def test_bag_with_inconsistent_velocities_is_rejected(robot, recorded, factor):
    (run,) = read_runs([recorded[0]], {})
    states = run.states.values
    states += 0.005 * np.random.default_rng(0).standard_normal(states.shape)
    make_bag_dataset([run], load_task("run", robot), None, True)
    states[:, -2:] *= factor
    with pytest.raises(BagError, match="velocities of fshin, ffoot disagree"):
        make_bag_dataset([run], load_task("run", robot), None, True)


@pytest.mark.parametrize(
    ("arguments", "initial_checkpoint"),
    [([], "default"), (["config:=mine.yaml"], "paper"), (["checkpoint:=none"], None)],
)
@pytest.mark.slow
def test_training_from_bags_starts_from_the_configs_checkpoint(
    mbmrl, robot, recorded, arguments, initial_checkpoint
):
    Path("mine.yaml").write_text("checkpoint: paper")
    curve = mbmrl("train", "--bags", recorded[0], *arguments, *TINY_ARGUMENTS, "--json")["curve"]
    assert curve[0]["steps"] == curve[1]["steps"] <= 600
    expected_width = (
        len(load_checkpoint(initial_checkpoint, robot).meta.second.matrix)
        if initial_checkpoint
        else 32
    )
    assert len(load_checkpoint("runs/model.npz", robot).meta.second.matrix) == expected_width


def read_as_robot_run(bag):
    messages = [message for message in read_bag(bag) if "simulator" not in message[0]]
    (run,) = read_runs([write_bag("robot", messages)], {})
    return run


def test_diagnosed_faults_are_excluded_from_their_onset(robot, recorded, capsys, monkeypatch):
    run = read_as_robot_run(recorded[0])
    with pytest.raises(BagError, match=r"at least 500; excluded \d+ .*diagnosed fault: \d"):
        make_bag_dataset([run], load_task("run", robot), None, True)

    monkeypatch.setattr("mbmrl_ros.training.exclusion.DIAGNOSIS_LATENCY", 0.5)  # The bag is short.
    dataset = make_bag_dataset(4 * [run], load_task("run", robot), None, True)
    is_used = dataset.age[:602].reshape(2, 301) > 0
    assert is_used[:, 10:90].all()
    assert not is_used[:, 151:].any()
    assert f"; {dataset.transition_count} remain" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["half_cheetah", "go2"])
def test_hanging_is_detected_from_the_states(request, name):
    go2_bag = Path(__file__).parents[1] / "data/release_0_2_0/bag"
    run = read_as_robot_run(go2_bag if name == "go2" else request.getfixturevalue("recorded")[0])
    assert not find_excluded_states(run, infer_actions(run))["hanging"].any()

    robot = run.robot
    lift_step = robot.count_steps(3)
    simulator = Simulator(robot, Settings(noise=1), {lift_step: {"hanging": 0.4}})
    simulator.reset(0)
    actions = np.random.default_rng(0).uniform(-0.15, 0.15, (2 * lift_step, len(robot.joints)))
    states = []
    for action in actions:
        simulator.set_setpoint(robot.drive.to_setpoint(action))
        simulator.step()
        states.append(simulator.read_sensors())
    run.states = Series(robot.period * np.arange(len(states)), np.array(states))
    is_hanging = find_excluded_states(run, actions)["hanging"]
    assert is_hanging[lift_step:].all()
    assert not is_hanging[: lift_step // 2].any()
