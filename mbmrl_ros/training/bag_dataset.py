"""Conversion of recorded bags to a replay buffer."""

import sys
from collections import Counter
from collections.abc import Iterable

import numpy as np

from mbmrl_ros.analysis.motion import compute_centred_states, infer_actions
from mbmrl_ros.analysis.plausibility import check_velocities
from mbmrl_ros.analysis.run import Run
from mbmrl_ros.analysis.series import sample_texts
from mbmrl_ros.config import topics
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.context import ContextSpace, find_traits
from mbmrl_ros.models.estimator import FRAME_COUNT
from mbmrl_ros.robot.description import compute_action_scale
from mbmrl_ros.robot.faults import parse_faults
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.state import State
from mbmrl_ros.tasks import Task
from mbmrl_ros.training.exclusion import find_excluded_states
from mbmrl_ros.training.replay_buffer import ReplayBuffer
from mbmrl_ros.utils.errors import BagError

MIN_TRANSITIONS = 500
UNMODELLED_FAULTS = ("push", "hanging", "frozen", "backlash", "brake", "fade", "intermittent")
"""Faults that the context cannot represent. Steps under them are excluded."""


def make_bag_dataset(
    runs: Iterable[Run], task: Task, checkpoint: Checkpoint | None, has_actor_critic: bool
) -> ReplayBuffer:
    """Returns the usable transitions of `runs`, and reports the excluded ones on stderr.

    Args:
        runs: Recorded runs of the task's robot.
        task: The task and the robot to train for.
        checkpoint: The checkpoint to fine-tune, if any. It defines the context.
        has_actor_critic: Whether a new model gets an actor-critic, and so traits in its context.

    Raises:
        BagError: If a run is implausible or of another robot, or too few transitions remain.
    """
    robot = task.robot
    traits = find_traits(Kinematics(robot)) if has_actor_critic else ()
    contexts = checkpoint.dynamics.context_space if checkpoint else ContextSpace(robot, traits)
    excluded_counts: Counter[str] = Counter()
    dataset = ReplayBuffer.from_parts(
        [_convert_run(run, task, checkpoint, contexts, excluded_counts) for run in runs]
    )
    reasons = ", ".join(
        f"{reason}: {count * robot.dt:.1f} s" for reason, count in (+excluded_counts).items()
    )
    summary = f"excluded {excluded_counts.total()} transitions ({reasons})"
    if dataset.transition_count < MIN_TRANSITIONS:
        hint = f"; {summary}; record more of the healthy robot on the ground" if reasons else ""
        raise BagError(
            f"the bags hold {dataset.transition_count} transitions of {robot.dt} s "
            f"with known commands; training needs at least {MIN_TRANSITIONS}{hint}"
        )
    if reasons:
        print(f"{summary}; {dataset.transition_count} remain", file=sys.stderr)
    return dataset


def _convert_run(
    run: Run,
    task: Task,
    checkpoint: Checkpoint | None,
    contexts: ContextSpace,
    excluded_counts: Counter[str],
) -> ReplayBuffer:
    """Returns the rows of `run`, and adds its excluded transitions to `excluded_counts`."""
    robot = task.robot
    if (run.robot.joints, run.robot.dt) != (robot.joints, robot.dt):
        raise BagError(f"{run.name} was recorded on {run.robot.name}; give its config or robot")
    check_velocities(run)
    actions = infer_actions(run)
    context = _encode_recorded_faults(run, contexts)
    scaled_actions = compute_action_scale(run.robot, robot) * actions
    states = compute_centred_states(run, checkpoint, scaled_actions)
    is_excluded = np.isnan(actions[:, 0])
    masks = find_excluded_states(run, actions)
    masks["simulated hanging, push or other unmodelled fault"] = np.isnan(context[:, 0])
    for reason, mask in masks.items():
        excluded_counts[reason] += int((mask & ~is_excluded).sum())
        is_excluded |= mask
    rows = np.arange(len(actions))
    age = rows - np.maximum.accumulate(rows * is_excluded)
    if robot.senses == "imu":  # The estimator needs a history of FRAME_COUNT steps.
        age = (age - FRAME_COUNT).clip(0)
    context = np.where(is_excluded[:, None], contexts.nominal, context)
    return ReplayBuffer(*states, context, _reconstruct_memories(run, task, states), age, 0 * age)


def _encode_recorded_faults(run: Run, contexts: ContextSpace) -> np.ndarray:
    """Returns each state's context from a simulator's joint faults; NaN if one is unmodelled.

    The traits stay nominal, so the model learns any other change as a property of the robot.
    """
    fault_texts = sample_texts(run.simulator.changes, run.states.stamps)
    context_by_text = {}
    for text in set(fault_texts):
        faults = parse_faults(text, run.robot)
        context = contexts.encode_faults(faults)
        context[contexts.parts.traits] = 0
        if any(name.rpartition(".")[2] in UNMODELLED_FAULTS for name in faults):
            context[:] = np.nan
        context_by_text[text] = context
    return np.array([context_by_text[text] for text in fault_texts])


def _reconstruct_memories(run: Run, task: Task, states: State) -> np.ndarray:
    """Returns the (states, memory size) task memory, from `states` and the recorded commands."""
    metrics = run.controller.get_series()
    memories = np.zeros((len(states.action), task.memory_size))
    for row, action in enumerate(states.action[1:], 1):
        memory = task.remember(memories[row - 1], action)
        memories[row] = task.record_state(memory, states.select_rows(row - 1))
    for axis, key in enumerate(topics.CMD_VEL_KEYS):
        if key in metrics:
            memories[:, axis] = np.nan_to_num(metrics[key].sample_hold(run.states.stamps)[:, 0])
    return memories
