"""Fault events and false alarms, and the functions that read them from a run's metrics."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mbmrl_ros.analysis.metrics import Metrics
from mbmrl_ros.analysis.series import TextChanges
from mbmrl_ros.control.diagnosis import parse_diagnosed_joints
from mbmrl_ros.robot.faults import ROBOT_FAULTS, parse_fault_names

RECOVERY_DURATION = 1.0
"""Seconds for which a robot must track its target velocity to count as recovered."""
COASTING_DURATION = 3.0
"""Seconds for which momentum can mask a fault. A slowdown within them requires a recovery."""


@dataclass(frozen=True)
class Event:
    """A change of faults. A delay of None means never, unless its name is in `unknown`.

    Attributes:
        time: Seconds since the run's first state; NaN if unknown.
        faults: The faults after the change, or `none`.
        noticed_after: Seconds until the diagnosis named exactly the faulty joints.
        diagnosis: The most frequent diagnosis until the next change.
        recovered_after: Seconds until the robot tracked its target velocity again.
        unknown: The names of the fields that the bag does not determine, such as across a gap.
    """

    time: float
    faults: str
    noticed_after: float | None
    diagnosis: str
    recovered_after: float | None
    unknown: tuple[str, ...] = ()


@dataclass(frozen=True)
class FalseAlarm:
    """The start of a diagnosis of a healthy `joint`, `time` seconds after the first state."""

    time: float
    joint: str


def read_true_faults(simulator: Metrics, episode_starts: np.ndarray) -> TextChanges:
    """Returns the changes of the simulator's faults.

    The faults of an episode's first step are backdated to its first state, which is seconds
    earlier if a guard has to stand the robot up.

    Args:
        simulator: The simulator's metrics.
        episode_starts: (episodes,) stamp (ns) of each episode's first state.
    """
    step_stamps = simulator.stamps
    episode_starts = episode_starts[episode_starts <= step_stamps[-1]]
    first_steps = step_stamps[np.searchsorted(step_stamps, episode_starts)]
    backdated = dict(zip(first_steps.tolist(), episode_starts.tolist(), strict=True))
    return [(backdated.get(stamp, stamp), faults) for stamp, faults in simulator.changes]


def read_diagnosed_joints(controller: Metrics) -> TextChanges:
    """Returns the changes of the diagnosed joints, as comma-separated names."""
    changes = [
        (stamp, ",".join(parse_diagnosed_joints(diagnosis)))
        for stamp, diagnosis in controller.changes
    ]
    return [
        (stamp, joints)
        for (_, previous_joints), (stamp, joints) in pairwise([(0, ""), *changes])
        if joints != previous_joints
    ]


def parse_faulty_joints(faults: str) -> set[str]:
    """Returns the joints in a fault string. Changes of inertia and friction are not faults."""
    names = (fault.partition("=")[0] for fault in faults.split(","))
    joint_faults = (name for name in names if name.rpartition(".")[2] not in ROBOT_FAULTS)
    return parse_fault_names(",".join(joint_faults))


def find_modal_diagnosis(diagnoses: np.ndarray) -> str:
    """Returns the most frequent of (steps,) `diagnoses`, without the values in parentheses."""
    counts: Counter[str] = Counter()
    for diagnosis, count in Counter(diagnoses).items():
        counts[re.sub(r" \(.*?\)", "", diagnosis)] += count
    return max(counts, key=counts.__getitem__, default="")


def compute_recovery_time(
    is_tracking: np.ndarray, is_fallen: np.ndarray, dt: float
) -> float | None:
    """Returns the seconds until sustained tracking with no later fall, or None if there is none.

    Args:
        is_tracking: (steps,) result of `Task.keeps_up`. The first row precedes the fault.
        is_fallen: (steps,) whether the robot has fallen.
        dt: The control period in s.
    """
    step_count = len(is_fallen)
    has_later_fall = np.logical_or.accumulate(is_fallen[::-1])[::-1]
    failed_rows = np.flatnonzero(~is_tracking | has_later_fall)
    starts = np.append(0, failed_rows + 1)
    ends = np.append(failed_rows, step_count)
    may_be_coasting = (starts == 0) & (ends < step_count)
    required_durations = np.where(may_be_coasting, COASTING_DURATION, RECOVERY_DURATION)
    recovered_rows = starts[(ends - starts) * dt >= required_durations]
    return float(recovered_rows[0] * dt) if len(recovered_rows) else None
