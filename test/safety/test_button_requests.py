"""A remote and a gamepad drive the guard of a simulated Go2, on the simulator's clock."""

import numpy as np
import pytest
from support.guard_harness import GuardHarness
from support.mock_gamepads import encode_remote, encode_xbox

from mbmrl_ros.config import Settings, topics
from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.control.stick_override import StickOverride
from mbmrl_ros.hardware import unitree
from mbmrl_ros.hardware.gamepad import ARM_CHORD, POSTURE_CHORD, RECOVERY_CHORD, read_joy
from mbmrl_ros.safety.button_requests import select_service
from mbmrl_ros.safety.gamepad_filter import GamepadFilter
from mbmrl_ros.safety.guard import Guard
from mbmrl_ros.utils.errors import StateError


def read_mock_remote(*buttons, **sticks):
    return unitree.read_remote(bytes(unitree.REMOTE_OFFSET) + encode_remote(buttons, **sticks))


def read_mock_joy(*buttons, **sticks):
    message = encode_xbox(buttons, **sticks)
    return read_joy(message.axes, message.buttons)


@pytest.mark.slow
@pytest.mark.parametrize("read_state", [read_mock_remote, read_mock_joy])
def test_a_go2_goes_from_lying_to_walking_to_lying(read_state):
    harness = GuardHarness("go2", cmd_vel="", iterations=0)
    guard = harness.guard
    simulator = harness.simulator
    gamepad = GamepadFilter(pytest.fail)
    override = StickOverride(simulator.task.ranges)

    def hold_state(seconds, *buttons, **sticks):
        for _ in range(harness.robot.count_steps(seconds)):
            now = harness.now
            state = read_state(*buttons, **sticks)
            output, chord = gamepad.filter_state(state, now, guard.phase == Phase.ARMED)
            if output:
                simulator.cmd_vel = override.accept_sticks(np.array(output), now)
            if chord:
                getattr(guard, select_service(chord, guard).removeprefix("guard/"))(now)
            harness.step()
        return guard.phase

    def get_height():
        return harness.robot.body.get_height(simulator.positions)

    assert hold_state(0.3) == Phase.DISARMED
    assert get_height() < 0.2
    assert hold_state(15, "L2", "A") == Phase.STANDING
    harness.start_controller()
    assert hold_state(0.1, "Start") == Phase.ARMED
    start_position = simulator.plant.data.qpos[:2].copy()
    hold_state(2, forward=0.4, left=0.7)
    assert (simulator.plant.data.qpos[:2] - start_position > (0.7, 0.3)).all()
    hold_state(1, turn=0.8)
    assert simulator.travel[2] > 0.4
    assert hold_state(0.1, "L2", "A") == Phase.HALTING
    assert hold_state(3.5, "L2", "A") == Phase.LYING
    assert get_height() < 0.2


def test_only_the_recovery_chord_gets_an_overturned_robot_up():
    guard = GuardHarness("go2", seed=1, scenario="fallen").guard
    with pytest.raises(StateError, match=r"overturned; L2 \+ X gets it up"):
        select_service(POSTURE_CHORD, guard)
    assert select_service(RECOVERY_CHORD, guard) == topics.STAND_UP


def test_a_single_button_does_not_power_a_torque_robot(robot):
    guard = Guard(robot, Settings())
    with pytest.raises(StateError, match=r"disarmed; press L2 \+ A first"):
        select_service(ARM_CHORD, guard)
    assert select_service(POSTURE_CHORD, guard) == topics.ARM
