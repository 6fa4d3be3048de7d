"""Settings for a training run of a few seconds."""

TINY_SETTINGS = {
    "rounds": 2,
    "round_episodes": 1,
    "planned_episodes": 0,
    "width": 32,
    "guide_width": 16,
    "imagined_steps": 6,
    "fit_updates": 5,
    "guide_updates": 2,
    "meta_updates": 2,
    "ppo_steps": 2000,
}
TINY_ARGUMENTS = [f"{name}:={value}" for name, value in TINY_SETTINGS.items()]
