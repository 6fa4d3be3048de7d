"""Maps a gamepad's chords to the guard's services."""

from mbmrl_ros.config import topics
from mbmrl_ros.hardware.gamepad import ARM_CHORD, CHORD_NAMES, POSTURE_CHORD, RECOVERY_CHORD, Button
from mbmrl_ros.safety.guard import Guard
from mbmrl_ros.utils.errors import StateError


def select_service(chord: Button, guard: Guard) -> str:
    """Returns the name of the service that `chord`, a key of `CHORD_NAMES`, calls.

    Raises:
        StateError: If the chord could start a motion by accident. No single button powers the
            drives, and `POSTURE_CHORD` does not flip an overturned robot, because the operator may
            have meant to lay it down just before it fell.
    """
    if chord == RECOVERY_CHORD:
        return topics.STAND_UP
    if guard.is_powered:
        return topics.ARM if chord == ARM_CHORD else topics.LIE_DOWN
    if chord == ARM_CHORD:
        raise StateError(f"the guard is {guard.phase}; press {CHORD_NAMES[POSTURE_CHORD]} first")
    if not guard.kinematics.robot.pd:
        return topics.ARM
    if guard.is_overturned:
        raise StateError(f"the robot is overturned; {CHORD_NAMES[RECOVERY_CHORD]} gets it up")
    return topics.STAND_UP
