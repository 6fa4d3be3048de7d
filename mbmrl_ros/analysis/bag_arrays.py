"""The result of `load_bag`: a recorded run as NumPy arrays."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mbmrl_ros.analysis.events import Event
from mbmrl_ros.analysis.run_analysis import Analysis
from mbmrl_ros.analysis.statistics import Episode


@dataclass(frozen=True, eq=False, repr=False)
class BagArrays:
    """One robot's run. Each array has one row per state, at the control rate.

    A value that the bag does not determine is NaN. The *directions* are forward (m/s) and, for a
    floating base, left (m/s) and yaw (rad/s), as in `cmd_vel`.

    Attributes:
        name: The bag's name, followed by the robot's namespace if it has one.
        settings: The settings that the nodes ran with.
        joints: The joint names, in the order of the arrays' columns.
        times: (steps,) seconds since the first state. They jump by 1 s or more between episodes.
        states: (steps, values) base pose, `angles`, base twist and `rates`. A planar base has x, z
            and pitch, and their rates. A floating base has x, y, z and a quaternion (w, x, y, z),
            and its linear and angular velocity in the base frame. For a robot with only an IMU,
            the base is the controller's estimate.
        angles: (steps, joints) joint angles in rad.
        rates: (steps, joints) joint velocities in rad/s.
        commands: (steps, joints) command computed from each state: torques in N·m, or a PD drive's
            target angles in rad.
        velocity: (steps, directions) base velocity. For a robot with only an IMU, it is the
            simulator's ground truth if the bag has that.
        cmd_vel: (steps, directions) commanded velocity. Zero in a task that takes no `cmd_vel`.
        rewards: (steps,) reward of the step that led to each state.
        fallen: (steps,) whether the robot has fallen.
        faults: (steps,) strings such as `bshin=0`: the simulator's faults, or else the diagnosed
            joints.
        diagnoses: (steps,) strings such as `bshin: dead (3% effective)`.
        metrics: A (steps,) array for each numeric key of `controller/metrics`, such as
            `error_adapted`.
        events: The fault changes, with `time`, `faults`, `noticed_after` and `recovered_after`.
        episodes: The episodes, with `steps`, `fell`, and the reward `before` and `after` the fault
            and in `total`.
        unknown: The statistics that the bag does not determine, as in `mbmrl analyze --json`.
    """

    name: str
    settings: dict[str, Any]
    joints: tuple[str, ...]
    times: np.ndarray
    states: np.ndarray
    angles: np.ndarray
    rates: np.ndarray
    commands: np.ndarray
    velocity: np.ndarray
    cmd_vel: np.ndarray
    rewards: np.ndarray
    fallen: np.ndarray
    faults: np.ndarray
    diagnoses: np.ndarray
    metrics: dict[str, np.ndarray]
    events: list[Event]
    episodes: list[Episode]
    unknown: list[str]

    @classmethod
    def from_analysis(cls, analysis: Analysis) -> Self:
        """Collects the arrays of an analysed run."""
        run = analysis.run
        robot = run.robot
        setpoints = robot.drive.to_setpoint(analysis.actions)
        return cls(
            name=run.name,
            settings=run.settings,
            joints=tuple(robot.joints),
            times=analysis.columns["time"],
            states=analysis.states,
            angles=analysis.states[:, robot.layout.angles],
            rates=analysis.states[:, robot.layout.rates],
            commands=setpoints.position if robot.pd else setpoints.effort,
            velocity=analysis.planar_velocities,
            cmd_vel=analysis.cmd_vel,
            rewards=analysis.columns["reward"],
            fallen=analysis.is_fallen,
            faults=analysis.faults,
            diagnoses=analysis.diagnoses,
            metrics=analysis.metrics,
            events=analysis.events,
            episodes=analysis.episodes,
            unknown=analysis.unknown_keys,
        )

    def __repr__(self) -> str:
        return f"<BagArrays {self.name}: {len(self.times)} states, {self.times[-1]:.1f} s>"
