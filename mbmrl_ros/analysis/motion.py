"""Reconstructs what a bag does not record: the applied actions, and a base without odometry."""

import numpy as np

from mbmrl_ros.analysis.run import Run
from mbmrl_ros.control.delay import DELAYS, MAX_DELAY, get_delay_weights
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.robot.description import LAG_KEYS, compute_action_scale
from mbmrl_ros.robot.state import State
from mbmrl_ros.sensors.decimation import is_one_step
from mbmrl_ros.sensors.odometry import integrate_odometry
from mbmrl_ros.sensors.state_estimation import StateEstimator
from mbmrl_ros.utils.arrays import as_float32
from mbmrl_ros.utils.errors import BagError

MAX_COMMAND_AGE_STEPS = 10
"""Steps for which a command is assumed to stay active if no newer one was recorded."""


def infer_actions(run: Run) -> np.ndarray:
    """Returns the action that led to each state, under the delay that best fits the run.

    Returns:
        (states, joints) actions from -1 to 1; NaN after a gap or where the command is unknown.
    """
    stamps, states = run.states
    period = run.robot.period
    max_age = MAX_COMMAND_AGE_STEPS * period
    lagged_actions = np.array(
        [
            run.actions.sample_hold(stamps - lag * period - period // 2, max_age)
            for lag in range(MAX_DELAY + 1)
        ]
    )
    is_consecutive = is_one_step(np.diff(stamps, prepend=stamps[0]), period)
    rows = np.flatnonzero(is_consecutive & np.isfinite(lagged_actions).all((0, 2)))
    actions = np.full(lagged_actions.shape[1:], np.nan)
    if len(rows):
        previous_states = states[rows - 1]
        rate_changes = (states[rows] - previous_states)[:, run.robot.layout.rates]
        # The model includes the plant's own lags, and with them any fraction of a step.
        lags = sum(run.robot.plant.get(name, 0) for name in LAG_KEYS) / run.robot.dt
        delays = np.arange(MAX_DELAY + 1) if lags else DELAYS
        candidates, effective_candidates = (
            np.tensordot(get_delay_weights(values), lagged_actions[:, rows], 1)
            for values in (delays, np.minimum(delays + lags, MAX_DELAY))
        )
        fit_errors = [
            _compute_fit_error(previous_states[:, 1:], candidate, rate_changes)
            for candidate in effective_candidates
        ]
        actions[rows] = candidates[np.argmin(fit_errors)]
    return actions


def compute_centred_states(run: Run, checkpoint: Checkpoint | None, actions: np.ndarray) -> State:
    """Returns the run's states in the model's coordinates, with one row per state.

    Args:
        run: The recorded run.
        checkpoint: Provides the state estimator. Required for a robot with only an IMU.
        actions: (states, joints) result of `infer_actions`, scaled to the reach of `checkpoint`.
    """
    finite_actions = as_float32(np.nan_to_num(actions))[:, None]
    states = [
        run.kinematics.to_centred(state)._replace(action=action)
        for state, action in zip(run.states.values, finite_actions, strict=True)
    ]
    if run.robot.senses == "imu":
        if checkpoint is None:
            raise BagError(f"{run.name} has no odometry, so it needs a checkpoint's estimator")
        estimator = StateEstimator(run.robot, checkpoint)
        is_after_gap = np.isnan(actions[:, :1])
        steps = zip(states, finite_actions, is_after_gap, strict=True)
        states = [estimator.estimate_state(*step) for step in steps]
    return State(*map(np.concatenate, zip(*states, strict=True)))


def compute_full_states(run: Run) -> np.ndarray:
    """Returns (states, values) measured states, with an estimated base if there is only an IMU."""
    robot = run.robot
    stamps, states = run.states
    if robot.senses != "imu":
        return states
    if run.estimates is None:
        checkpoint = load_checkpoint(run.checkpoint, robot)
        actions = compute_action_scale(robot, checkpoint.robot) * infer_actions(run)
        estimates = compute_centred_states(run, checkpoint, actions)
        return integrate_odometry(robot, states[0], estimates, robot.dt)
    states = states.copy()
    base_columns = np.r_[robot.layout.pose, robot.layout.twist]
    sample_stamps = np.maximum(stamps + robot.period // 2, run.estimates.stamps[0])
    states[:, base_columns] = run.estimates.sample_hold(sample_stamps)[:, base_columns]
    return states


def compute_base_motion(run: Run, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Computes the positions and planar velocities of `Kinematics.to_centred` for many states.

    Args:
        run: Provides the robot and its kinematics.
        states: (states, values) measured states.

    Returns:
        (states, coordinates) centred positions in m and rad, with a horizontal position of zero,
        and (states, directions) planar velocities in m/s and rad/s.
    """
    robot = run.robot
    layout = robot.layout
    if robot.base:
        positions, velocities = np.hsplit(states, 2)
        previous_x, current_x = (
            np.fromiter((run.kinematics.compute_centre_of_mass(row)[0] for row in rows), float)
            for rows in (positions - robot.dt * velocities, positions)
        )
        planar_velocities = (current_x - previous_x)[:, None] / robot.dt
    else:
        bases = map(robot.body.to_centred, states[:, layout.pose], states[:, layout.twist])
        poses, twists = np.fromiter(bases, (float, (2, robot.body.size))).swapaxes(0, 1)
        positions = np.hstack([poses, states[:, layout.angles]])
        planar_velocities = twists[:, robot.body.travel]
    # Rounding to float32 reproduces the controller's values exactly.
    positions = as_float32(positions).astype(float)
    planar_velocities = as_float32(planar_velocities).astype(float)
    positions[:, : min(2, robot.body.TRAVEL_SIZE)] = 0
    return positions, planar_velocities


def _compute_fit_error(states: np.ndarray, actions: np.ndarray, rate_changes: np.ndarray) -> float:
    """Returns the mean absolute residual of a linear model of the joint velocity changes.

    The actions under the true delay minimise it.
    """
    inputs = np.hstack([states, actions, np.ones((len(states), 1))])
    coefficients = np.linalg.lstsq(inputs, rate_changes, rcond=None)[0]
    return float(abs(inputs @ coefficients - rate_changes).mean())
