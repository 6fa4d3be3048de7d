from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mbmrl_ros.config import Settings, load_settings
from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.tasks.run import RunTask
from mbmrl_ros.training.actor_critic_trainer import compute_critic_loss
from mbmrl_ros.training.collection import CollectionJob
from mbmrl_ros.training.learner import Learner
from mbmrl_ros.training.rollout_loss import CONFIG, clip_gradients
from mbmrl_ros.training.soap import Soap
from mbmrl_ros.training.torch_gradient import TorchPolicyGradient, check_torch_support
from mbmrl_ros.training.traced_gradient import TracedPolicyGradient
from mbmrl_ros.utils.arrays import library, to_numpy, to_tensor
from mbmrl_ros.utils.errors import TracingError

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture
def trainer(robot, checkpoint):
    """A trainer with a random policy and critic in the bundled model."""
    settings = Settings(guide_updates=20, guide_width=32, imagined_steps=12)
    networks = {"meta": checkpoint.meta}
    learner = Learner(robot, settings, replace(checkpoint, networks=networks))
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    buffer, _ = CollectionJob(robot, settings, learner.traits, None, False, [None], rng).run()
    return learner.make_actor_critic_trainer(buffer, 1, rng)


def run_seeded_rollouts(trainer, policy, critic, gradient_class=TracedPolicyGradient):
    """Returns the policy gradient and the storage of one batch, which is always the same."""
    batch = replace(trainer, rng=np.random.default_rng(1)).make_sampler().sample_batch()
    model = trainer.task, trainer.dynamics, trainer.model
    return gradient_class(*model, policy, critic, trainer.discount)(batch)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_updates_increase_returns_and_reduce_critic_loss(trainer, device):
    """A zero critic learns only its bias, so the policy maximizes the rewards of its rollouts."""
    zero_critic = trainer.critic.weights * 0
    trainer = replace(trainer, critic=Soap(zero_critic.map(to_numpy), "cpu"), device=device)
    policy, critic = trainer.train_round()
    _, before = run_seeded_rollouts(trainer, trainer.policy.weights, zero_critic)
    _, after = run_seeded_rollouts(trainer, policy.weights, zero_critic)
    improvements = (after.returns - before.returns).mean(1)
    standard_error = improvements.std() / len(improvements) ** 0.5
    assert improvements.mean() > 5 * standard_error

    _, storage = run_seeded_rollouts(trainer, policy.weights, critic.weights)
    initial_loss = compute_critic_loss(trainer.critic.weights, storage)
    assert compute_critic_loss(critic.weights, storage) < initial_loss


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_traced_gradient_matches_torch(trainer, device):
    trainer = replace(trainer, settings=replace(trainer.settings, imagined_steps=7))
    optimizers = trainer.policy, trainer.critic
    actual, actual_storage = run_seeded_rollouts(trainer, *(item.weights for item in optimizers))
    device_weights = (optimizer.copy_to(device).weights for optimizer in optimizers)
    expected, expected_storage = run_seeded_rollouts(trainer, *device_weights, TorchPolicyGradient)
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor.cpu()).norm() < 0.1 * actual_tensor.norm()
    return_errors = abs(actual_storage.returns - expected_storage.returns)
    assert return_errors.mean() < 0.001 * expected_storage.returns.std()


@pytest.mark.parametrize("config", ["default", "go2", "ant"])
@pytest.mark.slow
def test_torch_gradient_never_accesses_host_memory(config):
    """A CUDA graph requires that. Reading a value of torch's `meta` device raises an error."""

    class HostTensorCheck(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
            assert all(tensor.is_meta or not tensor.ndim for tensor in tensors), function
            return function(*args, **kwargs or {})

    settings = load_settings({"config": config, "imagined_steps": 7})
    robot = load_robot(settings.robot)
    learner = Learner(robot, settings, load_checkpoint(settings.checkpoint, robot))
    rng = np.random.default_rng(0)
    buffer, _ = CollectionJob(robot, settings, learner.traits, None, False, [None], rng).run()
    trainer = learner.make_actor_critic_trainer(buffer, 1, rng)
    weights = (optimizer.copy_to("meta").weights for optimizer in (trainer.policy, trainer.critic))
    compute_gradient = TorchPolicyGradient(
        trainer.task, trainer.dynamics, trainer.model, *weights, trainer.discount
    )
    tensors = [to_tensor(array, "meta") for array in trainer.make_sampler().sample_batch()]
    with HostTensorCheck():
        gradient, _ = compute_gradient._differentiate_loss(*tensors)
    assert [tensor.shape for tensor in gradient] == [
        tensor.shape for tensor in trainer.policy.weights
    ]


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_state_gradients_are_clipped_per_rollout(convert):
    gradients = convert([[1.0], [1.0], [np.nan], [14.0], *4 * [[0.0]]])
    clipped = clip_gradients(gradients, convert([2.0]), lambda norms: norms.mean())
    assert clipped[:, 0].tolist() == pytest.approx([1, 1, 0, CONFIG.gradient_limit * 2, 0, 0, 0, 0])


@pytest.mark.parametrize("gradient_class", [TracedPolicyGradient, TorchPolicyGradient])
@pytest.mark.slow
def test_singular_derivative_in_task_gives_finite_gradients(robot, trainer, gradient_class):
    class SquareRootTask(RunTask):
        def speed(self, positions, travel):
            forward = travel[..., 0]
            return library(forward).where(forward > 0, forward**0.5, 0)

    trainer = replace(trainer, task=SquareRootTask(Kinematics(robot)))
    weights = trainer.policy.weights, trainer.critic.weights
    gradient, _ = run_seeded_rollouts(trainer, *weights, gradient_class)
    assert all(tensor.isfinite().all() and tensor.any() for tensor in gradient)


def test_numpy_only_task_is_rejected(robot, checkpoint):
    class NumpyTask(RunTask):
        def speed(self, positions, travel):
            return np.tanh(travel[..., 0])

    check_torch_support(RunTask(Kinematics(robot)), checkpoint.dynamics)
    with pytest.raises(TracingError, match="NumpyTask fails on torch tensors"):
        check_torch_support(NumpyTask(Kinematics(robot)), checkpoint.dynamics)
