"""Runs trials through the guard, in one process, with the hardware mode's noise and delay.

python benchmarks/guard_trials.py miswired checked --config go2
python benchmarks/guard_trials.py endurance --minutes 30
python benchmarks/guard_trials.py dead --trials 48
python benchmarks/guard_trials.py lie_down --seeds 3
"""

import argparse
import re
import sys
from copy import deepcopy
from pathlib import Path

from go2_protocol import COMMANDS, TRIAL_DURATION, WARMUP_DURATION  # isort: skip
import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support.guard_harness import WIRING_ERRORS, GuardHarness

EPISODE_SECONDS = 30
FAULTY_WALK_SECONDS = 1.5


def run_miswired_trials(args):
    """Prints whether the guard identifies each wiring error, and after how long armed."""
    for name, (wiring_error, pattern) in WIRING_ERRORS[args.config].items():
        identified_count = 0
        misdiagnosed_count = 0
        durations = []
        for seed in range(args.seed, args.seed + args.seeds):
            harness = GuardHarness(args.config, wiring_error, seed, torque_limit=1)
            error = harness.run_armed(4)
            identified_count += bool(re.search(pattern, error))
            misdiagnosed_count += bool(harness.diagnosed_joints)
            durations.append(harness.armed_duration)
        print(
            f"{name}: identified {identified_count} of {args.seeds}, "
            f"armed for {min(durations):.2f} to {max(durations):.2f} s, "
            f"a motor fault diagnosed in {misdiagnosed_count}"
        )


def run_wiring_test_trials(args):
    """Prints whether `mbmrl check` identifies each wiring error, hanging and on the floor."""
    cases = {"none": (None, "agrees"), **WIRING_ERRORS[args.config]}
    for name, (wiring_error, pattern) in cases.items():
        for setup, faults in (("hanging", "hanging=0.3"), ("on the floor", "")):
            harness = GuardHarness(args.config, wiring_error, args.seed, faults=faults)
            _, report = harness.run_wiring_test()
            print(f"{name}, {setup}: {'identified' if re.search(pattern, report) else 'MISSED'}")


def run_endurance_trials(args):
    """Counts falls and false stops in episodes with pushes, changing commands and a joint fault."""
    rng = np.random.default_rng(args.seed)
    armed_seconds = 0.0
    false_stops = []
    fall_count = 0
    while armed_seconds < 60 * args.minutes:
        harness = GuardHarness(args.config, seed=int(rng.integers(2**31)), **args.settings)
        robot = harness.robot
        simulator = harness.simulator
        template = [{"{}": 0}, {"{}.lock": 1}, {"{}": 0.3}][rng.choice(3, p=(0.45, 0.45, 0.1))]
        joint = rng.choice(list(robot.joints))
        has_fallen = False
        faults = {}
        error = harness.start_robot()
        for second in range(0 if error else EPISODE_SECONDS):
            faults = {name.format(joint): value for name, value in template.items() if second >= 5}
            if second % 4 == 3:
                faults["push"] = rng.uniform(-args.push, args.push)
            if second % 5 == 0:
                command = simulator.task.random_commands(1, rng)[0]
                simulator.cmd_vel = 0.7 * np.pad(command, (0, 3 - len(command)))
            simulator.plant.set_faults(faults)
            for _ in range(robot.count_steps(1) if harness.guard.is_armed else 0):
                harness.step()
                has_fallen |= simulator.fallen
                if not harness.guard.is_armed:
                    break
        armed_seconds += harness.armed_duration
        fall_count += has_fallen
        if not has_fallen and (error or harness.guard.stop_reason):
            false_stops.append(f"{faults}: {error or harness.guard.stop_reason}")
    print(
        f"endurance: {armed_seconds / 60:.1f} minutes, {fall_count} falls, "
        f"{len(false_stops)} stops without a fall"
    )
    print(*false_stops, sep="\n")


def run_dead_joint_trials(args):
    """Counts the trials in which the robot stays upright and armed after one motor fails."""
    upright_count = 0
    failures = []
    for index in range(args.trials):
        harness = GuardHarness(args.config, seed=args.seed + index, **args.settings)
        simulator = harness.simulator
        joints = list(harness.robot.joints)
        simulator.cmd_vel = np.array(COMMANDS[index % len(COMMANDS)], float)
        joint = joints[(index + index // len(joints)) % len(joints)]
        error = harness.run_armed(WARMUP_DURATION)
        simulator.plant.set_faults({joint: 0})
        harness.run_for(TRIAL_DURATION, lambda simulator=simulator: simulator.fallen)
        if harness.guard.is_armed and not simulator.fallen:
            upright_count += 1
        else:
            failures.append(f"{joint}: {error or harness.guard.stop_reason or 'fell'}")
    print(f"dead: {upright_count} of {args.trials} up", *failures, sep="\n")


def run_lie_down_trials(args):
    """Prints how the robot lies down after walking with each joint dead, and with each locked."""
    results = {"healthy": [], "dead": [], "locked": []}
    for seed in range(args.seed, args.seed + args.seeds):
        walking_harness = GuardHarness(args.config, seed=seed, **args.settings)
        walking_harness.simulator.cmd_vel = np.array(COMMANDS[seed % len(COMMANDS)], float)
        walking_harness.run_armed(WARMUP_DURATION)
        cases = [("healthy", {})]
        for joint in walking_harness.robot.joints:
            cases += [("dead", {joint: 0}), ("locked", {f"{joint}.lock": 1})]
        for kind, faults in cases:
            walking_harness.step()  # Each fault starts at another phase of the gait.
            harness = deepcopy(walking_harness)
            harness.simulator.plant.set_faults(faults)
            harness.run_for(FAULTY_WALK_SECONDS)
            if not harness.guard.is_armed:
                print(f"seed {seed}, {faults}: not counted: {harness.guard.stop_reason}")
                continue
            results[kind].append(harness.lie_down())
            if not results[kind][-1].is_upright:
                print(f"seed {seed}, {faults}: {harness.guard.stop_reason or 'tipped over'}")
    for kind, rows in results.items():
        if rows:
            is_upright, tilts, rises, speeds = np.transpose(rows)
            print(
                f"lie_down, {kind}: {is_upright.sum():.0f} of {len(rows)} upright, "
                f"maximum tilt {tilts.max():.2f} rad, maximum rise {rises.max():.2f} m, "
                f"trunk impact speed {speeds.mean():.2f} m/s (maximum {speeds.max():.2f})"
            )


SUITES = {
    "miswired": run_miswired_trials,
    "checked": run_wiring_test_trials,
    "endurance": run_endurance_trials,
    "dead": run_dead_joint_trials,
    "lie_down": run_lie_down_trials,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--config", default="go2")
    parser.add_argument("--seed", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds per case")
    parser.add_argument("--trials", type=int, default=48)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--push", type=float, default=0.8, help="maximum push in m/s")
    parser.add_argument("--loss", type=float, default=0.01)
    parser.add_argument("--torque-limit", default="auto")
    parser.add_argument("--checkpoint", help="replaces the config's checkpoint")
    args = parser.parse_args()
    args.settings = {"loss": args.loss, "torque_limit": args.torque_limit}
    if args.checkpoint:
        args.settings["checkpoint"] = args.checkpoint
    for name in args.suites:
        SUITES[name](args)


if __name__ == "__main__":
    main()
