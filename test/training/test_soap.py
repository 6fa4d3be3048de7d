import numpy as np
import pytest
import torch

from mbmrl_ros.models.network import initialize_weights
from mbmrl_ros.training.soap import Soap

RNG = np.random.default_rng(0)
INITIAL_WEIGHTS = initialize_weights(6, 16, 2, RNG)
MIXING = RNG.normal(size=(6, 6)) * np.geomspace(1, 0.01, 6)[:, None]
LATENTS = torch.tensor(RNG.normal(size=(256, 6)), dtype=torch.float32)
INPUTS = LATENTS @ torch.tensor(MIXING, dtype=torch.float32)


def compute_loss(weights):
    """The targets lie along the input directions with the lowest variance."""
    return (weights(INPUTS) - LATENTS[:, -2:]).square().mean()


def test_soap_converges_faster_than_adam_on_correlated_inputs():
    soap = Soap(INITIAL_WEIGHTS, "cpu")
    adam_weights = Soap(INITIAL_WEIGHTS, "cpu").weights
    adam = torch.optim.Adam(list(adam_weights), 0.01)
    for _ in range(200):
        soap.step(compute_loss(soap.weights), 0.01)
        adam.zero_grad()
        compute_loss(adam_weights).backward()
        adam.step()
    assert compute_loss(soap.weights) < compute_loss(adam_weights) / 5


@pytest.mark.parametrize("factor", [0, torch.nan, torch.inf])
def test_zero_or_non_finite_gradient_skips_update(factor):
    soap = Soap(INITIAL_WEIGHTS, "cpu", weight_decay=1)
    soap.step(factor * compute_loss(soap.weights), 0.01)
    assert all(map(np.array_equal, soap.weights.map(torch.detach), INITIAL_WEIGHTS))


def test_state_is_restored_to_device_of_weights():
    source = Soap(INITIAL_WEIGHTS, "cpu")
    target = Soap(INITIAL_WEIGHTS, "meta")
    source.step(compute_loss(source.weights), 0.01)
    target.restore_state(source.state)
    first_state = target.state[0]
    assert first_state["updates"] == 1
    assert all(tensor.is_meta for tensor in (first_state["momentum"], *first_state["bases"]))


def test_copy_is_independent_and_continues_identically():
    original = Soap(INITIAL_WEIGHTS, "cpu", weight_decay=1)
    original.step(compute_loss(original.weights), 0.01)
    copied = original.copy_to("cpu")
    for optimizer in (original, copied):
        optimizer.step(compute_loss(optimizer.weights), 0.01)
    assert all(map(torch.equal, original.weights, copied.weights))
