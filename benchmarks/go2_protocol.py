"""Runs the Go2 protocol (docs/results.md), on any robot, with this controller or with a peer.

python benchmarks/go2_protocol.py healthy dead locked weak adapter:=none
python benchmarks/go2_protocol.py healthy dead --varied delay:=1
python benchmarks/go2_protocol.py dead locked weak config:=g1 --speed 0.5 --by-joint
python benchmarks/go2_protocol.py healthy dead --peer PATH/rl_sar/policy/go2/himloco
"""

from mbmrl_ros.utils.process import use_one_thread

use_one_thread()

import argparse  # noqa: E402
import itertools  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402

from mbmrl_ros.config import load_settings, parse_pairs  # noqa: E402
from mbmrl_ros.control.loop import load_loop  # noqa: E402
from mbmrl_ros.models.context import find_traits  # noqa: E402
from mbmrl_ros.robot.robot_file import load_robot  # noqa: E402
from mbmrl_ros.sim.simulator import Simulator  # noqa: E402
from mbmrl_ros.training.domain_randomization import sample_trait  # noqa: E402

COMMANDS = ((0.5, 0, 0), (1, 0, 0), (0.5, 0, 0.5), (-0.4, 0, 0))
EXTREME_COMMANDS = ((1.5, 0, 0), (-0.7, 0, 0), (0, 0.4, 0), (0, -0.4, 0), (0, 0, 1), (0, 0, -1))
# Durations in seconds.
WARMUP_DURATION = 2.0
TRIAL_DURATION = 10.0
SMOOTHING_WINDOW = 0.5
FAULT_SUITES = {
    "healthy": lambda joint: ({}, {}),
    "dead": lambda joint: ({}, {joint: 0}),
    "locked": lambda joint: ({}, {f"{joint}.lock": 1}),
    "braking": lambda joint: ({}, {f"{joint}.brake": 2}),
    "weak": lambda joint: ({}, {joint: 0.3}),
    "bumps": lambda joint: ({"bumps": 0.03}, {}),
    "uphill": lambda joint: ({"slope": np.radians(10)}, {}),
    "downhill": lambda joint: ({"slope": -np.radians(10)}, {}),
    "push": lambda joint: ({}, {"push": 1 if "L_" in joint else -1}),
    "extremes": lambda joint: ({}, {}),
    "standing": lambda joint: ({}, {}),
}
"""By suite, a function from a joint to the initial faults and the faults after the warm-up."""
JOINT_GROUPS = {
    "pairs": lambda joints: itertools.combinations(joints, 2),
    "diagonal": lambda joints: [
        *itertools.product(joints[:3], joints[9:]),
        *itertools.product(joints[3:6], joints[6:9]),
    ],
    "leg": lambda joints: itertools.batched(joints, 3),
}
"""By suite, a function from the joints to the groups that die together. `pairs` has 66."""
UNSEEN_CHANGES = (
    {"payload": 8},
    {"motors": 0.6},
    {"friction": 0.25},
    {"slope": 0.3},
    {"balance": 0.12},
    {"damping": 3},
    {"stiction": 2},
    {"rotor": 0.07},
    {"softness": 3},
    {"FL_calf_joint.backlash": 0.2},
    {"RR_thigh_joint.offset": 0.3},
    {"FR_thigh_joint.damping": 4},
)
"""Beyond the ranges of training, or of a kind that it lacks."""
SUITES = (*FAULT_SUITES, *JOINT_GROUPS, "unseen")


class MbmrlController:
    """This package's control loop, with the same interface as a peer."""

    def __init__(self, settings):
        self.loop = load_loop(settings)

    def reset(self):
        """Clears the diagnoses. The loop resets itself on the gap in the simulator's clock."""
        self.named_joints = set()
        self.uncertain_flags = []

    def compute_setpoint(self, simulator, state):
        self.loop.set_cmd_vel(simulator.clock, simulator.cmd_vel)
        action = self.loop.step(simulator.clock, state)
        self.loop.record_action(simulator.clock, action)
        diagnosis = self.loop.controller.diagnosis
        self.named_joints |= diagnosis.faults_by_joint.keys()
        self.uncertain_flags.append(diagnosis.is_uncertain)
        return simulator.robot.drive.to_setpoint(action)


def run_trial(simulator, controller, seed, command, initial_faults, later_faults, duration):
    """Runs the warm-up and then `duration` seconds with `later_faults`.

    Returns:
        Whether the robot stayed upright, its RMS speed (m/s) and yaw rate (rad/s) errors, its false
        alarms, and for some commands its foot clearance (m), torques (N m) or drift (m).
    """
    robot = simulator.robot
    plant = simulator.plant
    fault_step = robot.count_steps(WARMUP_DURATION)
    step_count = robot.count_steps(WARMUP_DURATION + duration)
    simulator.schedule = {0: initial_faults, fault_step: later_faults}
    simulator.cmd_vel = np.array(command, float)
    simulator.reset(seed)
    controller.reset()
    planar_velocities = np.zeros((step_count, 3))
    torques = []
    foot_clearances = []
    positions = []
    for step in range(step_count):
        if (state := simulator.read_sensors()) is not None:
            simulator.set_setpoint(controller.compute_setpoint(simulator, state))
        simulator.step()
        if simulator.fallen:  # The remaining steps count as zero velocity.
            break
        planar_velocities[step] = simulator.travel
        if step >= fault_step:
            feet = plant.kinematics.feet
            torques.append(plant.data.qfrc_applied[plant.kinematics.dofs[6:]])
            half_heights = plant.model.geom_aabb[feet, 5]
            foot_clearances.append(plant.data.geom_xpos[feet, 2] - half_heights)
            positions.append(simulator.positions[:2])

    window = robot.count_steps(SMOOTHING_WINDOW)
    smoothed_velocities = np.lib.stride_tricks.sliding_window_view(
        planar_velocities, window, 0
    ).mean(-1)
    mean_squared_errors = np.square(smoothed_velocities[fault_step - window + 1 :] - command).mean(
        0
    )
    result = {
        "up": not simulator.fallen,
        "speed": mean_squared_errors[:2].sum() ** 0.5,
        "yaw": mean_squared_errors[2] ** 0.5,
    }
    if len(later_faults) > 1:
        result["half speed"] = planar_velocities[fault_step:, 0].mean() >= command[0] / 2
    if isinstance(controller, MbmrlController):
        faulty_joints = {name.partition(".")[0] for name in later_faults}
        result["healthy joint named"] = bool(controller.named_joints - faulty_joints)
        if len(faulty_joints) == 1 and faulty_joints <= robot.joints.keys():
            result["named"] = faulty_joints <= controller.named_joints
        if len(faulty_joints) > 1:
            result["all named"] = faulty_joints <= controller.named_joints
        result["cannot tell"] = np.mean(controller.uncertain_flags)
    if result["up"] and command == (1, 0, 0):
        strides = np.reshape(
            foot_clearances[: len(foot_clearances) // window * window], (-1, window, len(feet))
        )
        result["lowest clearance"] = np.median(strides.max(1), 0).min()
        result["torque change"] = abs(np.diff(torques, axis=0)).mean()
    if result["up"] and command in ((0.5, 0, 0), (0, 0, 0)):
        result["highest RMS torque"] = np.sqrt(np.mean(np.square(torques), 0)).max()
    if result["up"] and not any(command):
        calf_torques = abs(np.mean(torques, 0))[[limb[-1] for limb in plant.kinematics.limbs]]
        result["lowest calf's fraction of the highest"] = calf_torques.min() / calf_torques.max()
        result["drift"] = np.linalg.norm(positions[-1] - positions[0])
    return result


def make_parser(description, suites):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("arguments", nargs="+", help=f"settings, and any of: {', '.join(suites)}")
    parser.add_argument("--peer", type=Path, help="a directory of rl_sar, or a TorchScript policy")
    parser.add_argument("--bullet", action="store_true", help="simulate in PyBullet")
    parser.add_argument("--trials", type=int, default=48)
    parser.add_argument("--verbose", action="store_true", help="print each trial")
    return parser


def load_trial_setup(args, suites):
    """Returns the simulator and the controller that the arguments select."""
    overrides = parse_pairs(
        [argument for argument in args.arguments if argument not in suites], ":="
    )
    settings = load_settings({"config": "go2", "noise": 1, "seed": 10_000} | overrides)
    robot = load_robot(settings.robot)
    simulator = Simulator(robot, settings)
    if args.bullet:
        from bullet_plant import BulletPlant

        simulator.plant = BulletPlant(robot)
    if not args.peer:
        return simulator, MbmrlController(settings)
    from peer_policies import load_peer

    return simulator, load_peer(args.peer, robot)


def summarize_results(results, label="up"):
    """Formats the count of trials with `up`, and each other value's mean and standard error."""
    summaries = [f"{sum(result['up'] for result in results)} of {len(results)} {label}"]
    for name in dict.fromkeys(name for result in results for name in result if name != "up"):
        values = [result[name] for result in results if name in result]
        standard_error = np.std(values, ddof=1) / len(values) ** 0.5 if len(values) > 1 else np.nan
        summaries.append(f"{name} {np.mean(values):.3f} ± {standard_error:.3f}")
    return ", ".join(summaries)


def get_trial_joint(joints, index):
    return joints[(index + index // len(joints)) % len(joints)]


def list_trials(suite, joints, count):
    """Returns each trial's command, initial faults, and faults after the warm-up."""
    if suite == "unseen":
        trials = [(command, change, {}) for command in COMMANDS for change in UNSEEN_CHANGES]
    elif suite in JOINT_GROUPS:
        groups = JOINT_GROUPS[suite](joints)
        trials = [(COMMANDS[0], {}, dict.fromkeys(group, 0)) for group in groups]
    else:
        commands = {"extremes": EXTREME_COMMANDS, "standing": [(0, 0, 0)]}.get(suite, COMMANDS)
        # 12 consecutive trials cover every joint, and 48 every pair of joint and command.
        trials = [
            (command, *FAULT_SUITES[suite](get_trial_joint(joints, index)))
            for index, command in zip(range(count), itertools.cycle(commands))
        ]
    return list(itertools.islice(itertools.cycle(trials), count))


def main():
    parser = make_parser(__doc__, SUITES)
    parser.add_argument("--varied", action="store_true", help="randomize the traits in each trial")
    parser.add_argument("--speed", type=float, help="command this forward speed in every trial")
    parser.add_argument("--by-joint", action="store_true", help="also summarize each joint")
    args = parser.parse_intermixed_args()
    simulator, controller = load_trial_setup(args, SUITES)
    joints = list(simulator.robot.joints)
    constant_faults = simulator.schedule[0]
    for suite in (argument for argument in args.arguments if argument in SUITES):
        results = []
        trials = list_trials(suite, joints, args.trials)
        for seed, (command, initial_faults, later_faults) in enumerate(
            trials, simulator.settings.seed
        ):
            rng = np.random.default_rng([seed, 2])
            command = command if args.speed is None else (args.speed, 0, 0)
            faults = constant_faults | initial_faults
            for trait in find_traits(simulator.plant.kinematics) if args.varied else ():
                faults |= sample_trait(trait, rng)
            duration = 60 if suite == "standing" else TRIAL_DURATION
            result = run_trial(simulator, controller, seed, command, faults, later_faults, duration)
            results.append(result)
            if args.verbose:
                values = {name: round(float(value), 3) for name, value in result.items()}
                print(initial_faults | later_faults, command, values)
        print(f"{suite}: {summarize_results(results)}", flush=True)
        for joint in joints if args.by_joint else ():
            rows = [row for i, row in enumerate(results) if get_trial_joint(joints, i) == joint]
            print(f"  {joint}: {summarize_results(rows)}")


if __name__ == "__main__":
    main()
