"""Measures how soon and how stably the diagnosis names each fault, and its false alarms.

python benchmarks/diagnosis.py config:=go2
"""

from mbmrl_ros.utils.process import use_one_thread

use_one_thread()

import argparse  # noqa: E402
from itertools import groupby  # noqa: E402

import numpy as np  # noqa: E402

from mbmrl_ros.config import load_settings, parse_pairs  # noqa: E402
from mbmrl_ros.control.loop import load_loop  # noqa: E402
from mbmrl_ros.evaluation.protocol import step_controller  # noqa: E402
from mbmrl_ros.robot.faults import get_fault_spec  # noqa: E402
from mbmrl_ros.sim.simulator import Simulator  # noqa: E402
from mbmrl_ros.training.domain_randomization import (  # noqa: E402
    filter_schedule,
    sample_robot_variation,
)

COMMANDS = np.array([(0.5, 0, 0), (1, 0, 0), (0.5, 0, 0.5), (-0.4, 0, 0)])
FAULTS = {
    "dead": ("{}", 0, "dead"),
    "locked": ("{}.lock", 1, "locked"),
    "braking": ("{}.brake", 2, "dead"),
    "weak": ("{}", 0.3, "weak"),
}
"""By suite: the fault's name for a joint, its value, and the expected kind in the diagnosis."""
DISTURBANCES = {
    "lifted": [{"hanging": height} for height in (0.03, 0.1, 0.4)],
    "all motors weak": [{"motors": strength} for strength in (0.8, 0.65, 0.5)],
}
# Durations in seconds.
WARMUP_DURATION = 2.0
DETECTION_DEADLINE = 0.5
FAULT_DURATION = 3.0
REPAIR_DURATION = 2.0
HEALTHY_RUN_DURATION = 15.0
COMMAND_DURATION = 3.0
MISSED_DEADLINE_FRACTION = 0.2


def run_steps(simulator, loop, duration, rng, missed_fraction):
    """Returns the named faults and the uncertainty at each step, until a fall or `duration` (s).

    `missed_fraction` of the states get no answer, and as many answers come one step late.
    """
    history = []
    for _ in range(simulator.robot.count_steps(duration)):
        if simulator.fallen:
            break
        is_skipped, is_late = rng.random(2) < missed_fraction
        previous_setpoint = simulator.latest_setpoint
        if not is_skipped:
            step_controller(simulator, loop)
        setpoint = simulator.latest_setpoint
        simulator.set_setpoint(previous_setpoint if is_late else setpoint)
        simulator.step()
        simulator.set_setpoint(setpoint)
        diagnosis = loop.controller.diagnosis
        history.append((diagnosis.faults_by_joint, diagnosis.is_uncertain))
    return history


def start_episode(simulator, loop, seed, faults):
    simulator.schedule = {0: faults}
    simulator.reset(seed)
    loop.reset()


def find_time(history, expected, dt):
    """Returns the time (s) at which `history` first names the `expected` faults, or infinity."""
    return next((step * dt for step, (named, _) in enumerate(history) if named == expected), np.inf)


def measure_faults(simulator, loop, faults, suite, seeds, missed_fraction=0.0):
    """Returns a summary of trials in which one joint fails and is then repaired."""
    joints = list(simulator.robot.joints)
    dt = simulator.robot.dt
    name_format, value, kind = FAULTS[suite]
    trials = []
    for index, seed in enumerate(seeds):
        joint = joints[(index + index // len(joints)) % len(joints)]
        name = name_format.format(joint)
        rng = np.random.default_rng([seed, 2])
        simulator.cmd_vel = COMMANDS[index % len(COMMANDS)]
        start_episode(simulator, loop, seed, faults)
        before = run_steps(simulator, loop, WARMUP_DURATION + rng.random(), rng, missed_fraction)
        simulator.plant.set_faults(faults | {name: value})
        during = run_steps(simulator, loop, FAULT_DURATION, rng, missed_fraction)
        simulator.plant.set_faults(faults | {name: get_fault_spec(name).default})
        after = run_steps(simulator, loop, REPAIR_DURATION, rng, missed_fraction)

        labels = [label for label, _ in groupby(named.get(joint) for named, _ in during)]
        named_joints = set().union(*(named for named, _ in before + during + after))
        trials.append(
            (
                find_time(during, {joint: kind}, dt),
                labels == [None, kind],
                bool(named_joints - {joint}),
                find_time(after, {}, dt),
            )
        )
    times, is_stable, has_other_joint, clear_times = np.transpose(trials)
    return (
        f"{(times <= DETECTION_DEADLINE + 1e-9).sum()} of {len(trials)} within "
        f"{DETECTION_DEADLINE} s, median {np.median(times):.2f} s; no other label in "
        f"{is_stable.sum():.0f}; another joint in {has_other_joint.sum():.0f}; cleared in "
        f"{np.isfinite(clear_times).sum()}, median {np.median(clear_times):.2f} s"
    )


def measure_false_alarms(simulator, loop, faults, seeds, changes=None, missed_fraction=0.0):
    """Returns a summary of healthy runs under random commands.

    The robot and the floor are drawn from `variation`, or else meet one of `changes` in each run.
    """
    traits = loop.controller.checkpoint.dynamics.context_space.traits
    plant = simulator.plant
    histories = []
    fall_count = 0
    for index, seed in enumerate(seeds):
        rng = np.random.default_rng([seed, 2])
        variation = {} if changes else sample_robot_variation(plant.kinematics, traits, rng)
        variation = filter_schedule(plant, {0: variation})[0]
        start_episode(simulator, loop, seed, variation | faults)
        histories.append([])
        for _ in range(round(HEALTHY_RUN_DURATION / COMMAND_DURATION)):
            if simulator.task.ranges.any():
                simulator.cmd_vel = simulator.task.random_commands(1, rng)[0]
            histories[-1] += run_steps(simulator, loop, COMMAND_DURATION, rng, missed_fraction)
            if changes:
                plant.set_faults(faults | changes[index % len(changes)])
        fall_count += simulator.fallen
    alarm_count = sum(any(named for named, _ in history) for history in histories)
    uncertain_flags = [is_uncertain for history in histories for _, is_uncertain in history]
    return (
        f"a joint named in {alarm_count} of {len(histories)} runs; "
        f"cannot tell in {np.mean(uncertain_flags):.1%} of steps; {fall_count} falls"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--trials", type=int, default=96, help="for a dead and for a locked joint")
    parser.add_argument("--minutes", type=float, default=30, help="duration of the healthy runs")
    args = parser.parse_args()
    defaults = {"noise": 1, "seed": 10_000, "fault_step": -1}
    settings = load_settings(defaults | parse_pairs(args.settings, ":="))
    loop = load_loop(settings)
    simulator = Simulator(loop.controller.robot, settings)
    setup = (simulator, loop, simulator.schedule[0])
    missed = MISSED_DEADLINE_FRACTION

    def get_seeds(count):
        return range(settings.seed, settings.seed + round(count))

    def print_result(title, summary):
        print(f"{title}: {summary}", flush=True)

    if args.trials:
        for suite in FAULTS:
            count = args.trials if suite in ("dead", "locked") else args.trials / 4
            print_result(suite, measure_faults(*setup, suite, get_seeds(count)))
        summary = measure_faults(*setup, "dead", get_seeds(args.trials / 4), missed)
        print_result("dead, deadlines missed", summary)
    if args.minutes:
        run_count = args.minutes * 60 / HEALTHY_RUN_DURATION
        print_result("healthy", measure_false_alarms(*setup, get_seeds(run_count)))
        seeds = get_seeds(max(3, run_count / 10))
        print_result("deadlines missed", measure_false_alarms(*setup, seeds, None, missed))
        for title, changes in DISTURBANCES.items():
            if title == "lifted" and not simulator.task.ranges.any():
                continue  # Stopping the base at top speed makes the physics unstable.
            print_result(title, measure_false_alarms(*setup, seeds, changes))


if __name__ == "__main__":
    main()
