"""Settings and their loading. Each setting is declared once, in `groups`."""

from mbmrl_ros.config.groups import Settings
from mbmrl_ros.config.loading import load_settings, parse_pairs

__all__ = ["Settings", "load_settings", "parse_pairs"]
