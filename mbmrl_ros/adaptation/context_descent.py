"""The adaptation step for the context: a damped Gauss-Newton step.

The context is low-dimensional, so the step size α can be a matrix: the inverse of the damped
Hessian of the loss. Entries that the window does not observe keep their blended values, apart from
the L1 shrinkage towards θ*. So k sets how long an estimate persists without data.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mbmrl_ros.adaptation.descent import Descent
from mbmrl_ros.adaptation.lock_evidence import LockEvidence
from mbmrl_ros.config.groups import Control
from mbmrl_ros.jit.simd import compile_kernel
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.context import Context
from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.planning.planner import Model
from mbmrl_ros.utils.arrays import as_float32


@dataclass(frozen=True)
class ContextDescentConfig:
    """Tuning constants of `ContextDescent`. A `Context` holds one scalar for each of its parts.

    Errors and residuals are in multiples of the std that the error model predicts.

    Attributes:
        perturbations: Step sizes of the finite differences.
        step_stds: Expected size of one adaptation step. The damping is its inverse square.
        l1_weights: Loss per unit of distance from θ*: a sparsity prior, since faults are rare.
        auto_k_time_constants: Time constants (s) of the blend under `k:=auto`.
        recency_time_constant: Age (s) at which a transition has weight 1/e, so that a new fault
            soon outweighs older data. At least three periods are used.
        huber_threshold: Error above which the loss is linear.
        full_weight_joint_speed: Mean joint speed (rad/s) below which a transition's weight is
            reduced, because a stationary robot repeats the same small error at every step.
        min_transition_weight: Lower bound on that weight.
        residual_time_constant: Time constant (s) of the normalized residual's moving average.
        max_residual_error: Upper bound on one error's contribution to the normalized residual.
        confidence_threshold: Normalized residual above which all data is down-weighted.
    """

    perturbations: Context = Context(0.5, 1.0, 0.05, 0.5)  # noqa: RUF009
    step_stds: Context = Context(0.7, 0.3, 0.05, 0.2)  # noqa: RUF009
    l1_weights: Context = Context(8.0, 6.0, 150.0, 0.0)  # noqa: RUF009
    auto_k_time_constants: Context = Context(0.03, 0.03, 0.2, 0.4)  # noqa: RUF009
    recency_time_constant: float = 0.12
    huber_threshold: float = 1.5
    full_weight_joint_speed: float = 1.0
    min_transition_weight: float = 0.1
    residual_time_constant: float = 0.3
    max_residual_error: float = 10.0
    confidence_threshold: float = 1.3


CONFIG = ContextDescentConfig()
MAX_SOLVER_ITERATIONS = 30
"""Maximum number of coordinate descent passes over the context in one step."""
SOLVER_TOLERANCE = 1e-4
"""The solver stops once a pass changes every entry by less than this."""


class LinearizedLoss(NamedTuple):
    """The loss on each transition, newest first, with errors linearized in the context θ.

    One transition's loss is `weights` × (½ ‖`intercepts` + `jacobians` θ‖² + `linear_terms` θ).
    Errors are in multiples of the std that the error model predicts.

    Attributes:
        jacobians: The errors' derivatives, shape (transitions, coordinates, context size).
        intercepts: The linearized errors at θ = 0, shape (transitions, coordinates).
        linear_terms: The gradient of the predicted log std, and for the lock entries all the
            lock evidence, shape (transitions, context size).
        weights: Each transition's weight, shape (transitions,).
    """

    jacobians: np.ndarray
    intercepts: np.ndarray
    linear_terms: np.ndarray
    weights: np.ndarray


class ContextDescent(Descent):
    """Adapts the context. Its θ is a context vector, shape (context size,).

    Attributes:
        context_space: The layout of θ.
        lower: Lower bounds on θ.
        upper: Upper bounds on θ.
    """

    def __init__(self, checkpoint: Checkpoint, settings: Control) -> None:
        super().__init__(checkpoint, settings)
        space = self.dynamics.context_space
        self.context_space = space
        self.meta = space.nominal
        self.lower = space.lower
        self.upper = space.upper

        dt = self.dynamics.dt
        self._l1_weights = space.to_vector(CONFIG.l1_weights)
        self._damping = np.diag(space.to_vector(CONFIG.step_stds) ** -2)
        self._auto_k = np.exp(-dt / space.to_vector(CONFIG.auto_k_time_constants))
        ages = dt * np.arange(checkpoint.window)
        recency_time_constant = max(CONFIG.recency_time_constant, 3 * dt)
        self._recency_weights = as_float32(np.exp(-ages / recency_time_constant))
        self._residual_filter_steps = checkpoint.robot.count_steps(CONFIG.residual_time_constant)

        self._lock_mask = space.to_vector(Context(strength=0, lock=1, offset=0, traits=0))
        self._continuous_mask = 1 - self._lock_mask
        self._lock_evidence = LockEvidence(checkpoint)

        self._perturbation_sizes = space.to_vector(CONFIG.perturbations)
        self._range_centres = (self.lower + self.upper) / 2
        # Row 0 perturbs nothing, and row i + 1 perturbs entry i.
        self._perturbation_mask = np.eye(space.size + 1, space.size, -1, np.float32)

        error_shape = (checkpoint.window, self.dynamics.size)
        self._window = LinearizedLoss(
            jacobians=np.zeros((*error_shape, space.size), np.float32),
            intercepts=np.zeros(error_shape, np.float32),
            linear_terms=np.zeros((checkpoint.window, space.size), np.float32),
            weights=np.zeros(checkpoint.window, np.float32),
        )

    def observe(self, newest: Transition, theta: np.ndarray) -> None:
        """Adds `newest` to the window, and approximates the window's loss by one quadratic.

        The quadratic is expanded at `theta` with its locks rounded. The errors at that point
        determine the Huber weights.
        """
        window = self._window
        expansion_point = self.context_space.round_locks(theta)
        newest_loss = self._linearize_loss(newest, expansion_point)
        for buffer, value in zip(window, newest_loss, strict=True):
            buffer[1:] = buffer[:-1]
            buffer[0] = value

        errors = window.intercepts + window.jacobians @ expansion_point
        absolute_errors = abs(errors)
        clipped_errors = np.minimum(absolute_errors[0], CONFIG.max_residual_error)
        newest_residual = float(clipped_errors.sum()) / absolute_errors.shape[1]
        residual_change = newest_residual - self.normalized_residual
        self.normalized_residual += residual_change / self._residual_filter_steps
        confidence = min(1, CONFIG.confidence_threshold / self.normalized_residual) ** 2

        # The Huber loss as reweighted least squares: an outlier has weight threshold / |error|.
        transition_weights = self._recency_weights * window.weights
        numerators = transition_weights[:, None] * (confidence * CONFIG.huber_threshold)
        error_weights = (numerators / np.maximum(absolute_errors, CONFIG.huber_threshold)).ravel()

        jacobian = window.jacobians.reshape(len(error_weights), -1) * self._continuous_mask
        weighted_transpose = jacobian.T * error_weights
        # Lock evidence does not depend on the model alone, so its confidence is always 1.
        entry_confidences = np.maximum(confidence, self._lock_mask)
        linear_gradient = entry_confidences * (transition_weights @ window.linear_terms)
        self._expansion_point = expansion_point
        self._hessian = weighted_transpose @ jacobian
        self._gradient = weighted_transpose @ errors.ravel() + linear_gradient

    def step(self, theta: np.ndarray) -> np.ndarray:
        gradient = self._gradient + self._hessian @ (theta - self._expansion_point)
        damped_hessian = self._hessian + self._damping
        minimizer = _minimize_quadratic(
            theta, gradient, damped_hessian, self.meta, self._l1_weights, self.lower, self.upper
        )
        return theta - minimizer

    def compute_loss(self, theta: np.ndarray) -> float:
        """Returns the quadratic approximation of the window's loss, plus the L1 penalty."""
        displacement = theta - self._expansion_point
        quadratic_loss = displacement @ (self._gradient + self._hessian @ displacement / 2)
        l1_penalty = self._l1_weights @ abs(theta - self.meta)
        return float(quadratic_loss + l1_penalty)

    def compute_auto_k(self) -> np.ndarray:
        """Returns a constant k per entry: low for faults, which are abrupt, and high for traits."""
        return self._auto_k

    def model(self, theta: np.ndarray) -> Model:
        return Model(self.checkpoint.meta, theta)

    def _linearize_loss(self, transition: Transition, context: np.ndarray) -> LinearizedLoss:
        """Linearizes one transition's errors at `context`, by one finite difference per entry.

        A lock is binary, so its finite difference is taken of the whole loss. The fields of the
        result have no transition axis.
        """
        joints = self.dynamics.body.joints
        lock_entries = self.context_space.parts.lock
        # Each perturbation points towards the centre of its entry's range.
        perturbations = np.copysign(self._perturbation_sizes, self._range_centres - context)
        contexts = context + self._perturbation_mask * perturbations
        likelihood = self.error_evaluator.compute_likelihood(transition, contexts)
        jacobian, linear_terms, loss_gradient = [
            (values[1:] - values[0]).T / perturbations
            for values in (likelihood.errors, likelihood.log_std, likelihood.loss)
        ]
        intercepts = likelihood.errors[0] - jacobian @ context

        # A locked joint is unlocked only in the row that perturbs its lock.
        is_locked = context[lock_entries] > 0
        joint_losses = likelihood.coordinate_losses[:, joints]
        toggled_lock_losses = joint_losses[1:][lock_entries].diagonal()
        unlocked_losses = np.where(is_locked, toggled_lock_losses, joint_losses[0])
        joint_angles = transition.after.positions[0, joints]
        linear_terms[lock_entries] = self._lock_evidence.update_evidence(
            joint_angles, is_locked, loss_gradient[lock_entries], unlocked_losses
        )

        joint_velocities = transition.after.velocities[0, joints]
        mean_joint_speed = float(abs(joint_velocities).sum()) / len(joint_velocities)
        relative_speed = mean_joint_speed / CONFIG.full_weight_joint_speed
        weight = min(1, max(CONFIG.min_transition_weight, relative_speed))
        return LinearizedLoss(jacobian, intercepts, linear_terms, np.array(weight))


@compile_kernel
def _minimize_quadratic(
    start: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
    nominal: np.ndarray,
    l1_weights: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> np.ndarray:
    """Minimizes a quadratic plus an L1 penalty within bounds, by coordinate descent.

    Args:
        start: The initial θ. Every vector has shape (context size,).
        gradient: The quadratic's gradient at `start`.
        hessian: The quadratic's Hessian, shape (context size, context size).
        nominal: The θ at which the L1 penalty is 0.
        l1_weights: The penalty per unit of distance from `nominal`.
        lower: Lower bounds on θ.
        upper: Upper bounds on θ.

    Returns:
        The minimizing θ.
    """
    theta = start.copy()
    gradient = gradient.copy()
    for _ in range(MAX_SOLVER_ITERATIONS):
        max_change = 0.0
        for i in range(len(theta)):
            # A Newton step on entry i, then soft thresholding towards the nominal value.
            newton_deviation = theta[i] - gradient[i] / hessian[i, i] - nominal[i]
            threshold = l1_weights[i] / hessian[i, i]
            deviation = np.sign(newton_deviation) * max(0, abs(newton_deviation) - threshold)
            change = min(max(nominal[i] + deviation, lower[i]), upper[i]) - theta[i]
            if change != 0:
                theta[i] = theta[i] + change
                max_change = max(max_change, abs(change))
                for j in range(len(theta)):
                    gradient[j] += change * hessian[i, j]
        if max_change < SOLVER_TOLERANCE:
            break
    return theta
