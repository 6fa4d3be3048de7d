"""Trains Stable-Baselines3's SAC or PPO on the paper's schedule, and runs the paper's protocol.

    python benchmarks/model_free.py SAC

Both keep their library's default hyperparameters. Neither observes the absolute forward position,
which would leave its training range at once. PPO gets the standard running normalisation.
"""

import argparse
import json

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import mbmrl_ros.sim.environment  # noqa: F401

ABSOLUTE_X_INDEX = -3


def make_environment(name: str) -> gymnasium.Env:
    """Creates the environment `name`, without the absolute forward position in its observation."""
    env = gymnasium.make(name)
    space = gymnasium.spaces.Box(-np.inf, np.inf, (env.observation_space.shape[0] - 1,))
    return gymnasium.wrappers.TransformObservation(
        env, lambda observation: np.delete(observation, ABSOLUTE_X_INDEX), space
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=["SAC", "PPO"])
    parser.add_argument("--steps", type=int, default=250_000)
    parser.add_argument("--seed", type=int, default=10_000, help="seed of the first test episode")
    args = parser.parse_args()
    torch.distributions.Distribution.set_default_validate_args(False)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    env = make_environment("mbmrl/DisabledJoint-v0")

    normalise = args.algorithm == "PPO"
    vector_env = DummyVecEnv([lambda: make_environment("mbmrl/DisabledJointTraining-v0")])
    training_env = VecNormalize(vector_env, norm_obs=normalise, norm_reward=normalise)
    optimizer_options = (
        {} if normalise else {"policy_kwargs": {"optimizer_kwargs": {"fused": True}}}
    )
    algorithm = getattr(stable_baselines3, args.algorithm)
    agent = algorithm("MlpPolicy", training_env, seed=0, device="cpu", **optimizer_options)
    agent.learn(args.steps)

    rewards = np.zeros((50, env.spec.max_episode_steps))
    falls = 0
    flips = 0
    for episode, episode_rewards in enumerate(rewards):
        observation, _ = env.reset(seed=args.seed + episode)
        simulator = env.unwrapped.simulator
        fell = False
        flipped = False
        for step in range(len(episode_rewards)):
            action, _ = agent.predict(training_env.normalize_obs(observation), deterministic=True)
            observation, episode_rewards[step], *_ = env.step(action)
            fell |= simulator.fallen
            flipped |= simulator.task.is_flipped(simulator.positions)
        falls += fell
        flips += flipped
    before, after = (half.sum(1) for half in np.split(rewards, 2, axis=1))
    parts = {"before": before, "after": after, "total": before + after}
    statistics = {
        name: {"mean": returns.mean(), "sd": returns.std(ddof=1)} for name, returns in parts.items()
    }
    print(json.dumps({"algorithm": args.algorithm, **statistics, "falls": falls, "flips": flips}))


if __name__ == "__main__":
    main()
