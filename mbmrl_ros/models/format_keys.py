"""The key maps of the checkpoint format: each stored key, and its name in the code."""

HEADER_KEYS = {
    "task": "task",
    "discount": "discount",
    "window": "window",
    "training": "training",
    "physics": "physics",
}
"""The `Checkpoint` fields in the JSON header."""
CONTACT_KEYS = {
    "frequencies": "frequencies",
    "phases": "phases",
    "heights": "height_amplitudes",
    "rises": "height_jacobian",
    "places": "position_amplitudes",
    "slides": "translation_jacobian",
    "circles": "yaw_amplitudes",
    "turn": "yaw_rate_selector",
    "stops": "joint_ranges",
}
"""The arrays of `Contacts`."""
SCALE_KEYS = {
    "state_mean": "state_mean",
    "state_scale": "state_scale",
    "speed_scale": "speed_scale",
    "target_scale": "target_scale",
    "correction_scale": "correction_scale",
    "lead": "integration_weight",
    "torque_scale": "torque_scale",
}
"""The arrays of `Scales`. `torque_scale` is optional."""
NETWORK_KEYS = {
    "meta": "meta",
    "step_sizes": "step_sizes",
    "doubt": "error_model",
    "policy": "policy",
    "critic": "critic",
    "recurrent": "recurrent",
    "estimator": "estimator",
    "righting": "righting",
}
"""The entries of `Checkpoint.networks`, each stored as the arrays `KEY.0` to `KEY.5`."""
