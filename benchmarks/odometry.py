"""Measures the errors of `controller/odom`, and compares them with its covariances.

python benchmarks/odometry.py config:=go2
"""

from mbmrl_ros.utils.process import use_one_thread

use_one_thread()

import argparse  # noqa: E402

import numpy as np  # noqa: E402

from mbmrl_ros.config import load_settings, parse_pairs  # noqa: E402
from mbmrl_ros.control.loop import load_loop  # noqa: E402
from mbmrl_ros.evaluation.protocol import step_controller  # noqa: E402
from mbmrl_ros.sim.simulator import Simulator  # noqa: E402

WARMUP_DURATION = 2.0
TRIAL_DURATION = 20.0
WALKING_COMMANDS = ((0.5, 0, 0), (1, 0, 0), (0.5, 0, 0.5), (-0.4, 0, 0))


def run_trial(simulator, loop, seed, command, faults):
    """Returns the RMS planar velocity error and the final position error, and each in stds."""
    robot = simulator.robot
    simulator.schedule = {0: faults}
    simulator.cmd_vel = np.array(command, float)
    simulator.reset(seed)
    loop.reset()
    errors = []
    variances = []
    for _ in range(robot.count_steps(WARMUP_DURATION + TRIAL_DURATION)):
        step_controller(simulator, loop)
        estimate, truth = map(robot.to_spatial, (loop.estimate, simulator.plant.state))
        errors.append([estimate.position - truth.position, estimate.linear - truth.linear])
        variances.append(loop.odometry.compute_variances(loop.controller.normalized_residual))
        simulator.step()
    start = robot.count_steps(WARMUP_DURATION)
    position_errors, velocity_errors = np.array(errors)[start:, :, :2].swapaxes(0, 1)
    position_stds, velocity_stds = np.sqrt(variances)[start:, :, :2].swapaxes(0, 1)
    return (
        np.sqrt(np.mean(velocity_errors**2)),
        np.sqrt(np.mean((velocity_errors / velocity_stds) ** 2)),
        np.linalg.norm(position_errors[-1] - position_errors[0]),
        np.sqrt(np.mean((position_errors[-1] / position_stds[-1]) ** 2)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--trials", type=int, default=12)
    args = parser.parse_args()
    settings = load_settings({"noise": 1, "seed": 10_000} | parse_pairs(args.settings, ":="))
    loop = load_loop(settings)
    simulator = Simulator(loop.controller.robot, settings)
    joints = list(simulator.robot.joints)
    for title, commands in (("standing", [(0, 0, 0)]), ("walking", WALKING_COMMANDS)):
        for has_fault in (False, True):
            trials = [
                run_trial(
                    simulator,
                    loop,
                    settings.seed + index,
                    commands[index % len(commands)],
                    {joints[index % len(joints)]: 0} if has_fault else {},
                )
                for index in range(args.trials)
            ]
            standard_errors = np.std(trials, 0, ddof=1) / len(trials) ** 0.5
            cells = map("{:.3f} ± {:.3f}".format, np.mean(trials, 0), standard_errors)
            print(
                title + has_fault * ", a dead joint",
                "velocity {} m/s, {} stds; position {} m, {} stds".format(*cells),
                sep=": ",
                flush=True,
            )


if __name__ == "__main__":
    main()
