"""Checks that a custom task computes the same values when traced as it does with NumPy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mbmrl_ros.jit.program import Program
from mbmrl_ros.jit.trace_errors import annotate_trace_error
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.robot.state import State
from mbmrl_ros.tasks import Step, Task
from mbmrl_ros.utils.arrays import Array, as_float32, concatenate
from mbmrl_ros.utils.errors import TracingError

BATCH_SHAPE = (16, 2)
"""Samples and steps in the random test batch."""
TOLERANCE = 1e-3
"""Relative and absolute tolerance of the comparison."""

type MethodCall = Callable[[Task, Step], Array]

METHOD_CALLS: dict[str, MethodCall] = {
    "speed": lambda task, step: task.speed(step.motion.positions, _get_planar_velocity(task, step)),
    "reward": lambda task, step: Task.objective(task, step, abs(step.action)),
    "objective": lambda task, step: task.objective(step, abs(step.action)),
    "inputs": lambda task, step: concatenate([step.memory, *task.inputs(step.motion, step.memory)]),
    "remember": lambda task, step: task.remember(step.memory, step.action),
    "compute_survival": lambda task, step: task.compute_survival(step.motion),
}
"""The task methods that rollouts call. Callees come first, so that an error names its source."""


def validate_task(task: Task, dynamics: Dynamics) -> None:
    """Compares the task's traced results on a random batch with NumPy's on each step alone.

    Raises:
        TracingError: If a method cannot be traced, or its results differ.
    """
    joint_count = len(task.robot.joints)
    rng = np.random.default_rng(0)
    sizes = (task.memory_size, joint_count, joint_count, *dynamics.state_sizes)
    batch = [as_float32(rng.uniform(-1, 1, (*BATCH_SHAPE, size))) for size in sizes]
    for name, method_call in METHOD_CALLS.items():
        evaluate = partial(_evaluate_method, method_call, task, dynamics)
        with np.errstate(all="ignore"):
            (traced,) = Program(evaluate)(*batch)
            with annotate_trace_error():
                expected = [
                    evaluate(*(array[index].copy() for array in batch))[0]
                    for index in np.ndindex(BATCH_SHAPE)
                ]
        if traced.size != np.size(expected) or not np.allclose(
            traced.ravel(), np.ravel(expected), TOLERANCE, TOLERANCE, equal_nan=True
        ):
            raise TracingError(
                f"{type(task).__name__}.{name} gives other values when it is traced for many steps "
                "than for one; work on the last axis, as in x[..., 0] and x.sum(-1), "
                "and depend on no mutable state other than the arguments"
            )


def _evaluate_method(
    method_call: MethodCall,
    task: Task,
    dynamics: Dynamics,
    memory: Array,
    action: Array,
    applied_torques: Array,
    *state: Array,
) -> list[Array]:
    motion = dynamics.compute_motion(State(*state))
    return [method_call(task, Step(memory, action, applied_torques, motion))]


def _get_planar_velocity(task: Task, step: Step) -> Array:
    return step.motion.velocities[..., task.body.travel]
