"""Registers the package's environments with Gymnasium."""

import gymnasium

from mbmrl_ros.config import Settings
from mbmrl_ros.robot.faults import TRAINING_STEPS

ENTRY_POINT = "mbmrl_ros.api.environment:RenderedEnv"


def register_environments() -> None:
    """Registers the evaluation and the training environment. Neither is imported until used."""
    gymnasium.register("mbmrl/DisabledJoint-v0", ENTRY_POINT, max_episode_steps=Settings.steps)
    gymnasium.register(
        "mbmrl/DisabledJointTraining-v0",
        ENTRY_POINT,
        max_episode_steps=TRAINING_STEPS,
        kwargs={"training": True},
    )
