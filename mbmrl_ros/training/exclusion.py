"""Detection of the states in a bag that lack the nominal dynamics, to exclude from training."""

import mujoco
import numpy as np

from mbmrl_ros.analysis.events import read_diagnosed_joints
from mbmrl_ros.analysis.gaps import Gaps, merge_gaps
from mbmrl_ros.analysis.run import Run
from mbmrl_ros.analysis.series import compute_moving_mean, sample_texts
from mbmrl_ros.models.context import Context
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.robot.kinematics import Kinematics

HANGING_WINDOW = 1.0
"""Seconds over which ground contact is averaged: longer than a stride or a jump."""
MIN_LOAD_FRACTION = 0.4
"""Fraction of the robot's weight below which its legs do not count as carrying it."""
MAX_FOOT_CLEARANCE = 0.03
"""Height (m) up to which a foot counts as touching the ground."""
NORMAL_LIMITS = Context(strength=0.3, lock=0.4, offset=0.08, traits=np.inf)
"""The largest deviations from the nominal context that precede a fault's onset."""
DIAGNOSIS_LATENCY = 2.0
"""Seconds for which a fault may act before the estimate of its joint shows it."""


def find_excluded_states(run: Run, actions: np.ndarray) -> dict[str, np.ndarray]:
    """Returns a (states,) mask for each reason to exclude a state.

    A simulator's bag records its faults and when it hangs, so nothing is inferred for it.

    Args:
        run: The recorded run.
        actions: (states, joints) action that led to each state; NaN where it is unknown.
    """
    is_simulated = len(run.simulator.stamps) > 0
    gaps = merge_gaps(run.gaps["commands"], run.gaps["controller"], run.gaps["simulator"])
    masks = {}
    if not is_simulated:
        masks["hanging"] = _find_hanging_states(run, actions)
        masks["diagnosed fault"] = _find_faulty_states(run)
    poses = run.states.values[:, run.robot.layout.pose]
    if run.robot.pd and not run.robot.base:  # The model does not cover a robot that is getting up.
        tilt_cosines = 1 - 2 * np.square(poses[:, 4:6]).sum(1)
        masks["overturned"] = tilt_cosines < np.cos(run.robot.fall["pitch"])
    return masks | {"gap in the bag": gaps.get_mask(run.states.stamps)}


def compute_load_fraction(kinematics: Kinematics, state: np.ndarray, action: np.ndarray) -> float:
    """Returns the vertical force on the feet as a fraction of the robot's weight.

    It solves the legs' static equilibrium, so it is valid as a mean over a stride.

    Args:
        kinematics: The robot's kinematics.
        state: (values,) measured state.
        action: (joints,) active action, from -1 to 1.
    """
    robot = kinematics.robot
    model = kinematics.model
    data = kinematics.forward_kinematics(state)
    dofs = model.jnt_dofadr[kinematics.joints]
    rates = state[robot.layout.rates]
    mujoco.mj_comPos(model, data)
    mujoco.mj_comVel(model, data)
    mujoco.mj_passive(model, data)
    gravity = np.zeros(model.nv)
    mujoco.mj_rne(model, data, 0, gravity)
    torques = robot.limits * robot.drive.compute_torques(action, state[robot.layout.angles], rates)
    torques = torques + (data.qfrc_passive - gravity)[dofs] - model.dof_damping[dofs] * rates
    jacobians = np.zeros((len(kinematics.feet), 3, model.nv))
    for jacobian, foot in zip(jacobians, kinematics.feet, strict=True):
        mujoco.mj_jacGeom(model, data, jacobian, None, foot)
    joint_jacobian = jacobians.reshape(-1, model.nv)[:, dofs]
    forces = np.linalg.lstsq(joint_jacobian.T, -torques, rcond=0.02)[0]
    weight = model.body_mass.sum() * -model.opt.gravity[2]
    return float(forces[2::3].sum() / weight)


def _find_hanging_states(run: Run, actions: np.ndarray) -> np.ndarray:
    """Detects hanging from the foot height if that is measured, and otherwise from leg load."""
    kinematics = run.kinematics
    stamps, states = run.states
    window = run.robot.count_steps(HANGING_WINDOW)
    if run.robot.senses == "imu":
        loads = np.full(len(stamps), np.nan)
        for row in np.flatnonzero(np.isfinite(actions).all(1)):
            loads[row] = compute_load_fraction(kinematics, states[row], actions[row])
        is_hanging = compute_moving_mean(loads, window) < MIN_LOAD_FRACTION
    else:
        clearances = np.array([_compute_clearance(kinematics, state) for state in states])
        is_hanging = compute_moving_mean(clearances <= MAX_FOOT_CLEARANCE, window) == 0
    # The first means have too few samples. The margins cover the lifting and the lowering.
    end_stamps = stamps[window - 1 :][is_hanging[window - 1 :]]
    duration = round(HANGING_WINDOW * NANOSECONDS)
    return Gaps(end_stamps - 3 * duration // 2, end_stamps + duration // 2).get_mask(stamps)


def _compute_clearance(kinematics: Kinematics, state: np.ndarray) -> float:
    """Returns the height (m) of the lowest contact point above the ground."""
    points = kinematics.compute_contact_points(kinematics.forward_kinematics(state))
    return min(position[2] - radius for position, radius in points)


def _find_faulty_states(run: Run) -> np.ndarray:
    """Masks each diagnosed fault, from `DIAGNOSIS_LATENCY` before its estimate became abnormal."""
    stamps = run.states.stamps
    alarms = read_diagnosed_joints(run.controller)
    is_faulty = sample_texts(alarms, stamps) != ""
    metrics = run.controller
    normal_stamps = {}
    for joint in {joint for _, names in alarms for joint in names.split(",") if joint}:
        is_abnormal = (
            (abs(metrics.get_column(f"effectiveness/{joint}") - 1) > NORMAL_LIMITS.strength)
            | (metrics.get_column(f"lock/{joint}") > NORMAL_LIMITS.lock)
            | (abs(metrics.get_column(f"offset/{joint}")) > NORMAL_LIMITS.offset)
        )
        normal_stamps[joint] = np.append(stamps[0], metrics.stamps[~is_abnormal])
    for stamp, names in alarms:
        for joint in filter(None, names.split(",")):
            onset_index = max(0, int(np.searchsorted(normal_stamps[joint], stamp)) - 1)
            onset = normal_stamps[joint][onset_index]
            start_stamp = onset - round(DIAGNOSIS_LATENCY * NANOSECONDS)
            is_faulty[slice(*np.searchsorted(stamps, [start_stamp, stamp]))] = True
    return is_faulty
