"""The robot's state in the form that the dynamics model and the tasks read.

A *measured* state is a flat array, laid out by `Robot.layout`, as sensors and messages provide it.
A `State` is *centred*: it has one velocity for each position, and is relative to the floor.

Each foot has two contact points (see `Kinematics.compute_contact_points`), so `points` in the
shapes below is twice the number of feet. `coordinates` is `Base.size` plus the number of joints.
"""

from collections.abc import Callable
from typing import NamedTuple

from mbmrl_ros.utils.arrays import Array


class State(NamedTuple):
    """A batch of robot states in centred coordinates.

    Attributes:
        positions: (..., coordinates) in m and rad: the base's (see `Base`), then the joint angles.
        velocities: (..., coordinates) in m/s and rad/s, in the same order.
        lean: (..., tilts) slope tilt in rad: the base's tilt relative to gravity minus its tilt
            relative to the floor. Zero on a horizontal floor.
        ground: (..., points) floor height under each contact point, relative to the mean floor
            height, in m.
        action: (..., joints) the action that led to the state. It still acts on a robot with lag.
    """

    positions: Array
    velocities: Array
    lean: Array
    ground: Array
    action: Array

    def map(self, function: Callable[..., Array], *others: "State") -> "State":
        """Applies `function` to each field, together with the same field of each of `others`."""
        return State(*map(function, self, *others))

    def select_rows(self, index: object) -> "State":
        """Returns the states at `index`, which is any NumPy index."""
        return self.map(lambda array: array[index])

    def with_flat_floor(self) -> "State":
        """Returns the state with zero `lean` and `ground`, as assumed without an estimator."""
        return self._replace(lean=0 * self.lean, ground=0 * self.ground)


class Motion(NamedTuple):
    """A batch of states with the quantities that forward kinematics derives from them.

    Attributes:
        positions: (..., coordinates) as in `State`.
        velocities: (..., coordinates) as in `State`.
        lean: (..., tilts) slope tilt in rad, as in `State`.
        ground: (..., points) floor heights in m, as in `State`.
        action: (..., joints) the action that led to the state.
        standard: (..., features) the coordinates that the networks read, standardized by the mean
            and the standard deviation of the training data.
        heights: (..., points) height of each contact point above the mean floor, in m. Subtract
            `ground` to get the clearance.
        speeds: (..., 3 * points) velocities of the contact points in the level frame, in m/s: all
            forward components, then all left components, then all vertical components.
        trunk: (..., corners) heights of the trunk's corners, in m. Empty unless trunk contact
            counts as a fall (`fall.trunk` in the robot file).
    """

    positions: Array
    velocities: Array
    lean: Array
    ground: Array
    action: Array
    standard: Array
    heights: Array
    speeds: Array
    trunk: Array

    @property
    def state(self) -> State:
        """The state without the derived quantities."""
        return State._make(self[: len(State._fields)])
