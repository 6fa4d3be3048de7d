"""Second-order MAML: learns θ*, and optionally α, so that equations 5 and 6 predict well.

It applies to a model without an actor-critic, all of whose weights adapt. That model always reads
the nominal context.
"""

import torch

from mbmrl_ros.adaptation.blend import blend_step
from mbmrl_ros.config.groups import Training
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.models.network import Weights
from mbmrl_ros.training.fitting import sample_recent_rows, select_rows_by_age
from mbmrl_ros.training.replay_buffer import ReplayBuffer
from mbmrl_ros.utils.errors import SettingError

TASKS_PER_BATCH = 16
LEARNING_RATE = 2e-3
PRETRAINED_LEARNING_RATE = 2e-5
"""For a θ* that supervised fitting has already made accurate."""
STEP_SIZE_LEARNING_RATE = 0.05


class MetaLearner:
    """Updates `meta_weights` (θ*) in place. `step_sizes` (α) default to the setting `step_size`."""

    def __init__(
        self, meta_weights: Weights, settings: Training, step_sizes: Weights | None
    ) -> None:
        self.meta_weights = meta_weights
        self.settings = settings
        step_sizes = step_sizes or meta_weights.map(
            lambda tensor: torch.full_like(tensor, settings.step_size)
        )
        self.log_step_sizes = step_sizes.map(
            lambda tensor: tensor.clamp(min=1e-9).log().requires_grad_(settings.learn_step_sizes)
        )
        self.optimizer = torch.optim.Adam(
            [{"params": list(meta_weights)}, {"params": list(self.log_step_sizes)}],
            betas=(0.9, 0.99),
            eps=1e-12,
        )

    @property
    def step_sizes(self) -> Weights:
        """α for each weight."""
        return self.log_step_sizes.map(torch.exp)

    def train_round(
        self, dynamics: Dynamics, replay_buffer: ReplayBuffer, rate_scale: float
    ) -> None:
        """Applies `meta_updates` updates, with the learning rates multiplied by `rate_scale`."""
        sequence_length = 2 * self.settings.window
        end_rows = select_rows_by_age(replay_buffer, sequence_length)
        if not len(end_rows):
            raise SettingError(f"meta-training needs {sequence_length} consecutive transitions")
        weight_rate = PRETRAINED_LEARNING_RATE if self.settings.fit_updates else LEARNING_RATE
        learning_rates = (weight_rate, STEP_SIZE_LEARNING_RATE)
        for group, learning_rate in zip(self.optimizer.param_groups, learning_rates, strict=True):
            group["lr"] = learning_rate * rate_scale

        row_offsets = torch.arange(1 - sequence_length, 1, device=end_rows.device)
        parameters = [*self.meta_weights, *self.log_step_sizes]
        for _ in range(self.settings.meta_updates):
            rows = sample_recent_rows(end_rows, TASKS_PER_BATCH)[:, None] + row_offsets
            self.optimizer.zero_grad()
            self._compute_loss(dynamics, replay_buffer, rows).backward()
            if torch.nn.utils.clip_grad_norm_(parameters, 10.0).isfinite():
                self.optimizer.step()

    def _compute_loss(
        self, dynamics: Dynamics, replay_buffer: ReplayBuffer, rows: torch.Tensor
    ) -> torch.Tensor:
        """Adapts on the first M transitions of each task, and returns the loss on the next K."""
        contexts = dynamics.context_space
        nominal_context = contexts.split(contexts.nominal.expand(*rows.shape, -1))
        tasks = dynamics.make_batch(replay_buffer.get_transitions(rows), nominal_context)
        support = tasks.select_rows(slice(self.settings.window))
        query = tasks.select_rows(slice(self.settings.window, None))
        step_sizes = self.step_sizes
        adapted_weights = blend_step(
            self.meta_weights,
            self.meta_weights,
            0,
            lambda weights: step_sizes * dynamics.compute_gradient(weights, support),
        )
        return dynamics.compute_loss(query.compute_errors(adapted_weights)).mean()
