"""Runs the Go2 on stairs and after falls (docs/results.md), with this controller or with a peer.

python benchmarks/go2_skills.py up down dead-up get-up dead-get-up
python benchmarks/go2_skills.py up get-up --peer PATH/rl_sar/policy/go2/robot_lab
"""

import math

from go2_protocol import MbmrlController, load_trial_setup, make_parser, summarize_results

import numpy as np  # isort: skip

from mbmrl_ros.robot.stairs import STEP_COUNT, STEP_DEPTH

STAIRS_SUITES = {
    "up": (0.15, 0, 0.5, False),
    "down": (-0.15, 0, 0.5, False),
    "backward-up": (0.15, math.pi, -0.5, False),
    "backward-down": (-0.15, math.pi, -0.5, False),
    "oblique-up": (0.15, 0.5, 0.5, False),
    "oblique-down": (-0.15, 0.5, 0.5, False),
    "dead-up": (0.08, 0, 0.5, True),
}
"""The steps' height (m) and heading (rad), the forward command (m/s), and whether a joint dies."""
FALL_SUITES = {"get-up": False, "dead-get-up": True}
"""Whether a joint is dead."""
FINISH_DISTANCE = (STEP_COUNT - 1) * STEP_DEPTH + 0.4
"""The base is this far (m) beyond the first edge when all feet are on the far landing."""
STANDING_TILT = 0.5
STANDING_HEIGHT = 0.2
# Durations in seconds.
STAIRS_TIMEOUT = 15.0
FAULT_TIME = 0.5
GET_UP_TIMEOUT = 5.0
STANDING_DURATION = 0.5
WALKING_DURATION = 4.0


def step_trial(simulator, controller):
    simulator.set_setpoint(controller.compute_setpoint(simulator, simulator.read_sensors()))
    simulator.step()
    return simulator.robot.body.compute_tilt(simulator.positions)


def run_stairs_trial(simulator, controller, seed, suite, joint, constant_faults):
    """Returns whether the robot reached the far landing without overturning, and the diagnosis."""
    robot = simulator.robot
    height, heading, speed, has_fault = STAIRS_SUITES[suite]
    rng = np.random.default_rng([seed, 2])
    stairs = {"stairs": height, "stairs_heading": heading * rng.choice([-1, 1])}
    faults = {joint: 0} if has_fault else {}
    # The stairs appear within the first stride, so that the gait's phase at the first step varies.
    simulator.schedule = {0: constant_faults, 1 + int(rng.integers(23)): stairs}
    simulator.schedule[robot.count_steps(FAULT_TIME)] = faults
    simulator.cmd_vel = np.array([speed, 0, 0])
    simulator.reset(seed)
    controller.reset()
    has_passed = has_touched = False
    for _ in range(robot.count_steps(STAIRS_TIMEOUT)):
        if step_trial(simulator, controller) > robot.fall["pitch"]:
            break
        has_touched |= simulator.fallen
        flight = simulator.plant.ground.stairs
        if has_passed := bool(
            flight and flight.compute_distances(simulator.positions) > FINISH_DISTANCE
        ):
            break
    result = {"up": has_passed, "trunk touched": has_touched}
    if isinstance(controller, MbmrlController):
        result["healthy joint named"] = bool(controller.named_joints - faults.keys())
        if has_fault:
            result["named"] = joint in controller.named_joints
        if has_passed:
            true_height = simulator.plant.data.qpos[2]
            result["odometry height error"] = abs(controller.loop.estimate[2] - true_height)
    return result


def run_fall_trial(simulator, controller, seed, suite, joint, constant_faults):
    """Returns whether and when the dropped robot stood, and how it walked afterwards."""
    robot = simulator.robot
    faults = {joint: 0} if FALL_SUITES[suite] else {}
    simulator.schedule = {0: constant_faults | faults | {"overturn": 1}}
    simulator.cmd_vel = np.zeros(3)
    simulator.reset(seed)
    controller.reset()
    standing_steps = 0
    for step in range(robot.count_steps(GET_UP_TIMEOUT + STANDING_DURATION)):
        is_level = step_trial(simulator, controller) < STANDING_TILT
        is_high = robot.body.get_height(simulator.positions) > STANDING_HEIGHT
        standing_steps = standing_steps + 1 if is_level and is_high and not simulator.fallen else 0
        if standing_steps == robot.count_steps(STANDING_DURATION):
            result = {"up": True, "seconds": (step + 1 - standing_steps) * robot.dt}
            break
    else:
        return {"up": False}
    simulator.cmd_vel = np.array([0.5, 0, 0])
    speeds = []
    for _ in range(robot.count_steps(WALKING_DURATION)):
        step_trial(simulator, controller)
        speeds.append(simulator.travel[0])
    result["walks on"] = np.mean(speeds[len(speeds) // 2 :]) > 0.25 and not simulator.fallen
    if isinstance(controller, MbmrlController):
        diagnosed_joints = controller.loop.controller.diagnosis.faults_by_joint.keys()
        result["right diagnosis"] = diagnosed_joints == faults.keys()
    return result


def main():
    suites = STAIRS_SUITES | FALL_SUITES
    args = make_parser(__doc__, suites).parse_intermixed_args()
    simulator, controller = load_trial_setup(args, suites)
    joints = list(simulator.robot.joints)
    constant_faults = simulator.schedule[0]
    for suite in (argument for argument in args.arguments if argument in suites):
        run_trial = run_stairs_trial if suite in STAIRS_SUITES else run_fall_trial
        results = []
        for index in range(args.trials):
            seed = simulator.settings.seed + index
            joint = joints[index % len(joints)]
            results.append(run_trial(simulator, controller, seed, suite, joint, constant_faults))
            if args.verbose:
                print(joint, {name: round(float(value), 3) for name, value in results[-1].items()})
        print(f"{suite}: {summarize_results(results, 'passed')}", flush=True)


if __name__ == "__main__":
    main()
