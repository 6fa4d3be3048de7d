"""The Gymnasium environment with rendering. `mbmrl_ros.api.registration` registers its ids."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from mbmrl_ros.sim.environment import DisabledJointEnv
from mbmrl_ros.utils.errors import make_unknown_name_error

if TYPE_CHECKING:
    from mbmrl_ros.visualization.plant_renderer import PlantRenderer


class RenderedEnv(DisabledJointEnv):
    """A `DisabledJointEnv` that renders without a display.

    Args:
        render_mode: `rgb_array`, or None.
        arguments: Those of `DisabledJointEnv`.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **arguments: Any) -> None:
        render_modes = self.metadata["render_modes"]
        if render_mode not in (None, *render_modes):
            raise make_unknown_name_error("render_mode", render_mode, render_modes)
        super().__init__(**arguments)
        self.render_mode = render_mode
        self.dt = self.simulator.robot.dt
        self.metadata = self.metadata | {"render_fps": round(1 / self.dt)}
        self._renderer: PlantRenderer | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self._renderer = None  # Its camera has the previous episode's heading.
        return super().reset(seed=seed, options=options)

    def render(self) -> Any:
        """Returns a (height, width, 3) uint8 image of the robot, or None without `render_mode`."""
        if self.render_mode is None:
            gymnasium.logger.warn('render() needs gymnasium.make(..., render_mode="rgb_array")')
            return None
        # Most environments never render, and the import is slow.
        from mbmrl_ros.visualization.plant_renderer import PlantRenderer

        self._renderer = self._renderer or PlantRenderer(self.plant)
        return self._renderer.render_frame()
