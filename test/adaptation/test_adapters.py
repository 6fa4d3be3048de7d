"""The adapters, and equations 5 and 6 on the weights and on the context."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.simulation import collect_metrics, collect_transitions, run_steps

from mbmrl_ros.adaptation import BlendAdapter, load_adapter_class
from mbmrl_ros.adaptation.blend import blend_step
from mbmrl_ros.adaptation.weight_descent import WeightDescent
from mbmrl_ros.config import Settings, load_settings
from mbmrl_ros.control.controller import Controller
from mbmrl_ros.control.loop import ControlLoop
from mbmrl_ros.models.dynamics import ModelBatch, Transition
from mbmrl_ros.models.network import Weights, initialize_weights
from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.utils.errors import CheckpointError

DEAD_MOTOR_SCHEDULE = {30: {"bshin": 0}}


@pytest.fixture(scope="module")
def paper_checkpoint(robot):
    return load_checkpoint("paper", robot)


@pytest.fixture(scope="module")
def dead_motor_transitions():
    return collect_transitions(70, DEAD_MOTOR_SCHEDULE)


def compute_reference_update(meta, previous, k, step_sizes, window, use_huber):
    """Implements equations 5 and 6 independently of the package, with torch's autograd."""
    theta = [
        torch.lerp(meta_array, previous_array, k).requires_grad_()
        for meta_array, previous_array in zip(meta, previous, strict=True)
    ]
    w1, b1, w2, b2, w3, b3 = theta
    inputs, targets, _ = map(torch.tensor, window)
    predictions = torch.relu(torch.relu(inputs @ w1 + b1) @ w2 + b2) @ w3 + b3
    if use_huber:
        losses = torch.nn.functional.huber_loss(predictions, targets, reduction="none")
    else:
        losses = (predictions - targets) ** 2 / 2
    gradients = torch.autograd.grad(losses.sum(1).mean(), theta)
    return [
        (array - step_size * gradient).detach()
        for array, step_size, gradient in zip(theta, step_sizes, gradients, strict=True)
    ]


@pytest.mark.parametrize("use_huber", [False, True])
@pytest.mark.parametrize("k", [0.0, 0.0625, 1.0])
@pytest.mark.slow
def test_weight_update_matches_equations_5_and_6(
    paper_checkpoint, dead_motor_transitions, k, use_huber, monkeypatch
):
    dynamics = paper_checkpoint.dynamics
    window_length = paper_checkpoint.window
    monkeypatch.setattr(dynamics, "huber", use_huber)
    adapter = BlendAdapter(paper_checkpoint, Settings(k=k))
    nominal_context = dynamics.context_space.split(dynamics.context_space.nominal[None])
    meta = paper_checkpoint.meta.map(torch.tensor)
    step_sizes = paper_checkpoint.networks["step_sizes"].map(torch.tensor)
    batches = []
    for transition in dead_motor_transitions[25 : 28 + window_length]:
        batches.append(dynamics.make_batch(transition, nominal_context))
        window = [np.concatenate(field) for field in zip(*batches[-window_length:], strict=True)]
        previous = adapter.model.weights.map(torch.tensor)
        expected = previous
        if len(batches) >= window_length:
            expected = compute_reference_update(meta, previous, k, step_sizes, window, use_huber)
        adapter.adapt(transition)
        for actual_array, expected_array in zip(adapter.model.weights, expected, strict=True):
            np.testing.assert_allclose(actual_array, expected_array, rtol=1e-3, atol=1e-5)
    meta_bias = paper_checkpoint.meta.last.bias
    assert not np.allclose(adapter.model.weights.last.bias, meta_bias, atol=1e-4)


@pytest.mark.parametrize("k", [0.0, 0.0625, 1.0])
def test_context_update_matches_equations_5_and_6(checkpoint, dead_motor_transitions, k):
    adapter = BlendAdapter(checkpoint, Settings(k=k))
    descent = adapter.descent
    space = checkpoint.dynamics.context_space
    loss_reductions = []
    for transition in dead_motor_transitions:
        blended = (1 - k) * space.nominal + k * adapter.model.context
        adapter.adapt(transition)
        adapted = adapter.model.context
        np.testing.assert_allclose(adapted, blended - descent.step(blended), atol=1e-5)
        np.testing.assert_allclose(adapted.clip(space.lower, space.upper), adapted, atol=1e-5)
        loss_reductions.append(descent.compute_loss(space.nominal) - descent.compute_loss(adapted))
    assert adapter.model.weights is checkpoint.meta
    assert min(loss_reductions[-20:]) > 1
    np.testing.assert_allclose(space.split(adapted).strength, [1, 0, 1, 1, 1, 1], atol=0.3)


@pytest.mark.slow
def test_meta_gradients_are_second_order(paper_checkpoint):
    rng = np.random.default_rng(0)
    dynamics = paper_checkpoint.dynamics

    def sample_batch():
        inputs = torch.tensor(rng.normal(size=(16, 5)))
        targets = torch.tensor(rng.normal(size=(16, 3)))
        return ModelBatch(inputs, targets, torch.ones(16, 3))

    support = sample_batch()
    query = sample_batch()

    def compute_query_loss(*arrays):
        meta = Weights.from_arrays(arrays)
        adapted = blend_step(meta, meta, 0, lambda theta: dynamics.compute_gradient(theta, support))
        return dynamics.compute_loss(query.compute_errors(adapted))

    weights = initialize_weights(5, 4, 3, rng)
    tensors = [(torch.tensor(array).double() + 0.1).requires_grad_() for array in weights]
    assert torch.autograd.gradcheck(compute_query_loss, tensors)


@pytest.mark.parametrize(
    ("adapter_name", "k"),
    [("blend", 0.0625), ("blend", "auto"), ("gains", 0), ("mole", 0)],
)
def test_adaptation_halves_the_error_after_a_fault(adapter_name, k):
    metrics = collect_metrics(150, DEAD_MOTOR_SCHEDULE, adapter=adapter_name, k=k)[70:]
    adapted_error = np.mean([row["error_adapted"] for row in metrics])
    meta_error = np.mean([row["error_meta"] for row in metrics])
    assert adapted_error < meta_error / 2


def test_each_adapter_changes_only_its_own_context_parts(checkpoint):
    space = checkpoint.dynamics.context_space
    transitions = collect_transitions(50, {10: {"bshin": 0, "fthigh.lock": 1}})
    has_changed = {}
    for adapter_name in ("none", "gains", "blend"):
        adapter = load_adapter_class(adapter_name)(checkpoint, Settings())
        for transition in transitions:
            adapter.adapt(transition)
        change = space.split(adapter.model.context - space.nominal)
        has_changed[adapter_name] = [
            abs(part).max() > 0.5 for part in (change.strength, change.lock)
        ]
    assert has_changed == {"none": [False, False], "gains": [True, False], "blend": [True, True]}


@pytest.mark.slow
def test_recurrent_adapter_infers_a_dead_motor():
    overrides = {"config": "go2", "adapter": "recurrent", "cmd_vel": "0.5", "iterations": 0}
    strengths = [
        loop.controller.adapter.model.context[:12]
        for _, loop in run_steps(100, {50: {"FR_thigh_joint": 0}}, **overrides)
    ]
    before_fault = np.mean(strengths[25:50], 0)
    after_fault = np.mean(strengths[75:], 0)
    assert before_fault.min() > 0.7
    assert after_fault.argmin() == 4
    assert after_fault.min() < 0.5


def test_recurrent_adapter_rejects_a_checkpoint_without_its_network(paper_checkpoint):
    with pytest.raises(CheckpointError, match="no recurrent network"):
        load_adapter_class("recurrent")(paper_checkpoint, Settings())


def test_weight_auto_k_rises_with_a_persistent_error(paper_checkpoint, dead_motor_transitions):
    descent = WeightDescent(paper_checkpoint, Settings())
    k_values = []
    for before, action, after in dead_motor_transitions:
        biased_transition = Transition(before, action, after.map(lambda array: array + 9))
        descent.observe(biased_transition, paper_checkpoint.meta)
        k_values.append(descent.compute_auto_k())
    assert k_values[0] == 0
    assert 0.8 < k_values[-1] < 1


def test_mole_adds_models_up_to_its_limit():
    schedule = {20: {"bshin": 0}, 70: {"bshin": 1, "fthigh": 0}, 120: {"fthigh": 1, "bfoot": 0}}
    steps = run_steps(170, schedule, adapter="mole", mole_models=2)
    model_counts = [len(loop.controller.adapter.models) for _, loop in steps]
    assert model_counts[0] == 1
    assert max(model_counts) == 2


@pytest.mark.parametrize("step_size_factor", [1e4, np.nan])
def test_divergent_adaptation_falls_back_and_is_counted(robot, paper_checkpoint, step_size_factor):
    step_sizes = paper_checkpoint.networks["step_sizes"] * step_size_factor
    networks = paper_checkpoint.networks | {"step_sizes": step_sizes}
    settings = load_settings({"config": "paper", "k": 1, "samples": 16})
    loop = ControlLoop(Controller(robot, replace(paper_checkpoint, networks=networks), settings))
    assert collect_metrics(60, loop=loop)[-1]["fallbacks"] >= 2
    assert all(np.isfinite(array).all() for array in loop.controller.adapter.model.weights)
