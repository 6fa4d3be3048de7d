"""Replays the joint logs of a real robot with a fixed base, and prints the angle errors.

python benchmarks/replay_logs.py LOG.npz...
python benchmarks/replay_logs.py LOG.npz... --fit

A log has `time` (s), `position`, `velocity` and `target` (samples, joints) in rad and rad/s, and
`kp` and `kd` (joints,), with the joints in the order of the robot file.
"""

from mbmrl_ros.utils.process import use_one_thread

use_one_thread()

import argparse  # noqa: E402
from dataclasses import replace  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402
from scipy.optimize import least_squares  # noqa: E402

from mbmrl_ros.robot.drives import Setpoint  # noqa: E402
from mbmrl_ros.robot.faults import JOINT_DYNAMICS_FIELDS, parse_faults  # noqa: E402
from mbmrl_ros.robot.robot_file import load_robot  # noqa: E402
from mbmrl_ros.sim.plant import Plant  # noqa: E402

HANGING = {"hanging": 0.5}
RANDOM_ERROR_KEYS = ("latency_error", "gain_error", "zero_error")


def make_plant(robot, log):
    """Returns a plant whose control period is the sampling period of `log`."""
    return Plant(replace(robot, dt=round(float(np.median(np.diff(log["time"]))), 4)))


def replay_log(plant, log, faults, seed=0):
    """Sends the logged targets, and returns the angle errors (samples, joints) in rad."""
    layout = plant.robot.layout
    plant.reset(np.random.default_rng(seed), {})
    state = plant.robot.make_rest_state()
    state[layout.angles] = log["position"][0]
    state[layout.rates] = log["velocity"][0]
    plant.set_state(state)
    plant.set_faults(HANGING | faults)
    angles = []
    for target in log["target"]:
        state = plant.state
        angles.append(plant.actuators.read_encoders(state[layout.angles], state[layout.rates])[0])
        plant.step(Setpoint(0 * target, target, log["kp"], log["kd"]))
    return angles - log["position"]


def fit_joints(plant, logs, faults):
    """Prints the armature, friction and damping at each depth of a limb that fit `logs` best."""
    joints = list(plant.robot.joints)
    groups = np.transpose(plant.kinematics.limbs)
    nominal = {kind: plant.kinematics.get_joint_parameters(kind) for kind in JOINT_DYNAMICS_FIELDS}
    keys = [(kind, group) for kind in nominal for group in groups]

    def compute_errors(values):
        changes = {
            f"{joints[index]}.{kind}": value - nominal[kind][index]
            for (kind, group), value in zip(keys, values, strict=True)
            for index in group
        }
        return np.concatenate([replay_log(plant, log, faults | changes) for log in logs]).ravel()

    start = [nominal[kind][group].mean() for kind, group in keys]
    result = least_squares(
        compute_errors, start, bounds=(0, np.inf), x_scale="jac", diff_step=0.02, ftol=0.005
    )
    for (kind, group), value in zip(keys, result.x, strict=True):
        print(f"{JOINT_DYNAMICS_FIELDS[kind]} like {joints[group[0]]}: {value:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--robot", default="go2")
    parser.add_argument("--faults", default="", help="changes to the plant")
    parser.add_argument("--fit", action="store_true", help="fit the joints' parameters")
    args = parser.parse_args()
    robot = load_robot(args.robot)
    faults = parse_faults(args.faults, robot)
    logs = [dict(np.load(path)) for path in args.logs]
    if args.fit:
        exact = {key: value for key, value in robot.plant.items() if key not in RANDOM_ERROR_KEYS}
        fit_joints(make_plant(replace(robot, plant=exact), logs[0]), logs, faults)
        return
    for seed, (path, log) in enumerate(zip(args.logs, logs, strict=True)):
        plant = make_plant(robot, log)
        errors = replay_log(plant, log, faults, seed)
        groups = np.transpose(plant.kinematics.limbs)
        rms_errors = [f"{np.sqrt(np.mean(errors[:, group] ** 2)):.4f}" for group in groups]
        print(f"{path.name}: RMS error in rad, from the trunk outward: {', '.join(rms_errors)}")


if __name__ == "__main__":
    main()
