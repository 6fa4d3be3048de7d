"""Runs a pretrained policy: a Go2's of rl_sar or RoboGauge, or the G1's of unitree_rl_gym.

A TorchScript policy needs a torch that has `torch.jit.load`, such as 2.10, and an ONNX policy needs
onnxruntime.
"""

from collections import deque
from pathlib import Path

import mujoco
import numpy as np
import torch
from ruamel.yaml import YAML

from mbmrl_ros.robot.drives import Setpoint

ROBOGAUGE_CONFIG = {
    "observations": ["ang_vel", "gravity_vec", "commands", "dof_pos", "dof_vel", "actions"],
    "observations_history": [],  # The policy keeps its own.
    "ang_vel_scale": 0.25,
    "commands_scale": np.array([2, 2, 0.25]),
    "dof_pos_scale": 1,
    "dof_vel_scale": 0.05,
    "default_dof_pos": np.array([0.1, 0.8, -1.5, -0.1, 0.8, -1.5, 0.1, 1, -1.5, -0.1, 1, -1.5]),
    "action_scale": 0.25,
    "clip_obs": 100,  # As in legged_gym. Without it, the actions diverge after a fall.
    "clip_actions_lower": -100,
    "clip_actions_upper": 100,
    "rl_kp": np.full(12, 20.0),
    "rl_kd": np.full(12, 0.5),
}
"""The values of RoboGauge's Go2 config, under rl_sar's keys. Its joint order is this package's."""
UNITREE_G1_CONFIG = ROBOGAUGE_CONFIG | {
    "observations": [*ROBOGAUGE_CONFIG["observations"], "phase"],
    "default_dof_pos": np.tile([-0.1, 0, 0, 0.3, -0.2, 0], 2),
    "rl_kp": np.tile([100.0, 100, 100, 150, 40, 40], 2),
    "rl_kd": np.tile([2.0, 2, 2, 4, 2, 2], 2),
}
"""The values of unitree_rl_gym's deployment config for the G1."""
GAIT_PERIOD = 0.8
"""Of that policy's phase input, in s."""


def read_config_section(path: Path) -> dict:
    """Reads the only top-level section of an rl_sar YAML file, with lists as arrays."""
    (values,) = YAML(typ="safe").load(path).values()
    return {
        key: np.array(value) if isinstance(value, list) else value for key, value in values.items()
    }


def load_network(path: Path):
    """Returns a function from one float32 observation to one action, and one that resets it."""
    if path.suffix == ".onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        name = session.get_inputs()[0].name
        return lambda x: session.run(None, {name: x[None]})[0][0], lambda: None
    module = torch.jit.load(path)

    @torch.no_grad()
    def run_module(observation):
        outputs = module(torch.from_numpy(observation[None]))
        return (outputs[0] if isinstance(outputs, tuple) else outputs)[0].numpy()

    return run_module, getattr(module, "reset", lambda: None)


def load_peer(path: Path, robot):
    """Loads the policy in a directory of rl_sar, or in a file of RoboGauge or unitree_rl_gym."""
    if path.is_file():
        config = UNITREE_G1_CONFIG if robot.is_biped else ROBOGAUGE_CONFIG
        return PeerPolicy(path, config, np.arange(len(robot.joints)))
    config = read_config_section(path / "config.yaml")
    names = read_config_section(path.parent / "base.yaml")["joint_names"][config["joint_mapping"]]
    joint_indices = np.array([list(robot.joints).index(name) for name in names])
    return PeerPolicy(path / config["model_name"], config, joint_indices)


class PeerPolicy:
    """A policy that maps measured states to PD setpoints."""

    def __init__(self, path: Path, config: dict, joint_indices: np.ndarray):
        self.policy, self.reset_policy = load_network(path)
        self.config = config
        self.joint_indices = joint_indices

    def reset(self):
        self.reset_policy()
        self.action = np.zeros(len(self.joint_indices))
        self.frames = deque(maxlen=max(1, len(self.config["observations_history"])))

    def compute_setpoint(self, simulator, state):
        config = self.config
        joint_indices = self.joint_indices
        pose, angles, twist, joint_velocities = (state[part] for part in simulator.robot.layout)
        rotation = np.empty(9)
        mujoco.mju_quat2Mat(rotation, pose[3:])
        phase = 2 * np.pi * (simulator.plant.steps + 1) * simulator.robot.dt / GAIT_PERIOD
        terms = {
            "phase": [np.sin(phase), np.cos(phase)],
            "ang_vel": twist[3:] * config["ang_vel_scale"],
            "gravity_vec": -rotation[6:],
            "commands": simulator.cmd_vel * config["commands_scale"],
            "dof_pos": (angles[joint_indices] - config["default_dof_pos"])
            * config["dof_pos_scale"],
            "dof_vel": joint_velocities[joint_indices] * config["dof_vel_scale"],
            "actions": self.action,
        }
        frame = [terms[name] for name in config["observations"]]
        self.frames.extendleft([frame] * (1 if self.frames else self.frames.maxlen))
        frames = [self.frames[age] for age in config["observations_history"]] or [frame]
        if config.get("observations_history_priority") == "term":
            frames = zip(*frames, strict=True)
        observation = np.concatenate([term for frame in frames for term in frame])
        observation = observation.clip(-config["clip_obs"], config["clip_obs"])
        action = self.policy(observation.astype(np.float32))
        self.action = action.clip(config["clip_actions_lower"], config["clip_actions_upper"])
        targets = config["default_dof_pos"] + config["action_scale"] * self.action
        inverse_indices = np.argsort(joint_indices)
        return Setpoint(
            0 * targets,
            targets[inverse_indices],
            config["rl_kp"][inverse_indices],
            config["rl_kd"][inverse_indices],
        )
