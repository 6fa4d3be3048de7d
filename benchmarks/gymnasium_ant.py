"""Runs the `ant` config in Gymnasium's own Ant-v5, under its rules and with its rewards.

pip install 'gymnasium[mujoco]'
python benchmarks/gymnasium_ant.py episodes:=20
"""

from mbmrl_ros.utils.process import use_one_thread

use_one_thread()

import sys  # noqa: E402

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402

from mbmrl_ros import Controller  # noqa: E402
from mbmrl_ros.analysis.statistics import compute_statistics, format_mean  # noqa: E402
from mbmrl_ros.config import parse_pairs  # noqa: E402


def main() -> None:
    overrides = parse_pairs(sys.argv[1:], ":=")
    controller = Controller(**{"config": "ant", "seed": 10_000, "episodes": 20} | overrides)
    settings = controller.settings
    environment = gymnasium.make("Ant-v5")
    returns = np.zeros(settings.episodes)
    terminated_count = 0
    for episode in range(settings.episodes):
        observation, _ = environment.reset(seed=settings.seed + episode)
        controller.reset()
        terminated = False
        truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = environment.step(
                controller.act(observation)
            )
            returns[episode] += reward
        terminated_count += terminated
    mean_return = format_mean(compute_statistics(returns), 0)
    print(f"return {mean_return}; {terminated_count} of {len(returns)} ended early")


if __name__ == "__main__":
    main()
