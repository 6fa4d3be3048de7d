"""A model of adaptation's errors, so that a policy that trains without it tolerates them."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mbmrl_ros.sim.batched.plant import JointFaults
from mbmrl_ros.training.ppo.environment import Noise
from mbmrl_ros.utils.arrays import Array, concatenate


@dataclass(frozen=True)
class ContextErrorConfig:
    """The errors of the adapted strengths and locks. Probabilities and decays are per step.

    Attributes:
        gain_range: Fraction of its error that the estimate removes, sampled log-uniformly.
        min_resting_gain: An estimate with a lower gain does not change at a zero command, where
            many faults are unobservable.
        strength_std: Of the noise on the estimated strengths.
        mistake_probability: That other faults replace the estimate, on flat ground.
        stairs_mistake_probability: The same on stairs.
        mistake_decay: Factor on the weight of those faults.
    """

    gain_range: tuple[float, float] = (0.06, 0.5)
    min_resting_gain: float = 0.15
    strength_std: float = 0.05
    mistake_probability: float = 0.006
    stairs_mistake_probability: float = 0.025
    mistake_decay: float = 0.87


CONFIG = ContextErrorConfig()


class ContextEstimate(NamedTuple):
    """The state of the error model. A fault vector holds the strengths, then the locks.

    Attributes:
        gain: The fraction of its error that `lagged_faults` removes in each step.
        lagged_faults: The true fault vector after a first-order lag.
        mistaken_faults: Another episode's fault vector.
        mistake_weight: The weight of `mistaken_faults` in the estimate, which is clipped to 1.
    """

    gain: Array
    lagged_faults: Array
    mistaken_faults: Array
    mistake_weight: Array

    @staticmethod
    def from_rng(joint_count: int, rng: np.random.Generator) -> "ContextEstimate":
        """Returns the estimate of a fault-free robot, without a batch axis."""
        gain = np.exp(rng.uniform(*np.log(CONFIG.gain_range)))
        faults = np.repeat([1.0, 0.0], joint_count)
        return ContextEstimate(gain, faults, faults, 0)

    def update_estimate(
        self,
        faults: JointFaults,
        other_faults: JointFaults,
        is_on_stairs: Array,
        is_standing: Array,
        noise: Noise,
    ) -> "ContextEstimate":
        """Advances one step, in which the estimate may be mistaken for `other_faults`."""
        flat_threshold, stairs_threshold = map(
            NormalDist().inv_cdf, (CONFIG.mistake_probability, CONFIG.stairs_mistake_probability)
        )
        threshold = np.where(is_on_stairs, stairs_threshold, flat_threshold)
        is_mistaken = noise.draw_values(1) < threshold
        decayed_weight = CONFIG.mistake_decay * self.mistake_weight
        gain = np.where(is_standing * (self.gain < CONFIG.min_resting_gain), 0, self.gain)
        return ContextEstimate(
            self.gain,
            self.lagged_faults + gain * (concatenate(faults[:2]) - self.lagged_faults),
            np.where(is_mistaken, concatenate(other_faults[:2]), self.mistaken_faults),
            np.where(is_mistaken, abs(noise.draw_values(1)), decayed_weight),
        )

    def sample_values(self, noise: Noise) -> tuple[Array, Array]:
        """Returns the estimated strengths and locks, each (episodes, joints)."""
        weight = self.mistake_weight.clip(max=1)
        faults = self.lagged_faults + weight * (self.mistaken_faults - self.lagged_faults)
        strength, lock = np.split(faults, 2, -1)
        strength = strength + CONFIG.strength_std * noise.draw_values(strength.shape[-1])
        return strength.clip(0, 1), lock > 0.5
