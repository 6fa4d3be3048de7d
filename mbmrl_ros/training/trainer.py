"""The training loop: rounds of collection and learning, each saved so that a run can resume."""

import hashlib
import io
import math
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import loky
import numpy as np
import torch

from mbmrl_ros.config import Settings
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.storage import save_checkpoint
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.training.actor_critic_trainer import ActorCriticTrainer
from mbmrl_ros.training.collection import (
    CollectionJob,
    CollectionResult,
    EpisodeMetrics,
    average_metrics,
)
from mbmrl_ros.training.fine_tuning import FineTuner
from mbmrl_ros.training.learner import Learner
from mbmrl_ros.training.replay_buffer import ReplayBuffer, release_memory
from mbmrl_ros.training.soap import Soap
from mbmrl_ros.utils.arrays import to_numpy
from mbmrl_ros.utils.errors import CheckpointError, SettingError
from mbmrl_ros.utils.files import write_atomically
from mbmrl_ros.utils.pool import open_worker_pool

FINE_TUNING_RATE_SCALE = 0.3
FINAL_ROUND_FRACTION = 1 / 8
"""Actor-critic updates while the final networks train, as a fraction of all rounds' updates."""
RECENT_STATE_COUNT = 10_000
"""Number of latest states from which a moving initial state is sampled."""
CANDIDATE_STATE_COUNT = 4
"""A moving initial state is the fastest of this many samples."""
MAX_THREADS = 4
"""The networks are too small to benefit from more threads."""
MAX_PPO_THREADS = 8
"""PPO's batches are larger, and its simulator runs on these threads too."""


class Pools(NamedTuple):
    """The executors of a training.

    Attributes:
        thread: Waits for the actor-critic and its episodes while the main thread fits the model.
        actor_critic: One process, so that no other worker loads torch.
        collectors: Processes for collecting episodes, or None if no core is left for them.
    """

    thread: Executor
    actor_critic: Executor
    collectors: Executor | None


class Trainer:
    """Trains a checkpoint, and resumes an interrupted run with the same `output_path`.

    In each round this process collects the planner's episodes and fits the model. Meanwhile a
    worker trains the actor-critic in the previous round's model, and runs the policy's episodes.
    With `ppo_steps`, `train_policies` trains the actor-critic first, and the rounds keep it fixed.

    Args:
        robot: The robot to train for.
        settings: All settings.
        output_path: Checkpoint file to write. It must not exist.
        initial_checkpoint: Checkpoint to fine-tune, or None to start from random weights.
        dataset: Recorded data to train on, or None to collect episodes in the simulator.

    Attributes:
        curve: The learning curve, with one point for each completed round.
        policy_curve: The same for the rounds of `train_policies`.
        latest_path: Holds the checkpoint of the last completed round, until the training ends.
    """

    def __init__(
        self,
        robot: Robot,
        settings: Settings,
        output_path: Path,
        initial_checkpoint: Checkpoint | None = None,
        dataset: ReplayBuffer | None = None,
    ) -> None:
        if output_path.exists():
            raise CheckpointError(f"{output_path} exists already; choose another --out")
        if settings.guide and not settings.guide_updates:
            raise SettingError("guide is true, so guide_updates must be at least 1")
        output_path.parent.mkdir(parents=True, exist_ok=True)
        self.settings = settings
        self.output_path = output_path
        self.curve: list[dict[str, Any]] = []
        self.policy_curve: list[dict[str, Any]] = []
        self._policy_state: dict[str, Any] | None = None
        self._initial_checkpoint = initial_checkpoint
        self._replay_buffer = dataset
        self._is_offline = dataset is not None
        self._learner = (
            FineTuner(robot, settings, initial_checkpoint)
            if dataset
            and initial_checkpoint
            and initial_checkpoint.has_actor_critic
            and settings.guide
            else Learner(robot, settings, initial_checkpoint, self._is_offline)
        )
        self.robot = self._learner.robot
        self._provenance = {
            "settings": {key: value for key, value in asdict(settings).items() if key != "device"},
            "start": initial_checkpoint and initial_checkpoint.digest,
            "bags": dataset and hashlib.sha256(dataset.positions.tobytes()).hexdigest(),
        }
        self.latest_path = output_path.with_stem(f"{output_path.stem}_latest")
        self._resume_path = output_path.with_name(f"{output_path.name}.resume")
        if self._resume_path.exists():
            self._load_progress()
        elif self.latest_path.exists():
            raise CheckpointError(
                f"{self.latest_path} exists already, and training would replace it; "
                "move it, or choose another --out"
            )

    @property
    def needs_policy_training(self) -> bool:
        """Whether `train_policies` has rounds left."""
        return self._learner.uses_ppo and len(self.policy_curve) < self.settings.rounds

    def train_policies(self) -> Iterator[dict[str, Any]]:
        """Runs the remaining rounds of PPO, and yields each one's point of `policy_curve`."""
        round_count = self.settings.rounds
        torch.set_num_threads(min(loky.cpu_count(), MAX_PPO_THREADS))
        self._seed_round(-1)
        trainer = self._learner.make_policy_trainer()
        if self._policy_state:
            trainer.restore_state(self._policy_state)
        for index in range(len(self.policy_curve), round_count):
            start_time = time.monotonic()
            self._seed_round(-2 - index)
            metrics = trainer.train_round(index)
            self.policy_curve.append(metrics | {"seconds": time.monotonic() - start_time})
            self._learner.ppo_networks = trainer.get_networks()
            self._policy_state = trainer.get_state() if self.needs_policy_training else None
            self._save_progress()
            yield self.policy_curve[-1]

    def run(self) -> Iterator[dict[str, Any]]:
        """Yields each round's point of the learning curve, then writes the checkpoint."""
        if self.needs_policy_training:
            list(self.train_policies())
        core_count = loky.cpu_count()
        thread_count = core_count if self._learner.uses_ppo else max(1, core_count // 2)
        torch.set_num_threads(min(thread_count, MAX_THREADS))
        trains_actor_critic = self._learner.trains_actor_critic
        # The workers are killed first on exit, which ends the thread that waits for them.
        with (
            ThreadPoolExecutor(1) as thread_pool,
            open_worker_pool(1) as actor_critic_pool,
            open_worker_pool(max(1, core_count - trains_actor_critic)) as collector_pool,
        ):
            has_idle_core = core_count > 1 + trains_actor_critic
            pools = Pools(thread_pool, actor_critic_pool, collector_pool if has_idle_core else None)
            for index in range(len(self.curve), self.settings.rounds):
                start_time = time.monotonic()
                metrics = self._run_round(index, pools)
                self.curve.append(metrics | {"seconds": time.monotonic() - start_time})
                self._save_progress()
                save_checkpoint(self._make_checkpoint(), self.latest_path)
                yield self.curve[-1]
            self._train_final_networks(actor_critic_pool)
        save_checkpoint(self._make_checkpoint(), self.output_path)
        self.latest_path.unlink(missing_ok=True)
        self._resume_path.unlink()

    @property
    def replay_buffer(self) -> ReplayBuffer:
        """All data so far."""
        if self._replay_buffer is None:
            raise LookupError("the replay buffer is empty before the first round")
        return self._replay_buffer

    def _make_checkpoint(self) -> Checkpoint:
        metadata = self._provenance | {"curve": self.curve}
        return self._learner.make_checkpoint(metadata)

    def _compute_rate_scale(self, round_index: int) -> float:
        """Returns the factor on a round's learning rates."""
        scale = min(1, 0.1 + 1.8 * (1 - (round_index + 1) / self.settings.rounds))
        return scale * FINE_TUNING_RATE_SCALE if self._initial_checkpoint else scale

    def _seed_round(self, round_index: int) -> np.random.Generator:
        """Seeds torch and returns a generator, so that a resumed run draws the same numbers.

        The rounds of PPO have negative indices.
        """
        rng = np.random.default_rng([self.settings.seed, round_index % 2**32])
        torch.manual_seed(rng.integers(2**31))
        return rng

    def _run_round(self, index: int, pools: Pools) -> dict[str, Any]:
        """Runs the round with the given `index`, and returns its metrics."""
        learner = self._learner
        rng = self._seed_round(index)
        jobs = self._make_collection_jobs(rng)
        future = None
        if index and learner.trains_actor_critic:
            trainer = learner.make_actor_critic_trainer(
                self.replay_buffer, self._compute_rate_scale(index - 1), rng.spawn(1)[0]
            )
            policy_jobs = [job for job in jobs if not job.uses_planner]
            jobs = [job for job in jobs if job.uses_planner]
            future = pools.thread.submit(_train_and_collect, pools, trainer, policy_jobs)

        episode_metrics = self._add_episodes(_run_jobs(pools.collectors, jobs))
        model_error = learner.train_round(self.replay_buffer, self._compute_rate_scale(index))
        if future:
            optimizers, results = future.result()
            learner.set_actor_critic(*optimizers)
            episode_metrics += self._add_episodes(results)
        return {
            "steps": self.replay_buffer.transition_count,
            **average_metrics(episode_metrics),
            "model_error": model_error,
        }

    def _train_final_networks(self, pool: Executor) -> None:
        """Trains the networks that depend on the final model, the actor-critic in a worker."""
        learner = self._learner
        round_count = self.settings.rounds
        rng = self._seed_round(round_count)
        future = None
        if learner.trains_actor_critic:
            trainer = learner.make_actor_critic_trainer(
                self.replay_buffer,
                self._compute_rate_scale(round_count - 1),
                rng,
                math.ceil(FINAL_ROUND_FRACTION * round_count),
            )
            future = pool.submit(trainer.train_round)
        learner.train_final_networks(self.replay_buffer)
        if future:
            learner.set_actor_critic(*future.result())

    def _add_episodes(self, results: list[CollectionResult]) -> list[EpisodeMetrics]:
        """Appends the jobs' rows to the replay buffer, and returns their episodes' metrics."""
        if results:
            release_memory()
            previous = [self._replay_buffer] if self._replay_buffer else []
            self._replay_buffer = ReplayBuffer.from_parts(previous + [rows for rows, _ in results])
        return [episode for _, episodes in results for episode in episodes]

    def _make_collection_jobs(self, rng: np.random.Generator) -> list[CollectionJob]:
        """Returns the jobs for a round of episodes; none when training on recorded data."""
        if self._is_offline:
            return []
        learner = self._learner
        checkpoint = None
        if self.curve or learner.uses_ppo:
            checkpoint = self._make_checkpoint()
        elif self._initial_checkpoint:  # Its policy collects the first round, even for a new task.
            checkpoint = replace(self._initial_checkpoint, task=self.settings.task)
        has_moving_starts = (
            learner.trains_actor_critic and self._replay_buffer and not learner.task.ranges.any()
        )
        initial_states = [
            self._sample_moving_state(rng) if has_moving_starts and index % 2 else None
            for index in range(self.settings.round_episodes)
        ]
        job = CollectionJob(
            robot=self.robot,
            settings=self.settings,
            traits=learner.traits,
            checkpoint=checkpoint,
            uses_planner=bool(self.curve or self._initial_checkpoint),
            initial_states=initial_states,
            rng=rng,
        )
        return list(job.split())

    def _sample_moving_state(self, rng: np.random.Generator) -> np.ndarray:
        """Returns a recent, fast measured state. From rest, an episode ends below top speed."""
        buffer = self.replay_buffer
        recent_count = min(len(buffer.age), RECENT_STATE_COUNT)
        rows = -1 - rng.integers(recent_count, size=CANDIDATE_STATE_COUNT)
        state = buffer.states.select_rows(rows[buffer.velocities[rows, 0].argmax()])
        return self.robot.to_measured(state.positions, state.velocities)

    def _save_progress(self) -> None:
        """Uses NumPy's format, which writes the buffer without a copy and reports a full disk."""
        state = {
            "provenance": self._provenance,
            "curve": self.curve,
            "policy_curve": self.policy_curve,
            "policy_state": self._policy_state,
            **self._learner.get_state(),
        }
        content = io.BytesIO()
        torch.save(state, content)
        arrays: dict[str, Any] = self._replay_buffer._asdict() if self._replay_buffer else {}
        arrays["state"] = np.frombuffer(content.getbuffer(), np.uint8)
        with write_atomically(self._resume_path) as path, path.open("wb") as file:
            np.savez(file, **arrays)

    def _load_progress(self) -> None:
        path = self._resume_path
        try:
            with np.load(path) as file:
                columns = [file[name] for name in ReplayBuffer._fields if len(file) > 1]
                content = io.BytesIO(file["state"].tobytes())
            state = torch.load(content, map_location="cpu", weights_only=True)
        except Exception as error:  # Corruption can raise any error of torch, zipfile or pickle.
            raise CheckpointError(f"{path} is damaged; delete it to start again") from error
        if state["provenance"] != self._provenance:
            raise CheckpointError(
                f"{path} holds an unfinished run with other settings or data; "
                "repeat those, choose another --out, or delete it"
            )
        self.curve = state["curve"]
        self.policy_curve = state["policy_curve"]
        self._policy_state = state["policy_state"]
        self._replay_buffer = ReplayBuffer(*columns) if columns else None
        self._learner.restore_state(state)


def _run_jobs(pool: Executor | None, jobs: list[CollectionJob]) -> list[CollectionResult]:
    """Runs `jobs` in `pool`, or in this process without one."""
    if not pool:
        return [job.run() for job in jobs]
    # `pool.map` would cancel its jobs on Ctrl-C, and loky's shutdown then prints a traceback.
    futures = [pool.submit(job.run) for job in jobs]
    return [future.result() for future in futures]


def _train_and_collect(
    pools: Pools, trainer: ActorCriticTrainer, jobs: list[CollectionJob]
) -> tuple[tuple[Soap, Soap], list[CollectionResult]]:
    """Trains the actor-critic in its worker, and then runs `jobs` with the new policy."""
    optimizers = pools.actor_critic.submit(trainer.train_round).result()
    policy = optimizers[0].weights.map(to_numpy)
    jobs = [job.with_policy(policy) for job in jobs]
    return optimizers, _run_jobs(pools.collectors or pools.actor_critic, jobs)
