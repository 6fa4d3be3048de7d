"""The dynamics model's predictions, with the bundled checkpoints."""

import numpy as np
import pytest
from support.simulation import collect_transitions, load_kinematics

from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.models.storage import load_checkpoint


@pytest.fixture(scope="module", params=[("default", "half_cheetah"), ("go2", "go2")], ids=str)
def checkpoint_and_transitions(request):
    config, robot_name = request.param
    checkpoint = load_checkpoint(config, load_kinematics(robot_name).robot)
    return checkpoint, collect_transitions(60, config=config, cmd_vel="0.5")


def predict_next_state(checkpoint, transition, faults):
    dynamics = checkpoint.dynamics
    state, action, _ = transition
    context = dynamics.context_space.split(dynamics.context_space.encode_faults(faults)[None])
    return dynamics.step(checkpoint.meta, dynamics.compute_motion(state), action, context)


def test_prediction_error_is_a_small_fraction_of_the_velocity_change(checkpoint_and_transitions):
    checkpoint, transitions = checkpoint_and_transitions
    initial = np.concatenate([transition.before.velocities for transition in transitions])
    expected = np.concatenate([transition.after.velocities for transition in transitions])
    predicted = np.concatenate(
        [predict_next_state(checkpoint, transition, {}).velocities for transition in transitions]
    )
    # The nominal context lacks the gain errors that a `plant` draws for each episode.
    max_fraction = 0.25 if checkpoint.robot.plant else 0.2
    assert abs(predicted - expected).mean() < max_fraction * abs(initial - expected).mean()


def test_make_batch_inverts_step_with_an_encoder_offset(checkpoint_and_transitions):
    checkpoint, transitions = checkpoint_and_transitions
    dynamics = checkpoint.dynamics
    transition = transitions[-1]
    first_joint, second_joint, *_ = checkpoint.robot.joints
    faults = {first_joint: 0.4, f"{second_joint}.lock": 1}
    next_state = predict_next_state(checkpoint, transition, faults)

    context_vector = dynamics.context_space.encode_faults(faults | {f"{first_joint}.offset": 0.3})
    context = dynamics.context_space.split(context_vector[None])
    measured = Transition(
        dynamics.remove_encoder_offset(transition.before, -context.offset),
        dynamics.drive.shift_action(transition.action, context.offset),
        dynamics.remove_encoder_offset(next_state, -context.offset),
    )
    errors = dynamics.make_batch(measured, context).compute_errors(checkpoint.meta)
    np.testing.assert_allclose(errors[:, : dynamics.size], 0, atol=1e-3)
    is_corrected = dynamics.scales.correction_scale > 0
    np.testing.assert_allclose(errors[0, dynamics.size :][is_corrected], 0, atol=1e-2)


def test_locked_joint_stops_and_dead_motor_ignores_its_action(checkpoint_and_transitions):
    checkpoint, transitions = checkpoint_and_transitions
    transition = transitions[-1]
    joint = next(iter(checkpoint.robot.joints))
    locked_state = predict_next_state(checkpoint, transition, {f"{joint}.lock": 1})
    assert locked_state.velocities[0, checkpoint.dynamics.body.joints][0] == 0

    perturbation = np.eye(1, transition.action.size, dtype=np.float32) / 2
    perturbed_transition = transition._replace(action=transition.action + perturbation)
    for faults in ({joint: 0}, {f"{joint}.lock": 1}, {}):
        state = predict_next_state(checkpoint, transition, faults)
        perturbed_state = predict_next_state(checkpoint, perturbed_transition, faults)
        assert np.allclose(state.velocities, perturbed_state.velocities) == bool(faults)
