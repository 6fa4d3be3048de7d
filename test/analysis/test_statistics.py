import numpy as np
import pytest
from support.simulation import load_kinematics

from mbmrl_ros.analysis.statistics import EpisodeAccumulator, compute_confidence_margin
from mbmrl_ros.config import Settings
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.tasks import load_task

CMD_VEL = np.array([0.5, 0, 0.2])


def compute_tracking_errors(velocities, fault_step=np.inf, fall_step=np.inf):
    kinematics = load_kinematics("go2")
    accumulator = EpisodeAccumulator(0)
    task = load_task("follow", kinematics.robot, kinematics)
    for step, velocity in enumerate(velocities):
        accumulator.add_step(0, "a=0" * (step >= fault_step), False, step == fall_step)
        accumulator.add_tracking_error(task, velocity, CMD_VEL)
    return list(accumulator.make_episode().errors.values())


def test_errors_are_the_rms_of_half_second_means_after_the_fault():
    velocities = CMD_VEL + np.random.default_rng(0).normal(0.05, 0.3, (200, 3))
    means = np.array([velocities[step - 24 : step + 1].mean(0) for step in range(40, 200)])
    mean_squares = np.square(means - CMD_VEL).mean(0)
    assert compute_tracking_errors(velocities, 40) == pytest.approx(
        np.sqrt([mean_squares[:2].sum(), mean_squares[2]])
    )


def test_the_warmup_is_excluded_unless_the_episode_ends_within_it():
    velocities = np.repeat([0 * CMD_VEL, CMD_VEL], [50, 100], 0)
    assert compute_tracking_errors(velocities) == [0, 0]
    assert compute_tracking_errors(velocities[:50]) == pytest.approx([0.5, 0.2])


def test_velocity_counts_as_zero_after_a_fall():
    assert compute_tracking_errors(150 * [CMD_VEL], fall_step=10) == pytest.approx([0.5, 0.2])


def test_a_push_divides_the_episode_like_any_fault(robot):
    simulator = Simulator(robot, Settings(), {2: {"push": 1}})
    accumulator = EpisodeAccumulator(0)
    simulator.reset(0)
    rewards, faults = zip(
        *(
            (accumulator.step_simulator(simulator), accumulator.last_metrics["faults"])
            for _ in range(4)
        ),
        strict=True,
    )
    assert faults == ("", "", "push=1", "")
    assert accumulator.make_episode().after == pytest.approx(sum(rewards[2:]))


@pytest.mark.parametrize(("sample_count", "quantile"), [(2, 12.706), (5, 2.776), (31, 2.042)])
def test_the_confidence_margin_follows_the_table_of_students_t(sample_count, quantile):
    assert compute_confidence_margin(3, sample_count) == pytest.approx(3 * quantile, rel=1e-3)


def test_one_sample_has_no_confidence_margin():
    assert compute_confidence_margin(None, 1) is None
